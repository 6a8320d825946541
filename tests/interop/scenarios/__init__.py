"""Importing a module registers its scenarios."""

from scenarios import consuming, defining, endurance, grpc, kafka, native, sending, transactions

__all__ = ["consuming", "defining", "endurance", "grpc", "kafka", "native", "sending", "transactions"]
