//! The name server. Clients see one broker, at the address that they asked, whatever shard a queue is on.

use std::rc::Rc;

use serde_json::{Value, json};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::fields::{Field, LANGUAGES};
use super::session::{Request, RocketMq};
use crate::model::{Refusal, Topic, limits, names};
use crate::protocol::calls::Halt;

pub const BROKER_NAME: &str = "halfpipe";
pub const CLUSTER_NAME: &str = "DefaultCluster";
/// A producer sends to a new topic by the route of this one.
pub const TEMPLATE_TOPIC: &str = "TBW102";
/// Where the stock broker puts the half messages that it gives up on, and where its tools look for them.
pub const PARKED_TOPIC: &str = "TRANS_CHECK_MAX_TIME_TOPIC";

pub const READ_AND_WRITE: u8 = 6;
const INHERIT: u8 = 1;

/// Other protocols allow longer names.
pub fn check_topic_name(name: &str) -> Result<(), Refusal> {
    names::check("topic", name, limits::ROCKETMQ_TOPIC_NAME_BYTES)
}

impl RocketMq {
    pub(super) fn topic(&mut self, name: &str, is_use: bool) -> Result<Rc<Topic>, Halt> {
        if name.len() > limits::ROCKETMQ_TOPIC_NAME_BYTES {
            check_topic_name(name)?;
        }
        self.calls.topic(name, is_use)
    }

    pub(super) fn route(&mut self, request: &Request<'_>, out: &mut Vec<u8>) -> Result<(), Halt> {
        let name = request.fields.text(Field::Topic)?;
        let (queues, permissions) = if name == TEMPLATE_TOPIC && self.calls.client.creates_topics() {
            (limits::NEW_TOPIC_PARTITIONS as usize, READ_AND_WRITE | INHERIT)
        } else {
            match self.topic(name, false) {
                // By this a consumer finds the broker when none of its topics exists yet, and `mqadmin` finds any group.
                Err(Halt::Refused(Refusal::UnknownTopic(_))) if name.starts_with(names::RETRY_PREFIX) => {
                    (1, READ_AND_WRITE)
                }
                Err(Halt::Refused(Refusal::UnknownTopic(_) | Refusal::Denied { .. }))
                    if matches!(name, CLUSTER_NAME | PARKED_TOPIC) =>
                {
                    (0, 0)
                }
                topic => (topic?.partitions.len(), READ_AND_WRITE),
            }
        };
        let route = json!({
            "brokerDatas": [self.broker_data(request)],
            "queueDatas": [{
                "brokerName": BROKER_NAME,
                "readQueueNums": queues,
                "writeQueueNums": queues,
                "perm": permissions,
                "topicSysFlag": 0,
            }],
            "filterServerTable": {},
        });
        request.origin.succeed_with(out, &route);
        Ok(())
    }

    pub(super) fn broker_data(&self, request: &Request<'_>) -> Value {
        let is_go = request.fields.language.and_then(|code| LANGUAGES.get(code)) == Some(&"GO");
        let steady = is_go.then(|| self.steady_address()).flatten();
        let address = steady.as_ref().unwrap_or(&self.address);
        json!({"cluster": CLUSTER_NAME, "brokerName": BROKER_NAME, "brokerAddrs": {"0": address}})
    }

    /// Go's client asks its name servers in turn, and at each new broker its consumers would wait for a heartbeat. So
    /// all nodes name the same one to a host, for as long as that is up.
    fn steady_address(&self) -> Option<String> {
        let (chart, peer) = (self.calls.client.chart()?, self.calls.peer.ip().to_canonical().to_string());
        let nodes = chart.listeners(|endpoints| endpoints.rocketmq);
        let (_, host, port) = nodes.max_by_key(|(id, ..)| xxh3_64_with_seed(peer.as_bytes(), id.0.into()))?;
        Some(format!("{host}:{port}"))
    }
}

/// How bodies name a queue.
pub fn queue_json(topic: &str, number: u32) -> Value {
    json!({"brokerName": BROKER_NAME, "queueId": number, "topic": topic})
}
