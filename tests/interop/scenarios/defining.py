"""Ten half messages, all left to the checker, which answers by number modulo 3: unknown, commit, rollback."""

import re
import subprocess
from collections import Counter
from typing import Any

from support.cases import scenario
from support.client import Answer
from support.expect import expect_equal, expect_same_items
from support.libraries import EVERY, EXAMPLE_4
from support.messages import Message
from support.stage import Stage
from support.waiting import CHECK_MAX, wait_until

TAGS = ("books", "games", "music", "tools", "toys")
ANSWERS: tuple[Answer, ...] = ("unknown", "commit", "rollback")
ORDERS = [Message(f"order-{number}", f"Order {number}", TAGS[number % 5]) for number in range(10)]
DELIVERED = [ORDERS[number] for number in (1, 4, 7)]
PARKED = [ORDERS[number] for number in (0, 3, 6, 9)]
CHECKS = {order.key: CHECK_MAX if order in PARKED else 1 for order in ORDERS}


@scenario(quick=EVERY)
def defining_example(stage: Stage) -> None:
    client = stage.producer()
    ids = {}
    for number, order in enumerate(ORDERS):
        client.on_check(order, ANSWERS[number % 3])
        ids[order.key] = client.transact(order, "unknown")
    client.start_consumer()

    stage.expect_parked([ids[order.key] for order in PARKED])
    for key, delivery in client.expect_deliveries(DELIVERED).items():
        expect_equal(delivery.fields["id"], ids[key], f"id of {key}")
    expect_equal(Counter(check.key for check in client.checks), CHECKS, "checks")


@scenario((EXAMPLE_4,), quick=(EXAMPLE_4,))
def published_example(stage: Stage) -> None:
    """examples/rocketmq on the older client; the README runs it on the newer. It answers checks until it is killed."""
    output = stage.logs / "example.log"
    with output.open("w") as log:
        example = subprocess.Popen([*stage.library.command(stage.logs), stage.address, "600"], stdout=log, stderr=log)
    stage.cleanup.enter_context(example)
    stage.cleanup.callback(example.kill)

    def printed(pattern: str) -> list[tuple[Any, ...]]:
        assert example.poll() is None, f"the example ended: {output.read_text()[-1500:]}"
        return [match.groups() for match in re.finditer(f"^{pattern}$", output.read_text(), re.MULTILINE)]

    sent, received, checked = r"sent +(\S+) id=(\S+)", r"received (\S+) tag=(\S+) body=(.*)", r"checked +(\S+) .*"
    wait_until(lambda: len(printed(sent)) == len(ORDERS), "ten sends")
    wait_until(lambda: len(printed(received)) >= len(DELIVERED), "three deliveries")
    ids = dict(printed(sent))
    stage.expect_parked([ids[order.key] for order in PARKED])
    expect_same_items(printed(received), [(order.key, order.tag, order.body) for order in DELIVERED], "deliveries")
    expect_equal(Counter(key for (key,) in printed(checked)), CHECKS, "checks")
