"""SASL, TLS and grants. Each refusal must come out as the client's own error of authorization."""

import re

from support.cases import kafka_scenario
from support.driver import refused
from support.expect import expect_equal, expect_same_items
from support.kafka_client import Consumer
from support.kafka_stage import KafkaStage
from support.libraries import FRANZ, KAFKA_JAVA_4, LIBRDKAFKA, SARAMA
from support.messages import Record, records
from support.waiting import wait_until

QUICK = (KAFKA_JAVA_4, LIBRDKAFKA, FRANZ, SARAMA)
MECHANISMS = ("SCRAM-SHA-256", "SCRAM-SHA-512", "PLAIN")

# Java names an exception, librdkafka and franz-go name the code, and sarama has a sentence.
NO_TOPIC = "TopicAuthorization|TOPIC_AUTHORIZATION_FAILED|authorized to access this topic"
NO_GROUP = "GroupAuthorization|GROUP_AUTHORIZATION_FAILED|authorized to access this group"
NO_ID = "Transactional.?Id.?Authorization"
NO_LOGIN = "ClusterAuthorization|CLUSTER_AUTHORIZATION_FAILED|authorized to send this request type"
WRONG_SECRET = "SaslAuthentication|_AUTHENTICATION|SASL Authentication failed"
NO_MECHANISM = "Unsupported.?SASL.?Mechanism"


def expect_refused(consumer: Consumer, pattern: str) -> None:
    wait_until(lambda: consumer.errors, "the consumer's error")
    assert re.search(pattern, consumer.errors[0], re.IGNORECASE), f"{consumer.errors[0]} is not like {pattern!r}"
    expect_equal(consumer.deliveries, [], "deliveries")


@kafka_scenario(quick=QUICK, on_stock=False, tls=True)
def each_mechanism_over_tls(stage: KafkaStage) -> None:
    """Each step has a user with only the grants that it needs."""
    client, sent = stage.client(), list[Record]()
    client.log_in(stage.add_user("operator", "administer:topic:orders"))
    client.create_topic()
    shop = stage.add_user("shop", "produce:topic:orders", "produce:transactional-id:shop-*")
    for mechanism in MECHANISMS:
        client.log_in(shop, mechanism)
        client.producer().send(plain := [Record(f"large-{mechanism}", "x" * 300_000)])
        client.producer(id=f"shop-{mechanism}").transact(committed := records(mechanism), "commit")
        sent += [*plain, *committed]
    client.log_in(stage.add_user("warehouse", "consume:topic:orders", "consume:group:readers"))
    consumer = client.consumer(group="readers")
    consumer.expect_deliveries(sent)
    consumer.close()
    assert any(row["offset"] for row in stage.halfpipe("group", "describe", "readers")), "it committed no offset"
    expect_equal(stage.refusals(), [], "refusals in the broker's log")


@kafka_scenario(quick=QUICK, on_stock=False)
def login_needs_the_secret_and_plain_needs_tls(stage: KafkaStage) -> None:
    client, operator = stage.client(), stage.add_user("operator", "administer:topic:orders*")
    with refused(NO_LOGIN):
        client.create_topic()
    client.log_in(operator, "PLAIN")
    # sarama only logs this one.
    with refused("run out of available brokers" if stage.library == SARAMA else NO_MECHANISM):
        client.create_topic()
    client.log_in({**stage.add_user("mistaken", "administer:topic:orders"), "secret": operator["secret"]})
    with refused(WRONG_SECRET):
        client.create_topic()
    for mechanism in MECHANISMS[:2]:
        client.log_in(operator, mechanism)
        client.create_topic(f"orders-{mechanism}")
    names = (topic["name"] for topic in stage.halfpipe("topic", "list"))
    expect_same_items(names, ["orders-SCRAM-SHA-256", "orders-SCRAM-SHA-512"], "topics")


