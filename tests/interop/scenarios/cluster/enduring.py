"""Applications on many clients share one cluster, which suffers one fault after another."""

import os
import random
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from harness.cluster import Node
from scenarios.cluster import faults
from scenarios.cluster.applications import (
    RECOVERY_SECONDS,
    Application,
    HalfMessages,
    KafkaTransactions,
    ManyHalfMessages,
    WordCount,
)
from support.cases import cluster_scenario
from support.cluster_stage import ClusterStage
from support.expect import expect_equal
from support.libraries import (
    FRANZ,
    GO,
    GRPC_JAVA,
    GRPC_NODE,
    GRPC_PYTHON,
    JAVA_4,
    JAVA_5,
    JAVA_5_BINARY,
    KAFKA_EVERY,
    KAFKA_JAVA_4,
    LIBRDKAFKA,
    STREAMS,
    Library,
)
from support.waiting import wait_until

MAIN = (JAVA_5, GO, GRPC_JAVA, KAFKA_JAVA_4, LIBRDKAFKA, FRANZ, STREAMS)
MORE = (*MAIN, JAVA_5_BINARY, JAVA_4, GRPC_PYTHON, GRPC_NODE)
ROUNDS = 9
# More than may have been on its way when a fault came or went.
STEPS = 2


class Trial:
    """Leaves the story of its faults in `faults.log`."""

    def __init__(self, stage: ClusterStage, libraries: Sequence[Library]) -> None:
        self._stage = stage
        self._story = stage.cleanup.enter_context((stage.logs / "faults.log").open("w", buffering=1))
        # Clients inherit their thread's priority. Their many threads would starve the nodes of a small machine.
        with ThreadPoolExecutor(2, initializer=os.nice, initargs=(5,)) as pool:
            self._applications = list(pool.map(self._application, libraries))
        for application in self._applications:
            application.start()
        self.await_progress("the start")

    def _application(self, library: Library) -> Application:
        if library is STREAMS:
            return WordCount(self._stage.for_kafka(library))
        if library in KAFKA_EVERY:
            return KafkaTransactions(self._stage.for_kafka(library))
        return (ManyHalfMessages if library is JAVA_5_BINARY else HalfMessages)(self._stage.for_rocketmq(library))

    def _tell(self, text: str) -> None:
        print(time.strftime("%TZ", time.gmtime()), text, file=self._story)

    def await_progress(self, occasion: str) -> None:
        """Every application commits more, and reads more."""
        began = time.monotonic()
        waiting = {application: application.progress() for application in self._applications}

        def have_all_moved() -> bool:
            time.sleep(0.2)
            for application, before in list(waiting.items()):
                if all(now >= then + STEPS for now, then in zip(application.progress(), before, strict=True)):
                    del waiting[application]
                    self._tell(f"  {application.name} goes on after {time.monotonic() - began:.0f} s")
            return not waiting

        def laggards() -> str:
            lags = (f"{it.name} (from {was} to {it.progress()}; {it.errors[-1:]})" for it, was in waiting.items())
            return f"{', '.join(lags)} to go on after {occasion}"

        wait_until(have_all_moved, laggards, RECOVERY_SECONDS)

    @contextmanager
    def fault(self, fault: faults.Fault, node: Node) -> Iterator[None]:
        """Ends when the cluster is whole again."""
        self._tell(f"{node} is {fault.__name__.replace('_', ' ')}")
        with fault(self._stage.cluster, node):
            yield
            self._tell("lifting that")
        self._stage.cluster.await_settled()

    def restart_each_node(self) -> None:
        for node in self._stage.cluster.nodes:
            with self.fault(faults.stopped, node):
                pass
        self.await_progress("a rolling restart")
        errors = {it.name: it.errors for it in self._applications if isinstance(it, KafkaTransactions) and it.errors}
        expect_equal(errors, {}, "Kafka's requests that failed in a rolling restart")

    def audit(self) -> None:
        with ThreadPoolExecutor(len(self._applications)) as pool:
            audits = {it.name: pool.submit(it.finish) for it in self._applications}
        for application in self._applications:
            self._tell(f"{application.name}: counts {application.progress()}, {len(application.errors)} errors")
        failures = [f"{name}: {audit.exception()!r}" for name, audit in audits.items() if audit.exception()]
        assert not failures, "\n".join(failures)


@cluster_scenario(MAIN, quick=True)
def ledgers_hold_through_a_few_faults(stage: ClusterStage) -> None:
    chance, trial = random.Random(stage.seed), Trial(stage, MAIN)
    trial.restart_each_node()
    for fault in (faults.killed, faults.paused, faults.cut_off, faults.deaf, faults.wiped):
        with trial.fault(fault, chance.choice(stage.cluster.nodes)):
            time.sleep(2.5)
        trial.await_progress(fault.__name__)
    trial.audit()


@cluster_scenario(MORE)
def ledgers_hold_through_a_hundred_faults(stage: ClusterStage) -> None:
    chance, trial = random.Random(stage.seed), Trial(stage, MORE)
    trial.restart_each_node()
    for number in range(1, ROUNDS + 1):
        # Some faults come while clients are still recovering from the last.
        for fault in chance.sample(faults.EVERY, len(faults.EVERY)):
            with trial.fault(fault, chance.choice(stage.cluster.nodes)):
                time.sleep(chance.uniform(0, 3))
        trial.await_progress(f"round {number}")
    trial.audit()


@cluster_scenario(MORE)
def clients_go_on_without_any_one_node(stage: ClusterStage) -> None:
    """A fault lasts until all work again, so each client has to leave whichever node it was using."""
    trial = Trial(stage, MORE)
    for fault in (faults.killed, faults.cut_off):
        for node in stage.cluster.nodes:
            with trial.fault(fault, node):
                time.sleep(2)
                trial.await_progress(f"losing {node}")
    trial.audit()
