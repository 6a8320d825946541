"""Importing a module registers its scenarios."""

from scenarios import (
    consuming,
    curl,
    defining,
    endurance,
    grpc,
    kafka,
    logins,
    mqadmin,
    native,
    retrying,
    selecting,
    sending,
    transactions,
)

__all__ = [
    "consuming",
    "curl",
    "defining",
    "endurance",
    "grpc",
    "kafka",
    "logins",
    "mqadmin",
    "native",
    "retrying",
    "selecting",
    "sending",
    "transactions",
]
