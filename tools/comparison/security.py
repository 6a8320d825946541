"""Halfpipe with TLS, or with a user, and what a load needs to get in there."""

from harness.brokers import Broker, Halfpipe

WITH_TLS, WITH_USER = "halfpipe-tls", "halfpipe-user"
SECURED = (WITH_TLS, WITH_USER)
# The programs that can use them.
LOADS = ("RocketLoad", "KafkaLoad")
# How many times the CPU of plain Halfpipe a transaction may take, by broker and cell.
CPU_LIMITS = {(WITH_TLS, "many"): 1.3}

USER = "load"
GRANTS = (
    "administer:topic:load*",
    "produce:group:load*",
    "consume:group:load*",
    "produce:transactional-id:load*",
)


def load_environment(broker: Broker) -> dict[str, str]:
    """Load.java reads it."""
    if not isinstance(broker, Halfpipe) or not broker.secrets:
        return {}
    return {"LOAD_USER": USER, "LOAD_SECRET": broker.secrets[USER]}
