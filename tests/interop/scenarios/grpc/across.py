"""One topic, written through each of the four protocols and read through all of them."""

from dataclasses import replace

from scenarios.kafka.across import as_record
from support.cases import grpc_scenario
from support.expect import expect_equal, expect_same_items
from support.grpc_stage import GrpcStage
from support.kafka_stage import KafkaStage
from support.libraries import GRPC_NODE, JAVA_5, LIBRDKAFKA
from support.messages import Message
from support.stage import Stage

PROTOCOLS = ("remoting", "grpc", "kafka", "native")


# Node's SDK is the one that can inflate the least.
@grpc_scenario(quick=(GRPC_NODE,), also_needs=(JAVA_5, LIBRDKAFKA))
def every_protocol_reads_every_other(stage: GrpcStage) -> None:
    """Each sends once plainly and once in a transaction. The remoting and Kafka clients compress the body."""
    plain = {
        name: Message(f"{name}-🔑", name + " Zürich 東京" * 2000, f"{name}-tag", 0, {"région": "é", "origin": name})
        for name in PROTOCOLS
    }
    committed = {name: replace(message, key=f"{message.key}-committed") for name, message in plain.items()}
    messages = [*plain.values(), *committed.values()]

    grpc, remoting = stage.producer(), stage.beside(Stage, JAVA_5).producer()
    kafka = stage.beside(KafkaStage, LIBRDKAFKA).client()
    for name, client in (("grpc", grpc), ("remoting", remoting)):
        client.send(plain[name])
        client.transact(committed[name], "commit")
    kafka.producer(codec="zstd").send([as_record(plain["kafka"])])
    kafka.producer(id="shop", codec="lz4").transact([as_record(committed["kafka"])], "commit")
    for message, flags in ((plain["native"], []), (committed["native"], ["--transaction"])):
        labels = ["--key", message.key, "--tag", message.tag]
        labels += [f"--property={name}={value}" for name, value in message.properties.items()]
        stage.halfpipe("produce", stage.topic, *flags, *labels, text=message.body)

    remoting.start_consumer(group="remoting")
    records = kafka.consumer()
    grpc.open_reader()
    leases = grpc.expect_leases(messages)
    expect_equal(len({lease.fields["id"] for lease in leases.values()}), len(messages), "number of distinct ids")
    deliveries = remoting.expect_deliveries(messages)
    stored = deliveries[plain["remoting"].key].fields["size"]
    assert int(stored) < len(plain["remoting"].body), "the remoting client did not compress"
    records.expect_deliveries([as_record(message) for message in messages])
    lines = stage.halfpipe("consume", stage.topic, "--from-beginning", "--until-end")
    expect_same_items((line["key"] for line in lines), (message.key for message in messages), "keys")
    by_key = {line["key"]: line for line in lines}
    for message in messages:
        line = by_key[message.key]
        properties = {name: line["properties"].get(name) for name in message.properties}
        expect_equal(Message(line["key"], line["body"], line["tag"], 0, properties), message, "the native message")

    # Filters must see the tags and properties of the other protocols' messages too.
    for language, text in (("tags", "kafka-tag || native-tag || remoting-tag"), ("sql", "origin <> 'grpc'")):
        grpc.open_reader(group=f"by-{language}", **{language: text})
        grpc.expect_leases([message for message in messages if message.tag != "grpc-tag"])
