//! A consumer hands back a message that it failed on: by its number, or as a copy that it sends to its retry topic.

use super::fields::Field;
use super::produce::PendingSend;
use super::record::{Id, offset_id};
use super::session::{Answer, Request, RocketMq};
use crate::broker::{Fate, Labels, Outgoing};
use crate::model::{Handle, Message, Refusal, delay_of_level, names};

const FIRST_DELAY_LEVEL: usize = 3;

impl RocketMq {
    pub(super) fn send_back(&mut self, request: &Request<'_>) -> Result<(), Refusal> {
        let fields = request.fields;
        let max_retries = fields.unless_negative(Field::MaxReconsumeTimes)?;
        let handle = Handle(fields.required::<i64>(Field::Offset)?.cast_unsigned());
        let (group, id) = (fields.text(Field::Group)?.to_owned(), offset_id(self.local, handle.0));
        names::check_consumer_group(&group)?;
        // Zero leaves it to the broker, and less asks for the dead-letter topic.
        let level: i32 = fields.optional(Field::DelayLevel)?.unwrap_or(0);
        self.start(request.origin, 0, async move |client| {
            let max_retries = client.max_retries(&group, max_retries).await?;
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

    pub(super) fn send_retry(&mut self, request: &Request<'_>, group: &str, copy: Outgoing<'_>) -> Result<(), Refusal> {
        let max_retries = request.fields.unless_negative(Field::MaxReconsumeTimes)?;
        let (group, delay, store_host, mut bytes) = (group.to_owned(), copy.delay, self.local, Vec::new());
        let message_id = Id::from(copy.labels.message_id.unwrap_or(""));
        copy.message.encode(&mut bytes);
        self.start(request.origin, bytes.len(), async move |client| {
            let (message, _) = Message::split_from(&bytes).expect("it has just been encoded");
            let copy = Outgoing { message, labels: Labels::default(), partition: None, delay };
            let (topic, sent) = client.send_retry(&group, copy, max_retries).await?;
            let send = PendingSend { queue: 0, partition: topic.id(), count: 1, message_id };
            Ok(Answer::new(move |origin, out| send.answer(origin, sent, store_host, out)))
        });
        Ok(())
    }
}
