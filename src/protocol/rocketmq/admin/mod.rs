//! The requests of `mqadmin`. A setting that Halfpipe cannot honour is refused.

mod groups;
mod topics;

use serde_json::{Value, json};

use super::codes::request;
use super::route::{BROKER_NAME, CLUSTER_NAME, queue_json};
use super::session::{Answer, Request, RocketMq};
use crate::model::Refusal;
use crate::protocol::calls::Halt;

/// Past this many queues or names an answer could be longer than the frame that clients take.
const LISTED: usize = 50_000;

impl RocketMq {
    pub(super) fn administer(&mut self, request: &Request<'_>, out: &mut Vec<u8>) -> Result<(), Halt> {
        let origin = request.origin;
        match origin.code {
            request::CLUSTER => {
                let (brokers, clusters) =
                    (json!({BROKER_NAME: self.broker_data(request)}), json!({CLUSTER_NAME: [BROKER_NAME]}));
                origin.succeed_with(out, &json!({"brokerAddrTable": brokers, "clusterAddrTable": clusters}));
            }
            request::BROKER_STATUS => origin.succeed_with(out, &status()),
            request::TOPICS => self.list_topics(origin),
            request::TOPIC_CONFIG => self.topic_config(request, out)?,
            request::TOPIC_STATUS => self.topic_status(request)?,
            request::GROUPS_OF_TOPIC => self.groups_of_topic(request)?,
            request::UPDATE_TOPIC => self.update_topic(request)?,
            request::DELETE_TOPIC | request::DELETE_ROUTE => self.delete_topic(request)?,
            request::GET_SETTING | request::PUT_SETTING | request::DELETE_SETTING => {
                self.order_setting(request, out)?
            }
            request::UPDATE_GROUP => self.update_group(request)?,
            request::DELETE_GROUP => self.delete_group(request)?,
            request::GROUP_PROGRESS => self.group_progress(request)?,
            request::CONSUMER_CONNECTIONS => self.consumer_connections(request)?,
            request::PRODUCER_CONNECTIONS => self.producer_connections(request)?,
            request::RESET_OFFSETS => self.reset_offsets(request)?,
            code => return Err(Refusal::Unsupported(format!("request code {code}")).into()),
        }
        Ok(())
    }
}

/// `clusterList` prints the figures of the stock broker's thread pools as they come, and zero for the rates that are absent.
fn status() -> Value {
    let mut table =
        json!({"brokerVersionDesc": concat!("halfpipe-", env!("CARGO_PKG_VERSION")), "brokerActive": "true"});
    for pool in ["send", "pull", "ack"] {
        table[format!("{pool}ThreadPoolQueueSize")] = "-".into();
        table[format!("{pool}ThreadPoolQueueHeadWaitTimeMills")] = "-".into();
    }
    table["pageCacheLockTimeMills"] = "-".into();
    json!({"table": table})
}

/// Its keys are objects, which is no JSON but is what clients parse.
fn offset_table<'a>(rows: impl Iterator<Item = (&'a str, u32, Value)>) -> Answer {
    let rows: Vec<_> = rows.map(|(topic, number, value)| format!("{}:{value}", queue_json(topic, number))).collect();
    Answer::body(format!(r#"{{"offsetTable":{{{}}}}}"#, rows.join(",")))
}

/// Each setting with whether the request has it.
fn refuse_settings<const N: usize>(settings: [(bool, &str); N]) -> Result<(), Refusal> {
    let unsupported = settings.into_iter().find(|(is_set, _)| *is_set);
    unsupported.map_or(Ok(()), |(_, setting)| Err(Refusal::Unsupported(setting.to_owned())))
}
