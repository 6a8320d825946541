"""Installs npm packages inside the cache."""

import shutil
import subprocess
import sys
from pathlib import Path

from harness.paths import CACHE


def modules(name: str, project: Path) -> Path:
    """The node_modules of `project`, which are installed on first use and whenever its lock file changes."""
    folder = CACHE / "node" / name
    installed, wanted = folder / "installed.json", (project / "package-lock.json").read_text()
    if not installed.exists() or installed.read_text() != wanted:
        print(f"fetching the {name} packages", file=sys.stderr)
        folder.mkdir(parents=True, exist_ok=True)
        installed.unlink(missing_ok=True)
        for file in ("package.json", "package-lock.json"):
            shutil.copy(project / file, folder)
        flags = ["--ignore-scripts", "--no-audit", "--no-fund", "--no-update-notifier", "--loglevel=error"]
        subprocess.run(["npm", "ci", *flags], cwd=folder, check=True, stdout=sys.stderr)
        installed.write_text(wanted)
    return folder / "node_modules"
