"""curl over https, with each kind of grant."""

import json
from typing import Any

from support.cases import scenario
from support.expect import expect_equal
from support.libraries import CURL
from support.programs import finished
from support.stage import Stage


@scenario((CURL,), quick=(CURL,), tls=True)
def each_call_needs_its_grant(stage: Stage) -> None:
    def ask(login: dict[str, str] | None, status: int, method: str, path: str, body: object = None) -> Any:
        flags = ["--silent", "--show-error", "--noproxy", "*", "--cacert", str(stage.authority), "--request", method]
        flags += ["--json", json.dumps(body)] if body is not None else []
        url = f"https://{stage.broker.address['http']}{path}"
        command = [*stage.library.command(stage.logs), *flags, "--write-out", r"\n%{http_code}", "--config", "-", url]
        settings = f'user = "{login["user"]}:{login["secret"]}"' if login else ""
        answer, _, code = finished(command, settings).stdout.rpartition("\n")
        expect_equal(int(code), status, f"the status of {method} {path}, with {answer!r}")
        return json.loads(answer) if answer.startswith("{") else answer

    shop = stage.add_user("shop", "produce:topic:orders", "produce:group:shop")
    rival = stage.add_user("rival", "produce:topic:orders", "produce:group:rival")
    warehouse, monitor = stage.add_user("warehouse", "consume:topic:orders"), stage.add_user("monitor", "monitor")
    operator = stage.add_user("operator", "administer:topic:orders", "administer:group:shop")
    topics, transactions = "/api/v1/topics", "/api/v1/transactions"

    ask(None, 200, "GET", "/healthz")
    ask(None, 401, "GET", topics)
    ask({**shop, "secret": rival["secret"]}, 401, "GET", topics)
    ask(shop, 403, "GET", "/metrics")
    assert "halfpipe_" in ask(monitor, 200, "GET", "/metrics")

    topic = {"name": "orders", "partitions": 1}
    ask(shop, 403, "POST", topics, topic)
    ask(operator, 201, "POST", topics, topic)
    ask(warehouse, 403, "POST", f"{topics}/orders/messages", {"body": "refused"})
    ask(shop, 201, "POST", f"{topics}/orders/messages", {"body": "plain"})

    half = {"group": "shop", "messages": [{"topic": "orders", "body": "half"}]}
    ask(rival, 403, "POST", transactions, half)
    held = f"{transactions}/{ask(shop, 201, 'POST', transactions, half)['id']}"
    ask(rival, 404, "GET", held)
    ask(rival, 404, "POST", f"{held}/rollback", {"group": "rival"})
    ask(rival, 403, "POST", f"{held}/rollback", {"group": "shop"})
    expect_equal(ask(operator, 200, "GET", held)["state"], "pending", "the state")
    ask(shop, 200, "POST", f"{held}/commit", {"group": "shop"})

    messages = f"{topics}/orders/partitions/0/messages"
    for login in (shop, monitor):
        ask(login, 403, "GET", messages)
    read = ask(warehouse, 200, "GET", f"{messages}?offset=0")["messages"]
    expect_equal([message["body"] for message in read], ["plain", "half"], "messages")
