"""Importing a module registers its scenarios."""

from scenarios import (
    cluster,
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
    "cluster",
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
