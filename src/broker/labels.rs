//! A message's key, tag and the like are stored as properties, as RocketMQ's are.

use crate::model::names::excerpt;
use crate::model::{Refusal, limits, properties};

/// What a producer calls a message.
#[derive(Clone, Copy, Default)]
pub struct Labels<'a> {
    /// Made by the client, and kept when it retries a send.
    pub message_id: Option<&'a str>,
    pub keys: Option<&'a str>,
    pub tag: Option<&'a str>,
    /// One key, one partition.
    pub order_key: Option<&'a str>,
}

impl Labels<'_> {
    /// An empty one counts as not given.
    pub fn without_empty(self) -> Self {
        let [message_id, keys, tag, order_key] =
            [self.message_id, self.keys, self.tag, self.order_key].map(|label| label.filter(|it| !it.is_empty()));
        Self { message_id, keys, tag, order_key }
    }

    /// Appends these and the message's `own` properties to `text`, in their stored form.
    pub fn write_with<'a>(
        self,
        own: impl Iterator<Item = (&'a str, &'a str)>,
        text: &mut String,
    ) -> Result<(), Refusal> {
        let start = text.len();
        let named = [
            (properties::MESSAGE_ID, self.message_id),
            (properties::KEYS, self.keys),
            (properties::TAG, self.tag),
            (properties::ORDER_KEY, self.order_key),
        ];
        for (name, value) in named {
            value.map_or(Ok(()), |value| properties::push(text, name, value))?;
        }
        for (name, value) in own {
            if name.is_empty() || properties::is_reserved(name) {
                return Err(Refusal::IllegalMessage(format!("the property name {} is reserved", excerpt(name))));
            }
            properties::push(text, name, value)?;
            // That is enough to be refused for.
            if text.len() - start > limits::PROPERTY_BYTES {
                break;
            }
        }
        Ok(())
    }
}
