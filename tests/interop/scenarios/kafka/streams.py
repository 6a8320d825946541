"""Kafka Streams with exactly_once_v2 counts words. Whatever is killed meanwhile, the counts must end up exact."""

import random
import threading
import time
from collections import Counter
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Literal

from support.cases import kafka_scenario
from support.expect import expect_equal
from support.kafka_client import Consumer, KafkaClient, Producer
from support.kafka_stage import KafkaStage
from support.libraries import KAFKA_JAVA_4, STREAMS
from support.messages import Fields, Record
from support.waiting import settle, wait_until

WORDS = [f"word-{number}" for number in range(50)]
COUNTS = "counts"
# A killed application keeps its share for its session timeout of 45 s.
RECOVERY_SECONDS = 180

type Victim = Literal["broker", "application"]


def start_application(stage: KafkaStage, login: Fields) -> KafkaClient:
    application = stage.client()
    application.call("start", id="counter", topic=stage.topic, target=COUNTS, state=stage.logs / "state", **login)
    return application


def feed(producer: Producer, seed: int, stop: threading.Event, pause: float = 0.02) -> Counter[str]:
    chance, sent = random.Random(seed), Counter[str]()
    while not stop.wait(pause):
        lines = [chance.choices(WORDS, k=5) for _ in range(5)]
        producer.send([Record(f"line-{chance.random()}", " ".join(words)) for words in lines])
        sent.update(word for words in lines for word in words)
    return sent


def latest_counts(reader: Consumer) -> Counter[str]:
    counts = Counter[str]()
    for update in list(reader.deliveries):
        count = int(update.fields["body"])
        assert count > counts[update.key], f"the count of {update.key} went from {counts[update.key]} to {count}"
        counts[update.key] = count
    return counts


def count_words(stage: KafkaStage, victims: Sequence[Victim], grants: Sequence[str] = ()) -> None:
    chance, stop = random.Random(stage.seed), threading.Event()
    client, login = stage.client(KAFKA_JAVA_4), {}
    if grants:
        client.log_in(stage.add_user("tester", "administer:topic:*"))
        login = {**stage.add_user("counter", *grants), "mechanism": "SCRAM-SHA-512"}
    client.create_topic()
    client.create_topic(COUNTS)
    producer, reader, application = client.producer(), client.consumer(COUNTS), start_application(stage, login)

    def await_total(total: int) -> None:
        def look() -> bool:
            assert "ERROR" not in application.call("state")["state"], "the application gave up"
            time.sleep(0.2)
            return latest_counts(reader).total() >= total

        wait_until(look, lambda: f"{total} words to be counted, not {latest_counts(reader).total()}", RECOVERY_SECONDS)

    def await_progress() -> None:
        """More than the one step that may have been committed before a crash."""
        for _ in range(3):
            await_total(latest_counts(reader).total() + 1)

    with ThreadPoolExecutor(1) as pool:
        feeding = pool.submit(feed, producer, stage.seed, stop)
        try:
            await_progress()
            for victim in victims:
                time.sleep(chance.uniform(0, 1))
                if victim == "broker":
                    stage.crash_broker()
                else:
                    application.kill()
                    application = start_application(stage, login)
                await_progress()
        finally:
            stop.set()
    sent = feeding.result()

    await_total(sent.total())
    settle()
    expect_equal(latest_counts(reader), sent, "the counts")
    internal = sorted(topic.rsplit("-", 1)[1] for topic in client.call("list-topics") if topic.startswith("counter-"))
    expect_equal(internal, ["changelog", "repartition"], "the application's own topics")


@kafka_scenario((STREAMS,), also_needs=(KAFKA_JAVA_4,))
def counts_across_a_crash_of_the_broker(stage: KafkaStage) -> None:
    count_words(stage, ["broker"])


@kafka_scenario((STREAMS,), quick=(), also_needs=(KAFKA_JAVA_4,))
def counts_across_crashes_of_both(stage: KafkaStage) -> None:
    count_words(stage, ["broker", "application", "broker", "broker", "application", "broker"])


@kafka_scenario((STREAMS,), quick=(), also_needs=(KAFKA_JAVA_4,), on_stock=False, tls=True)
def counts_with_the_grants_that_the_manual_names(stage: KafkaStage) -> None:
    own = ["administer:topic:counter-*", "consume:group:counter", "produce:transactional-id:counter*"]
    count_words(stage, ["broker"], [f"consume:topic:{stage.topic}", f"produce:topic:{COUNTS}", *own])
    expect_equal(stage.refusals(), [], "refusals in the broker's log")
