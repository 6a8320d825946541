use halfpipe::client::Message;

use super::*;
use crate::support::commands::objects;

/// Those that are set for the topic.
fn configs(client: &mut Kafka) -> Vec<String> {
    let resource = describe_configs_request::DescribeConfigsResource::default()
        .with_resource_type(2)
        .with_resource_name(text(TOPIC));
    let all =
        client.call(4, &DescribeConfigsRequest::default().with_resources(vec![resource])).results.remove(0).configs;
    all.into_iter().filter(|it| it.config_source == 1).map(|it| format!("{}={}", it.name, it.value.unwrap())).collect()
}

fn alter(client: &mut Kafka, name: &str, value: Option<&str>) -> Option<Error> {
    use incremental_alter_configs_request::*;
    let config = AlterableConfig::default()
        .with_name(text(name))
        .with_value(value.map(text))
        .with_config_operation(value.is_none().into());
    let resource = AlterConfigsResource::default()
        .with_resource_type(2)
        .with_resource_name(text(TOPIC))
        .with_configs(vec![config]);
    Error::try_from_code(
        client.call(1, &IncrementalAlterConfigsRequest::default().with_resources(vec![resource])).responses[0]
            .error_code,
    )
}

#[test]
fn configs_are_the_topics_retention_and_rules_and_one_that_would_not_hold_is_refused() {
    let mut broker = Broker::start("");
    let mut client = broker.kafka();
    for config in
        [("no.such", "1"), ("retention.ms", "soon"), ("min.compaction.lag.ms", "1000"), ("cleanup.policy", "")]
    {
        assert_eq!(client.create(3, &[config]), Error::InvalidConfig.code(), "{config:?}");
    }
    let wanted = [("retention.ms", "60000"), ("segment.bytes", "1000000")];
    assert_eq!(
        [0, 3, 3].map(|count| client.create(count, &wanted)),
        [Error::InvalidPartitions.code(), 0, Error::TopicAlreadyExists.code()]
    );
    assert_eq!(objects(&broker, "topic list")[0]["retention_ms"], 60_000);
    // Both cores know the topic before it changes.
    let mut others = [broker.kafka(), broker.kafka()];
    others.iter_mut().for_each(|other| _ = other.produce(&NOBODY, 0, -1, &[&"x".repeat(200)]).unwrap());
    objects(&broker, &format!("topic set {TOPIC} --retention forever"));
    let changes = [
        ("max.message.bytes", Some("200")),
        ("message.timestamp.type", Some("LogAppendTime")),
        ("segment.bytes", None),
    ];
    changes.into_iter().for_each(|(name, value)| assert_eq!(alter(&mut client, name, value), None));
    assert_eq!(alter(&mut client, "cleanup.policy", Some("compact")), Some(Error::InvalidConfig));
    for other in &mut others {
        configs(other);
        assert_eq!(other.produce(&NOBODY, 1, -1, &[&"x".repeat(200)]), refused(Error::MessageTooLarge));
    }
    client.produce(&NOBODY, 1, -1, &["stamped"]).unwrap();
    assert!(client.offset_at(1, 0, true).1 > 1_700_000_000_000);
    broker.restart("");
    assert_eq!(
        configs(&mut broker.kafka()),
        ["retention.ms=-1", "max.message.bytes=200", "message.timestamp.type=LogAppendTime"]
    );
}

#[tokio::test]
async fn added_partitions_take_records_move_no_order_key_and_go_with_their_topic() {
    let (broker, mut client) = start("");
    let native = broker.connect().await;
    native.create_topic("between", 1).await.unwrap();
    let place_keys = async || {
        let sends = (0..20)
            .map(async |key| native.producer("g").send(&Message::new(TOPIC, "").with_order_key(key.to_string())).await);
        Vec::from_iter(futures_util::future::try_join_all(sends).await.unwrap().iter().map(|sent| sent.partition))
    };
    let (before, topic) =
        (place_keys().await, create_partitions_request::CreatePartitionsTopic::default().with_name(text(TOPIC)));
    let topics = [7, 7].map(|count| topic.clone().with_count(count).with_assignments(None)).into();
    let results = client.call(3, &CreatePartitionsRequest::default().with_topics(topics)).results;
    assert_eq!([results[0].error_code, results[1].error_code], [0, Error::InvalidPartitions.code()]);
    assert_eq!((client.produce(&NOBODY, 6, -1, &["k:added"]), place_keys().await), (Ok(0), before));
    assert_eq!(native.find(TOPIC, "k").await.unwrap().messages[0].partition, 6);

    let old = client.call(12, &MetadataRequest::default().with_topics(None)).topics.remove(1);
    let by_id = delete_topics_request::DeleteTopicState::default().with_name(None).with_topic_id(old.topic_id);
    let results = client.call(6, &DeleteTopicsRequest::default().with_topics(vec![by_id; 2])).responses;
    assert_eq!(
        (old.partitions.len(), results[0].error_code, results[1].error_code),
        (7, 0, Error::UnknownTopicId.code())
    );
    assert_eq!(client.produce(&NOBODY, 6, -1, &["gone"]), refused(Error::UnknownTopicOrPartition));
    assert_eq!(native.topic("between").await.unwrap().partitions, 1);
}

