"""Pairs scenarios with client libraries, and runs one such case."""

import shutil
import time
import traceback
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from harness.brokers import Broker, Halfpipe, Kafka
from harness.cluster import Cluster, ProxiedCluster
from support.cluster_stage import ClusterStage
from support.grpc_stage import GrpcStage
from support.kafka_stage import KafkaStage
from support.libraries import DISTINCT, EVERY, GRPC_EVERY, KAFKA_EVERY, Library
from support.stage import BareStage, Stage
from support.waiting import CHECK_AFTER_MS, CHECK_INTERVAL_MS, CHECK_MAX

type Scenario = Callable[[Stage], None]
type GrpcScenario = Callable[[GrpcStage], None]
type KafkaScenario = Callable[[KafkaStage], None]
type ClusterScenario = Callable[[ClusterStage], None]


@dataclass(frozen=True)
class Outcome:
    seconds: float
    failure: str | None


@dataclass(frozen=True)
class Case:
    scenario: Callable[[Any], None]
    stage: type[BareStage]
    library: Library
    quick: bool
    check_max: int = CHECK_MAX
    also_needs: tuple[Library, ...] = ()
    on_stock: bool = False
    tls: bool = False
    cluster: type[Cluster] | None = None

    @property
    def name(self) -> str:
        client = "many" if self.stage is ClusterStage and self.also_needs else self.library.name
        return f"{'cluster/' if self.cluster else ''}{client}/{self.scenario.__name__}"

    def build(self) -> None:
        for library in (self.library, *self.also_needs):
            library.build()

    def run(self, binary: Path | None, logs: Path, seed: int) -> Outcome:
        """On stock Kafka if there is no `binary`. Leaves `logs` behind only if it fails."""
        began = time.monotonic()
        shutil.rmtree(logs, ignore_errors=True)
        logs.mkdir(parents=True)
        try:
            with ExitStack() as cleanup:
                broker = cleanup.enter_context(self._broker(binary))
                cleanup.callback(lambda: (logs / "broker.log").write_text(broker.log()))
                self.scenario(self.stage(broker, self.library, "orders", logs, cleanup, seed))
                assert broker.is_running(), "the broker ended by itself"
        except Exception as error:
            return Outcome(time.monotonic() - began, self._explain(error))
        shutil.rmtree(logs)
        return Outcome(time.monotonic() - began, None)

    def _broker(self, binary: Path | None) -> Broker:
        if binary is None:
            return Kafka(flush=False)
        # Two shards even on one core, so that requests cross shards on any machine, and the last node of a cluster
        # leads none. Where nodes come to harm, each leads one.
        flags = ["--shards", "3" if self.stage is ClusterStage else "2"]
        flags += ["--check-after", f"{CHECK_AFTER_MS}ms", "--check-interval", f"{CHECK_INTERVAL_MS}ms"]
        return (self.cluster or Halfpipe)(binary, *flags, "--check-max", str(self.check_max), tls=self.tls)

    def _explain(self, error: Exception) -> str:
        source = self.scenario.__code__.co_filename
        frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename == source]
        places = (f"{Path(source).name}:{frame.lineno}: {frame.line}" for frame in frames)
        return "\n".join([*places, f"{type(error).__name__}: {error}"])


CASES: list[Case] = []


def scenario(
    libraries: Sequence[Library] = EVERY,
    *,
    quick: Sequence[Library] = DISTINCT,
    check_max: int = CHECK_MAX,
    also_needs: tuple[Library, ...] = (),
    tls: bool = False,
) -> Callable[[Scenario], Scenario]:
    """Registers a scenario for each of `libraries`. Those also in `quick` are part of a quick run.

    With `tls` the broker has a certificate, and takes no connection without TLS.
    """

    def register(function: Scenario) -> Scenario:
        CASES.extend(Case(function, Stage, it, it in quick, check_max, also_needs, tls=tls) for it in libraries)
        return function

    return register


def grpc_scenario(
    libraries: Sequence[Library] = GRPC_EVERY,
    *,
    quick: Sequence[Library] = GRPC_EVERY,
    check_max: int = CHECK_MAX,
    also_needs: tuple[Library, ...] = (),
    tls: bool = False,
) -> Callable[[GrpcScenario], GrpcScenario]:
    """As `scenario`, for the gRPC SDKs. It also takes a scenario that is written for the remoting clients."""

    def register(function: GrpcScenario) -> GrpcScenario:
        CASES.extend(Case(function, GrpcStage, sdk, sdk in quick, check_max, also_needs, tls=tls) for sdk in libraries)
        return function

    return register


def kafka_scenario(
    libraries: Sequence[Library] = KAFKA_EVERY,
    *,
    quick: Sequence[Library] | None = None,
    also_needs: tuple[Library, ...] = (),
    on_stock: bool = True,
    tls: bool = False,
) -> Callable[[KafkaScenario], KafkaScenario]:
    """As `scenario`, but quick for all of `libraries` by default. `on_stock` says that stock Kafka passes it too."""

    def register(function: KafkaScenario) -> KafkaScenario:
        for library in libraries:
            is_quick = quick is None or library in quick
            CASES.append(Case(function, KafkaStage, library, is_quick, CHECK_MAX, also_needs, on_stock, tls))
        return function

    return register


def cluster_scenario(
    libraries: Sequence[Library], *, quick: bool = False
) -> Callable[[ClusterScenario], ClusterScenario]:
    """Registers one case, which uses all of `libraries`."""

    def register(function: ClusterScenario) -> ClusterScenario:
        first, *others = libraries
        # A send that spans a fault is "unknown" to the checker meanwhile, and must not be parked for that.
        CASES.append(Case(function, ClusterStage, first, quick, 1000, tuple(others), cluster=ProxiedCluster))
        return function

    return register
