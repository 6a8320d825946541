"""Simple consumers: a message is hidden from its group until it is acknowledged or its lease ends."""

import time

from scenarios.transactions import expect_no_sooner
from support.cases import grpc_scenario
from support.driver import refused
from support.expect import expect_equal, expect_same_items
from support.grpc_client import LONG_LEASE_SECONDS, once_reconnected
from support.grpc_stage import GrpcStage
from support.messages import Arrival, FifoMessage, Message, numbered
from support.stage import QUEUES
from support.waiting import wait_until

INVALID_RECEIPT_HANDLE = "40013"


@grpc_scenario()
def lease_runs_out_or_is_changed(stage: GrpcStage) -> None:
    message = Message("leased", properties={"a": "b"})
    client = stage.producer()
    message_id = client.send(message)["id"]
    client.open_reader()

    def lease(seconds: int, retries: int) -> Arrival:
        arrival = client.expect_leases([message], seconds)[message.key]
        expect_equal((arrival.fields["id"], arrival.fields["retries"]), (message_id, str(retries)), "id and retries")
        return arrival

    start = time.monotonic()
    first = lease(1, retries=0)
    second = lease(LONG_LEASE_SECONDS, retries=1)
    expect_no_sooner(second, start, 1)
    with refused(INVALID_RECEIPT_HANDLE):
        client.ack([first])
    with refused(INVALID_RECEIPT_HANDLE):
        client.hide(first, 1)

    start = time.monotonic()
    client.hide(second, 2)
    third = lease(LONG_LEASE_SECONDS, retries=2)
    expect_no_sooner(third, start, 2)
    client.hide(third, LONG_LEASE_SECONDS + 1)
    client.ack([third])
    client.expect_no_lease()


@grpc_scenario(quick=())
def extended_or_acknowledged_lease_outlasts_its_first_time(stage: GrpcStage) -> None:
    seconds = 10
    extended, acknowledged, left = messages = [Message("extended"), Message("acknowledged"), Message("left")]
    client = stage.producer()
    client.send_each(messages)
    client.open_reader()
    leases = client.expect_leases(messages, seconds)
    client.hide(leases[extended.key], LONG_LEASE_SECONDS)
    client.ack([leases[acknowledged.key]])

    client.expect_leases([left])
    client.expect_no_lease()
    client.ack([leases[extended.key]])


@grpc_scenario()
def acks_survive_a_broker_crash(stage: GrpcStage) -> None:
    """In each queue, an acknowledged message lies behind one that is not. Leases end with the broker."""
    messages, unread = numbered("leased", 4 * QUEUES), numbered("unread", QUEUES)
    unfinished, acknowledged = messages[QUEUES : 2 * QUEUES], [*messages[:QUEUES], *messages[2 * QUEUES :]]
    client = stage.producer()
    client.send_each(messages)
    client.open_reader()
    leases = client.expect_leases(messages)
    client.ack(leases[message.key] for message in acknowledged)
    client.send_each(unread)
    stage.crash_broker()

    stale = leases[unfinished[0].key]
    with refused(INVALID_RECEIPT_HANDLE):
        once_reconnected(lambda: client.ack([stale]))
    client.ack(client.expect_leases([*unfinished, *unread]).values())
    client.expect_no_lease()


@grpc_scenario(quick=())
def members_share_the_messages_and_groups_do_not(stage: GrpcStage) -> None:
    messages = numbered("shared", 3 * QUEUES)
    members = stage.producer(), stage.client()
    members[0].send_each(messages)
    for member in members:
        member.open_reader()
    keys: list[str] = []

    def all_leased() -> bool:
        keys.extend(lease.key for member in members for lease in member.receive(count=2))
        return len(keys) >= len(messages)

    wait_until(all_leased, lambda: f"more than {keys}")
    expect_same_items(keys, (message.key for message in messages), "leases of both members")
    members[1].expect_no_lease()
    members[1].open_reader(group="another")
    members[1].expect_leases(messages)


@grpc_scenario(quick=())
def lease_that_always_runs_out_ends_as_a_dead_letter(stage: GrpcStage) -> None:
    message = Message("poison", properties={"a": "b"})
    group = stage.configure_group("--max-retries", "1")
    client, undertaker = stage.producer(), stage.client()
    client.send(message)
    client.open_reader()
    for _ in range(2):
        client.expect_leases([message], seconds=1)
    for _ in range(3):
        client.expect_no_lease()
    undertaker.open_reader(topic=f"%DLQ%{group}", group="undertakers")
    undertaker.expect_leases([message], topic=f"%DLQ%{group}")


@grpc_scenario(quick=())
def fifo_group_holds_back_what_follows_a_lease(stage: GrpcStage) -> None:
    first, second = FifoMessage("first"), FifoMessage("second")
    stage.configure_group("--fifo", "true")
    client = stage.producer()
    client.send(first)
    client.open_reader()
    lease = client.expect_leases([first])[first.key]
    client.send(second)
    client.expect_no_lease()

    client.hide(lease, 1)
    lease = client.expect_leases([first], count=1)[first.key]
    expect_equal(lease.fields["retries"], "1", "retries")
    client.expect_no_lease()
    client.ack([lease])
    client.expect_leases([second])
