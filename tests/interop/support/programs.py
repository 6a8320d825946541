"""Finds and runs programs that do one job and end."""

import os
import shutil
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path

from support.waiting import DEADLINE_SECONDS


def installed(name: str, package: str) -> str:
    """Debian keeps servers off a user's PATH."""
    folders = [os.environ["PATH"], "/usr/sbin", *map(str, Path("/usr/lib/postgresql").glob("*/bin"))]
    found = shutil.which(name, path=os.pathsep.join(folders))
    if found is None:
        raise FileNotFoundError(f"{name} is missing: install the package {package}")
    return found


def finished(
    command: Sequence[str], text: str = "", env: Mapping[str, str] | None = None
) -> subprocess.CompletedProcess[str]:
    """It must succeed. `text` is its input."""
    run = subprocess.run(
        command, input=text, env=env, capture_output=True, encoding="utf-8", timeout=DEADLINE_SECONDS, check=False
    )
    assert run.returncode == 0, f"exit status {run.returncode}:\n{run.stdout[-1500:]}{run.stderr[-1500:]}"
    return run
