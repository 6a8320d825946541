//! A message that a consumer has failed on. A copy is held until its time and then goes to the group's retry topic or,
//! when the retries are used up, goes to the group's dead-letter topic.

use std::rc::Rc;

use super::{Client, FetchLimits, Fetched, Labels, Outgoing, Reply, Seek, Sent, Shipment, replied};
use crate::model::{Envelope, Handle, Message, Millis, Placement, Refusal, Topic, names, properties};

/// One delivered message. It counts against the connection's backlog for as long as it is kept.
pub struct Original {
    pub topic: Rc<Topic>,
    /// The partition's number.
    pub partition: u32,
    fetched: Fetched,
}

impl Original {
    pub fn offset(&self) -> u64 {
        self.fetched.messages[0].offset
    }

    pub fn time(&self) -> Millis {
        self.fetched.messages[0].time
    }

    pub fn message(&self) -> Message<'_> {
        Envelope::stored(&self.fetched.messages[0].bytes).message
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fate {
    RetryAfter(Millis),
    DeadLetter,
}

impl Client {
    pub async fn message_by_handle(&self, handle: Handle) -> Result<Original, Refusal> {
        let topic = self.tell(|client, token| client.look_up_topic_of(token, handle.partition())).topic().await?;
        let number = topic.number_of(handle.partition()).ok_or(Refusal::UnknownMessage)?;
        let placement = topic.partition(number)?;
        let found = self.tell(|client, token| client.seek(token, placement, Seek::Handle(handle))).await;
        self.message_at(topic, number, replied!(found, Reply::Offset(Some(offset)) => offset)?).await
    }

    async fn message_at(&self, topic: Rc<Topic>, partition: u32, offset: u64) -> Result<Original, Refusal> {
        let fetched = self.read(topic.partition(partition)?, offset, FetchLimits::ONE).await?;
        // A fetch gives a later one if it has expired or has been compacted away.
        let is_there = fetched.messages.first().is_some_and(|first| first.offset == offset);
        is_there.then_some(Original { topic, partition, fetched }).ok_or(Refusal::UnknownMessage)
    }

    pub async fn read(&self, from: Placement, offset: u64, limits: FetchLimits) -> Result<Fetched, Refusal> {
        replied!(self.ask(|client, token| client.fetch(token, from, offset, None, limits)).await, Reply::Fetched(it) => it)
    }

    /// The group's retry or dead-letter topic, which is made if it is missing.
    pub async fn topic_of_group(&self, prefix: &str, group: &str) -> Result<Rc<Topic>, Refusal> {
        let name = format!("{prefix}{group}");
        match self.known_topic(&name) {
            Some(topic) => Ok(topic),
            None => self.ask(|client, token| client.create_for_use(token, &name, 1)).topic().await,
        }
    }

    /// Returns when the copy is durable. `message` is from `topic` and has the id `id`; its count of redeliveries is that
    /// of the copy.
    pub async fn hand_back(
        &self,
        group: &str,
        (topic, id): (&str, &str),
        message: Message<'_>,
        fate: Fate,
    ) -> Result<(), Refusal> {
        // A copy of a copy goes on naming the first.
        let kept_or = |name, value| (name, properties::get(message.properties, name).unwrap_or(value));
        let additions = [kept_or(properties::FIRST_TOPIC, topic), kept_or(properties::FIRST_ID, id)];
        let message = Message { properties: &properties::with(message.properties, &additions), ..message };
        self.send_to_group(group, message, fate).await.map(drop)
    }

    /// Returns the topic too, when the message is durable.
    pub(super) async fn send_to_group(
        &self,
        group: &str,
        message: Message<'_>,
        fate: Fate,
    ) -> Result<(Rc<Topic>, Sent), Refusal> {
        let (prefix, delay) = match fate {
            Fate::RetryAfter(delay) => (names::RETRY_PREFIX, delay),
            Fate::DeadLetter => (names::DEAD_LETTER_PREFIX, 0),
        };
        let target = [self.topic_of_group(prefix, group).await?];
        // A Kafka record may have inflated past the limit.
        message.check_size()?;
        let copy = [Outgoing { message, labels: Labels::default(), partition: Some(0), delay }];
        let sent =
            self.ask(|client, token| client.send(token, &Shipment::plain(group, &copy), &target).map(drop)).await;
        replied!(sent, Reply::Sent(sent) => (target[0].clone(), sent))
    }
}
