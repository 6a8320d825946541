"""What clients find after `kill -9` of the broker."""

from scenarios.kafka.transactions import TARGET, open_relay, relayed
from support.cases import kafka_scenario
from support.driver import refused
from support.expect import expect_equal
from support.kafka_client import await_shares, ends
from support.kafka_stage import KafkaStage
from support.libraries import FRANZ, KAFKA_JAVA, LIBRDKAFKA
from support.messages import records


@kafka_scenario(quick=(LIBRDKAFKA, FRANZ))
def open_transactions_go_on_after_a_crash(stage: KafkaStage) -> None:
    before, after, following = records("before"), records("after"), records("following")
    client = stage.client_with_topic()
    keeper, dropper = client.producer(id="keeper"), client.producer(id="dropper")
    keeper.begin(before)
    dropper.begin(records("dropped"))
    stage.crash_broker()
    keeper.send(after)
    keeper.end("commit")
    dropper.end("abort")
    dropper.transact(following, "commit")
    client.consumer().expect_deliveries(before + after + following)


@kafka_scenario(KAFKA_JAVA)
def commit_from_a_checkpoint(stage: KafkaStage) -> None:
    """As Flink recovers: another process has only the producer's id and epoch, and may commit more than once."""
    earlier, prepared = records("earlier"), records("prepared")
    doomed, heir = stage.client_with_topic(), stage.client()
    producer = doomed.producer(id="sink")
    producer.transact(earlier, "commit")
    producer.begin(prepared)
    saved = {"id": "sink", "topic": doomed.topic, **doomed.call("save-transaction", name=producer.name)}
    doomed.kill()
    stage.crash_broker()

    consumer = heir.consumer()
    consumer.expect_deliveries(earlier)
    heir.call("commit-saved", **saved)
    heir.call("commit-saved", **saved)
    consumer.expect_deliveries(prepared)
    stage.crash_broker()
    heir.call("commit-saved", **saved)

    # Once the id has a new owner, the checkpoint must not end that one's transaction.
    successor = heir.producer(id="sink")
    successor.begin(records("undecided"))
    with refused("fenced"):
        heir.call("commit-saved", **saved)
    successor.end("abort")
    heir.consumer().expect_deliveries(earlier + prepared)


# Stock Kafka may hold these offsets back for more than a minute.
@kafka_scenario(KAFKA_JAVA, quick=KAFKA_JAVA[:1], on_stock=False)
def crash_just_after_a_commit_with_offsets(stage: KafkaStage) -> None:
    sent = records("input", 40)
    client = stage.client_with_topic()
    client.create_topic(TARGET)
    places = client.producer().send(sent)
    open_relay(client)
    client.call("relay", count=len(sent))
    client.call("commit-relay")
    stage.crash_broker()

    expect_equal(client.by_partition("stable-offsets", group="relays"), ends(places.values()), "the group's offsets")
    client.consumer(TARGET).expect_deliveries(relayed(sent))


@kafka_scenario(quick=())
def group_goes_on_after_a_crash(stage: KafkaStage) -> None:
    """The first member has committed by leaving, so nothing of its records may come again."""
    before, after = records("before", 40), records("after", 40)
    client = stage.client_with_topic()
    client.producer().send(before)
    first = client.consumer(group="readers")
    first.expect_deliveries(before)
    first.close()
    second = client.consumer(group="readers")
    await_shares(second)
    stage.crash_broker()

    client.producer().send(after)
    second.expect_deliveries(after)
