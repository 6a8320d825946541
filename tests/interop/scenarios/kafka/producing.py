"""Idempotent producers, and finding their records again."""

import time

from support.cases import kafka_scenario
from support.expect import expect_equal
from support.kafka_client import CODECS, Place, place
from support.kafka_stage import KafkaStage
from support.libraries import KAFKA_JAVA, LIBRDKAFKA, SARAMA
from support.messages import Record, records
from support.stage import QUEUES

HOUR_MS = 3_600_000


@kafka_scenario()
def every_codec(stage: KafkaStage) -> None:
    client = stage.client_with_topic()
    sent: list[Record] = []
    places: dict[str, Place] = {}
    for codec in CODECS:
        producer = client.producer(codec=codec)
        # Twice, so that sequence numbers have to go on from the batch before.
        for turn in range(2):
            batch = [Record(f"{codec}-{turn}-{n}", "Zürich 東京 " * 10 * n + ".", {"région": "é"}) for n in range(40)]
            places |= producer.send(batch)
            sent += batch

    deliveries = client.consumer().expect_deliveries(sent)
    expect_equal({key: place(arrival) for key, arrival in deliveries.items()}, places, "places, as acknowledged")
    for partition in range(QUEUES):
        offsets = [offset for owner, offset in places.values() if owner == partition]
        expect_equal(offsets, list(range(len(offsets))), f"offsets in partition {partition}, in the order of sending")


# franz-go does not ask for that by default.
@kafka_scenario((*KAFKA_JAVA, LIBRDKAFKA, SARAMA), quick=(LIBRDKAFKA, SARAMA))
def first_send_creates_the_topic(stage: KafkaStage) -> None:
    client, sent = stage.client(), records("first", 40)
    places = client.producer().send(sent)
    expect_equal({partition for partition, _ in places.values()}, set(range(QUEUES)), "partitions")
    client.consumer().expect_deliveries(sent)


@kafka_scenario()
def offsets_by_time(stage: KafkaStage) -> None:
    """The times are the producer's and out of order, and most answers lie inside a batch."""
    start = time.time_ns() // 1_000_000 - HOUR_MS
    times = [start + 1000 * second for second in (1, 2, 3, 7, 5, 8, 4, 10, 12)]
    sent = [Record(f"timed-{number}", "a body " * 50, timestamp=moment) for number, moment in enumerate(times)]
    client = stage.client()
    client.create_topic(partitions=1)
    for number, codec in enumerate(("none", "zstd", "gzip")):
        client.producer(codec=codec).send(sent[3 * number : 3 * number + 3])
    client.consumer().expect_deliveries(sent)

    for second in (0, 2, 4, 8, 9, 12, 13):
        moment = start + 1000 * second
        first = next((offset for offset, other in enumerate(times) if other >= moment), -1)
        found = client.call("offset-at", topic=stage.topic, partition=0, timestamp=moment)
        expect_equal(int(found["offset"]), first, f"the first offset at second {second} or later")
