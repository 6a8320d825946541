"""Push consumers, their failures, and filters."""

from support.cases import grpc_scenario
from support.driver import refused
from support.expect import expect_equal, expect_same_items
from support.grpc_client import once_reconnected
from support.grpc_stage import GrpcStage
from support.messages import FifoMessage, Message, numbered
from support.stage import QUEUES
from support.waiting import settle, wait_until

ILLEGAL_FILTER_EXPRESSION = "40010"


@grpc_scenario()
def failures_are_retried_and_end_as_dead_letters(stage: GrpcStage) -> None:
    messages = {key: Message(key, properties={"région": "é"}) for key in ("fine", "flaky", "poison")}
    group = stage.configure_group("--max-retries", "1")
    client = stage.producer()
    client.send_each(messages.values())
    client.call("fail-once", key="flaky")
    client.call("fail-always", key="poison")
    client.start_consumer()

    expected = [("fine", "0"), ("flaky", "0"), ("flaky", "1"), ("poison", "0"), ("poison", "1")]
    wait_until(lambda: len(client.deliveries) >= len(expected), "second attempts")
    undertaker = stage.client()
    undertaker.open_reader(topic=f"%DLQ%{group}", group="undertakers")
    undertaker.expect_leases([messages["poison"]], topic=f"%DLQ%{group}")
    undertaker.expect_no_lease()
    expect_same_items(((d.key, d.fields["retries"]) for d in client.deliveries), expected, "attempts")
    for delivery in client.deliveries:
        delivery.expect_to_be(messages[delivery.key], stage.topic)


@grpc_scenario()
def fifo_group_keeps_its_order_through_failures(stage: GrpcStage) -> None:
    """Each account has more messages than one call receives."""
    accounts = {name: [FifoMessage(f"{name}-{n}", group=name) for n in range(36)] for name in ("alice", "bob")}
    flaky, poison = accounts["alice"][1], accounts["bob"][2]
    group = stage.configure_group("--fifo", "true", "--max-retries", "1")
    client = stage.producer()
    client.send_each(message for turn in zip(*accounts.values(), strict=True) for message in turn)
    client.call("fail-once", key=flaky.key)
    client.call("fail-always", key=poison.key)
    client.start_consumer()

    client.await_deliveries(message for messages in accounts.values() for message in messages)
    for name, messages in accounts.items():
        expected = [message.key for message in messages for _ in range(2 if message in (flaky, poison) else 1)]
        seen = [delivery.key for delivery in client.deliveries if delivery.fields["message_group"] == name]
        expect_equal(seen, expected, f"deliveries for {name}")
    client.deliveries.clear()
    client.open_reader(topic=f"%DLQ%{group}", group="undertakers")
    client.expect_leases([poison], topic=f"%DLQ%{group}")


@grpc_scenario()
def tags_and_sql_filter(stage: GrpcStage) -> None:
    # "Aa" and "BB" have the same Java hash.
    tags = ["red", "Aa", "BB", "reddish"] * 3
    messages = [Message(f"priced-{n}", tag=tag, properties={"price": str(5 * n)}) for n, tag in enumerate(tags)]
    unpriced = Message("unpriced", tag="Aa")
    client = stage.producer()
    client.send_each([unpriced, *messages])

    client.open_reader(group="by-tag", tags="red || Aa")
    client.expect_leases([unpriced, *(message for message in messages if message.tag in ("red", "Aa"))])
    client.expect_no_lease()
    sql = "price BETWEEN 5 AND 40 AND TAGS IN ('red', 'Aa')"
    client.call("start-consumer", topic=stage.topic, group="by-sql", sql=sql)
    client.expect_deliveries([messages[n] for n in (1, 4, 5, 8)])


@grpc_scenario(quick=())
def filter_that_does_not_parse_is_refused(stage: GrpcStage) -> None:
    client = stage.producer()
    client.send(Message("priced", properties={"price": "5"}))
    with refused(ILLEGAL_FILTER_EXPRESSION):
        client.open_reader(sql="price > > 3")
        client.receive()


@grpc_scenario(quick=())
def push_consumer_goes_on_after_a_restart(stage: GrpcStage) -> None:
    before, after = numbered("before", 2 * QUEUES), numbered("after", 2 * QUEUES)
    client = stage.producer()
    client.send_each(before)
    client.start_consumer()
    client.expect_deliveries(before)
    settle()  # Nothing says when the consumer's acknowledgements are answered.
    stage.crash_broker()

    once_reconnected(lambda: client.send(after[0]))
    client.send_each(after[1:])
    client.expect_deliveries(after)


@grpc_scenario(quick=())
def messages_of_a_dead_consumer_go_to_another(stage: GrpcStage) -> None:
    message = Message("orphan")
    first, second = stage.producer(), stage.client()
    first.call("hang-on", key=message.key)
    first.send(message)
    first.start_consumer()
    first.await_deliveries([message])
    first.kill()
    second.start_consumer()
    second.expect_deliveries([message])
