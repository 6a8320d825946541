use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use bytes::Bytes;
use flatbuffers::WIPOffset;

use super::Error;
use crate::model::{Compression, Millis};
use crate::wire::{self, Builder};

#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Message {
    pub topic: Arc<str>,
    pub body: Bytes,
    /// For finding it again. RocketMQ's consumers see it as `KEYS`.
    pub key: Option<String>,
    /// Consumers can filter by it.
    pub tag: Option<String>,
    /// The application's own id. Of undecided transactions with the same id and content, only one is delivered.
    pub message_id: Option<String>,
    /// One key, one partition, in the order of the commits. It overrides `partition`.
    pub order_key: Option<String>,
    /// From the send to the earliest delivery.
    pub delay: Duration,
    /// None leaves it to the broker.
    pub partition: Option<u32>,
    pub properties: BTreeMap<String, String>,
}

impl Message {
    pub fn new(topic: impl Into<Arc<str>>, body: impl Into<Bytes>) -> Self {
        let (key, tag, message_id, order_key, delay, partition, properties) = Default::default();
        Self { topic: topic.into(), body: body.into(), key, tag, message_id, order_key, delay, partition, properties }
    }

    pub fn with_key(self, key: impl Into<String>) -> Self {
        Self { key: Some(key.into()), ..self }
    }

    pub fn with_tag(self, tag: impl Into<String>) -> Self {
        Self { tag: Some(tag.into()), ..self }
    }

    pub fn with_message_id(self, id: impl Into<String>) -> Self {
        Self { message_id: Some(id.into()), ..self }
    }

    pub fn with_order_key(self, key: impl Into<String>) -> Self {
        Self { order_key: Some(key.into()), ..self }
    }

    pub fn with_delay(self, delay: Duration) -> Self {
        Self { delay, ..self }
    }

    pub fn with_partition(self, partition: u32) -> Self {
        Self { partition: Some(partition), ..self }
    }

    pub fn with_property(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.properties.insert(name.into(), value.into());
        self
    }

    fn labels(&self) -> [&Option<String>; 4] {
        [&self.key, &self.tag, &self.message_id, &self.order_key]
    }

    /// The bytes of its content.
    pub(super) fn size(&self) -> usize {
        let properties = self.properties.iter().flat_map(|(name, value)| [name, value]);
        self.topic.len()
            + self.body.len()
            + self.labels().into_iter().flatten().chain(properties).map(String::len).sum::<usize>()
    }

    pub(super) fn build(&self, builder: &mut Builder) -> WIPOffset<wire::Message<'static>> {
        let [key, tag, message_id, order_key] = self.labels().map(|label| Some(builder.create_string(label.as_ref()?)));
        let property = |(name, value): (&String, &String)| {
            let (name, value) = (Some(builder.create_string(name)), Some(builder.create_string(value)));
            wire::Property::create(builder, &wire::PropertyArgs { name, value })
        };
        let properties: Vec<_> = self.properties.iter().map(property).collect();
        let args = wire::MessageArgs {
            topic: Some(builder.create_string(&self.topic)),
            body: Some(builder.create_vector(&self.body)),
            key,
            tag,
            message_id,
            order_key,
            delay_ms: millis(self.delay),
            partition: self.partition,
            properties: (!properties.is_empty()).then(|| builder.create_vector(&properties)),
            ..Default::default()
        };
        wire::Message::create(builder, &args)
    }

    /// The body shares the memory of `frame`, which `message` was read from.
    pub(super) fn read(message: &wire::Message<'_>, frame: &Bytes, topic: Arc<str>) -> Self {
        let mut properties = BTreeMap::new();
        for property in message.properties().into_iter().flatten() {
            properties.insert(property.name().to_owned(), property.value().to_owned());
        }
        Self {
            topic,
            body: frame.slice_ref(message.body().map_or(&[], |body| body.bytes())),
            key: message.key().map(str::to_owned),
            tag: message.tag().map(str::to_owned),
            message_id: message.message_id().map(str::to_owned),
            order_key: message.order_key().map(str::to_owned),
            delay: Duration::from_millis(message.delay_ms()),
            partition: message.partition(),
            properties,
        }
    }

    /// Those of a transaction, which name their topics.
    pub(super) fn read_all<'a>(messages: impl IntoIterator<Item = wire::Message<'a>>, frame: &Bytes) -> Vec<Self> {
        messages.into_iter().map(|message| Self::read(&message, frame, message.topic().unwrap_or("").into())).collect()
    }
}

/// A message as a consumer gets it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Received {
    pub message: Message,
    pub partition: u32,
    pub offset: u64,
    /// When it got its offset.
    pub time: SystemTime,
    /// How often a RocketMQ consumer had sent it back.
    pub redeliveries: u32,
    /// `None`, unless a RocketMQ producer marked the body as compressed and the broker could not inflate it.
    pub compression: Compression,
}

impl Received {
    pub(super) fn read(
        message: &wire::Message<'_>,
        frame: &Bytes,
        topic: Arc<str>,
        partition: u32,
    ) -> Result<Self, Error> {
        Ok(Self {
            message: Message::read(message, frame, topic),
            partition,
            offset: message.offset(),
            time: time(message.time()),
            redeliveries: message.redeliveries(),
            compression: message.compression().try_into().map_err(Error::senseless)?,
        })
    }
}

/// Rounded up, so that no wait ends early.
pub(super) fn millis(span: Duration) -> Millis {
    span.as_nanos().div_ceil(1_000_000).try_into().unwrap_or(Millis::MAX)
}

pub(super) fn time(millis: Millis) -> SystemTime {
    SystemTime::UNIX_EPOCH + Duration::from_millis(millis)
}
