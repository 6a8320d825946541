"""Installs Python packages into virtual environments inside the cache."""

import subprocess
import sys
from pathlib import Path

from harness.paths import CACHE


def interpreter(name: str, requirements: Path) -> Path:
    """The Python of an environment, which is made on first use and whenever Python or `requirements` changes."""
    folder = CACHE / "python" / name
    installed, wanted = folder / "installed.txt", f"{sys.version}\n{requirements.read_text()}"
    if not installed.exists() or installed.read_text() != wanted:
        print(f"fetching the {name} packages", file=sys.stderr)
        subprocess.run([sys.executable, "-m", "venv", "--clear", folder], check=True)
        flags = ["--quiet", "--disable-pip-version-check", "--requirement"]
        subprocess.run([folder / "bin" / "pip", "install", *flags, requirements], check=True)
        installed.write_text(wanted)
    return folder / "bin" / "python"
