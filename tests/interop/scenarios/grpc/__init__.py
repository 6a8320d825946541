"""The scenarios for RocketMQ's gRPC SDKs. Importing a module registers its scenarios."""

from scenarios.grpc import across, consuming, leasing, logins, sending, shared, transactions

__all__ = ["across", "consuming", "leasing", "logins", "sending", "shared", "transactions"]
