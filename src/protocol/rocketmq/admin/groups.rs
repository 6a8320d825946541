use std::collections::BTreeSet;

use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::{LISTED, offset_table, refuse_settings};
use crate::broker::{Consuming, Introduction, Reset, ResetTo, Role, Seek, Subscription};
use crate::model::{FilterLanguage, GroupSettings, Refusal, names};
use crate::protocol::calls::Halt;
use crate::protocol::rocketmq::codes::response;
use crate::protocol::rocketmq::fields::Field;
use crate::protocol::rocketmq::groups::{BROADCAST, PUSHED, parse_body, start_name};
use crate::protocol::rocketmq::route::check_topic_name;
use crate::protocol::rocketmq::session::{Answer, LIST_BYTES, Request, RocketMq};

/// `mqadmin` shows it as a release that it does not know.
const UNKNOWN_VERSION: u16 = u16::MAX;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct GroupConfig {
    group_name: String,
    consume_message_orderly: Option<bool>,
    retry_max_times: Option<u16>,
    consume_enable: Option<bool>,
    notify_consumer_ids_changed_enable: Option<bool>,
    retry_queue_nums: Option<i64>,
    broker_id: Option<i64>,
    group_sys_flag: Option<i64>,
    group_retry_policy: Option<Map<String, Value>>,
    attributes: Option<Map<String, Value>>,
}

impl GroupConfig {
    /// `mqadmin` turns `consumeBroadcastEnable` off unless told otherwise, so that one cannot be refused.
    fn check(&self) -> Result<(), Refusal> {
        let is_default =
            |(name, value): (&String, &Value)| value.is_null() || (name == "type" && value == "CUSTOMIZED");
        refuse_settings([
            (self.consume_enable == Some(false), "turning a group's consumption off"),
            (self.notify_consumer_ids_changed_enable == Some(false), "turning the news of a group's members off"),
            (self.retry_queue_nums.is_some_and(|count| count != 1), "a count of retry queues other than 1"),
            (self.broker_id.is_some_and(|id| id != 0), "consuming from a replica"),
            (self.group_sys_flag.is_some_and(|flag| flag != 0), "a unit group"),
            (!self.group_retry_policy.iter().flatten().all(is_default), "a retry policy of a group's own"),
            (self.attributes.as_ref().is_some_and(|all| !all.is_empty()), "a group attribute"),
        ])
    }
}

impl RocketMq {
    pub(super) fn update_group(&mut self, request: &Request<'_>) -> Result<(), Refusal> {
        let config: GroupConfig = parse_body(request.body)?;
        names::check_group(&config.group_name).and(config.check())?;
        let default = GroupSettings::default();
        let is_fifo = config.consume_message_orderly.unwrap_or(default.is_fifo);
        let (max_retries, group) = (config.retry_max_times.unwrap_or(default.max_retries), config.group_name);
        self.start(request.origin, 0, async move |client| {
            client.adjust_group(&group, Some(is_fifo), Some(max_retries)).await.map(|_| Answer::success())
        });
        Ok(())
    }

    pub(super) fn delete_group(&mut self, request: &Request<'_>) -> Result<(), Refusal> {
        let group = group(request, Field::GroupName)?;
        let takes_offsets = request.fields.optional(Field::CleanOffset)? == Some(true);
        self.start(request.origin, 0, async move |client| {
            match takes_offsets {
                true => client.remove_group(&group).await?,
                false => client.remove_group_settings(&group).await?,
            }
            Ok(Answer::success())
        });
        Ok(())
    }

    pub(super) fn group_progress(&mut self, request: &Request<'_>) -> Result<(), Refusal> {
        let group = group(request, Field::ConsumerGroup)?;
        let only = request.fields.optional_text(Field::Topic).map(str::to_owned);
        self.start(request.origin, LIST_BYTES, async move |client| {
            let mut topics = client.group_progress(&group).await?;
            topics.retain(|it| check_topic_name(&it.topic.name).is_ok());
            topics.retain(|it| only.as_deref().is_none_or(|only| *only == *it.topic.name));
            let queues = || topics.iter().flat_map(|it| (0..).zip(&it.partitions).map(|(at, progress)| (&it.topic, at, progress)));
            Refusal::unless_room(queues().count(), LISTED, "queues in this protocol's list")?;
            let lasts = queues().map(|(topic, number, progress)| {
                let last = progress.offset.and_then(|next| next.checked_sub(1));
                (topic.partitions[number as usize], last.filter(|&last| last >= progress.bounds.start))
            });
            let times = client.times_at(lasts).await?;
            Ok(offset_table(queues().zip(times).map(|((topic, number, progress), time)| {
                // `mqadmin` takes the difference of the two for the lag.
                let offset = progress.offset.unwrap_or(0).max(progress.bounds.start).min(i64::MAX as u64);
                let end = (offset + progress.lag()).min(progress.bounds.end);
                let row = json!({"brokerOffset": end, "consumerOffset": offset, "pullOffset": offset, "lastTimestamp": time.unwrap_or(0)});
                (&*topic.name, number, row)
            })))
        });
        Ok(())
    }

