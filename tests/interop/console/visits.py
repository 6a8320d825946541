"""Uses the console in Chromium, as an operator does. Its arguments are a visit, the broker's binary and a folder."""

import json
import os
import re
import sys
from collections.abc import Callable
from pathlib import Path
from urllib.parse import quote

from playwright.sync_api import expect
from scene import Scene, scene

from harness.brokers import Halfpipe, free_port
from support.expect import expect_equal
from support.programs import finished

VISITS: dict[str, Callable[[Scene], None]] = {}

# Returns the texts that have less contrast with what lies behind them than WCAG asks for.
FAINT_TEXTS = """() => {
  const canvas = new OffscreenCanvas(1, 1).getContext("2d", { willReadFrequently: true });
  const linear = (value) => (value <= 10 ? value / 3294.6 : ((value / 255 + 0.055) / 1.055) ** 2.4);
  const light = (colours) => {
    for (const colour of colours) Object.assign(canvas, { fillStyle: colour }).fillRect(0, 0, 1, 1);
    const [red, green, blue] = [...canvas.getImageData(0, 0, 1, 1).data].map(linear);
    return 0.2126 * red + 0.7152 * green + 0.0722 * blue + 0.05;
  };
  const behind = (it) => (it ? [...behind(it.parentElement), getComputedStyle(it).backgroundColor] : []);
  const hasText = (it) => [...it.childNodes].some((node) => node instanceof Text && node.data.trim());
  return [...document.body.querySelectorAll("*")].filter(hasText).filter((it) => {
    const ratio = light(behind(it)) / light([getComputedStyle(it).color]);
    return Math.max(ratio, 1 / ratio) < 4.5;
  }).map((it) => it.outerHTML);
}"""

# Returns what the page could learn.
FROM_ANOTHER_SITE = """async ([origin, transaction]) => {
  const commit = `${origin}/api/v1/transactions/${transaction}/commit`;
  const loads = (tag, src) => new Promise((resolve) => {
    const [onload, onerror] = [() => resolve(tag), () => resolve("")];
    document.body.append(Object.assign(document.createElement(tag), { src, name: "frame", onload, onerror }));
  });
  const read = (url, options) => fetch(url, options).then((response) => response.text(), () => "");
  await loads("iframe", `${origin}/`);
  const learnt = await Promise.all([
    read(`${origin}/api/v1/transactions`),
    read(`${origin}/metrics`),
    read(commit, { method: "POST", mode: "no-cors" }),
    read(`${origin}/api/v1/topics/orders`, { method: "DELETE" }),
    loads("script", `${origin}/console/format.js`),
    loads("img", `${origin}/console/icon.svg`),
  ]);
  const form = Object.assign(document.createElement("form"), { method: "post", action: commit, target: "frame" });
  const submitted = new Promise((resolve) => (document.querySelector("iframe").onload = resolve));
  document.body.appendChild(form).submit();
  await submitted;
  return learnt.join("");
}"""


def visit(function: Callable[[Scene], None]) -> None:
    VISITS[function.__name__] = function


@visit
def empty_pages_and_a_lost_broker(it: Scene) -> None:
    for address, text in {
        "/": "All clear",
        "/transactions": "No open transactions",
        "/transactions?state=parked": "Nothing is parked",
        "/transactions?key=k": "Nothing matches",
        "/producers": "No group waits",
        "/conflicts": "No conflicts",
        "/topics": "No topics yet",
        "/groups": "No consumer groups",
        "/dead-letters": "No dead letters",
        "/cluster": "This broker runs alone",
        "/nowhere": "There is no such page",
    }.items():
        it.open(address)
        it.shows(text)
    assert not it.complaints, it.complaints
    it.open("/topics/orders")
    it.shows('Topic "orders" does not exist')
    it.broker.kill()
    it.shows("The broker does not answer")
    it.broker.start()
    expect(it.page.locator("#offline")).to_be_hidden()
    it.call("POST", "/topics", name="orders")
    it.page.get_by_role("button", name="Try again").click()
    it.shows("This partition has no messages")
    it.complaints[:] = [line for line in it.complaints if not line.startswith("Failed to load resource")]


