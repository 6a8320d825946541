"""The commands and events of the Python drivers, in the form that ../README.md gives."""

import os
import sys
import traceback
from collections.abc import Callable, Mapping
from typing import NoReturn
from urllib.parse import parse_qsl, urlencode

PROPERTY = "property."

type Fields = dict[str, str]


def emit(event: str, fields: Mapping[str, object]) -> None:
    present = {name: value for name, value in fields.items() if value is not None}
    # One write, so that the lines of several threads do not mix.
    sys.stdout.write(f"@{event} {urlencode(present)}\n")
    sys.stdout.flush()


def serve(run: Callable[[str, Fields], Mapping[str, object]], describe: Callable[[Exception], str]) -> NoReturn:
    for line in sys.stdin:
        command, _, query = line.rstrip("\n").partition(" ")
        try:
            emit("done", run(command, dict(parse_qsl(query))))
        except Exception as error:
            traceback.print_exc()
            emit("failed", {"error": describe(error)})
    os._exit(0)  # The process ends with its input, so that it cannot outlive the scenario.