@kafka_scenario(quick=QUICK, on_stock=False)
def each_action_needs_its_grant(stage: KafkaStage) -> None:
    client, sent = stage.client_with_topic(), records("allowed")
    client.log_in(stage.add_user("shop", "produce:topic:orders*", "produce:transactional-id:shop"))
    client.producer().send(sent)
    with refused(NO_TOPIC):
        client.create_topic("orders-2")
    with refused(NO_ID):
        client.producer(id="another")
    expect_refused(client.consumer(), NO_TOPIC)

    client.log_in(stage.add_user("warehouse", "consume:topic:orders", "produce:transactional-id:warehouse"))
    for topic in (stage.topic, "another"):
        with refused(NO_TOPIC):
            client.producer(topic).send([Record("refused")])
    producer = client.producer(id="warehouse")
    # librdkafka drops the records, and says why at the commit.
    with refused("_PURGE_QUEUE" if stage.library == LIBRDKAFKA else NO_TOPIC):
        producer.begin([Record("refused")])
    if stage.library == LIBRDKAFKA:
        with refused(NO_TOPIC):
            producer.end("commit")
    expect_refused(client.consumer(group="readers"), NO_GROUP)
    client.consumer(isolation="read_uncommitted").expect_deliveries(sent)
    expect_equal([topic["name"] for topic in stage.halfpipe("topic", "list")], [stage.topic], "topics")


@kafka_scenario(quick=(FRANZ,), on_stock=False)
def relay_commits_offsets_with_its_grants(stage: KafkaStage) -> None:
    client, sent = stage.client_with_topic(), records("input")
    client.create_topic("copies")
    client.producer().send(sent)
    grants = ["consume:topic:orders", "consume:group:relay", "produce:topic:copies", "produce:transactional-id:relay"]
    client.log_in(stage.add_user("relay", *grants))
    client.call("open-relay", topic=stage.topic, target="copies", group="relay", id="relay")
    client.call("relay", count=len(sent))
    client.call("commit-relay")
    copies = stage.halfpipe("consume", "copies", "--from-beginning", "--until-end")
    expect_same_items((copy["body"] for copy in copies), (record.body.upper() for record in sent), "copies")
    offsets = (row["offset"] or 0 for row in stage.halfpipe("group", "describe", "relay"))
    expect_equal(sum(offsets), len(sent), "the sum of the group's offsets")
    expect_equal(stage.refusals(), [], "refusals in the broker's log")


@kafka_scenario((KAFKA_JAVA_4,), quick=(), on_stock=False)
def admin_client_sees_and_changes_only_what_is_granted(stage: KafkaStage) -> None:
    client = stage.client()
    for name in ("orders", "hidden"):
        client.create_topic(name)
        client.producer(name, id=name).transact(records(name, 40), "commit")
        client.call("set-group-offset", group=name, topic=name, partition=0, offset=1)
    changes: list[tuple[str, dict[str, object], str]] = [
        ("add-partitions", {"total": 8}, NO_TOPIC),
        ("alter-config", {"key": "retention.ms", "value": 3_600_000}, NO_TOPIC),
        ("delete-records", {"partition": 0, "before": 1}, NO_TOPIC),
        ("set-group-offset", {"partition": 0, "offset": 2}, NO_GROUP),
        ("fence-producer", {}, NO_ID),
        ("delete-group", {}, NO_GROUP),
        ("delete-topic", {}, NO_TOPIC),
    ]

    def log_in(action: str) -> None:
        grants = (f"{action}:{kind}:orders" for kind in ("topic", "group", "transactional-id"))
        client.log_in(stage.add_user(action, *grants))

    def call(command: str, name: str, **fields: object) -> list[str]:
        return list(client.call(command, topic=name, group=name, id=name, **fields))

    log_in("describe")
    for kind, error in (("topic", NO_TOPIC), ("group", NO_GROUP), ("transaction", NO_ID)):
        expect_equal(list(client.call(f"list-{kind}s")), ["orders"], f"the {kind}s that it sees")
        assert call(f"describe-{kind}", "orders")
        with refused(error):
            call(f"describe-{kind}", "hidden")
    for command, fields, error in changes:
        with refused(error):
            call(command, "orders", **fields)
    log_in("administer")
    for command, fields, _ in changes:
        call(command, "orders", **fields)
    expect_equal([topic["name"] for topic in stage.halfpipe("topic", "list")], ["hidden"], "topics")
