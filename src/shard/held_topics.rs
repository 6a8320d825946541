//! What the catalog tells of a topic waits until the topic's shards have its retention, so that no message comes before
//! that. It waits for no other marker: one shard that is down must not hide all topics.

use std::sync::Arc;

use foldhash::HashSet;

use super::{Caller, Output};
use crate::model::ShardId;

struct Held {
    name: Arc<str>,
    /// The number of the marker that each of these shards must have confirmed.
    awaited: Vec<(ShardId, u64)>,
    output: Output,
}

#[derive(Default)]
pub(super) struct HeldTopics {
    held: Vec<Held>,
    /// Whether any may have come free.
    is_stirred: bool,
}

impl HeldTopics {
    pub fn hold(&mut self, name: Arc<str>, awaited: Vec<(ShardId, u64)>, output: Output) {
        self.held.push(Held { name, awaited, output });
        self.is_stirred = true;
    }

    pub fn is_empty(&self) -> bool {
        self.held.is_empty()
    }

    pub fn confirmed(&mut self, by: ShardId, number: u64) {
        self.held.iter_mut().for_each(|held| held.awaited.retain(|&(to, awaited)| to != by || awaited > number));
        self.is_stirred = true;
    }

    /// Those who wait for a marker up to that number, or behind what does, and are not to get their reply.
    pub fn take_callers(&mut self, number: u64, callers: &mut Vec<Caller>) {
        let mut overdue = HashSet::default();
        self.held.retain(|held| {
            overdue.extend(held.awaited.iter().any(|&(_, awaited)| awaited <= number).then(|| held.name.clone()));
            match held.output {
                Output::Reply(caller, _) if overdue.contains(&held.name) => {
                    callers.push(caller);
                    false
                }
                _ => true,
            }
        });
        self.is_stirred = true;
    }

    /// What is about one name keeps its order, or a core would take an old topic for news.
    pub fn free(&mut self, outputs: &mut Vec<Output>) {
        if !std::mem::take(&mut self.is_stirred) {
            return;
        }
        let mut waiting = HashSet::default();
        let is_free = |held: &mut Held| {
            waiting.extend((!held.awaited.is_empty()).then(|| held.name.clone()));
            !waiting.contains(&held.name)
        };
        outputs.extend(self.held.extract_if(.., is_free).map(|held| held.output));
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::ClientId;
    use crate::shard::Reply;

    #[test]
    fn a_reply_behind_an_overdue_change_of_its_topic_is_given_up_too() {
        let (mut topics, mut callers) = (HeldTopics::default(), Vec::new());
        let reply = |token| Output::Reply(Caller { client: ClientId::NOBODY, token, cost: 0 }, Ok(Reply::Done));
        topics.hold("orders".into(), vec![(ShardId(1), 5)], Output::TopicChanged("orders".into()));
        topics.hold("orders".into(), Vec::new(), reply(1));
        topics.hold("mails".into(), vec![(ShardId(1), 6)], reply(2));
        topics.take_callers(5, &mut callers);
        assert_eq!(Vec::from_iter(callers.iter().map(|caller| caller.token)), [1]);
    }
}
