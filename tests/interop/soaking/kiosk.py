"""An application on the JSON API, with a compacted topic, and check-back at a URL."""

import http.client
import itertools
import json
import threading
from collections.abc import Sequence
from contextlib import closing
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

from scenarios.cluster.applications import ROLLBACK_SHARE, UNKNOWN_SHARE, Application
from support.expect import expect_equal, expect_same_items
from support.stage import BareStage

GROUP = "kiosk"
KEYS, KEYS_OF_A_SALE, BODY_BYTES = 512, 8, 4096
SALES_OF_A_CONNECTION = 20


class CheckUrl(ThreadingHTTPServer):
    """Answers with the verdict that it has been given for a transaction's id."""

    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), Check)
        self.url = f"http://127.0.0.1:{self.server_port}/"
        self.verdicts: dict[str, str] = {}
        threading.Thread(target=self.serve_forever, daemon=True).start()


class Check(BaseHTTPRequestHandler):
    server: CheckUrl

    def do_POST(self) -> None:
        asked = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps({"verdict": self.server.verdicts.get(asked["id"], "unknown")}).encode())

    def log_message(self, *_: object) -> None:
        pass


class Kiosk(Application):
    """Each sale writes a few of the same keys over. It also asks what the console and Prometheus would."""

    PAUSE_SECONDS = 0.2

    def __init__(self, stage: BareStage, check_url: CheckUrl) -> None:
        super().__init__(stage)
        self.name = "http"
        self._verdicts = check_url.verdicts
        self._connection = http.client.HTTPConnection(stage.broker.address["http"], timeout=60)
        self._committed: list[tuple[str, int]] = []  # Key and sale.
        self._read: list[tuple[str, int]] = []
        self._offset = 0
        stage.halfpipe("topic", "create", stage.topic, "--partitions=1", "--compact")

    def _send(self) -> None:
        sales = itertools.count()
        while not self._stop.is_set():
            with closing(self._connection):
                for sale in itertools.islice(sales, SALES_OF_A_CONNECTION):
                    self._sell(sale)
                    self._catch_up()
                    self._stop.wait(self.PAUSE_SECONDS)
                for path in ("/metrics", "/api/v1/overview", "/api/v1/groups", "/api/v1/transactions"):
                    self._ask(path)

    def _sell(self, sale: int) -> None:
        keys = [str((sale * KEYS_OF_A_SALE + index) % KEYS) for index in range(KEYS_OF_A_SALE)]
        messages = [{"topic": self.stage.topic, "key": key, "body": str(sale).ljust(BODY_BYTES)} for key in keys]
        sent = self._ask("/api/v1/transactions", {"group": GROUP, "messages": messages})
        verdict = "rollback" if self._chance.random() < ROLLBACK_SHARE else "commit"
        self._verdicts[sent["id"]] = verdict
        if verdict == "commit":
            self._committed += [(key, sale) for key in keys]
        if self._chance.random() >= UNKNOWN_SHARE:
            self._ask(f"/api/v1/transactions/{sent['id']}/{verdict}", {"group": GROUP})

    def _catch_up(self) -> None:
        """Soon enough that nothing has been written over."""
        path = f"/api/v1/topics/{self.stage.topic}/partitions/0/messages?body_bytes=16&offset="
        while messages := self._ask(f"{path}{self._offset}")["messages"]:
            self._read += [(message["key"], int(message["body"])) for message in messages]
            self._offset = messages[-1]["offset"] + 1

    def _ask(self, path: str, body: object = None) -> Any:
        if body is None:
            self._connection.request("GET", path)
        else:
            self._connection.request("POST", path, json.dumps(body), {"Content-Type": "application/json"})
        response = self._connection.getresponse()
        answer = response.read()
        assert response.status < 300, f"{path} got {response.status}: {answer!r}"
        return json.loads(answer) if path.startswith("/api/") else answer

    def _counts(self) -> Sequence[int]:
        return [len(self._committed) // KEYS_OF_A_SALE]

    def _audit(self) -> None:
        self._await_decisions()
        with closing(self._connection):
            self._catch_up()
        expect_same_items(self._read, self._committed, "what was read by HTTP")
        stored = self.stage.halfpipe("consume", self.stage.topic, "--from-beginning", "--until-end")
        latest = {message["key"]: int(message["body"]) for message in stored}
        expect_equal(latest, dict(self._read), "the latest of each key in the compacted topic")
