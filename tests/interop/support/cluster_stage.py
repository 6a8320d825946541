"""The stage of a scenario that has three nodes, and does harm to them."""

from contextlib import ExitStack
from pathlib import Path

from harness.cluster import ProxiedCluster
from harness.proxy import Proxy
from support.grpc_stage import GrpcStage
from support.kafka_stage import KafkaStage
from support.libraries import GRPC_EVERY, GRPC_NODE, Library
from support.stage import BareStage, Stage


class ClusterStage(BareStage):
    PROTOCOL = "native"

    def __init__(
        self, broker: ProxiedCluster, library: Library, topic: str, logs: Path, cleanup: ExitStack, seed: int
    ) -> None:
        super().__init__(broker, library, topic, logs, cleanup, seed)
        self.cluster = broker

    def for_rocketmq(self, library: Library) -> Stage:
        return self._part(GrpcStage if library in GRPC_EVERY else Stage, library)

    def for_kafka(self, library: Library) -> KafkaStage:
        return self._part(KafkaStage, library)

    def _part[AnyStage: BareStage](self, kind: type[AnyStage], library: Library) -> AnyStage:
        """With a topic of its own. Its clients are given all nodes."""
        logs = self.logs / library.name
        logs.mkdir()
        stage = kind(self.cluster, library, f"{self.topic}-{library.name}", logs, self.cleanup, self.seed)
        stage.address = self.cluster.address_list(kind.PROTOCOL)
        if library is GRPC_NODE:  # It cannot be given a list.
            balancer = Proxy(*self.cluster.addresses(kind.PROTOCOL))
            self.cleanup.callback(balancer.close)
            stage.address = balancer.address
        return stage
