"""Messages as a scenario sends them, and as a client reports them back."""

from dataclasses import dataclass, field

from support.expect import expect_equal

PROPERTY = "property."

type Fields = dict[str, str]


def as_properties(values: dict[str, str]) -> Fields:
    return {PROPERTY + name: value for name, value in values.items()}


@dataclass(frozen=True)
class Message:
    """Scenarios tell messages apart by their keys."""

    key: str
    body: str = "a body"
    tag: str = "plain"
    flag: int = 0
    properties: dict[str, str] = field(default_factory=dict)

    def fields(self) -> Fields:
        properties = as_properties(self.properties)
        return {"key": self.key, "body": self.body, "tag": self.tag, "flag": str(self.flag), **properties}


@dataclass(frozen=True)
class FifoMessage(Message):
    """For the gRPC SDKs: the messages of one group keep their order."""

    group: str = "a group"

    def fields(self) -> Fields:
        return {**super().fields(), "message_group": self.group}


@dataclass(frozen=True)
class TimerMessage(Message):
    """For the gRPC SDKs. The time is in whole seconds since 1970, since Python's SDK takes no finer one."""

    deliver_at: int = 0

    def fields(self) -> Fields:
        return {**super().fields(), "deliver_at": str(self.deliver_at)}


@dataclass(frozen=True)
class Record:
    """Kafka's kind of message. Drivers report its headers as properties."""

    key: str
    body: str = "a body"
    headers: dict[str, str] = field(default_factory=dict)
    timestamp: int | None = None

    def fields(self) -> Fields:
        timestamp = {} if self.timestamp is None else {"timestamp": str(self.timestamp)}
        return {"key": self.key, "body": self.body, **timestamp, **as_properties(self.headers)}


type Sent = Message | Record


@dataclass(frozen=True)
class Arrival:
    """A delivery, a check or another event, with the monotonic time at which the client reported it."""

    fields: Fields
    time: float

    @property
    def key(self) -> str:
        return self.fields["key"]

    @property
    def queue(self) -> int:
        return int(self.fields["queue"])

    @property
    def offset(self) -> int:
        return int(self.fields["offset"])

    def expect_to_be(self, message: Sent, topic: str) -> None:
        """Clients and brokers add properties of their own, which are ignored. So is the flag, where none is told."""
        seen = {"flag": message.fields().get("flag"), **self.fields}
        for name, value in {"topic": topic, **message.fields()}.items():
            expect_equal(seen.get(name), value, f"{name} of {message.key}")


def numbered(prefix: str, count: int) -> list[Message]:
    return [Message(f"{prefix}-{number}", body=f"{prefix} body {number}") for number in range(count)]


def records(prefix: str, count: int = 12) -> list[Record]:
    """By default enough to spread over a topic's partitions."""
    return [Record(message.key, message.body) for message in numbered(prefix, count)]
