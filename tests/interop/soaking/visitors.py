"""Applications that come and go, each with new connections, a new topic and new groups."""

import itertools
from collections.abc import Sequence
from contextlib import ExitStack

from scenarios.cluster.applications import Application, HalfMessages, KafkaTransactions
from soaking.stages import stage_for
from support.kafka_stage import KafkaStage
from support.libraries import FRANZ, GO, GRPC_NODE, LIBRDKAFKA, SARAMA, Library
from support.stage import BareStage, Stage
from support.waiting import wait_until

# These start faster than a JVM.
LIBRARIES: tuple[Library, ...] = (GO, FRANZ, GRPC_NODE, SARAMA, GO, LIBRDKAFKA)
STAY_SECONDS = 5


class Visitors(Application):
    """One at a time. Each is audited, and then killed without a goodbye to the broker."""

    def __init__(self, stage: BareStage) -> None:
        super().__init__(stage)
        self.name = "visitors"
        self._committed = 0

    def _send(self) -> None:
        for number, library in enumerate(itertools.cycle(LIBRARIES)):
            if self._stop.is_set():
                return
            topic = f"visit-{number:05}"
            with ExitStack() as cleanup:
                self._visit(stage_for(library, topic, self.stage, cleanup))
            # A RocketMQ group has a topic for its retries.
            for listed in self.stage.halfpipe("topic", "list"):
                if topic in listed["name"]:
                    self.stage.halfpipe("topic", "delete", listed["name"])

    def _visit(self, stage: Stage | KafkaStage) -> None:
        visitor = KafkaTransactions(stage) if isinstance(stage, KafkaStage) else HalfMessages(stage)
        visitor.start()
        self._stop.wait(STAY_SECONDS)
        wait_until(lambda: all(visitor.progress()), f"{visitor.name} to commit and read")
        visitor.finish()
        self._committed += visitor.progress()[0]
        self.errors += visitor.errors

    def _counts(self) -> Sequence[int]:
        return [self._committed]

    def _audit(self) -> None:
        """Each visit has had its own."""
