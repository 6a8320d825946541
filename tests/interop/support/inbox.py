"""What one consumer has received, and what a scenario expects of that."""

from collections.abc import Iterable, Sequence

from support.expect import brief, expect_same_items
from support.messages import Arrival, Sent
from support.waiting import settle, wait_until


class Inbox:
    def __init__(self, topic: str) -> None:
        self.topic = topic
        self.deliveries: list[Arrival] = []

    def delivered_keys(self) -> set[str]:
        return {delivery.key for delivery in self.deliveries}

    def await_deliveries(self, messages: Iterable[Sent]) -> None:
        keys = {message.key for message in messages}
        wait_until(lambda: keys <= self.delivered_keys(), lambda: f"delivery of {brief(keys - self.delivered_keys())}")

    def expect_deliveries(self, messages: Sequence[Sent]) -> dict[str, Arrival]:
        """Exactly these arrive, once each and unchanged. Returns them by key, and starts a new list."""
        self.await_deliveries(messages)
        settle()
        deliveries, self.deliveries = self.deliveries, []
        expect_same_items((d.key for d in deliveries), (m.key for m in messages), "deliveries")
        by_key = {delivery.key: delivery for delivery in deliveries}
        for message in messages:
            by_key[message.key].expect_to_be(message, self.topic)
        return by_key
