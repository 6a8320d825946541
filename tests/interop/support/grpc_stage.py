"""The stage of a scenario for RocketMQ's gRPC SDKs."""

from support.grpc_client import GrpcClient
from support.stage import Stage


class GrpcStage(Stage):
    PROTOCOL = "grpc"

    def client(self, *jvm_options: str) -> GrpcClient:
        home = self.new_home()
        client = GrpcClient([*self.library.command(home, *jvm_options), self.address], self.topic, home / "output.log")
        self.cleanup.callback(client.kill)
        return client

    def producer(self) -> GrpcClient:
        client = self.client()
        client.start_producer()
        return client

    def configure_group(self, *flags: str) -> str:
        """Of the group that consumers join by default. Returns its name."""
        group = f"{self.topic}-readers"
        self.halfpipe("group", "configure", group, *flags)
        return group
