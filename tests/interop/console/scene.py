"""What a visit to the console has to itself: a broker, a producer's web server and a browser."""

import json
import secrets
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any
from urllib.parse import quote

from playwright.sync_api import Page, expect, sync_playwright

from harness.brokers import Halfpipe
from support.programs import finished, installed
from support.waiting import DEADLINE_SECONDS, wait_until

# Only these names resolve, so the browser reaches nothing but loopback.
RESOLVER = "--host-resolver-rules=MAP *.test 127.0.0.1, MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"


class Shop(BaseHTTPRequestHandler):
    """It answers a check with the message's tag, or else "unknown", and has one empty page."""

    def do_POST(self) -> None:
        check = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.answer(json.dumps({"verdict": check["messages"][0]["tag"] or "unknown"}))

    def do_GET(self) -> None:
        self.answer("<!doctype html><title>Another site</title><body>")

    def answer(self, text: str) -> None:
        self.send_response(200)
        self.end_headers()
        self.wfile.write(text.encode())

    def log_message(self, *_: object) -> None:
        pass


@dataclass
class Scene:
    broker: Halfpipe
    page: Page
    shop_port: int
    complaints: list[str]
    """The browser's errors. A visit that expects some takes them away."""

    @property
    def origin(self) -> str:
        return f"http://{self.broker.address['http']}"

    def call(self, method: str, path: str, **body: object) -> Any:
        connection = HTTPConnection(self.broker.address["http"], timeout=DEADLINE_SECONDS)
        connection.request(method, f"/api/v1{path}", json.dumps(body), {"Content-Type": "application/json"})
        response = connection.getresponse()
        answer = json.loads(response.read() or "null")
        connection.close()
        assert response.status < 300, answer
        return answer

    def send(self, topic: str, **message: object) -> None:
        self.call("POST", f"/topics/{quote(topic)}/messages", **{"partition": 0, **message})

    def half(self, group: str, key: str, topic: str = "orders", **fields: object) -> str:
        """Only group shop has a checker."""
        message = {"topic": topic, "key": key, "body": key, **fields}
        return str(self.call("POST", "/transactions", group=group, messages=[message])["id"])

    def state(self, transaction: str) -> str:
        return str(self.call("GET", f"/transactions/{transaction}")["state"])

    def await_state(self, transaction: str, state: str) -> str:
        wait_until(lambda: self.state(transaction) == state, f"{transaction} to be {state}")
        return transaction

    def consume(self, topic: str, group: str) -> None:
        flags = [f"--group={group}", "--from-beginning", "--until-end", "--server", self.broker.address["native"]]
        finished([str(self.broker.binary), "consume", topic, *flags])

    def open(self, address: str) -> None:
        self.page.goto(f"{self.origin}/#{address}")
        self.drawn()

    def drawn(self) -> None:
        # A change of the address is announced in a later task.
        self.page.evaluate("new Promise((resolve) => setTimeout(resolve, 20))")
        expect(self.page.locator("main")).to_have_attribute("aria-busy", "false")

    def shows(self, *texts: str) -> None:
        for text in texts:
            expect(self.page.locator("body")).to_contain_text(text, use_inner_text=True)


@contextmanager
def scene(binary: Path, logs: Path) -> Iterator[Scene]:
    with ExitStack() as cleanup:
        shop = cleanup.enter_context(ThreadingHTTPServer(("127.0.0.1", 0), Shop))
        threading.Thread(target=shop.serve_forever, daemon=True).start()
        cleanup.callback(shop.shutdown)
        (logs / "secret").write_text(secrets.token_hex())
        url = ["--check-url", f"shop=http://127.0.0.1:{shop.server_port}/", "--check-secret-file", str(logs / "secret")]
        checks = ["--check-after", "1ms", "--check-interval", "300ms", "--check-max", "3"]
        broker = cleanup.enter_context(Halfpipe(binary, "--shards", "2", *url, *checks))
        chromium = cleanup.enter_context(sync_playwright()).chromium
        browser = chromium.launch(
            executable_path=installed("chromium", "chromium"), args=[RESOLVER, "--no-proxy-server"]
        )
        page = browser.new_page(viewport={"width": 1280, "height": 800})
        page.set_default_timeout(DEADLINE_SECONDS * 1000 / 3)
        expect.set_options(timeout=DEADLINE_SECONDS * 1000 / 3)
        complaints: list[str] = []
        page.on("pageerror", lambda error: complaints.append(str(error)))
        page.on("console", lambda line: complaints.append(line.text) if line.type == "error" else None)
        try:
            yield Scene(broker, page, shop.server_port, complaints)
            assert not complaints, complaints
            assert broker.is_running(), "the broker ended by itself"
        except BaseException:
            (logs / "broker.log").write_text(broker.log())
            page.screenshot(path=logs / "page.png")
            raise
