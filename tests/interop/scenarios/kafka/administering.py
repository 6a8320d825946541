"""The calls of Java's admin client."""

from collections.abc import Callable
from functools import partial

from support.cases import kafka_scenario
from support.driver import refused
from support.expect import expect_equal, expect_same_items
from support.kafka_client import await_shares, ends
from support.kafka_stage import KafkaStage
from support.libraries import KAFKA_JAVA
from support.messages import as_properties, records
from support.waiting import wait_until

OWN = "DYNAMIC_TOPIC_CONFIG"


def await_equal(look: Callable[[], object], expected: object, what: str) -> None:
    """Kafka may answer a change before it shows."""
    wait_until(lambda: look() == expected, lambda: f"{what} to be {expected}, not {look()}")


@kafka_scenario(KAFKA_JAVA)
def admin_of_topics(stage: KafkaStage) -> None:
    client, topic = stage.client(), stage.topic
    expect_same_items(list(client.call("describe-cluster")), stage.broker.addresses("kafka"), "the cluster's nodes")
    with refused("UnknownTopicOrPartition"):
        client.call("describe-topic", topic=topic)
    with refused("InvalidTopic"):
        client.create_topic("no spaces")
    client.create_topic(partitions=2)
    with refused("TopicExists"):
        client.create_topic()
    await_equal(lambda: list(client.call("list-topics")), [topic], "the topics")
    first_id = client.call("list-topics")[topic]
    expect_equal(client.call("describe-topic", topic=topic), {"id": first_id, "partitions": "2"}, "the topic")

    client.call("add-partitions", topic=topic, total=5)
    await_equal(lambda: client.call("describe-topic", topic=topic), {"id": first_id, "partitions": "5"}, "the topic")
    with refused("InvalidPartitions"):
        client.call("add-partitions", topic=topic, total=3)
    places = client.producer().send(records("old", 50))
    expect_equal(sorted(ends(places.values())), list(range(5)), "partitions that were written to")
    expect_equal(client.by_partition("list-offsets", which="latest"), ends(places.values()), "the ends")

    client.call("delete-topic", topic=topic)
    await_equal(lambda: client.call("list-topics"), {}, "the topics")
    with refused("UnknownTopicOrPartition"):
        client.call("delete-topic", topic=topic)
    client.create_topic(partitions=1)
    fresh = records("fresh")
    client.producer().send(fresh)
    client.consumer().expect_deliveries(fresh)
    assert client.call("list-topics")[topic] != first_id, "the new topic has the old one's id"


@kafka_scenario(KAFKA_JAVA)
def admin_of_configs_and_records(stage: KafkaStage) -> None:
    client, topic = stage.client(), stage.topic

    def config(key: str) -> dict[str, str]:
        return client.call("describe-config", topic=topic, key=key)

    client.create_topic(topic, 1, **as_properties({"retention.ms": "7200000"}))
    sent = records("record")
    client.producer().send(sent)
    expect_equal(config("retention.ms"), {"value": "7200000", "source": OWN}, "retention.ms")
    expect_equal(config("cleanup.policy")["value"], "delete", "cleanup.policy")
    for key, value in (("retention.ms", "-1"), ("retention.ms", "3600000"), ("retention.bytes", "1073741824")):
        client.call("alter-config", topic=topic, key=key, value=value)
        await_equal(partial(config, key), {"value": value, "source": OWN}, key)
    for key, value in (("retention.ms", "soon"), ("no.such.key", "1")):
        with refused("InvalidConfiguration"):
            client.call("alter-config", topic=topic, key=key, value=value)
    client.call("alter-config", topic=topic, key="retention.bytes")
    await_equal(lambda: config("retention.bytes")["source"] == OWN, False, "retention.bytes being set")

    with refused("OffsetOutOfRange"):
        client.call("delete-records", topic=topic, partition=0, before=len(sent) + 1)
    client.call("delete-records", topic=topic, partition=0, before=5)
    expect_equal(client.by_partition("list-offsets", which="earliest"), {0: 5}, "the start")
    client.consumer().expect_deliveries(sent[5:])

    client.create_topic("table", 1, **as_properties({"cleanup.policy": "compact"}))
    client.producer("table").send(sent)
    policy = client.call("describe-config", topic="table", key="cleanup.policy")
    expect_equal(policy, {"value": "compact", "source": OWN}, "cleanup.policy")


