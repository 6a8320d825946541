"""Runs the barrier's Rust tests on real database servers, each started here on loopback in a folder of its own."""

import os
import shutil
import signal
import subprocess
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from harness.brokers import free_port
from harness.paths import PROJECT
from support.cases import Outcome
from support.programs import installed
from support.waiting import wait_until

CARGO_TEST = ["cargo", "test", "--quiet", "--all-features", "--test", "broker"]
# Neither server runs as root.
USER = "nobody" if os.geteuid() == 0 else None

type Command = list[str | Path]


@dataclass(frozen=True)
class Server:
    create: Command
    serve: Command
    ready: str
    url: str


def postgres(data: Path, port: int) -> Server:
    return Server(
        [installed("initdb", "postgresql"), "--auth=trust", "--username=test", "--no-sync", "--no-locale", data],
        [installed("postgres", "postgresql"), "-D", data, "-h", "127.0.0.1", "-p", str(port), "-k", data],
        "ready to accept connections",
        f"postgres://test@127.0.0.1:{port}/postgres",
    )


def mariadb(data: Path, port: int) -> Server:
    common = ["--no-defaults", f"--datadir={data}"]
    listen = ["--bind-address=127.0.0.1", f"--port={port}", f"--socket={data}/socket"]
    return Server(
        [installed("mariadb-install-db", "mariadb-server"), *common, "--auth-root-authentication-method=normal"],
        [installed("mariadbd", "mariadb-server"), *common, *listen],
        "ready for connections",
        f"mysql://root@127.0.0.1:{port}/test",
    )


@dataclass(frozen=True)
class DatabaseCase:
    server: Callable[[Path, int], Server]
    quick = True
    on_stock = False

    @property
    def name(self) -> str:
        return f"barrier/{self.server.__name__}"

    def build(self) -> None:
        subprocess.run([*CARGO_TEST, "--no-run"], cwd=PROJECT, check=True)

    def run(self, binary: Path | None, logs: Path, seed: int) -> Outcome:
        """The test starts the broker that cargo built for it, and not `binary`."""
        began = time.monotonic()
        logs.mkdir(parents=True, exist_ok=True)
        try:
            with tempfile.TemporaryDirectory(prefix="database-") as folder:
                if USER:
                    shutil.chown(folder, USER)
                self._test(self.server(Path(folder) / "data", free_port()), folder, logs / "server.log")
        except (AssertionError, OSError, subprocess.SubprocessError) as error:
            return Outcome(time.monotonic() - began, str(error))
        shutil.rmtree(logs)
        return Outcome(time.monotonic() - began, None)

    def _test(self, server: Server, folder: str, log: Path) -> None:
        with log.open("w") as output:
            subprocess.run(server.create, user=USER, cwd=folder, stdout=output, stderr=output, check=True)
            start = output.tell()
            process = subprocess.Popen(server.serve, user=USER, cwd=folder, stdout=output, stderr=output)
        try:
            wait_until(lambda: server.ready in log.read_text()[start:], "the database to start")
            command = [*CARGO_TEST, "--", "--ignored", f"barrier::on_{self.server.__name__}"]
            environment = {**os.environ, "DATABASE_URL": server.url}
            test = subprocess.run(command, cwd=PROJECT, env=environment, capture_output=True, text=True, check=False)
            assert " 1 passed" in test.stdout, test.stdout + test.stderr
        finally:
            process.send_signal(signal.SIGQUIT)
            process.wait()


DATABASE_CASES = [DatabaseCase(postgres), DatabaseCase(mariadb)]
