"""The scenarios that do harm to a cluster."""

from scenarios.cluster import checking, enduring

__all__ = ["checking", "enduring"]