    pub(super) fn consumer_connections(&mut self, request: &Request<'_>) -> Result<(), Refusal> {
        let group = group(request, Field::ConsumerGroup)?;
        self.start(request.origin, LIST_BYTES, async move |client| {
            let introduced = client.connections(Role::Consumer, &group).await?;
            let known: BTreeSet<_> = introduced.iter().map(|it| &it.name).collect();
            // Of native and Kafka consumers, only the names are known.
            let others = client.member_names(&group, None).await?.into_iter().filter(|name| !known.contains(name));
            let others = others.map(
                |name| json!({"clientId": name, "clientAddr": "-", "language": "OTHER", "version": UNKNOWN_VERSION}),
            );
            let connections: Vec<_> = introduced.iter().map(|it| connection(it)).chain(others).collect();
            if connections.is_empty() {
                let remark = "no consumer of this group is connected";
                return Ok(Answer::new(|origin, out| origin.fail(out, response::CONSUMER_OFFLINE, remark)));
            }
            let unknown = Consuming::default();
            let first = introduced.first().and_then(|it| it.consuming.as_ref()).unwrap_or(&unknown);
            let body = json!({
                "connectionSet": connections,
                "subscriptionTable": Map::from_iter(first.subscriptions.iter().map(subscription)),
                "consumeType": if first.is_pushed { PUSHED } else { "CONSUME_ACTIVELY" },
                "messageModel": if first.is_broadcast { BROADCAST } else { "CLUSTERING" },
                "consumeFromWhere": start_name(first.start),
            });
            Ok(Answer::body(body.to_string()))
        });
        Ok(())
    }

    pub(super) fn producer_connections(&mut self, request: &Request<'_>) -> Result<(), Refusal> {
        let group = group(request, Field::ProducerGroup)?;
        self.start(request.origin, LIST_BYTES, async move |client| {
            let connections: Vec<_> =
                client.connections(Role::Producer, &group).await?.iter().map(|it| connection(it)).collect();
            Ok(Answer::new(move |origin, out| match connections.is_empty() {
                true => origin.fail(out, response::FAILURE, "no producer of this group has sent a heartbeat"),
                false => origin.succeed_with(out, &json!({"connectionSet": connections})),
            }))
        });
        Ok(())
    }

    pub(super) fn reset_offsets(&mut self, request: &Request<'_>) -> Result<(), Halt> {
        let (fields, group) = (request.fields, group(request, Field::Group)?);
        let (topic, partition) =
            (self.topic(fields.text(Field::Topic)?, false)?, fields.unless_negative(Field::QueueId)?);
        let reset = match fields.unless_negative(Field::Offset)?.filter(|_| partition.is_some()) {
            Some(offset) => Reset { partition, to: ResetTo::Offset(offset), may_skip: true },
            None => {
                let seek = u64::try_from(fields.required::<i64>(Field::Timestamp)?).map_or(Seek::End, Seek::Time);
                Reset { partition, to: ResetTo::Found(seek), may_skip: fields.optional(Field::IsForce)? != Some(false) }
            }
        };
        self.start(request.origin, LIST_BYTES, async move |client| {
            let offsets = client.reset_group(&group, &topic, reset).await?;
            Ok(offset_table(offsets.into_iter().map(|(number, offset)| (&*topic.name, number, offset.into()))))
        });
        Ok(())
    }
}

fn group(request: &Request<'_>, field: Field) -> Result<String, Refusal> {
    let name = request.fields.text(field)?;
    names::check_consumer_group(name).map(|()| name.to_owned())
}

fn connection(Introduction { name, address, language, version, .. }: &Introduction) -> Value {
    json!({"clientId": name, "clientAddr": address, "language": language, "version": version.unwrap_or(UNKNOWN_VERSION)})
}

fn subscription(Subscription { topic, language, expression }: &Subscription) -> (String, Value) {
    let (language, tags): (_, Vec<_>) = match language {
        FilterLanguage::Tags => ("TAG", expression.split("||").map(str::trim).filter(|tag| !tag.is_empty()).collect()),
        FilterLanguage::Sql => ("SQL92", Vec::new()),
    };
    (topic.to_string(), json!({"topic": topic, "subString": expression, "expressionType": language, "tagsSet": tags}))
}
