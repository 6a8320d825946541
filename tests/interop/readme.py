"""Runs the commands of the project's README as a new user would, and checks the output that it states."""

import doctest
import os
import re
import signal
import subprocess
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from operations import OperationsCase

from harness.paths import PROJECT
from support.programs import installed
from support.waiting import wait_until

# What is built already is not built again, and CI runs the tests itself.
STAND_INS = """
set -o pipefail
halfpipe() { "$HALFPIPE" "$@"; }
cargo() {
    case "$*" in
        "run --release -- "*) halfpipe "${@:4}" ;;
        "run --example "*) command cargo "$@" --all-features --manifest-path "$MANIFEST" ;;
        "install --locked --path ." | test) ;;
        *) echo "nothing stands in for cargo $*" >&2 && return 1 ;;
    esac
}
"""
SERVER = re.compile(r"(halfpipe|--) serve\b|^tools/cluster")
# Maven may have to fetch, and cargo to build.
DEADLINE_SECONDS = 900


@dataclass(frozen=True)
class Step:
    command: str
    output: str  # Empty if none is stated.


def steps(markdown: str) -> Iterator[Step]:
    for kind, block in re.findall(r"^```(sh|console)\n(.*?)^```", markdown, re.MULTILINE | re.DOTALL):
        for text in block.splitlines() if kind == "sh" else re.split(r"^\$ ", block, flags=re.MULTILINE)[1:]:
            command, _, output = text.partition("\n")
            yield Step(command, output)


class Terminal:
    """One command, with all that it starts."""

    def __init__(self, process: subprocess.Popen[bytes], step: Step, output: Path, errors: Path) -> None:
        self._process, self._step, self._output, self._errors = process, step, output, errors

    def await_ready(self) -> None:
        def is_ready() -> bool:
            assert self._process.poll() is None, self._complaint("ended")
            return "ready" in self._output.read_text().splitlines()

        wait_until(is_ready, f"`{self._step.command}` to be ready")

    def await_success(self) -> None:
        assert self._process.wait(DEADLINE_SECONDS) == 0, self._complaint("failed")
        stated, leniency = self._step.output or "...", doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
        is_as_stated = doctest.OutputChecker().check_output(stated, self._output.read_text(), leniency)
        assert is_as_stated, self._complaint("printed something else than the README says")

    def _complaint(self, what: str) -> str:
        return f"`{self._step.command}` {what}:\n{self._output.read_text()[-1500:]}{self._errors.read_text()[-1500:]}"


@contextmanager
def terminal(step: Step, binary: Path, folder: Path, number: int) -> Iterator[Terminal]:
    output, errors = folder / f"{number}.out", folder / f"{number}.err"
    environment = {name: value for name, value in os.environ.items() if not name.startswith("HALFPIPE_")}
    environment |= {"HALFPIPE": str(binary), "MANIFEST": str(PROJECT / "Cargo.toml")}
    # With a trap the shell outlives the signal, and so ends only after its command has.
    command = ["bash", "-c", f"trap : TERM\n{STAND_INS}\n{step.command}"]
    with output.open("w") as stdout, errors.open("w") as stderr:
        process = subprocess.Popen(
            command,
            cwd=folder,
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=stdout,
            stderr=stderr,
            process_group=0,
        )
    with process:
        try:
            yield Terminal(process, step, output, errors)
        finally:
            if process.poll() is None:
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGTERM)


def commands(binary: Path, folder: Path) -> None:
    """A server runs until the next one starts. If its ports are taken it fails, before any client is run."""
    for name in ("examples", "tools"):
        (folder / name).symlink_to(PROJECT / name)
    every = list(steps((PROJECT / "README.md").read_text()))
    assert any(step.output for step in every), "the README states no output"
    with ExitStack() as server:
        for number, step in enumerate(every):
            if SERVER.search(step.command):
                server.close()
                server.enter_context(terminal(step, binary, folder, number)).await_ready()
            else:
                with terminal(step, binary, folder, number) as command:
                    command.await_success()


README_CASE = OperationsCase("readme/commands", commands, lambda: installed("kcat", "kcat"))
