"""Half messages where gRPC differs: it has no producer groups, and a commit gets an answer."""

from support.cases import grpc_scenario
from support.grpc_client import once_reconnected
from support.grpc_stage import GrpcStage
from support.libraries import GRPC_JAVA, GRPC_NODE
from support.messages import Message
from support.waiting import wait_until

NEVER_PARKED = 1000


@grpc_scenario()
def check_reaches_a_producer_that_declared_no_topic(stage: GrpcStage) -> None:
    message = Message("undeclared", "Zürich 東京 🛹", "a-tag", properties={"région": "é"})
    client = stage.client()
    client.call("start-producer")
    client.on_check(message, "commit")
    client.transact(message, "unknown")
    client.open_reader()
    client.expect_leases([message])
    client.checks[0].expect_to_be(message, stage.topic)


@grpc_scenario()
def commit_comes_late_twice_and_after_a_restart(stage: GrpcStage) -> None:
    """Late is after the last check."""
    committed, rolled_back = Message("committed"), Message("rolled-back")
    client = stage.producer()
    stage.expect_parked([client.begin(committed), client.begin(rolled_back)])
    stage.crash_broker()

    once_reconnected(lambda: client.end("rollback"))
    client.end("commit")
    client.call("end-again", answer="commit")
    client.open_reader()
    client.expect_leases([committed])
    client.expect_no_lease()


@grpc_scenario(check_max=NEVER_PARKED)
def check_reaches_a_new_producer_after_a_restart(stage: GrpcStage) -> None:
    """The new producer declares the topic, and sends nothing."""
    committed, rolled_back = Message("committed"), Message("rolled-back")
    before, after = stage.producer(), stage.client()
    before.begin(committed)
    before.begin(rolled_back)
    before.kill()
    stage.crash_broker()

    after.on_check(committed, "commit")
    after.on_check(rolled_back, "rollback")
    after.start_producer()
    wait_until(lambda: after.checks_of(committed) and after.checks_of(rolled_back), "both checks")
    after.open_reader()
    after.expect_leases([committed])
    after.expect_no_lease()


@grpc_scenario((GRPC_JAVA, GRPC_NODE), quick=(), check_max=NEVER_PARKED)
def check_reaches_the_same_producer_after_a_restart(stage: GrpcStage) -> None:
    """Python's SDK takes minutes to notice that the stream which carries its checks has broken."""
    message = Message("undeclared")
    client = stage.client()
    client.call("start-producer")
    client.transact(message, "unknown")
    stage.crash_broker()

    client.on_check(message, "commit")
    client.open_reader()
    client.expect_leases([message])
