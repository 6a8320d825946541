"""Importing a module registers its scenarios."""

from scenarios import (
    consuming,
    defining,
    endurance,
    grpc,
    kafka,
    mqadmin,
    native,
    retrying,
    selecting,
    sending,
    transactions,
)

__all__ = [
    "consuming",
    "defining",
    "endurance",
    "grpc",
    "kafka",
    "mqadmin",
    "native",
    "retrying",
    "selecting",
    "sending",
    "transactions",
]