@visit
def a_cluster_and_a_node_that_does_not_come(it: Scene) -> None:
    flags = ["--shards", "2", "--node-id", "1", "--peers", f"1=127.0.0.1:{free_port()}"]
    with Halfpipe(it.broker.binary, *flags) as node:
        it.page.goto(f"http://{node.address['http']}/#/cluster")
        it.shows("As node 1 sees it", "All clear", "(this one)")
        absent = f"127.0.0.1:{free_port()}"
        finished([str(node.binary), "cluster", "add", f"2={absent}", "--server", node.address["native"]])
        it.shows(absent, "1 node is down")
        expect_equal(it.page.evaluate(FAINT_TEXTS), [], "faint texts")
        if folder := os.environ.get("SCREENSHOTS"):
            it.page.screenshot(path=f"{folder}/cluster.png")
        it.page.get_by_role("link", name="Overview").click()
        it.shows("node 1 of 2", "See the cluster")
        it.page.goto("about:blank")


@visit
def settling_by_keyboard_alone(it: Scene) -> None:
    first, second, third = (it.await_state(it.half("shop", f"order-{number}"), "parked") for number in (1, 2, 3))
    keyboard, dialog = it.page.keyboard, it.page.locator("dialog")

    def press(keys: str) -> None:
        for key in keys.split():
            keyboard.press(key)
            it.drawn()

    def tab_to(text: str) -> None:
        for _ in range(40):
            press("Tab")
            if it.page.evaluate("document.activeElement.innerText") == text:
                return press("Enter")
        raise AssertionError(f"Tab does not reach {text}")

    it.open("/")
    tab_to("Skip to the content")
    tab_to("Settle them")
    press("j x j x a Enter")
    expect(dialog).to_contain_text(re.compile("Commit: 2 transactions.*order-1.*order-2"))
    press("Enter")
    expect(dialog).to_have_count(0)
    expect_equal([it.state(first), it.state(second)], ["parked"] * 2, "after Cancel")
    press("Enter Tab Enter")
    it.shows("Committed 2 transactions", "1 transaction, oldest first")
    expect_equal([it.state(first), it.state(second), it.state(third)], ["committed", "committed", "parked"], "states")

    press("/")
    keyboard.type("shop")
    press("Enter Escape j Enter")
    it.shows("Transaction order-3", "Out of checks", "A checker answered unknown")
    tab_to("Resume checks")
    press("Tab Enter")
    it.shows("An operator resumed its checks")
    tab_to("Roll back")
    press("Tab Enter")
    it.shows("An operator decided: rollback", "rolled back")
    press("?")
    expect(dialog).to_contain_text("Next row")
    press("Escape 5 j Enter j Enter")
    expect(dialog.locator("pre")).to_have_text(re.compile("order-[12]"))


@visit
def long_lists_and_a_decision_that_comes_too_late(it: Scene) -> None:
    late = it.half("billing", "late", topic="invoices")
    for number in range(130):
        it.half("mailer", f"mail-{number}", topic="mails")
        it.send("log", body=f"line {number}")
    it.half("billing", "in time", topic="invoices")
    rows, page = it.page.locator("tbody tr"), it.page
    it.open("/producers")
    it.shows("2 groups have no checker")
    page.get_by_role("link", name="mailer").click()
    expect(rows).to_have_count(100)
    page.get_by_role("button", name="Load more").click()
    expect(rows).to_have_count(130)
    for query, count in {"key=mail-77": 1, "topic=invoices": 2}.items():
        it.open(f"/transactions?{query}")
        expect(rows).to_have_count(count)

    page.get_by_label("Select all").check()
    it.call("POST", f"/transactions/{late}/commit", group="billing")
    page.get_by_role("button", name="Roll back").click()
    page.locator("dialog").get_by_role("button", name="Roll back").click()
    it.shows("Rolled back 1 transaction", "failed for 1 transaction", "already committed")
    assert "409" in it.complaints.pop()
    page.get_by_role("button", name="Close").click()
    it.open("/conflicts")
    it.shows("rollback by operator")

    it.open("/topics/log")
    expect(rows.last).to_contain_text("line 129")
    page.get_by_role("link", name="Earlier").click()
    expect(rows.first).to_contain_text("line 30")
    it.open("/")
    it.send("log", body="one more")
    expect(page.locator("figure").nth(1).locator(".curve").first).to_have_attribute("d", re.compile(r"^M[\d.,L]+h0$"))


