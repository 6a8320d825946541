"""One topic, written with one protocol and read with the others."""

from support.cases import kafka_scenario
from support.expect import expect_equal, expect_same_items
from support.kafka_client import CODECS
from support.kafka_stage import KafkaStage
from support.libraries import JAVA_5, KAFKA_JAVA_4, LIBRDKAFKA
from support.messages import Message, Record, records

QUICK = (KAFKA_JAVA_4, LIBRDKAFKA)


def as_record(message: Message) -> Record:
    return Record(message.key, message.body, {"TAGS": message.tag, **message.properties})


@kafka_scenario(quick=QUICK, also_needs=(JAVA_5,), on_stock=False)
def kafka_reads_half_messages(stage: KafkaStage) -> None:
    """The long body is one that RocketMQ's client compresses."""
    plain, slow = Message("plain"), Message("slow")
    short = Message("short", "a line 🛹", "a-tag", properties={"région": "é"})
    long = Message("long", "Zürich 東京 " * 2000, "another")
    client = stage.client_with_topic()
    readers = [client.consumer(), client.consumer(isolation="read_uncommitted")]
    sender = stage.for_rocketmq(JAVA_5).producer()
    sender.begin(slow)
    sender.send(plain)
    sender.transact(short, "commit")
    sender.transact(Message("rolled-back"), "rollback")
    sender.transact(long, "commit")
    for reader in readers:
        reader.expect_deliveries([as_record(message) for message in (plain, short, long)])

    sender.end("commit")
    stage.halfpipe("produce", stage.topic, "--transaction", "--key", "native", "--tag", "third", text="its body")
    for reader in readers:
        reader.expect_deliveries([as_record(slow), Record("native", "its body", {"TAGS": "third"})])


@kafka_scenario(quick=QUICK, also_needs=(JAVA_5,), on_stock=False)
def others_read_only_committed_records(stage: KafkaStage) -> None:
    client = stage.client_with_topic()
    committed: list[Message] = []
    for codec in CODECS:
        batch = [Message(f"{codec}-{n}", "Zürich 東京 " * 50, f"tag-{n % 2}", 0, {"région": "é"}) for n in range(12)]
        producer = client.producer(id=codec, codec=codec)
        producer.transact(records(f"aborted-{codec}"), "abort")
        producer.transact([as_record(message) for message in batch], "commit")
        committed += batch
    slow = [Message(f"slow-{number}") for number in range(12)]
    producer.begin([as_record(message) for message in slow])

    def expect_native_reader_to_see(messages: list[Message], *flags: str) -> None:
        read = stage.halfpipe("consume", stage.topic, "--from-beginning", "--until-end", *flags)
        expect_same_items((line["key"] for line in read), (message.key for message in messages), "keys")
        found = {line["key"]: (line["body"], line["tag"], line["properties"].get("région")) for line in read}
        expect_equal(found, {m.key: (m.body, m.tag, m.properties.get("région")) for m in messages}, "messages")

    reader = stage.for_rocketmq(JAVA_5).client()
    reader.start_consumer()
    reader.expect_deliveries(committed)
    expect_native_reader_to_see(committed)
    expect_native_reader_to_see(committed[1::2], "--tags", "tag-1")

    producer.end("commit")
    producer.transact(records("aborted-last"), "abort")
    reader.expect_deliveries(slow)
    expect_native_reader_to_see(committed + slow)
