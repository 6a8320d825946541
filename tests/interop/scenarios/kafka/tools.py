"""Kafka's command-line tools. Each run of one starts a JVM."""

import re
from dataclasses import replace

from support.cases import kafka_scenario
from support.expect import expect_equal, expect_same_items
from support.kafka_stage import KafkaStage
from support.libraries import KAFKA_JAVA_4, TOOLS
from support.messages import records
from support.programs import finished

MAIN_CLASSES = {
    "topics": "org.apache.kafka.tools.TopicCommand",
    "configs": "org.apache.kafka.tools.ConfigCommand",
    "console-producer": "org.apache.kafka.tools.ConsoleProducer",
    "console-consumer": "org.apache.kafka.tools.consumer.ConsoleConsumer",
    "consumer-groups": "org.apache.kafka.tools.consumer.group.ConsumerGroupCommand",
    "get-offsets": "org.apache.kafka.tools.GetOffsetShell",
    "transactions": "org.apache.kafka.tools.TransactionsCommand",
    "producer-perf-test": "org.apache.kafka.tools.ProducerPerformance",
    "consumer-perf-test": "org.apache.kafka.tools.ConsumerPerformance",
}


def run(stage: KafkaStage, line: str, text: str = "") -> str:
    """`line` is what a user would type after "kafka-", but for the broker's address."""
    tool, *arguments = line.split()
    command = replace(TOOLS, main=MAIN_CLASSES[tool]).command(stage.logs)
    return finished([*command, "--bootstrap-server", stage.address, *arguments], text).stdout


def table(output: str) -> list[dict[str, str]]:
    heading, *rows = (line.split() for line in output.splitlines() if line.strip() and not line.endswith("members."))
    return [dict(zip(heading, row, strict=False)) for row in rows]


def expect_match(output: str, pattern: str) -> None:
    assert re.search(pattern, output), f"expected {pattern!r} in:\n{output}"


@kafka_scenario((TOOLS,), quick=())
def topics_and_configs(stage: KafkaStage) -> None:
    topic = f"--topic {stage.topic}"
    run(stage, f"topics --create {topic} --partitions 2 --config retention.ms=7200000")
    run(stage, f"topics --alter {topic} --partitions 3")
    expect_equal(run(stage, "topics --list").split(), [stage.topic], "the topics")
    described = run(stage, f"topics --describe {topic}")
    expect_match(described, r"PartitionCount: 3\s+ReplicationFactor: 1\s+Configs: .*retention.ms=7200000")
    expect_equal(re.findall(r"Partition: (\d+)\s+Leader: \d+", described), ["0", "1", "2"], "partitions with leaders")

    run(stage, f"configs --alter {topic} --add-config retention.bytes=1073741824 --delete-config retention.ms")
    own = re.findall(r"^  (\S+) sensitive", run(stage, f"configs --describe {topic}"), re.MULTILINE)
    expect_equal(own, ["retention.bytes=1073741824"], "the topic's own settings")
    expect_match(run(stage, f"configs --describe {topic} --all"), "cleanup.policy=delete")
    run(stage, f"topics --delete {topic}")
    expect_equal(run(stage, "topics --list").split(), [], "the topics")


@kafka_scenario((TOOLS,))
def console_and_consumer_groups(stage: KafkaStage) -> None:
    topic, lines = f"--topic {stage.topic}", [f"key-{number}\tline {number}" for number in range(40)]

    def lag() -> int:
        return sum(int(row["LAG"]) for row in table(run(stage, "consumer-groups --describe --group readers")))

    run(stage, f"topics --create {topic} --partitions 4")
    run(stage, f"console-producer {topic} --reader-property parse.key=true", "\n".join(lines))
    flags = f"--group readers --from-beginning --max-messages {len(lines)} --formatter-property print.key=true"
    read = run(stage, f"console-consumer {topic} {flags}")
    expect_same_items((line for line in read.splitlines() if "\t" in line), lines, "lines")
    expect_equal(run(stage, "consumer-groups --list").split(), ["readers"], "the groups")
    expect_equal(lag(), 0, "the lag")
    run(stage, f"consumer-groups --reset-offsets --group readers {topic} --to-earliest --execute")
    expect_equal(lag(), len(lines), "the lag after a reset")
    expect_match(run(stage, "consumer-groups --delete --group readers"), "was successful")


@kafka_scenario((TOOLS,), quick=(), also_needs=(KAFKA_JAVA_4,))
def transactions_tool(stage: KafkaStage) -> None:
    client, behind = stage.client(KAFKA_JAVA_4), records("behind")
    client.create_topic(partitions=1)
    client.producer(id="stuck", timeout_ms=600_000).begin(records("stuck"))
    client.producer().send(behind)
    partition = f"--topic {stage.topic} --partition 0"

    [listed] = table(run(stage, "transactions list"))
    expect_equal((listed["TransactionalId"], listed["TransactionState"]), ("stuck", "Ongoing"), "the transaction")
    [described] = table(run(stage, "transactions describe --transactional-id stuck"))
    expect_equal(described["TopicPartitions"], f"{stage.topic}-0", "its partitions")
    producers = table(run(stage, f"transactions describe-producers {partition}"))
    starts = {row["ProducerId"]: row["CurrentTransactionStartOffset"] for row in producers}
    expect_equal((starts.pop(listed["ProducerId"]), list(starts.values())), ("0", ["None"]), "the producers' starts")
    hanging = run(stage, f"transactions find-hanging {partition} --max-transaction-timeout 0")
    expect_equal(table(hanging), [], "transactions that their coordinator does not know")

    run(stage, f"transactions abort {partition} --start-offset 0")
    client.consumer().expect_deliveries(behind)


@kafka_scenario((TOOLS,), quick=())
def perf_tests(stage: KafkaStage) -> None:
    topic, count = f"--topic {stage.topic}", 20_000
    produce = f"producer-perf-test {topic} --num-records {count} --record-size 1000 --throughput -1"
    expect_match(run(stage, produce), f"(?m)^{count} records sent")
    offsets = run(stage, f"get-offsets {topic}").split()
    expect_equal(sum(int(line.rsplit(":", 1)[1]) for line in offsets), count, "records in the topic")
    transactional = run(stage, f"{produce} --transactional-id perf --transaction-duration-ms 20")
    expect_match(transactional, f"(?m)^{count} records sent")

    heading, row = run(stage, f"consumer-perf-test {topic} --num-records {2 * count} --timeout 60000").splitlines()[-2:]
    figures = dict(zip(heading.split(", "), row.split(", "), strict=True))
    expect_equal(int(figures["data.consumed.in.nMsg"]), 2 * count, "records read")
