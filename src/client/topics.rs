//! The operator's calls about topics.

use std::time::Duration;

use super::admin::only;
use super::connection::Frame;
use super::message::millis;
use super::{Client, Error, ErrorCode, Received};
use crate::model::{self, TxnId, limits};
use crate::wire::{self, Builder};

#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct TopicInfo {
    pub name: String,
    pub partitions: u32,
    pub retention: Retention,
    /// Tells it from an earlier or later topic of the same name.
    pub(super) id: u32,
}

/// What a topic keeps. Undecided and delayed messages stay whatever it says.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Retention {
    /// From a message's delivery. [`Duration::MAX`] is for ever. None is the broker's `--retention`, or for a compacted
    /// topic for ever.
    pub time: Option<Duration>,
    /// The oldest messages go while a partition has more than this.
    pub partition_bytes: Option<u64>,
    /// Whether a message replaces the earlier ones with its key. It is fixed when the topic is created.
    pub compact: bool,
}

impl Retention {
    fn build(self, builder: &mut Builder) -> flatbuffers::WIPOffset<wire::Retention<'static>> {
        let args =
            wire::RetentionArgs { time_ms: self.time.map(millis), bytes: self.partition_bytes, compact: self.compact };
        wire::Retention::create(builder, &args)
    }

    fn read(retention: wire::Retention<'_>) -> Self {
        let span = |time| if time == model::Retention::FOREVER { Duration::MAX } else { Duration::from_millis(time) };
        Self { time: retention.time_ms().map(span), partition_bytes: retention.bytes(), compact: retention.compact() }
    }
}

/// The offsets of a partition. A transaction of Kafka's kind takes one for the marker at its end, and keeps those of
/// its messages if it is aborted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Bounds {
    /// What lay below it has expired.
    pub start: u64,
    /// Readers stop here: at the first offset of `blocked_by`, or else at `end`.
    pub stable_end: u64,
    pub end: u64,
    /// Behind the last committed message.
    pub messages_end: u64,
    /// How many are committed. None in a compacted topic, and when an unknown share of the markers has expired.
    pub messages: Option<u64>,
    /// The oldest transaction of Kafka's kind that is open here.
    pub blocked_by: Option<TxnId>,
}

#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Found {
    /// Oldest first.
    pub messages: Vec<Received>,
    /// Whether there are more than a look-up returns: 100 or 4 MiB from each shard.
    pub has_more: bool,
}

impl Client {
    /// A topic that exists stays as it is, and is returned.
    pub async fn create_topic(&self, name: &str, partitions: u32) -> Result<TopicInfo, Error> {
        self.create_topic_with(name, partitions, Retention::default()).await
    }

    pub async fn create_topic_with(
        &self,
        name: &str,
        partitions: u32,
        retention: Retention,
    ) -> Result<TopicInfo, Error> {
        self.get_topic(name, false, Some((partitions, retention))).await
    }

    pub async fn topic(&self, name: &str) -> Result<TopicInfo, Error> {
        self.get_topic(name, false, None).await
    }

    pub(super) async fn get_topic(
        &self,
        name: &str,
        is_use: bool,
        create: Option<(u32, Retention)>,
    ) -> Result<TopicInfo, Error> {
        let reply = self.connection.call(|builder| {
            let (name, create_partitions) =
                (Some(builder.create_string(name)), create.map(|(partitions, _)| partitions));
            let retention = create.map(|(_, retention)| retention.build(builder));
            wire::GetTopic::create(builder, &wire::GetTopicArgs { name, is_use, create_partitions, retention })
        });
        only(topics(&reply.await?)?)
    }

    /// It holds for the messages that the topic has already, too. Whether it is compacted stays as it is.
    pub async fn set_retention(&self, topic: &TopicInfo, retention: Retention) -> Result<TopicInfo, Error> {
        let reply = self.connection.call(|builder| {
            let retention = Some(retention.build(builder));
            wire::SetRetention::create(builder, &wire::SetRetentionArgs { topic_id: Some(topic.id), retention })
        });
        only(topics(&reply.await?)?)
    }

    pub async fn bounds(&self, topic: &str, partition: u32) -> Result<Bounds, Error> {
        let reply = self.connection.call(|builder| {
            let topic = Some(builder.create_string(topic));
            wire::GetBounds::create(builder, &wire::GetBoundsArgs { topic, partition })
        });
        let reply = reply.await?;
        let bounds: wire::Bounds<'_> = reply.read()?;
        Ok(Bounds {
            start: bounds.start(),
            stable_end: bounds.stable_end(),
            end: bounds.end(),
            messages_end: bounds.messages_end(),
            messages: bounds.messages(),
            blocked_by: bounds.blocked_by().map(TryInto::try_into).transpose().map_err(Error::senseless)?,
        })
    }

    /// The delivered messages that have this key or message id.
    pub async fn find(&self, topic: &str, key_or_id: &str) -> Result<Found, Error> {
        let mut all = Found::default();
        for shard in 0..self.connection.shards {
            let reply = self.connection.call(|builder| {
                let (topic, label) = (Some(builder.create_string(topic)), Some(builder.create_string(key_or_id)));
                wire::FindMessages::create(builder, &wire::FindMessagesArgs { shard, topic, label })
            });
            let reply = reply.await?;
            let found: wire::Found<'_> = reply.read()?;
            all.has_more |= found.has_more();
            for message in found.messages() {
                all.messages.push(Received::read(
                    &message,
                    &reply.bytes,
                    topic.into(),
                    message.partition().unwrap_or(0),
                )?);
            }
        }
        all.messages.sort_by_key(|received| (received.time, received.partition, received.offset));
        Ok(all)
    }

    /// Its messages and offsets go with it. Its pending transactions are parked.
    pub async fn delete_topic(&self, name: &str) -> Result<(), Error> {
        let args = wire::DeleteTopicArgs { topic_id: Some(self.topic(name).await?.id) };
        match self.connection.call(|builder| wire::DeleteTopic::create(builder, &args)).await?.done() {
            // The request was repeated, or somebody else was quicker.
            Err(error) if error.code() == Some(ErrorCode::UnknownTopic) => Ok(()),
            result => result,
        }
    }

    /// By name.
    pub async fn topics(&self) -> Result<Vec<TopicInfo>, Error> {
        let mut all = Vec::<TopicInfo>::new();
        loop {
            let reply = self.connection.call(|builder| {
                let after = all.last().map(|last| builder.create_string(&last.name));
                wire::ListTopics::create(builder, &wire::ListTopicsArgs { after })
            });
            match topics(&reply.await?)? {
                page if page.is_empty() => return Ok(all),
                page => all.extend(page),
            }
        }
    }
}

pub(super) fn topics(reply: &Frame) -> Result<Vec<TopicInfo>, Error> {
    let read = |topic: wire::Topic<'_>| match topic.partitions() {
        // Callers take memory for each.
        partitions @ 1..=limits::PARTITIONS_PER_TOPIC => Ok(TopicInfo {
            name: topic.name().to_owned(),
            partitions,
            retention: Retention::read(topic.retention()),
            id: topic.id(),
        }),
        partitions => Err(Error::Protocol(format!("no topic has {partitions} partitions"))),
    };
    reply.read::<wire::Topics<'_>>()?.topics().into_iter().map(read).collect()
}
