"""Messages as a scenario sends them, and as a client reports them back."""

from dataclasses import dataclass, field

from support.expect import expect_equal

PROPERTY = "property."

Fields = dict[str, str]


@dataclass(frozen=True)
class Message:
    """Scenarios tell messages apart by their keys."""

    key: str
    body: str = "a body"
    tag: str = "plain"
    flag: int = 0
    properties: dict[str, str] = field(default_factory=dict)

    def fields(self) -> Fields:
        properties = {PROPERTY + name: value for name, value in self.properties.items()}
        return {"key": self.key, "body": self.body, "tag": self.tag, "flag": str(self.flag), **properties}


@dataclass(frozen=True)
class Arrival:
    """A delivery or a check, with the monotonic time at which the client reported it."""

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

    def expect_to_be(self, message: Message, topic: str) -> None:
        """Clients and brokers add properties of their own, which are ignored."""
        for name, value in {"topic": topic, **message.fields()}.items():
            expect_equal(self.fields.get(name), value, f"{name} of {message.key}")


def numbered(prefix: str, count: int) -> list[Message]:
    return [Message(f"{prefix}-{number}", body=f"{prefix} body {number}") for number in range(count)]
