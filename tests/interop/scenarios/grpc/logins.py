"""Each SDK spells its signature and its date in its own way."""

from contextlib import AbstractContextManager

from support.cases import grpc_scenario
from support.driver import refused
from support.expect import expect_same_items
from support.grpc_stage import GrpcStage
from support.libraries import GRPC_JAVA, GRPC_PYTHON
from support.messages import Message
from support.waiting import wait_until

UNAUTHORIZED, FORBIDDEN = "40100", "40300"


@grpc_scenario()
def user_may_do_what_it_is_granted(stage: GrpcStage) -> None:
    topic, group = stage.topic, f"{stage.topic}-readers"
    # The producer group of a half message is its topic's name.
    grants = [f"produce:topic:{topic}", f"produce:group:{topic}", f"consume:topic:{topic}", f"consume:group:{group}"]
    shop = stage.add_user("shop", *grants)
    committed, checked = Message("committed"), Message("checked")
    client = stage.client()

    def refusal(code: str) -> AbstractContextManager[None]:
        """Python's SDK only logs why it got no route."""
        return refused("failed to fetch topic" if stage.library == GRPC_PYTHON else code)

    # With no topic declared, a producer makes its first call when it sends.
    client.call("start-producer")
    with refusal(UNAUTHORIZED):
        client.send(Message("anonymous"))
    client.log_in({**shop, "secret": "not the right secret"})
    client.call("start-producer")
    with refusal(UNAUTHORIZED):
        client.send(Message("wrong-secret"))

    client.log_in(shop)
    client.start_producer()
    with refusal(FORBIDDEN):
        client.call("send", topic="another", **Message("elsewhere").fields())
    client.on_check(checked, "commit")
    client.transact(committed, "commit")
    client.transact(checked, "unknown")
    client.call("fail-once", key=committed.key)
    client.start_consumer()
    wait_until(lambda: len(client.deliveries) >= 3, "both messages, and a retry")
    expect_same_items((d.key for d in client.deliveries), [committed.key, committed.key, checked.key], "deliveries")


@grpc_scenario((GRPC_JAVA,), quick=(), tls=True)
def half_message_with_the_brokers_own_certificate(stage: GrpcStage) -> None:
    """The SDK takes any certificate."""
    client, checked = stage.client(), Message("checked", "x" * 300_000)
    client.log_in(stage.add_user("shop", "administer:topic:orders", "administer:group:orders*"))
    client.start_producer()
    client.on_check(checked, "commit")
    client.transact(checked, "unknown")
    client.start_consumer()
    client.expect_deliveries([checked])
