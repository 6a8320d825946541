//! Orderly consumers lock their queues, so that only one of a group works on each.

use std::collections::BTreeMap;
use std::rc::Rc;

use serde::Deserialize;
use serde_json::json;

use super::groups::parse_body;
use super::route::queue_json;
use super::session::{Origin, Pending, Request, RocketMq};
use crate::model::{PartitionId, Topic};
use crate::protocol::calls::Halt;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Body {
    consumer_group: String,
    client_id: String,
    mq_set: Vec<Queue>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Queue {
    topic: String,
    queue_id: u32,
}

/// With their topics and numbers.
pub(super) struct Queues(BTreeMap<PartitionId, (Rc<Topic>, u32)>);

impl RocketMq {
    pub(super) fn lock(&mut self, request: &Request<'_>, is_unlock: bool) -> Result<(), Halt> {
        let Body { consumer_group: group, client_id: holder, mq_set } = parse_body(request.body)?;
        let queues = self.existing(&mq_set)?;
        let partitions = queues.0.keys().copied().collect();
        Ok(self.call(request.origin, |client, token| match is_unlock {
            true => client.unlock(token, &group, &holder, partitions).map(|()| Pending::Acknowledge),
            false => client.lock(token, &group, &holder, partitions).map(|()| Pending::Lock(queues)),
        })?)
    }

    /// A consumer renews all its locks at once, and a deleted topic must not cost it the others.
    fn existing(&mut self, queues: &[Queue]) -> Result<Queues, Halt> {
        let (mut found, mut waits) = (BTreeMap::new(), false);
        for queue in queues {
            match self.topic(&queue.topic, false) {
                Ok(topic) => found.extend(topic.partition(queue.queue_id).map(|it| (it.id, (topic, queue.queue_id)))),
                Err(Halt::Waits) => waits = true,
                Err(Halt::Refused(refusal)) if refusal.is_leader_lost() => return Err(refusal.into()),
                Err(Halt::Refused(_)) => {}
            }
        }
        if waits { Err(Halt::Waits) } else { Ok(Queues(found)) }
    }
}

impl Queues {
    pub fn answer(&self, origin: Origin, held: &[PartitionId], out: &mut Vec<u8>) {
        let held: Vec<_> = held.iter().map(|id| &self.0[id]).map(|(topic, id)| queue_json(&topic.name, *id)).collect();
        origin.succeed_with(out, &json!({"lockOKMQSet": held}));
    }
}
