"""A stock client on one side, and Halfpipe's command line, which speaks the native protocol, on the other."""

from support.cases import scenario
from support.expect import expect_equal
from support.messages import Message
from support.stage import Stage


@scenario()
def across_protocols(stage: Stage) -> None:
    """The body is long enough for the stock client to compress it, and an operator commits it."""
    stock = Message("stock", "Zürich 東京 " * 2000, "a-tag", properties={"région": "é"})
    client = stage.producer()
    message_id = client.transact(stock, "unknown")
    [listed] = stage.halfpipe("txn", "list", "--message-id", message_id)
    stage.halfpipe("txn", "commit", listed["id"])
    [read] = stage.halfpipe("consume", stage.topic, "--from-beginning", "--until-end")
    found = Message(read["key"], read["body"], read["tag"], properties={"région": read["properties"]["région"]})
    expect_equal((found, read["message_id"]), (stock, message_id), "the stock client's message")

    native = Message("native", "a line 🛹", "another", properties={"région": "ü"})
    labels = ["--key", native.key, "--tag", native.tag, "--property", "région=ü"]
    stage.halfpipe("produce", stage.topic, "--transaction", *labels, text=native.body)
    client.start_consumer()
    client.expect_deliveries([stock, native])
