"""The stage of a scenario for Kafka's clients."""

from support.kafka_client import KafkaClient
from support.libraries import Library
from support.stage import BareStage, Stage


class KafkaStage(BareStage):
    PROTOCOL = "kafka"

    def client(self, library: Library | None = None) -> KafkaClient:
        home = self.new_home()
        command = [*(library or self.library).command(home), self.address]
        client = KafkaClient(command, self.topic, home / "output.log")
        self.cleanup.callback(client.kill)
        return client

    def client_with_topic(self, library: Library | None = None) -> KafkaClient:
        client = self.client(library)
        client.create_topic()
        return client

    def for_rocketmq(self, library: Library) -> Stage:
        return self.beside(Stage, library)
