"""The scenarios for Kafka's clients."""

from scenarios.kafka import (
    across,
    administering,
    groups,
    kcat,
    logins,
    producing,
    recovering,
    streams,
    tools,
    transactions,
)

__all__ = [
    "across",
    "administering",
    "groups",
    "kcat",
    "logins",
    "producing",
    "recovering",
    "streams",
    "tools",
    "transactions",
]
