"""A stock client on one side, and Halfpipe's command line, which speaks the native protocol, on the other."""

import json
import subprocess
from typing import Any

from support.cases import scenario
from support.expect import expect_equal
from support.messages import Message
from support.stage import Stage


def halfpipe(stage: Stage, *arguments: str, text: str = "") -> list[Any]:
    command = [str(stage.broker.binary), *arguments, "--json", "--server", stage.broker.address["native"]]
    output = subprocess.run(command, input=text, capture_output=True, encoding="utf-8", check=True).stdout
    return [json.loads(line) for line in output.splitlines()]


@scenario()
def across_protocols(stage: Stage) -> None:
    """The body is long enough for the stock client to compress it, and an operator commits it."""
    stock = Message("stock", "Zürich 東京 " * 2000, "a-tag", properties={"région": "é"})
    client = stage.producer()
    message_id = client.transact(stock, "unknown")
    [listed] = halfpipe(stage, "txn", "list", "--message-id", message_id)
    halfpipe(stage, "txn", "commit", listed["id"])
    [read] = halfpipe(stage, "consume", stage.topic, "--from-beginning", "--until-end")
    found = Message(read["key"], read["body"], read["tag"], properties={"région": read["properties"]["région"]})
    expect_equal((found, read["message_id"]), (stock, message_id), "the stock client's message")

    native = Message("native", "a line 🛹", "another", properties={"région": "ü"})
    labels = ["--key", native.key, "--tag", native.tag, "--property", "région=ü"]
    halfpipe(stage, "produce", stage.topic, "--transaction", *labels, text=native.body)
    client.start_consumer()
    client.expect_deliveries([stock, native])
