//! A consumer hands back a message that it failed on. A copy goes to its group's retry topic after a delay, or, when
//! the retries are used up, to its dead-letter topic.

use std::rc::Rc;
use std::sync::Arc;

use super::fields::Field;
use super::outgoing::delay_of_level;
use super::record::offset_id;
use super::session::{Origin, Pending, Request, RocketMq};
use crate::broker::{Client, FetchLimits, Fetched, Labels, Outgoing, Reply, Seek, Shipment};
use crate::model::{Envelope, Handle, Message, Placement, Refusal, Retention, Topic, properties};

pub const RETRY_PREFIX: &str = "%RETRY%";
const DEAD_LETTER_PREFIX: &str = "%DLQ%";
const MAX_REDELIVERIES: u32 = 16;
const FIRST_DELAY_LEVEL: usize = 3;

pub(super) struct SendBack {
    handle: Handle,
    group: String,
    /// That of the message, once it is known.
    topic: Arc<str>,
    /// Zero leaves it to the broker, and less asks for the dead-letter topic.
    delay_level: i32,
    max_redeliveries: u32,
    step: Step,
}

/// What the broker has been asked for.
enum Step {
    SourceTopic,
    Offset(Placement),
    /// At that offset. A fetch gives a later one if it has expired or has been compacted away.
    Message(u64),
    /// The message counts against the connection's backlog for as long as its fetch is kept.
    TargetTopic(Fetched),
    Copy {
        _kept: Fetched,
    },
}

impl RocketMq {
    pub(super) fn send_back(&mut self, request: &Request<'_>) -> Result<(), Refusal> {
        let fields = request.fields;
        let max_redeliveries =
            fields.optional::<i32>(Field::MaxReconsumeTimes)?.and_then(|max| u32::try_from(max).ok());
        let send_back = SendBack {
            handle: Handle(fields.required::<i64>(Field::Offset)?.cast_unsigned()),
            group: fields.text(Field::Group)?.to_owned(),
            topic: Arc::default(),
            delay_level: fields.optional(Field::DelayLevel)?.unwrap_or(0),
            max_redeliveries: max_redeliveries.unwrap_or(MAX_REDELIVERIES),
            step: Step::SourceTopic,
        };
        self.call(request.origin, |client, token| {
            client.look_up_topic_of(token, send_back.handle.partition());
            Ok(Pending::SendBack(Box::new(send_back)))
        })
    }

    pub(super) fn continue_send_back(
        &mut self,
        origin: Origin,
        mut send_back: Box<SendBack>,
        reply: Reply,
        out: &mut Vec<u8>,
    ) -> Result<(), Refusal> {
        if let Step::Copy { .. } = send_back.step {
            origin.succeed(out);
            return Ok(());
        }
        let original_id = offset_id(self.local, send_back.handle.0);
        self.call(origin, |client, token| {
            send_back.step = match (std::mem::replace(&mut send_back.step, Step::SourceTopic), reply) {
                (Step::SourceTopic, Reply::Topic(source)) => {
                    let number = source.number_of(send_back.handle.partition()).ok_or(Refusal::UnknownMessage)?;
                    let placement = source.partition(number)?;
                    client.seek(token, placement, Seek::Handle(send_back.handle));
                    send_back.topic = source.name;
                    Step::Offset(placement)
                }
                (Step::Offset(placement), Reply::Offset(Some(offset))) => {
                    client.fetch(token, placement, offset, None, FetchLimits { messages: 1, bytes: 0, wait: 0 })?;
                    Step::Message(offset)
                }
                (Step::Message(offset), Reply::Fetched(fetched)) => {
                    let delivery =
                        fetched.messages.first().filter(|it| it.offset == offset).ok_or(Refusal::UnknownMessage)?;
                    let is_dead = send_back.is_dead(&Envelope::stored(&delivery.bytes).message);
                    let prefix = if is_dead { DEAD_LETTER_PREFIX } else { RETRY_PREFIX };
                    client.create_topic(token, &format!("{prefix}{}", send_back.group), 1, Retention::default())?;
                    Step::TargetTopic(fetched)
                }
                (Step::TargetTopic(fetched), Reply::Topic(target)) => {
                    let source = Envelope::stored(&fetched.messages[0].bytes).message;
                    send_back.send_copy(client, token, source, target, &original_id)?;
                    Step::Copy { _kept: fetched }
                }
                (_, reply) => unreachable!("a send-back cannot get the reply {reply:?}"),
            };
            Ok(Pending::SendBack(send_back))
        })
    }
}

impl SendBack {
    fn is_dead(&self, message: &Message<'_>) -> bool {
        self.delay_level < 0 || message.redeliveries >= self.max_redeliveries
    }

    fn send_copy(
        &self,
        client: &Client,
        token: u32,
        original: Message<'_>,
        target: Topic,
        original_id: &str,
    ) -> Result<(), Refusal> {
        // A copy of a copy goes on naming the first.
        let kept_or = |name, value| (name, properties::get(original.properties, name).unwrap_or(value));
        let additions = [kept_or("RETRY_TOPIC", &self.topic), kept_or("ORIGIN_MESSAGE_ID", original_id)];
        let properties = properties::with(original.properties, &additions);
        let level = match self.delay_level {
            _ if self.is_dead(&original) => 0,
            0 => FIRST_DELAY_LEVEL + original.redeliveries as usize,
            level => level as usize,
        };
        let copy = Outgoing {
            message: Message {
                properties: &properties,
                redeliveries: original.redeliveries.saturating_add(1),
                ..original
            },
            labels: Labels::default(),
            partition: Some(0),
            delay: delay_of_level(level),
        };
        // A Kafka record may have inflated past the limit.
        copy.message.check_size()?;
        client.send(token, &Shipment::plain(&self.group, &[copy]), &[Rc::new(target)]).map(drop)
    }
}
