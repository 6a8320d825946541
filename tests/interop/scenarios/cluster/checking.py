"""Check-back across a change of leader."""

from support.cases import cluster_scenario
from support.cluster_stage import ClusterStage
from support.expect import expect_same_items
from support.libraries import GO, GRPC_JAVA, GRPC_NODE, GRPC_PYTHON, JAVA_4, JAVA_5
from support.messages import Message
from support.waiting import settle, wait_until


def shard_of(txn_id: str) -> int:
    return int(txn_id[:3], 16) % 1024


def next_leader_checks_through_a_producer_on_any_node(stage: ClusterStage) -> None:
    """Sender and leader die. A new producer is given one survivor: first the next leader, then its follower."""
    cluster, part = stage.cluster, stage.for_rocketmq(stage.library)
    every_node, committed = part.address, []
    for role in ("leader", "follower"):
        kept, dropped = (Message(f"{name}-{role}", properties={"HALFPIPE_ORDER_KEY": "one"}) for name in ("yes", "no"))
        part.address = every_node
        sender = part.producer()
        sender.begin(kept)
        sender.begin(dropped)
        sender.kill()
        [shard] = {shard_of(txn["id"]) for txn in stage.halfpipe("txn", "list", "--state", "pending")}
        former = cluster.leader(shard)
        former.kill()

        leader = cluster.leader(shard)
        [follower] = (node for node in cluster.others(former) if node is not leader)
        part.address = (leader if role == "leader" else follower).address[part.PROTOCOL]
        checker = part.client()
        checker.on_check(kept, "commit")
        checker.on_check(dropped, "rollback")
        checker.start_producer()
        # A remoting producer meets the broker only when it sends.
        checker.transact(Message(f"opening-{role}"), "rollback")
        checker.on_check(Message(f"opening-{role}"), "rollback")
        wait_until(lambda: not stage.halfpipe("txn", "list", "--state", "pending"), "the checks to be answered")
        checker.kill()
        cluster.start()
        committed.append(kept.key)

    settle()
    stored = stage.halfpipe("consume", part.topic, "--from-beginning", "--until-end")
    expect_same_items((message["key"] for message in stored), committed, "the topic")


for library in (JAVA_5, JAVA_4, GO, GRPC_JAVA, GRPC_PYTHON, GRPC_NODE):
    cluster_scenario((library,), quick=library is JAVA_5)(next_leader_checks_through_a_producer_on_any_node)
