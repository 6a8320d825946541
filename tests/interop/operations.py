"""What operators use: the console in Chromium, and the files in tools/ with the programs that read them."""

import json
import os
import re
import shutil
import subprocess
import time
import urllib.request
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from harness import python
from harness.brokers import Halfpipe, free_port
from harness.paths import PROJECT
from support.cases import Outcome
from support.programs import finished, installed

CONSOLE = Path(__file__).with_name("console")
MONITORING = PROJECT / "tools" / "monitoring"


@dataclass(frozen=True)
class OperationsCase:
    name: str
    check: Callable[[Path, Path], None]
    """Takes the broker's binary and a folder, which is kept if it fails."""
    build: Callable[[], object]
    quick: bool = True
    on_stock: bool = False

    def run(self, binary: Path | None, logs: Path, seed: int) -> Outcome:
        assert binary
        began = time.monotonic()
        shutil.rmtree(logs, ignore_errors=True)
        logs.mkdir(parents=True)
        try:
            self.check(binary.resolve(), logs)
        except (AssertionError, OSError, subprocess.SubprocessError) as error:
            return Outcome(time.monotonic() - began, str(error))
        shutil.rmtree(logs)
        return Outcome(time.monotonic() - began, None)


def playwright() -> Path:
    installed("chromium", "chromium")
    return python.interpreter("playwright", CONSOLE / "requirements.txt")


def in_chromium(visit: str, binary: Path, logs: Path) -> None:
    paths = {"PYTHONPATH": os.pathsep.join(map(str, [PROJECT / "tools", CONSOLE.parent]))}
    command: list[str | Path] = [playwright(), "-B", CONSOLE / "visits.py", visit, binary, logs]
    run = subprocess.run(command, env=os.environ | paths, capture_output=True, text=True, check=False)
    assert run.returncode == 0, run.stderr[-3000:]


def promtool() -> str:
    return installed("promtool", "prometheus")


def alerts(binary: Path, logs: Path) -> None:
    finished([promtool(), "check", "rules", str(MONITORING / "alerts.yml")])
    finished([promtool(), "test", "rules", str(MONITORING / "alerts.test.yml")])
    rules, tests = ((MONITORING / name).read_text() for name in ("alerts.yml", "alerts.test.yml"))
    assert set(re.findall(r"alert: (\w+)", rules)) == set(re.findall(r"alertname: (\w+)", tests)), (
        "an alert has no test"
    )


def dashboard(binary: Path, logs: Path) -> None:
    """Its queries are parsed as recording rules."""
    panels = json.loads((MONITORING / "dashboard.json").read_text())["panels"]
    queries = [re.sub(r"\$__\w+", "5m", target["expr"]) for panel in panels for target in panel["targets"]]
    rules = [{"record": f"query_{number}", "expr": query} for number, query in enumerate(queries)]
    (logs / "rules.yml").write_text(json.dumps({"groups": [{"name": "dashboard", "rules": rules}]}))
    finished([promtool(), "check", "rules", str(logs / "rules.yml")])


def metrics(binary: Path, logs: Path) -> None:
    """They are well-formed and described, and the alerts and the dashboard use no others. A node has them all."""
    with Halfpipe(binary, "--node-id", "1", "--peers", f"1=127.0.0.1:{free_port()}") as broker:
        run = [str(binary), "--server", broker.address["native"]]
        finished([run[0], "produce", "%DLQ%readers", *run[1:]], "dead")
        finished(
            [run[0], "consume", "%DLQ%readers", "--group", 'a "b" \\', "--from-beginning", "--until-end", *run[1:]]
        )
        address, opener = (
            f"http://{broker.address['http']}",
            urllib.request.build_opener(urllib.request.ProxyHandler({})),
        )
        half = json.dumps({"group": "shop", "messages": [{"topic": "t", "body": ""}]}).encode()
        opener.open(
            urllib.request.Request(f"{address}/api/v1/transactions", half, {"Content-Type": "application/json"})
        )
        text = opener.open(f"{address}/metrics").read().decode()
    finished([promtool(), "check", "metrics"], text)
    served = set(re.findall(r"^halfpipe_\w+", text, re.MULTILINE))
    for name in ("alerts.yml", "dashboard.json"):
        unknown = set(re.findall(r"halfpipe_\w+", (MONITORING / name).read_text())) - served
        assert not unknown, f"{name} uses {unknown}"
    manual = (PROJECT / "docs" / "operations.md").read_text()
    undescribed = [name for name in re.findall(r"# TYPE halfpipe_(\w+)", text) if f"`{name}`" not in manual]
    assert not undescribed, f"docs/operations.md lacks {undescribed}"


def systemd_analyze() -> str:
    return installed("systemd-analyze", "systemd")


def unit(binary: Path, logs: Path) -> None:
    copy = logs / "halfpipe.service"
    copy.write_text((PROJECT / "tools" / copy.name).read_text().replace("=/usr/local/bin/halfpipe", f'="{binary}"'))
    complaints = finished([systemd_analyze(), "verify", str(copy)]).stderr
    assert copy.name not in complaints, complaints
    finished([systemd_analyze(), "security", "--offline=true", "--threshold=20", str(copy)])


VISITS = re.findall(r"^@visit\ndef (\w+)", (CONSOLE / "visits.py").read_text(), re.MULTILINE)

OPERATIONS_CASES = [
    *(OperationsCase(f"console/{name}", partial(in_chromium, name), playwright) for name in VISITS),
    *(OperationsCase(f"promtool/{check.__name__}", check, promtool) for check in (alerts, dashboard, metrics)),
    OperationsCase("systemd/unit", unit, systemd_analyze),
]
