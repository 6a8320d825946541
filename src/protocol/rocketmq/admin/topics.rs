use serde_json::json;

use super::{LISTED, offset_table, refuse_settings};
use crate::model::{Refusal, limits, names};
use crate::protocol::calls::Halt;
use crate::protocol::rocketmq::codes::{request, response};
use crate::protocol::rocketmq::fields::Field;
use crate::protocol::rocketmq::route::{BROKER_NAME, PARKED_TOPIC, READ_AND_WRITE, TEMPLATE_TOPIC, check_topic_name};
use crate::protocol::rocketmq::session::{Answer, LIST_BYTES, Origin, Request, RocketMq};

impl RocketMq {
    pub(super) fn list_topics(&mut self, origin: Origin) {
        self.start(origin, LIST_BYTES, async |client| {
            let topics = client.all_topics().await?;
            Refusal::unless_room(topics.len(), LISTED, "topics in this protocol's list")?;
            let names = topics.iter().map(|it| &it.name).filter(|it| it.len() <= limits::ROCKETMQ_TOPIC_NAME_BYTES);
            Ok(Answer::body(json!({"topicList": names.collect::<Vec<_>>()}).to_string()))
        });
    }

    pub(super) fn topic_config(&mut self, request: &Request<'_>, out: &mut Vec<u8>) -> Result<(), Halt> {
        let topic = self.topic(request.fields.text(Field::Topic)?, false)?;
        let queues = topic.partitions.len();
        let config =
            json!({"topicName": topic.name, "readQueueNums": queues, "writeQueueNums": queues, "perm": READ_AND_WRITE});
        request.origin.succeed_with(out, &config);
        Ok(())
    }

    pub(super) fn topic_status(&mut self, request: &Request<'_>) -> Result<(), Halt> {
        let topic = self.topic(request.fields.text(Field::Topic)?, false)?;
        self.start(request.origin, LIST_BYTES, async move |client| {
            let bounds = client.topic_bounds(&topic).await?;
            let lasts = bounds.iter().map(|it| it.messages_end.checked_sub(1));
            let times = client.times_at(topic.partitions.iter().copied().zip(lasts)).await?;
            Ok(offset_table((0..).zip(bounds).zip(times).map(|((number, bounds), time)| {
                let time = time.unwrap_or(0);
                let row =
                    json!({"minOffset": bounds.start, "maxOffset": bounds.stable_end, "lastUpdateTimestamp": time});
                (&*topic.name, number, row)
            })))
        });
        Ok(())
    }

    pub(super) fn groups_of_topic(&mut self, request: &Request<'_>) -> Result<(), Halt> {
        let topic = self.topic(request.fields.text(Field::Topic)?, false)?;
        self.start(request.origin, LIST_BYTES, async move |client| {
            let groups = client.groups_reading(&topic).await?;
            Refusal::unless_room(groups.len(), LISTED, "groups in this protocol's list")?;
            Ok(Answer::body(json!({"groupList": groups}).to_string()))
        });
        Ok(())
    }

    /// Every topic keeps its order and takes every type of message, so asking for either changes nothing.
    pub(super) fn update_topic(&mut self, request: &Request<'_>) -> Result<(), Refusal> {
        let fields = request.fields;
        let (name, queues) = (fields.text(Field::Topic)?.to_owned(), fields.required(Field::WriteQueueNums)?);
        check_topic_name(&name)?;
        let mut attributes = fields.optional_text(Field::Attributes).into_iter().flat_map(|all| all.split(','));
        let types = ["NORMAL", "FIFO", "DELAY", "TRANSACTION", "MIXED", "UNSPECIFIED"];
        let is_type = |attribute: &str| attribute.strip_prefix("+message.type=").is_some_and(|it| types.contains(&it));
        refuse_settings([
            (matches!(&*name, TEMPLATE_TOPIC | PARKED_TOPIC), "changing a system topic"),
            (fields.required::<u32>(Field::ReadQueueNums)? != queues, "a topic with unequal read and write queues"),
            (fields.optional(Field::Perm)?.is_some_and(|perm: u8| perm != READ_AND_WRITE), "a perm other than 6"),
            (fields.optional(Field::TopicSysFlag)?.is_some_and(|flag: u32| flag != 0), "a unit topic"),
            (!attributes.all(is_type), "a topic attribute other than a known message.type"),
        ])?;
        self.start(request.origin, 0, async move |client| {
            client.provide_topic(&name, queues).await.map(|()| Answer::success())
        });
        Ok(())
    }

    pub(super) fn delete_topic(&mut self, request: &Request<'_>) -> Result<(), Refusal> {
        let name = request.fields.text(Field::Topic)?.to_owned();
        names::check_topic(&name)?;
        self.start(request.origin, 0, async move |client| client.remove_topic(&name).await.map(|()| Answer::success()));
        Ok(())
    }

    /// The only setting of the name server is the order of a topic's queues, and that has only one value, whether it is set or not.
    pub(super) fn order_setting(&mut self, request: &Request<'_>, out: &mut Vec<u8>) -> Result<(), Halt> {
        let fields = request.fields;
        refuse_settings([(fields.text(Field::Namespace)? != "ORDER_TOPIC_CONFIG", "this setting of a name server")])?;
        if request.origin.code == request::DELETE_SETTING {
            request.origin.succeed(out);
            return Ok(());
        }
        let value = format!("{BROKER_NAME}:{}", self.topic(fields.text(Field::Key)?, false)?.partitions.len());
        let differs = request.origin.code == request::PUT_SETTING && fields.text(Field::Value)? != value;
        refuse_settings([(differs, "an order other than that of all the topic's queues")])?;
        request.origin.answer(out, response::SUCCESS, |frame| frame.text("value", &value).finish());
        Ok(())
    }
}
