"""The types of message, and what must come out unchanged."""

import time

from harness.proxy import Proxy
from scenarios.sending import MAX_BODY_BYTES
from support.cases import grpc_scenario
from support.driver import refused
from support.expect import expect_equal
from support.grpc_stage import GrpcStage
from support.libraries import GRPC_NODE, GRPC_PYTHON
from support.messages import FifoMessage, Message, TimerMessage

NODE_HEADROOM_BYTES = 1024


@grpc_scenario()
def one_topic_takes_every_type_of_message(stage: GrpcStage) -> None:
    properties = {"région": "Zürich 東京 🛹", "json": '{"a": ["b\\c", null]}', "long": "x" * 8000}
    normal = Message("first-key ключ-🔑", "naïve 半消息 🛹 \0\1\2 end", "标签", properties=properties)
    asynchronous, fifo, half = Message("async"), FifoMessage("fifo", group="für Zoë"), Message("half")
    client = stage.producer()
    client.open_reader()
    timer = TimerMessage("timer", deliver_at=int(time.time()) + 3)
    overdue = TimerMessage("overdue", deliver_at=int(time.time()) - 60)

    ids = {message.key: client.send(message)["id"] for message in (timer, overdue, normal, fifo)}
    ids[asynchronous.key] = client.send(asynchronous, "send-async")["id"]
    ids[half.key] = client.transact(half, "commit")
    leases = client.expect_leases([normal, asynchronous, fifo, half, timer, overdue])
    expect_equal({key: lease.fields["id"] for key, lease in leases.items()}, ids, "ids")
    early = timer.deliver_at - (leases[timer.key].time + time.time() - time.monotonic())
    assert early < 0.002, f"the timer message came {early:.3f} s early"
    reported = {name for name in leases[normal.key].fields if name.startswith("property.")}
    expect_equal(reported, {f"property.{name}" for name in properties}, "names of the properties")


@grpc_scenario(quick=())
def broker_is_known_by_a_host_name(stage: GrpcStage) -> None:
    """The route has to lead back to that name."""
    message = Message("checked")
    stage.address = stage.address.replace("127.0.0.1", "localhost")
    client = stage.producer()
    client.on_check(message, "commit")
    client.transact(message, "unknown")
    client.start_consumer()
    client.expect_deliveries([message])


@grpc_scenario((GRPC_PYTHON,))
def broker_is_known_by_two_addresses(stage: GrpcStage) -> None:
    """Python's SDK sends the whole list as each call's authority."""
    message, second = Message("listed"), Proxy(stage.address)
    stage.cleanup.callback(second.close)
    stage.address += f";{second.address}"
    client = stage.producer()
    client.transact(message, "commit")
    client.open_reader()
    client.expect_leases([message])


@grpc_scenario(quick=())
def largest_body_is_kept(stage: GrpcStage) -> None:
    """Node's SDK takes in no more than 4 MiB for a message's body and its other fields together."""
    size = MAX_BODY_BYTES - (NODE_HEADROOM_BYTES if stage.library == GRPC_NODE else 0)
    plain, checked = Message("plain", "x" * size), Message("checked", "y" * size)
    client = stage.producer()
    with refused("exceeds the threshold"):
        client.send(Message("too-large", "x" * (MAX_BODY_BYTES + 1)))
    client.send(plain)
    client.on_check(checked, "commit")
    client.transact(checked, "unknown")
    client.open_reader()
    client.expect_leases([plain, checked])