@visit
def hostile_text_stays_text(it: Scene) -> None:
    markup = "\"><img src=x onerror=alert(1)><script>alert(1)</script>&amp;'"
    topic, group, turned = "%DLQ%a|%2F", f"../#?{markup}", "a\u202eb\x1b[2J"
    properties = {markup: markup, "RETRY_TOPIC": "javascript:alert(1)", "__proto__": "p"}
    held = it.half("%41|", markup, topic, tag=turned, properties=properties, body=f"</pre>{markup}" + "w" * 300_000)
    it.send(topic, key=markup, tag=markup, body=markup, properties=properties)
    it.consume(topic, group)
    it.send(topic, key=turned, body_base64="/wA8Yj4=")
    page = it.page
    page.on("dialog", lambda dialog: it.complaints.append("a script ran"))

    def shows_as_text(*texts: str) -> None:
        it.shows(*texts)
        expect(page.locator("body :is(script, img:not(.brand img), a:not([href^='#']))")).to_have_count(0)
        assert page.evaluate("document.documentElement.scrollWidth <= innerWidth"), "the page is too wide"

    it.open(f"/transactions?key={quote(markup)}")
    expect(page.get_by_label("Key or message id")).to_have_value(markup)
    shows_as_text(markup)
    it.open(f"/transactions/{held}")
    shows_as_text(f"</pre>{markup}", r"a\u{202e}b\u{1b}[2J", "__proto__", "only the start is shown")
    with page.expect_download() as download:
        page.get_by_role("button", name="Save body").click()
    assert download.value.path().read_text() == f"</pre>{markup}" + "w" * 300_000
    page.get_by_role("button", name="Commit").click()
    shows_as_text("Commit: 1 transaction")
    it.open("/groups")
    page.get_by_role("link", name=group).click()
    expect(page.locator("h1")).to_have_text(group)
    page.get_by_role("link", name=topic).first.click()
    page.get_by_role("button", name="1", exact=True).click()
    shows_as_text(markup, "ff 00 3c 62 3e")
    it.open("/dead-letters")
    page.get_by_role("link", name="a|%2F").click()
    shows_as_text("javascript:alert(1)")
    page.get_by_role("button", name="Resend all").click()
    page.locator("dialog").get_by_role("button", name="Resend").click()
    it.shows("Resent 2 messages", "No dead letters")

    assert not it.complaints, it.complaints
    refusal = page.evaluate("() => { try { document.body.innerHTML = '<b>' } catch (error) { return error.message } }")
    assert "TrustedHTML" in refusal, refusal
    it.drawn()
    it.complaints.clear()


@visit
def another_site_can_neither_read_nor_change(it: Scene) -> None:
    held, page = it.half("billing", "secret-key"), it.page
    statuses: list[int] = []
    page.on("response", lambda response: statuses.append(response.status))
    for site in ("other.test", "127.0.0.1"):
        page.goto(f"http://{site}:{it.shop_port}/")
        statuses.clear()
        expect_equal(page.evaluate(FROM_ANOTHER_SITE, [it.origin, held]), "", f"what {site} learnt")
        assert 403 in statuses and 200 not in statuses, statuses
    # A link may lead to the console.
    page.evaluate("(address) => { location = address }", f"{it.origin}/#/transactions")
    it.shows("secret-key")
    # A name that its owner has pointed at the broker.
    page.goto(it.origin.replace("127.0.0.1", "rebound.test") + "/healthz")
    ask = "([path, method]) => fetch(`/api/v1/transactions${path}`, { method }).then((response) => response.status)"
    expect_equal(
        [page.evaluate(ask, call) for call in (["", "GET"], [f"/{held}/commit", "POST"])], [403, 403], "statuses"
    )
    expect_equal(it.state(held), "pending", "the transaction")
    it.complaints.clear()


