"""Drives librdkafka, through confluent-kafka, with the commands that ../../README.md lists. Argument: ADDRESS."""

import sys
import threading
from collections.abc import Callable
from typing import Any

from confluent_kafka import OFFSET_BEGINNING, Consumer, KafkaError, KafkaException, Message, Producer, TopicPartition
from confluent_kafka.admin import AdminClient
from confluent_kafka.cimpl import NewTopic
from driver_lines import PROPERTY, Fields, emit, serve

POLL_SECONDS = 0.1
BROKER: dict[str, Any] = {"bootstrap.servers": sys.argv[1]}


def log_in(login: Fields) -> None:
    BROKER["security.protocol"] = "SASL_SSL" if "authority" in login else "SASL_PLAINTEXT"
    names = {
        "user": "sasl.username",
        "secret": "sasl.password",
        "mechanism": "sasl.mechanism",
        "authority": "ssl.ca.location",
    }
    BROKER.update({names[field]: value for field, value in login.items()})


def create_topic(fields: Fields) -> None:
    """The library tells of a failed login only by its callback, and goes on trying."""
    errors: list[KafkaError] = []
    config: dict[str, Any] = {**BROKER, "error_cb": errors.append}
    admin = AdminClient(config)
    created = admin.create_topics([NewTopic(fields["topic"], int(fields["partitions"]))])[fields["topic"]]
    while not created.done():
        admin.poll(POLL_SECONDS / 10)
        for error in errors:
            if error.code() == KafkaError._AUTHENTICATION:
                raise KafkaException(error)
    created.result()


def open_producer(settings: Fields) -> Producer:
    config = {**BROKER, "enable.idempotence": True, "compression.type": settings.get("codec", "none")}
    if "id" not in settings:
        return Producer(config)
    producer = Producer({**config, "transactional.id": settings["id"]})
    producer.init_transactions()
    return producer


def open_consumer(settings: Fields, *, auto_commit: bool) -> Consumer:
    config = {
        "group.id": settings.get("group", "unused"),  # The library wants one even if it is never to join.
        "isolation.level": settings.get("isolation", "read_committed"),
        "auto.offset.reset": "earliest",
        "enable.auto.commit": auto_commit,
    }
    return Consumer({**BROKER, **config})


def send(producer: Producer, records: list[Fields]) -> Fields:
    outcomes: dict[int, tuple[KafkaError | None, Message]] = {}

    def note(index: int) -> Callable[[KafkaError | None, Message], None]:
        return lambda error, message: outcomes.update({index: (error, message)})

    for index, record in enumerate(records):
        headers: Any = {key.removeprefix(PROPERTY): value for key, value in record.items() if key.startswith(PROPERTY)}
        key, body, timestamp = record["key"].encode(), record["body"].encode(), int(record.get("timestamp", 0))
        producer.produce(record["topic"], body, key, headers=headers, timestamp=timestamp, on_delivery=note(index))
    producer.flush()
    for error, _ in outcomes.values():
        if error:
            raise KafkaException(error)
    messages = [outcomes[index][1] for index in range(len(records))]
    return {
        "partitions": ",".join(str(message.partition()) for message in messages),
        "offsets": ",".join(str(message.offset()) for message in messages),
    }


def offset_at(fields: Fields) -> Fields:
    consumer = open_consumer(fields, auto_commit=False)
    wanted = TopicPartition(fields["topic"], int(fields["partition"]), int(fields["timestamp"]))
    [found] = consumer.offsets_for_times([wanted])
    consumer.close()
    if found.error:
        raise KafkaException(found.error)
    return {"offset": str(found.offset)}


class Reader:
    """A consumer that polls on a thread of its own, and reports what happens to it."""

    def __init__(self, settings: Fields) -> None:
        self._name, topic = settings["name"], settings["topic"]
        self._consumer = open_consumer(settings, auto_commit="group" in settings)
        if "group" in settings:
            self._consumer.subscribe([topic], on_assign=self._reporter("assigned"), on_revoke=self._reporter("revoked"))
        else:
            partitions = self._consumer.list_topics(topic).topics[topic].partitions
            self._consumer.assign([TopicPartition(topic, partition, OFFSET_BEGINNING) for partition in partitions])
        self._open = True
        self._thread = threading.Thread(target=self._read)
        self._thread.start()

    def close(self) -> None:
        self._open = False
        self._thread.join()

    def _reporter(self, event: str) -> Callable[[Consumer, list[TopicPartition]], None]:
        return lambda _, changed: self._emit(event, partitions=",".join(str(each.partition) for each in changed))

    def _read(self) -> None:
        while self._open:
            if (message := self._consumer.poll(POLL_SECONDS)) is not None:
                self._report(message)
        self._consumer.close()

    def _report(self, message: Message) -> None:
        if message.error():
            self._emit("error", error=message.error())
            return
        self._emit(
            "delivery",
            topic=message.topic(),
            key=message.key(),
            body=message.value(),
            partition=message.partition(),
            offset=message.offset(),
            timestamp=message.timestamp()[1],
            **{PROPERTY + name: value for name, value in dict(message.headers() or []).items()},
        )

    def _emit(self, event: str, **fields: object) -> None:
        emit(event, {"name": self._name, **fields})


class Relay:
    """Consume, transform, produce: copies records in upper case, with the input's offsets in the same transaction."""

    def __init__(self, settings: Fields) -> None:
        self._target = settings["target"]
        self.producer = open_producer(settings)
        self.consumer = open_consumer(settings, auto_commit=False)
        self.consumer.subscribe([settings["topic"]])

    def relay(self, count: int) -> None:
        self.producer.begin_transaction()
        for message in self.consumer.consume(count):
            if message.error():
                raise KafkaException(message.error())
            self.producer.produce(self._target, (message.value() or b"").upper(), message.key())
        self.producer.flush()
        positions = self.consumer.position(self.consumer.assignment())
        self.producer.send_offsets_to_transaction(positions, self.consumer.consumer_group_metadata())


class Driver:
    _relay: Relay

    def __init__(self) -> None:
        self._producers: dict[str, Producer] = {}
        self._readers: dict[str, Reader] = {}
        self._batch: list[Fields] = []

    def run(self, command: str, fields: Fields) -> Fields:
        name = fields.get("name", "")
        match command:
            case "log-in":
                log_in(fields)
            case "create-topic":
                create_topic(fields)
            case "open-producer":
                self._producers[name] = open_producer(fields)
            case "add":
                self._batch.append(fields)
            case "send":
                records, self._batch = self._batch, []
                return send(self._producers[name], records)
            case "begin":
                self._producers[name].begin_transaction()
            case "commit":
                self._producers[name].commit_transaction()
            case "abort":
                self._producers[name].abort_transaction()
            case "open-consumer":
                self._readers[name] = Reader(fields)
            case "close-consumer":
                self._readers.pop(name).close()
            case "offset-at":
                return offset_at(fields)
            case "open-relay":
                self._relay = Relay(fields)
            case "relay":
                self._relay.relay(int(fields["count"]))
            case "commit-relay":
                self._relay.producer.commit_transaction()
            case "abort-relay":
                self._relay.producer.abort_transaction()
            case "close-relay":
                self._relay.consumer.close()
            case _:
                raise ValueError(f"unknown command {command}")
        return {}


def main() -> None:
    # A fatal error that the library raises inside a callback comes out as the cause of a SystemError.
    serve(Driver().run, lambda error: repr(error.__cause__ or error))


if __name__ == "__main__":
    main()
