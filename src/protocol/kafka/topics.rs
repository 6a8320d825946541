//! Creating, growing and deleting topics.

use std::rc::Rc;

use kafka_protocol::ResponseError as Error;
use kafka_protocol::messages::create_partitions_request::CreatePartitionsTopic;
use kafka_protocol::messages::create_partitions_response::CreatePartitionsTopicResult;
use kafka_protocol::messages::create_topics_request::CreatableTopic;
use kafka_protocol::messages::create_topics_response::{CreatableTopicConfigs, CreatableTopicResult};
use kafka_protocol::messages::delete_topics_response::DeletableTopicResult;
use kafka_protocol::messages::*;
use uuid::Uuid;

use super::brokers::Brokers;
use super::configs::Configs;
use super::errors::{Failure, fail, message};
use super::line::{Line, replied, text};
use crate::broker::Reply;
use crate::model::{Refusal, Topic, limits};

/// Each is answered with all its configs.
const TOPICS_PER_REQUEST: usize = 10_000;

pub async fn create(line: &Line, request: CreateTopicsRequest) -> CreateTopicsResponse {
    let mut topics = Vec::new();
    for wanted in request.topics {
        let created = match topics.len() < TOPICS_PER_REQUEST {
            true => create_one(line, &wanted, request.validate_only).await,
            false => fail(Error::PolicyViolation, format!("one request creates at most {TOPICS_PER_REQUEST} topics")),
        };
        let result = CreatableTopicResult::default().with_name(wanted.name).with_error_code(line.code(&created));
        let result = result.with_error_message(message(&created));
        topics.push(match created {
            Ok((id, partitions, configs)) => {
                let configs = configs.shown(line).map(|it| {
                    CreatableTopicConfigs::default()
                        .with_name(it.name)
                        .with_value(it.value)
                        .with_config_source(it.config_source)
                });
                let result = result.with_topic_id(id).with_num_partitions(partitions.cast_signed());
                result
                    .with_replication_factor(Brokers::of(line).replication_factor())
                    .with_configs(Some(configs.collect()))
            }
            Err(_) => result,
        });
    }
    CreateTopicsResponse::default().with_topics(topics)
}

async fn create_one(line: &Line, wanted: &CreatableTopic, only_check: bool) -> Result<(Uuid, u32, Configs), Failure> {
    let exists = || fail(Error::TopicAlreadyExists, format!("Topic '{}' already exists.", wanted.name.0));
    match line.current_topic(&wanted.name, false).await {
        Ok(_) => return exists(),
        Err(Failure::Refused(Refusal::UnknownTopic(_))) => {}
        Err(failure) => return Err(failure),
    }
    check_assignments(line, wanted.assignments.iter().map(|it| &it.broker_ids))?;
    let partitions = match (wanted.num_partitions, wanted.assignments.len()) {
        (-1, 0) => limits::NEW_TOPIC_PARTITIONS,
        (-1, assigned) => assigned as u32,
        (count, 0) => count.max(0) as u32,
        _ => return fail(Error::InvalidRequest, "give a number of partitions or their assignments, and not both"),
    };
    check_count(partitions)?;
    if wanted.replication_factor == 0 || wanted.replication_factor < -1 {
        return fail(Error::InvalidReplicationFactor, "a replication factor is positive, or -1");
    }
    let mut configs = Configs::default();
    wanted.configs.iter().try_for_each(|config| configs.set(&config.name, config.value.as_deref()))?;
    let (retention, settings) = configs.stored(line);
    if only_check {
        return line.check_administers(&wanted.name).map(|()| (Uuid::nil(), partitions, configs));
    }
    let asked =
        line.insist(|client, token| client.create_topic_with(token, &wanted.name, partitions, (retention, &settings)));
    let topic = replied!(asked.await, Reply::Topic(topic) => topic)?;
    // Somebody else may have been quicker.
    match (topic.partitions.len(), topic.retention, &*topic.settings) == (partitions as usize, retention, &settings) {
        true => Ok((line.uuid(&topic), partitions, configs)),
        false => exists(),
    }
}

