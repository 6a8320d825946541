"""The scenarios of the remoting clients that the gRPC SDKs can run as they are."""

from scenarios import consuming, defining, native, transactions
from support.cases import grpc_scenario

for function in (transactions.sender_commits_or_rolls_back, defining.defining_example):
    grpc_scenario()(function)

for function in (
    transactions.slow_commit_after_the_checkers_commit,
    transactions.slow_commit_after_the_checkers_rollback,
    transactions.producer_is_away_for_longer_than_all_checks,
    transactions.delay_runs_from_the_send_and_waits_for_the_commit,
    consuming.consumer_starts_before_its_topic,
    consuming.tag_filter,
    consuming.failed_message_comes_again,
    consuming.offsets_survive_a_broker_crash,
    native.across_protocols,
):
    grpc_scenario(quick=())(function)