@kafka_scenario(KAFKA_JAVA)
def admin_of_groups(stage: KafkaStage) -> None:
    client, topic, group, sent = stage.client_with_topic(), stage.topic, "readers", records("record", 40)
    places = client.producer().send(sent)
    member = client.consumer(group=group)
    await_shares(member)
    member.await_deliveries(sent)
    expect_equal(client.call("list-groups"), {group: "Stable"}, "the groups")
    described = client.call("describe-group", group=group)
    expect_equal(described, {"state": "Stable", "assignor": "range", "shares": "0,1,2,3"}, "the group")
    with refused("GroupNotEmpty"):
        client.call("delete-group", group=group)
    with refused("GroupSubscribedToTopic"):
        client.call("delete-group-offset", group=group, topic=topic, partition=0)
    with refused("UnknownMemberId"):
        client.call("set-group-offset", group=group, topic=topic, partition=0, offset=0)

    member.close()
    expect_equal(client.call("describe-group", group=group), {"state": "Empty"}, "the group")
    offsets = ends(places.values())
    expect_equal(client.by_partition("group-offsets", group=group), offsets, "its offsets")
    client.call("set-group-offset", group=group, topic=topic, partition=0, offset=1)
    client.call("delete-group-offset", group=group, topic=topic, partition=1)
    changed = {0: 1, 2: offsets[2], 3: offsets[3]}
    expect_equal(client.by_partition("group-offsets", group=group), changed, "its offsets")

    client.call("delete-group", group=group)
    expect_equal(client.call("list-groups"), {}, "the groups")
    expect_equal(client.by_partition("group-offsets", group=group), {}, "its offsets")
    with refused("GroupIdNotFound"):
        client.call("delete-group", group=group)


@kafka_scenario(KAFKA_JAVA)
def admin_of_transactions(stage: KafkaStage) -> None:
    client, done, behind = stage.client(), records("done", 3), records("behind", 3)
    client.create_topic(partitions=1)
    client.producer(id="idle")
    client.producer(id="finished").transact(done, "commit")
    await_equal(lambda: client.call("list-transactions")["finished"], "CompleteCommit", "the first transaction")
    stuck = client.producer(id="stuck", timeout_ms=600_000)
    _, first_offset = min(stuck.begin(records("stuck", 5)).values())
    client.producer().send(behind)

    states = {"idle": "Empty", "finished": "CompleteCommit", "stuck": "Ongoing"}
    expect_equal(client.call("list-transactions"), states, "the transactions")
    saved = client.call("save-transaction", name=stuck.name)
    description = {"state": "Ongoing", "timeout_ms": "600000", "partitions": "0", **saved}
    expect_equal(client.call("describe-transaction", id="stuck"), description, "the open transaction")
    with refused("TransactionalIdNotFound"):
        client.call("describe-transaction", id="unheard-of")
    target = {"topic": stage.topic, "partition": 0, "producer_id": saved["producer_id"]}
    state = {"epoch": saved["epoch"], "last_sequence": "4", "open_from": str(first_offset)}
    expect_equal(client.call("describe-producer", **target), state, "its producer")
    expect_equal(client.by_partition("list-offsets", which="stable"), {0: first_offset}, "the last stable offset")

    client.call("abort-transaction", **target)
    consumer = client.consumer()
    consumer.expect_deliveries(done + behind)
    assert "open_from" not in client.call("describe-producer", **target), "the transaction is still open"

    rogue = client.producer(id="rogue")
    rogue.begin(records("rogue"))
    client.call("fence-producer", id="rogue")
    with refused("fenced"):
        rogue.end("commit")
    client.producer().send(last := records("last"))
    consumer.expect_deliveries(last)
