"""kcat, whose librdkafka is old enough to choose its features by the oldest versions that a broker offers."""

import json
import re
from subprocess import CompletedProcess

from support.cases import kafka_scenario
from support.expect import expect_equal, expect_same_items
from support.kafka_client import CODECS
from support.kafka_stage import KafkaStage
from support.libraries import KCAT
from support.programs import finished
from support.stage import QUEUES


def kcat(stage: KafkaStage, *arguments: str, lines: list[str] | None = None) -> CompletedProcess[str]:
    text = "".join(f"{line}\n" for line in lines or [])
    return finished([*stage.library.command(stage.logs), "-b", stage.address, *arguments], text)


@kafka_scenario((KCAT,))
def produce_list_and_consume(stage: KafkaStage) -> None:
    sent = []
    for codec in CODECS:
        lines = [f"{codec}-{number}:{'a body ' * 50}" for number in range(40)]
        flags = ["-K:", "-H", "region=north", "-z", codec, "-X", "enable.idempotence=true", "-d", "msg"]
        log = kcat(stage, "-P", "-t", stage.topic, *flags, lines=lines).stderr
        # The library says nowhere else that it has given up on a codec.
        used = set(re.findall(r"Produce MessageSet .*MsgVersion 2.* (\w+)\)", log))
        expect_equal(used, {"uncompressed" if codec == "none" else codec}, "codecs used")
        sent += lines

    listing = json.loads(kcat(stage, "-L", "-J", "-t", stage.topic).stdout)
    expect_same_items((broker["name"] for broker in listing["brokers"]), stage.broker.addresses("kafka"), "brokers")
    expect_equal([len(topic["partitions"]) for topic in listing["topics"]], [QUEUES], "partitions")
    read = kcat(stage, "-C", "-t", stage.topic, "-e", "-f", r"%h %k:%s\n").stdout.splitlines()
    expect_same_items(read, (f"region=north {line}" for line in sent), "records")
    found = kcat(stage, "-Q", "-t", f"{stage.topic}:0:1").stdout
    expect_equal(found.strip(), f"{stage.topic} [0] offset 0", "the first offset after 1970")


@kafka_scenario((KCAT,))
def transactions_and_a_group(stage: KafkaStage) -> None:
    """The second run of the group goes on from where the first one stopped."""
    for turn in ("first", "second"):
        lines = [f"{turn}-{number}:a body" for number in range(40)]
        kcat(stage, "-P", "-t", stage.topic, "-K:", "-X", "transactional.id=kcat", lines=lines)
        flags = ["-X", "auto.offset.reset=earliest", "-c", str(len(lines)), "-K:"]
        expect_same_items(kcat(stage, "-G", "readers", *flags, stage.topic).stdout.splitlines(), lines, "records")