#[tokio::test]
async fn a_topic_that_has_grown_is_listed_once_among_a_groups_offsets() {
    let (broker, mut client) = start("");
    let native = broker.connect().await;
    native.create_topic("between", 1).await.unwrap();
    let grown = create_partitions_request::CreatePartitionsTopic::default().with_name(text(TOPIC)).with_count(4);
    client.call(3, &CreatePartitionsRequest::default().with_topics(vec![grown.with_assignments(None)]));
    let stored = [("between", 0, 5), (TOPIC, 0, 6), (TOPIC, 3, 7)];
    for (name, number, offset) in stored {
        use offset_commit_request::*;
        let partition = OffsetCommitRequestPartition::default().with_partition_index(number);
        let topic = OffsetCommitRequestTopic::default().with_name(text(name));
        let topics = vec![topic.with_partitions(vec![partition.with_committed_offset(offset)])];
        client.call(8, &OffsetCommitRequest::default().with_group_id(text(GROUP)).with_topics(topics));
    }
    let topics = client.call(7, &OffsetFetchRequest::default().with_group_id(text(GROUP)).with_topics(None)).topics;
    let listed = topics.iter().flat_map(|topic| {
        topic.partitions.iter().map(|it| (topic.name.as_str(), it.partition_index, it.committed_offset))
    });
    assert_eq!(Vec::from_iter(listed), stored);
}

#[test]
fn the_ends_of_many_partitions_come_in_the_order_of_the_question() {
    use list_offsets_request::*;
    let broker = Broker::start("");
    let mut client = broker.kafka();
    assert_eq!((client.create(200, &[]), client.produce(&NOBODY, 150, -1, &["a", "b"])), (0, Ok(0)));
    let topics = [(TOPIC, 0..100), ("missing", 0..1), (TOPIC, 100..200)].map(|(name, numbers)| {
        let latest = |number| ListOffsetsPartition::default().with_partition_index(number).with_timestamp(-1);
        ListOffsetsTopic::default().with_name(text(name)).with_partitions(numbers.map(latest).collect())
    });
    let topics = client.call(7, &ListOffsetsRequest::default().with_topics(topics.into())).topics;
    let ends = |topic: &list_offsets_response::ListOffsetsTopicResponse| {
        let others = topic.partitions.iter().enumerate().filter(|(_, it)| it.offset != 0);
        (topic.partitions.len(), Vec::from_iter(others.map(|(place, it)| (place, it.partition_index, it.offset))))
    };
    let expected = [(100, vec![]), (1, vec![(0, 0, -1)]), (100, vec![(50, 150, 2)])];
    assert_eq!(Vec::from_iter(topics.iter().map(ends)), expected);
}

#[test]
fn metadata_names_this_broker_and_creates_a_topic_only_if_both_sides_allow_it() {
    for (flags, is_allowed, partitions) in [("", true, 4), ("", false, 0), ("--auto-create-topics false", true, 0)] {
        let broker = Broker::start(&format!("--advertise broker.example {flags}"));
        let topics =
            [TOPIC, "a b"].map(|name| metadata_request::MetadataRequestTopic::default().with_name(Some(text(name))));
        let request =
            MetadataRequest::default().with_topics(Some(topics.into())).with_allow_auto_topic_creation(is_allowed);
        for version in 4..=13 {
            let MetadataResponse { brokers, topics, .. } = broker.kafka().call(version, &request);
            assert_eq!((brokers[0].host.as_str(), brokers[0].port), ("broker.example", broker.kafka.port().into()));
            assert_eq!(
                (topics[0].partitions.len(), topics[1].error_code),
                (partitions, Error::InvalidTopicException.code())
            );
        }
    }
}
