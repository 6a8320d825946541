"""Makes a certificate for a broker on loopback, with OpenSSL's command line."""

import subprocess
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Certificate:
    """PEM files. Clients trust `authority`, which has signed `chain`."""

    authority: Path
    chain: Path
    key: Path


def issue(folder: Path) -> Certificate:
    def make(name: str, *flags: str) -> None:
        key = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-noenc", "-keyout", f"{name}.key"]
        command = ["openssl", "req", "-x509", *key, "-subj", f"/CN={name}", "-out", f"{name}.pem", *flags]
        subprocess.run(command, cwd=folder, check=True, capture_output=True)

    make("authority")
    extensions = ["-addext", "subjectAltName=IP:127.0.0.1,DNS:localhost", "-addext", "basicConstraints=CA:FALSE"]
    make("broker", "-CA", "authority.pem", "-CAkey", "authority.key", *extensions)
    return Certificate(folder / "authority.pem", folder / "broker.pem", folder / "broker.key")
