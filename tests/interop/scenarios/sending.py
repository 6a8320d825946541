"""Every way to send a message, and what must come out unchanged."""

from dataclasses import replace

from support.cases import scenario
from support.driver import refused
from support.expect import expect_equal
from support.libraries import EVERY
from support.messages import Message, numbered
from support.stage import QUEUES, Stage

MAX_BODY_BYTES = 4 << 20
ILLEGAL_MESSAGE = "CODE: 13"


@scenario(quick=EVERY)
def plain_one_way_async_and_batch(stage: Stage) -> None:
    client = stage.producer()
    plain, one_way, asynchronous = (numbered(name, 2 * QUEUES) for name in ("plain", "one-way", "async"))
    batch = [replace(message, flag=n, properties={"n": str(n)}) for n, message in enumerate(numbered("batch", 5))]

    receipts = {message.key: client.send(message) for message in plain}
    receipts |= {message.key: client.send(message, "send-async") for message in asynchronous}
    for message in one_way:
        client.send(message, "send-one-way")
    for message in batch:
        client.send(message, "add-to-batch")
    batch_receipt = client.call("send-batch")

    client.start_consumer()
    deliveries = client.expect_deliveries([*plain, *one_way, *asynchronous, *batch])
    for key, receipt in receipts.items():
        place = {name: value for name, value in receipt.items() if name != "offset_id"}
        expect_equal({name: deliveries[key].fields[name] for name in place}, place, f"id and place of {key}")
    expect_equal({deliveries[message.key].queue for message in plain}, set(range(QUEUES)), "queues used")
    queue, first = int(batch_receipt["queue"]), int(batch_receipt["offset"])
    places = [(deliveries[message.key].queue, deliveries[message.key].offset) for message in batch]
    expect_equal(places, [(queue, first + index) for index in range(len(batch))], "places of the batch")


@scenario(quick=EVERY)
def content_is_kept(stage: Stage) -> None:
    """Properties, flag, Unicode and a compressed body, on each path: plain, committed, and through a check."""
    properties = {
        "région": "Zürich 東京 🛹",
        "json": '{"a": ["b\\c", null]}',
        "spacing": "tab\tline\nend",
        "long": "x" * 8000,
    }
    shapes = [
        Message("ключ-🔑", body="naïve 半消息 🛹 \0\1\2 end", tag="标签", flag=-123456789, properties=properties),
        Message("compressed", body="The client compresses bodies over 4 KiB. " * 2000, flag=7),
    ]
    plain, committed, checked = (
        [replace(shape, key=f"{path}-{shape.key}") for shape in shapes] for path in ("plain", "committed", "checked")
    )
    client = stage.producer()
    client.send_each(plain)
    for message in committed:
        client.on_check(message, "commit")
        client.transact(message, "commit")
    for message in checked:
        client.on_check(message, "commit")
        client.transact(message, "unknown")

    client.start_consumer()
    deliveries = client.expect_deliveries([*plain, *committed, *checked])
    for message in checked:
        client.checks_of(message)[0].expect_to_be(message, stage.topic)
    for _, message in (plain, committed, checked):
        assert int(deliveries[message.key].fields["size"]) < len(message.body), f"{message.key} came uncompressed"


@scenario()
def body_over_4_mib_is_refused(stage: Stage) -> None:
    client = stage.client()
    client.start_producer(limits="raised")
    too_large = Message("too-large", body="x" * (MAX_BODY_BYTES + 1))
    for send in (client.send, client.begin):
        with refused(ILLEGAL_MESSAGE):
            send(too_large)

    largest, largest_half = (Message(key, body="x" * MAX_BODY_BYTES) for key in ("largest", "largest-half"))
    client.send(largest)
    client.transact(largest_half, "commit")
    client.start_consumer()
    client.expect_deliveries([largest, largest_half])
