//! A group's dead letters, and sending them again.
//!
//! They are in the first partition of its dead-letter topic, and are named by their offsets. One that has been sent again
//! counts as acknowledged by a consumer group with that topic's name.

use std::ops::Range;
use std::rc::Rc;

use futures_util::future::{join_all, try_join_all};

use super::surveys::LISTS_AT_ONCE;
use super::{Client, Delivery, Fate, FetchLimits, Fetched, Reply, replied};
use crate::model::{Action, Envelope, Grant, Message, Refusal, Resource, Topic, names};
use crate::shard::Query;
use crate::state::Spans;
use crate::state::change::Change;

const PAGE: FetchLimits = FetchLimits { messages: 256, bytes: 1 << 20, wait: 0 };

/// One page, which may be empty. It counts against the connection's backlog for as long as it is kept.
#[derive(Default)]
pub struct DeadLetters {
    read: Option<(Rc<Topic>, Fetched)>,
    /// The offsets to ask for next, unless this is the last page. They end where the topic ended at the first.
    pub rest: Option<Range<u64>>,
}

impl DeadLetters {
    /// Oldest first. Each has an envelope.
    pub fn letters(&self) -> &[Delivery] {
        self.read.as_ref().map_or(&[], |(_, fetched)| &fetched.messages)
    }
}

pub struct Resent {
    pub offsets: Vec<u64>,
    /// See [`DeadLetters::rest`].
    pub rest: Option<Range<u64>>,
}

impl Client {
    /// Those among `offsets` that have not been sent again.
    pub async fn dead_letters(&self, group: &str, offsets: Range<u64>) -> Result<DeadLetters, Refusal> {
        names::check_consumer_group(group)?;
        let topic = match self.topic(&format!("{}{group}", names::DEAD_LETTER_PREFIX), false).await {
            Err(Refusal::UnknownTopic(_) | Refusal::IllegalName { .. }) => return Ok(DeadLetters::default()),
            topic => topic?,
        };
        let mut resent = self.resent_of(&topic).await?;
        let mut open = resent.pass(offsets.start);
        let messages = offsets.end.saturating_sub(open).clamp(1, PAGE.messages.into()) as u32;
        let mut fetched = self.read(topic.partitions[0], open, FetchLimits { messages, ..PAGE }).await?;
        fetched.messages.retain(|letter| {
            open = resent.pass(open.max(letter.offset));
            open == letter.offset && letter.offset < offsets.end
        });
        let rest = fetched.next_offset.max(open)..offsets.end.min(fetched.end_offset);
        Ok(DeadLetters { rest: (!rest.is_empty()).then_some(rest), read: Some((topic, fetched)) })
    }

    async fn resent_of(&self, topic: &Topic) -> Result<Spans, Refusal> {
        let query = Query::Acknowledged { group: topic.name.clone(), partition: topic.id() };
        let resent = self.tell(|client, token| client.query(client.shard_of_slot(&topic.name), token, query)).await;
        replied!(resent, Reply::Acknowledged(resent) => resent)
    }

    /// For the first groups behind `after` that have ever had one, by name.
    pub async fn dead_letter_counts(
        &self,
        prefix: &str,
        after: &str,
        most: usize,
    ) -> Result<Vec<(String, u64)>, Refusal> {
        let [prefix, after] = [prefix, after].map(|name| format!("{}{name}", names::DEAD_LETTER_PREFIX));
        let count = async |topic: &Topic| {
            let waiting = match self.partition_bounds(topic.partitions[0]).await {
                Err(Refusal::TopicDeleted) => 0..0,
                bounds => bounds.map(|bounds| bounds.start..bounds.stable_end)?,
            };
            let group = topic.name[names::DEAD_LETTER_PREFIX.len()..].to_owned();
            Ok::<_, Refusal>((group, self.resent_of(topic).await?.missing_of(waiting)))
        };
        let (mut all, mut pacer) = (Vec::new(), self.pacer());
        for some in self.topics_with_prefix(&prefix, &after, most).await?.chunks(LISTS_AT_ONCE) {
            pacer.rest().await;
            all.extend(try_join_all(some.iter().map(count)).await?);
        }
        Ok(all)
    }

    /// Sends one page of them to the group's retry topic, with all their retries anew. A letter leaves the list only when
    /// its copy is durable, so a crash or a second operator can send it twice, but cannot lose it.
    pub async fn resend_dead_letters(&self, group: &str, offsets: Range<u64>) -> Result<Resent, Refusal> {
        let needed = Grant::On(Action::Administer, Resource::Group, group.into());
        self.audit(needed, format!("resend dead letters of group {group:?} from offset {}", offsets.start)).await?;
        let DeadLetters { read, rest } = self.dead_letters(group, offsets).await?;
        let Some((topic, fetched)) = read else { return Ok(Resent { offsets: Vec::new(), rest }) };
        let resend = async |letter: &Delivery| {
            let message = Message { redeliveries: 0, ..Envelope::stored(&letter.bytes).message };
            let origin = (&*topic.name, &*letter.offset.to_string());
            self.hand_back(group, origin, message, Fate::RetryAfter(0)).await.map(|()| letter.offset)
        };
        let results = join_all(fetched.messages.iter().map(resend)).await;
        let sent: Vec<u64> = results.iter().flatten().copied().collect();
        let runs = sent.chunk_by(|a, b| a + 1 == *b).map(|run| run[0]..run[0] + run.len() as u64);
        // With those that have expired, so that no gap is kept for ever.
        let runs = runs.chain((!sent.is_empty() && fetched.start_offset > 0).then_some(0..fetched.start_offset));
        let strike_off = |offsets| {
            let change = Change::Acknowledge { group: &topic.name, partition: topic.id(), offsets };
            self.tell(|client, token| client.change(client.shard_of_slot(&topic.name), token, &change))
        };
        try_join_all(runs.map(strike_off)).await?;
        Ok(Resent { offsets: results.into_iter().collect::<Result<_, _>>()?, rest })
    }
}
