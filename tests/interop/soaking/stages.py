"""Gives each application a topic and a folder of its own on the one broker."""

from contextlib import ExitStack

from support.grpc_stage import GrpcStage
from support.kafka_stage import KafkaStage
from support.libraries import GRPC_EVERY, KAFKA_EVERY, Library
from support.stage import BareStage, Stage


def stage_for(library: Library, topic: str, whole: BareStage, cleanup: ExitStack) -> Stage | KafkaStage:
    logs = whole.logs / topic
    logs.mkdir()
    kind = KafkaStage if library in KAFKA_EVERY else GrpcStage if library in GRPC_EVERY else Stage
    return kind(whole.broker, library, topic, logs, cleanup, whole.seed)