fn check_count(partitions: u32) -> Result<(), Failure> {
    Topic::check_partitions(partitions).or_else(|cause| fail(Error::InvalidPartitions, cause.to_string()))
}

/// They are not followed: a partition is where its shard is.
fn check_assignments<'a>(line: &Line, mut assignments: impl Iterator<Item = &'a Vec<BrokerId>>) -> Result<(), Failure> {
    let known = Brokers::of(line).ids();
    let is_legal =
        |ids: &Vec<BrokerId>| !ids.is_empty() && known.iter().filter(|id| ids.contains(id)).count() == ids.len();
    if assignments.all(is_legal) {
        return Ok(());
    }
    let known = Vec::from_iter(known.iter().map(|id| id.0.to_string())).join(", ");
    fail(Error::InvalidReplicaAssignment, format!("an assignment names some of these brokers, each once: {known}"))
}

pub async fn add_partitions(line: &Line, request: CreatePartitionsRequest) -> CreatePartitionsResponse {
    let mut results = Vec::new();
    for wanted in request.topics {
        let grown = grow(line, &wanted, request.validate_only).await;
        let result = CreatePartitionsTopicResult::default().with_name(wanted.name).with_error_code(line.code(&grown));
        results.push(result.with_error_message(message(&grown)));
    }
    CreatePartitionsResponse::default().with_results(results)
}

async fn grow(line: &Line, wanted: &CreatePartitionsTopic, only_check: bool) -> Result<(), Failure> {
    let (topic, total) = (line.current_topic(&wanted.name, false).await?, wanted.count.max(0) as u32);
    let Some(added @ 1..) = (total as usize).checked_sub(topic.partitions.len()) else {
        return fail(Error::InvalidPartitions, format!("the topic has {} partitions already", topic.partitions.len()));
    };
    check_count(total).and(check_assignments(line, wanted.assignments.iter().flatten().map(|it| &it.broker_ids)))?;
    if wanted.assignments.as_ref().is_some_and(|assigned| !assigned.is_empty() && assigned.len() != added) {
        return fail(
            Error::InvalidReplicaAssignment,
            format!("{added} partitions are added, and each needs an assignment"),
        );
    }
    if only_check {
        return line.check_administers(&wanted.name);
    }
    line.insist(|client, token| client.add_partitions(token, topic.id(), total)).await.map(drop)
}

pub async fn delete(line: &Line, request: DeleteTopicsRequest) -> DeleteTopicsResponse {
    let by_name = request.topic_names.into_iter().map(|name| (Some(name), Uuid::nil()));
    let mut responses = Vec::new();
    for (name, id) in by_name.chain(request.topics.into_iter().map(|it| (it.name, it.topic_id))) {
        let delete = async {
            let topic: Rc<Topic> = match &name {
                Some(name) if id.is_nil() => line.current_topic(name, false).await?,
                _ => line.topic_by_id(id).await?,
            };
            let delete = || line.tell(|client, token| client.delete_topic(token, topic.id()));
            match delete().await {
                Err(unknown @ Failure::Refused(Refusal::OutcomeUnknown)) => match delete().await {
                    Ok(_) | Err(Failure::Refused(Refusal::UnknownTopic(_) | Refusal::TopicDeleted)) => Ok(topic),
                    Err(_) => Err(unknown),
                },
                deleted => deleted.map(|_| topic),
            }
        };
        let deleted = delete.await;
        let result =
            DeletableTopicResult::default().with_error_code(line.code(&deleted)).with_error_message(message(&deleted));
        let (name, id) = deleted.map_or((name, id), |topic| (Some(text(&topic.name).into()), line.uuid(&topic)));
        responses.push(result.with_name(name).with_topic_id(id));
    }
    DeleteTopicsResponse::default().with_responses(responses)
}
