"""Applications that stay for the whole run. Retention takes their messages, so their readers are the only witnesses."""

import itertools
from collections.abc import Collection, Sequence

from scenarios.cluster.applications import (
    RECOVERY_SECONDS,
    Application,
    HalfMessages,
    KafkaTransactions,
    body_of,
)
from support.expect import brief, expect_equal, expect_same_items
from support.inbox import Inbox
from support.stage import BareStage
from support.waiting import settle, wait_until

BENCH_SECONDS = 20
BENCH_LOAD = "--rate=200 --messages=4 --size=3KiB --connections=2 --rollbacks=10 --check-backs=1"


class Resident(Application):
    PAUSE_SECONDS = 0.1

    def _expect_topic(self, committed: Collection[str], witness: Inbox) -> None:
        """Nothing fails and no group changes, so even a reader gets each message once."""
        keys = set(committed)
        wait_until(
            lambda: witness.delivered_keys() >= keys,
            lambda: f"{self.name} to read {brief(keys - witness.delivered_keys())}",
            RECOVERY_SECONDS,
        )
        settle()
        expect_same_items((delivery.key for delivery in witness.deliveries), keys, f"what {self.name} read")
        for delivery in witness.deliveries:
            expect_equal(delivery.fields["body"], body_of(delivery.key), "a body")


class ResidentHalfMessages(Resident, HalfMessages):
    pass


class ResidentKafkaTransactions(Resident, KafkaTransactions):
    pass


class Bench(Application):
    """`halfpipe bench` brings the bytes. It keeps a ledger of its own, and fails unless its reader agrees with that."""

    def __init__(self, stage: BareStage) -> None:
        super().__init__(stage)
        self.name = "native"
        self._committed = 0

    def _send(self) -> None:
        for number in itertools.count():
            if self._stop.is_set():
                return
            # Every fourth time its messages go with a deleted topic, and otherwise by retention.
            topic = [f"--topic={self.stage.topic}"] if number % 4 else []
            [report] = self.stage.halfpipe("bench", f"--duration={BENCH_SECONDS}s", *BENCH_LOAD.split(), *topic)
            self._committed += report["transactions"] - report["rolled_back"]

    def _counts(self) -> Sequence[int]:
        return [self._committed]

    def _audit(self) -> None:
        self._await_decisions()
