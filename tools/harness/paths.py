"""Where the project is, and where its tools keep downloads and build output."""

import os
from pathlib import Path

PROJECT = Path(__file__).resolve().parents[2]
RELEASE_BINARY = PROJECT / "target" / "release" / "halfpipe"
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "halfpipe"
