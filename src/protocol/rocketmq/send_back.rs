//! A consumer hands back a message that it failed on.

use super::fields::Field;
use super::outgoing::delay_of_level;
use super::record::offset_id;
use super::session::{Answer, Request, RocketMq};
use crate::broker::Fate;
use crate::model::{GroupSettings, Handle, Message, Refusal};

const FIRST_DELAY_LEVEL: usize = 3;

impl RocketMq {
    pub(super) fn send_back(&mut self, request: &Request<'_>) -> Result<(), Refusal> {
        let fields = request.fields;
        let max_retries = fields.optional::<i32>(Field::MaxReconsumeTimes)?.and_then(|max| u32::try_from(max).ok());
        let max_retries = max_retries.unwrap_or(GroupSettings::default().max_retries.into());
        let handle = Handle(fields.required::<i64>(Field::Offset)?.cast_unsigned());
        let (group, id) = (fields.text(Field::Group)?.to_owned(), offset_id(self.local, handle.0));
        // Zero leaves it to the broker, and less asks for the dead-letter topic.
        let level: i32 = fields.optional(Field::DelayLevel)?.unwrap_or(0);
        self.start(request.origin, async move |client| {
            let original = client.message_by_handle(handle).await?;
            let message = original.message();
            let fate = match level {
                _ if level < 0 || message.redeliveries >= max_retries => Fate::DeadLetter,
                0 => Fate::RetryAfter(delay_of_level(FIRST_DELAY_LEVEL + message.redeliveries as usize)),
                level => Fate::RetryAfter(delay_of_level(level as usize)),
            };
            let copy = Message { redeliveries: message.redeliveries.saturating_add(1), ..message };
            client.hand_back(&group, (&original.topic.name, &id), copy, fate).await?;
            Ok(Answer::success())
        });
        Ok(())
    }
}
