"""Remote control of one of RocketMQ's gRPC SDKs. ../README.md describes the commands."""

import re
from collections.abc import Callable, Iterable, Sequence
from typing import Literal

from support.client import Client
from support.driver import ClientError
from support.expect import brief, expect_equal, expect_same_items
from support.messages import Arrival, Message
from support.waiting import wait_until

POLL_SECONDS = 1
# Outlasts any scenario, so that a slow machine cannot make such a lease run out.
LONG_LEASE_SECONDS = 3600


def once_reconnected(call: Callable[[], object]) -> None:
    """Repeats `call` while it fails for want of a connection: an SDK makes a new one only after a pause."""

    def succeeds() -> bool:
        try:
            call()
        except ClientError as error:
            if not re.search(r"\bUNAVAILABLE\b", str(error)):
                raise
            return False
        return True

    wait_until(succeeds, "the client to connect again")


class GrpcClient(Client):
    """Its reader is the SDK's simple consumer, and each delivery to that is a lease."""

    def start_producer(self, limits: Literal["default", "raised"] = "default") -> None:
        assert limits == "default", "these SDKs take their limits from the broker"
        self.call("start-producer", topic=self.topic)

    def open_reader(self, **fields: object) -> None:
        defaults = {"topic": self.topic, "group": f"{self.topic}-readers", "tags": "*", "seconds": POLL_SECONDS}
        self.call("open-reader", **{**defaults, **fields})

    def receive(self, seconds: int = LONG_LEASE_SECONDS, count: int = 32) -> list[Arrival]:
        """One call, which hides what it returns from the group for `seconds`."""
        self.call("receive", count=count, seconds=seconds)
        leases, self.deliveries = self.deliveries, []
        assert len(leases) <= count, f"asked for {count} messages and got {len(leases)}"
        return leases

    def expect_leases(
        self, messages: Sequence[Message], seconds: int = LONG_LEASE_SECONDS, count: int = 32, topic: str | None = None
    ) -> dict[str, Arrival]:
        """Receives until there are as many, which must be these, unchanged. Returns them by key."""
        leases: list[Arrival] = []

        def has_enough() -> bool:
            leases.extend(self.receive(seconds, count))
            return len(leases) >= len(messages)

        wait_until(has_enough, lambda: f"{len(messages)} messages, not {brief([lease.key for lease in leases])}")
        expect_same_items((lease.key for lease in leases), (message.key for message in messages), "leases")
        by_key = {lease.key: lease for lease in leases}
        for message in messages:
            by_key[message.key].expect_to_be(message, topic or self.topic)
        return by_key

    def expect_no_lease(self) -> None:
        expect_equal([lease.key for lease in self.receive()], [], "leases")

    def ack(self, leases: Iterable[Arrival]) -> None:
        for lease in leases:
            self.call("ack", lease=lease.fields["lease"])

    def hide(self, lease: Arrival, seconds: int) -> None:
        """Makes the lease end `seconds` from now."""
        self.call("hide", lease=lease.fields["lease"], seconds=seconds)
