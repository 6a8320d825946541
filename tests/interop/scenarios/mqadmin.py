"""The stock mqadmin, beside a client."""

import json
import time
from pathlib import Path

from support.admin import Admin
from support.cases import scenario
from support.driver import ClientError, refused
from support.expect import expect_equal
from support.libraries import GO, JAVA_5, MQADMIN
from support.messages import Message, numbered
from support.stage import QUEUES, Stage
from support.waiting import wait_until

CLUSTER = "-c DefaultCluster"
GROUP = "orders-readers"


@scenario((JAVA_5,), also_needs=(MQADMIN,))
def mqadmin_cluster_and_topics(stage: Stage) -> None:
    admin = Admin(stage)
    expect_equal(admin.rows("clusterList")[0][:4], ["DefaultCluster", "halfpipe", "0", stage.address], "the cluster")
    admin.run(f"updateTopic {CLUSTER} -t orders -r 2 -w 2 -o true -a +message.type=FIFO")
    admin.run(f"updateTopic -b {stage.address} -t orders -r 3 -w 3 -o true")
    with refused("none can be taken away"):
        admin.run(f"updateTopic {CLUSTER} -t orders -r 2 -w 2")
    with refused("perm other than 6"):
        admin.run(f"updateTopic {CLUSTER} -t orders -p 4")
    expect_equal(admin.rows("topicList"), [["orders"]], "topics")
    expect_equal(admin.rows("topicRoute -t orders -l")[0][3:], ["3", "3", "6"], "queues and perm")
    assert json.dumps(stage.address) in admin.run("topicRoute -t orders")
    stage.halfpipe("produce", "orders", text="one\ntwo\n")
    for cluster in ("", f" {CLUSTER}"):
        status = admin.rows(f"topicStatus -t orders{cluster}")[:3]
        expect_equal([row[1:4] for row in status], [["0", "0", "2"], ["1", "0", "0"], ["2", "0", "0"]], "offsets")
        expect_equal([len(row) > 4 for row in status], [True, False, False], "which queues have a time")
    admin.run(f"deleteTopic {CLUSTER} -t orders")
    expect_equal(stage.halfpipe("topic", "list"), [], "topics")
    with refused("does not exist"):
        admin.run("topicStatus -t orders")


@scenario((JAVA_5,), also_needs=(MQADMIN,))
def mqadmin_groups_and_their_offsets(stage: Stage) -> None:
    admin = Admin(stage)

    def described(*names: str) -> list[object]:
        return [stage.halfpipe("group", "describe", GROUP)[0][name] for name in names]

    admin.run(f"updateSubGroup {CLUSTER} -g {GROUP} -o true -r 3")
    with refused("not supported"):
        admin.run(f"updateSubGroup {CLUSTER} -g {GROUP} -s false")
    expect_equal(described("fifo", "max_retries"), [True, 3], "settings")
    stage.halfpipe("produce", "orders", text="one\ntwo\n")
    time.sleep(0.01)
    between = int(time.time() * 1000)
    time.sleep(0.01)
    stage.halfpipe("produce", "orders", text="three\n")
    for flags, offset in (
        (f"-s {between}", 2),
        ("-s now -f false", 2),
        ("-s now", 3),
        (f"-s 0 -b {stage.address} -q 0 -o 1", 1),
    ):
        admin.run(f"resetOffsetByTime -g {GROUP} -t orders {flags}")
        expect_equal(described("offset"), [offset], f"the offset after {flags}")
    progress = admin.rows(f"consumerProgress -g {GROUP}")
    expect_equal(progress[0][:6], ["orders", "halfpipe", "0", "3", "1", "2"], "progress")
    assert ["Consume", "Diff", "Total:", "2"] in progress, progress
    expect_equal(admin.rows("topicList -c"), [["DefaultCluster", "orders", GROUP]], "readers")
    with refused("no consumer of this group is connected"):
        admin.run(f"consumerConnection -g {GROUP}")
    admin.run(f"deleteSubGroup {CLUSTER} -g {GROUP}")
    expect_equal(described("fifo", "offset"), [False, 1], "what is left")
    admin.run(f"deleteSubGroup {CLUSTER} -g {GROUP} -r true")
    expect_equal(stage.halfpipe("group", "list"), [], "groups")


@scenario(quick=(JAVA_5, GO), also_needs=(MQADMIN,))
def mqadmin_lists_connections(stage: Stage) -> None:
    admin, client = Admin(stage), stage.producer()
    client.transact(Message("first"), "commit")
    client.start_consumer(tags="plain")
    client.await_deliveries([Message("first")])
    language = "GO" if stage.library == GO else "JAVA"
    consumers = admin.rows(f"consumerConnection -g {GROUP}")
    expect_equal(consumers[0][2], language, "the consumer's language")
    assert ["orders", "plain"] in consumers and ["ConsumeType:", "CONSUME_PASSIVELY"] in consumers, consumers
    expect_equal(admin.rows("consumerProgress")[0][:2], [GROUP, "1"], "groups with their counts of members")

    def lists_producer() -> bool:
        """It is known from its first heartbeat."""
        try:
            return admin.rows("producerConnection -g orders-senders -t orders")[0][3] == language
        except ClientError:
            return False

    wait_until(lists_producer, "the producer to be listed")


@scenario(quick=(JAVA_5,), also_needs=(MQADMIN,))
def mqadmin_rewinds_a_running_consumer(stage: Stage) -> None:
    """All but Java 5 pause for 10 s and then wait for their next rebalancing."""
    admin, client = Admin(stage), stage.producer()
    client.send_each(early := numbered("early", QUEUES))
    time.sleep(0.01)
    between = int(time.time() * 1000)
    time.sleep(0.01)
    client.send_each(late := numbered("late", 2 * QUEUES))
    client.start_consumer()
    client.expect_deliveries([*early, *late])
    admin.run(f"resetOffsetByTime -g {GROUP} -t orders -s {between}")
    client.expect_deliveries(late)


@scenario((JAVA_5,), also_needs=(MQADMIN,))
def mqadmin_finds_messages_and_resumes_a_parked_one(stage: Stage) -> None:
    admin, client = Admin(stage), stage.producer_and_consumer()
    parked = Message("parked")
    parked_id = client.transact(parked, "unknown")
    sent = client.send(Message("wanted", tag="red"))
    expect_equal(
        admin.rows("queryMsgByKey -t orders -k wanted")[0][:3], [sent["id"], sent["queue"], sent["offset"]], "found"
    )
    for command in (f"queryMsgById -t orders -i {sent['offset_id']}", f"queryMsgByUniqueKey -t orders -i {sent['id']}"):
        printed = admin.run(command)
        assert "[wanted]" in printed and "[red]" in printed and f"consumerGroup={GROUP}" in printed, printed
        body = Path(printed.partition("Message Body Path:")[2].split()[0])
        expect_equal(body.read_text(), "a body", "the body")
        body.unlink()
    with refused("no message"):
        admin.run("queryMsgByKey -t orders -k missing")

    stage.expect_parked([parked_id])
    client.on_check(parked, "commit")
    expect_equal(admin.call("resume", key=parked.key)["resumed"], "true", "the outcome")
    client.await_deliveries([parked])
