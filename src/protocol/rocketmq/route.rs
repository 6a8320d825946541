//! The name server. Clients see one broker, at the address that they asked, whatever shard a queue is on.

use std::rc::Rc;

use serde_json::json;

use super::codes::response;
use super::fields::Field;
use super::session::{Request, RocketMq};
use crate::model::{Topic, limits, names};
use crate::protocol::calls::Halt;

pub const BROKER_NAME: &str = "halfpipe";
/// A producer sends to a new topic by the route of this one.
pub const TEMPLATE_TOPIC: &str = "TBW102";

const READ_AND_WRITE: u8 = 6;
const INHERIT: u8 = 1;

impl RocketMq {
    /// Other protocols allow longer names.
    pub(super) fn topic(&mut self, name: &str, is_use: bool) -> Result<Rc<Topic>, Halt> {
        if name.len() > limits::ROCKETMQ_TOPIC_NAME_BYTES {
            names::check("topic", name, limits::ROCKETMQ_TOPIC_NAME_BYTES)?;
        }
        self.calls.topic(name, is_use)
    }

    pub(super) fn route(&mut self, request: &Request<'_>, out: &mut Vec<u8>) -> Result<(), Halt> {
        let name = request.fields.text(Field::Topic)?;
        let (queues, permissions) = if name == TEMPLATE_TOPIC && self.calls.client.creates_topics() {
            (limits::NEW_TOPIC_PARTITIONS as usize, READ_AND_WRITE | INHERIT)
        } else {
            // Its retry topic is how a consumer finds the broker when none of its other topics exists yet.
            (self.topic(name, name.starts_with(names::RETRY_PREFIX))?.partitions.len(), READ_AND_WRITE)
        };
        let route = json!({
            "brokerDatas": [{"cluster": "DefaultCluster", "brokerName": BROKER_NAME, "brokerAddrs": {"0": self.address}}],
            "queueDatas": [{
                "brokerName": BROKER_NAME,
                "readQueueNums": queues,
                "writeQueueNums": queues,
                "perm": permissions,
                "topicSysFlag": 0,
            }],
            "filterServerTable": {},
        });
        request.origin.answer(out, response::SUCCESS, |frame| frame.finish_with_json(&route));
        Ok(())
    }
}