@visit
def users_log_in_and_see_what_they_may(it: Scene) -> None:
    it.half("billing", "own-key")
    other = it.half("mailer", "other-key", topic="mails")
    it.broker.kill()
    grants = {"root": ["admin"], "clerk": ["administer:group:billing"]}
    add = [str(it.broker.binary), "user", "add", "--json", "--data-dir", str(it.broker.folder / "data")]
    secrets = {name: json.loads(finished([*add, name, *its]).stdout)["secret"] for name, its in grants.items()}
    it.broker.start()
    browser = it.page.context.browser
    assert browser and it.page.request.get(it.origin).status == 401

    it.page = browser.new_page(http_credentials={"username": "clerk", "password": secrets["clerk"]})
    it.open("/transactions")
    it.shows("own-key", "1 transaction")
    expect(it.page.locator("#offline")).to_be_hidden()
    it.open(f"/transactions/{other}")
    it.shows("This cannot be shown")
    it.open("/transactions?state=parked")
    it.shows("may not administer")

    it.page = browser.new_page()
    it.page.goto(it.origin.replace("//", f"//root:{quote(secrets['root'], safe='')}@") + f"/#/transactions/{other}")
    it.page.get_by_role("button", name="Commit").click()
    it.page.locator("dialog").get_by_role("button", name="Commit").click()
    it.shows("An operator decided: commit")


@visit
def every_page_is_legible_in_both_themes(it: Scene) -> None:
    """With the variable SCREENSHOTS, it leaves a picture of each in that folder."""
    orders = [
        (f"order-{number}", f'{{"order": {number}, "total": "{number % 97}.90"}}') for number in range(7301, 7313)
    ]
    for key, body in orders:
        it.send("orders", key=key, tag="paid", body=body)
    for group in ("warehouse", "analytics"):
        it.consume("orders", group)
        it.send("orders", key="order-7313", body="{}")
    it.send("%DLQ%warehouse", key=orders[0][0], body=orders[0][1], properties={"RETRY_TOPIC": "orders"})
    parked = [it.half("shop", key, body=body, properties={"region": "eu"}) for key, body in orders[:3]]
    it.half("billing", "invoice-88", topic="invoices")
    it.await_state(it.half("shop", "order-7320", tag="rollback"), "withdrawn")
    overruled = it.await_state(it.half("shop", "order-7321", tag="rollback"), "withdrawn")
    it.call("POST", f"/transactions/{overruled}/commit", group="shop")
    for one in parked:
        story = f"transactions/{it.await_state(one, 'parked')}"
    lists = ["transactions", "producers", "conflicts", "topics", "groups", "dead-letters"]
    page, folder = it.page, os.environ.get("SCREENSHOTS")

    def is_dark() -> bool:
        ground = page.evaluate("getComputedStyle(document.documentElement).backgroundColor")
        return int(re.findall(r"\d+", ground)[0]) < 128

    for theme, width in (("light", 1280), ("dark", 1280), ("dark", 390)):
        page.emulate_media(color_scheme="dark" if theme == "dark" else "light")
        page.set_viewport_size({"width": width, "height": 800})
        for address in ["", *lists, story, "topics/orders", "groups/warehouse", "dead-letters/warehouse"]:
            it.open(f"/{address}")
            expect_equal((is_dark(), page.evaluate(FAINT_TEXTS)), (theme == "dark", []), f"{address} in {theme}")
            assert page.evaluate("document.documentElement.scrollWidth <= innerWidth"), f"{address} is too wide"
            if folder:
                page.screenshot(path=f"{folder}/{theme}-{width}-{address[:16].replace('/', '-')}.png")
    page.get_by_role("button", name="Theme: auto").click()
    page.reload()
    it.shows("Theme: light")
    assert not is_dark()


if __name__ == "__main__":
    with scene(Path(sys.argv[2]), Path(sys.argv[3])) as opened:
        VISITS[sys.argv[1]](opened)
