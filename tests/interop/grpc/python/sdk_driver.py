"""Drives RocketMQ's gRPC SDK for Python with the commands that ../../README.md lists. Argument: ADDRESS."""

import sys
import threading
from typing import Any

import rocketmq  # type: ignore[import-not-found]
from driver_lines import PROPERTY, Fields, emit, serve

RESOLUTIONS = {
    "commit": rocketmq.TransactionResolution.COMMIT,
    "rollback": rocketmq.TransactionResolution.ROLLBACK,
    "unknown": rocketmq.TransactionResolution.TRANSACTION_RESOLUTION_UNSPECIFIED,
}


def message_of(fields: Fields) -> Any:
    message = rocketmq.Message()
    message.topic, message.tag, message.body = fields["topic"], fields["tag"], fields["body"].encode()
    for key in fields["key"].split():
        message.keys = key  # The setter adds.
    for name, value in fields.items():
        if name.startswith(PROPERTY):
            message.add_property(name.removeprefix(PROPERTY), value)
    if "message_group" in fields:
        message.message_group = fields["message_group"]
    if "deliver_at" in fields:
        message.delivery_timestamp = int(fields["deliver_at"])
    return message


def report(event: str, message: Any, **more: object) -> str:
    """Returns the message's key."""
    key = " ".join(sorted(message.keys))
    fields = {
        "id": message.message_id,
        "topic": message.topic,
        "key": key,
        "tag": message.tag,
        "body": message.body,
        "message_group": message.message_group,
        # Set in seconds, but read in milliseconds.
        "deliver_at": message.delivery_timestamp // 1000 if message.delivery_timestamp else None,
        "retries": (message.delivery_attempt or 0) - 1,
    }
    emit(event, {**fields, **more, **{PROPERTY + name: value for name, value in message.properties.items()}})
    return key


def subscription(fields: Fields) -> dict[str, Any]:
    if "sql" in fields:
        return {fields["topic"]: rocketmq.FilterExpression(fields["sql"], rocketmq.grpc_protocol.FilterType.SQL)}
    return {fields["topic"]: rocketmq.FilterExpression(fields["tags"])}


def end(transaction: Any, answer: str) -> None:
    if answer == "commit":
        transaction.commit()
    elif answer == "rollback":
        transaction.rollback()


class Driver(rocketmq.TransactionChecker, rocketmq.MessageListener):  # type: ignore[misc]
    def __init__(self, address: str) -> None:
        self._address = address
        self._configuration = rocketmq.ClientConfiguration(address, rocketmq.Credentials())
        self._check_answers: Fields = {}
        self._fail_once: set[str] = set()
        self._fail_always: set[str] = set()
        self._hang_on: set[str] = set()
        self._open: list[Any] = []
        self._leases: list[Any] = []

    def check(self, message: Any) -> Any:
        return RESOLUTIONS[self._check_answers.get(report("check", message), "unknown")]

    def consume(self, message: Any) -> Any:
        key = report("delivery", message)
        if key in self._hang_on:
            threading.Event().wait()
        fails = key in self._fail_once or key in self._fail_always
        self._fail_once.discard(key)
        return rocketmq.ConsumeResult.FAILURE if fails else rocketmq.ConsumeResult.SUCCESS

    def run(self, command: str, fields: Fields) -> Fields:
        match command:
            case "log-in":
                credentials = rocketmq.Credentials(fields["user"], fields["secret"])
                self._configuration = rocketmq.ClientConfiguration(self._address, credentials)
            case "start-producer":
                topics = [fields["topic"]] if "topic" in fields else None
                self._producer = rocketmq.Producer(self._configuration, topics, checker=self)
                self._producer.startup()
            case "send":
                return {"id": self._producer.send(message_of(fields)).message_id}
            case "send-async":
                return {"id": self._producer.send_async(message_of(fields)).result().message_id}
            case "begin":
                transaction = self._producer.begin_transaction()
                receipt = self._producer.send(message_of(fields), transaction)
                self._open.append(transaction)
                return {"id": receipt.message_id}
            case "end":
                end(self._open[-1], fields["answer"])
                self._ended = self._open.pop()
            case "end-again":
                end(self._ended, fields["answer"])
            case "on-check":
                self._check_answers[fields["key"]] = fields["answer"]
            case "start-consumer":
                self._consumer = rocketmq.PushConsumer(self._configuration, fields["group"], self, subscription(fields))
                self._consumer.startup()
            case "stop-consumer":
                self._consumer.shutdown()
            case "fail-once":
                self._fail_once.add(fields["key"])
            case "fail-always":
                self._fail_always.add(fields["key"])
            case "hang-on":
                self._hang_on.add(fields["key"])
            case "open-reader":
                self._reader = rocketmq.SimpleConsumer(
                    self._configuration, fields["group"], subscription(fields), int(fields["seconds"])
                )
                self._reader.startup()
            case "receive":
                for message in self._reader.receive(int(fields["count"]), int(fields["seconds"])):
                    report("delivery", message, lease=len(self._leases))
                    self._leases.append(message)
            case "ack":
                self._reader.ack(self._leases[int(fields["lease"])])
            case "hide":
                self._reader.change_invisible_duration(self._leases[int(fields["lease"])], int(fields["seconds"]))
            case "close-reader":
                self._reader.shutdown()
            case _:
                raise ValueError(f"unknown command {command}")
        return {}


def main() -> None:
    # The SDK would find its own address by pointing a socket at a public one. A test stays on loopback.
    rocketmq.v5.util.Misc._Misc__LOCAL_IP = "127.0.0.1"
    serve(Driver(sys.argv[1]).run, lambda error: f"{type(error).__name__}: {error}")


if __name__ == "__main__":
    main()
