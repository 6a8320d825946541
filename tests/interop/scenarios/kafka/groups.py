"""Consumer groups: members that come and go, and the offsets that they hand over."""

from support.cases import kafka_scenario
from support.expect import expect_equal, expect_same_items
from support.kafka_client import Consumer, Producer, await_shares
from support.kafka_stage import KafkaStage
from support.libraries import KAFKA_JAVA
from support.messages import records
from support.waiting import wait_until


def expect_each_to_read_its_share(producer: Producer, prefix: str, *members: Consumer) -> None:
    await_shares(*members)
    sent = records(prefix, 40)
    places = producer.send(sent)
    for member in members:
        member.expect_deliveries([record for record in sent if places[record.key][0] in member.partitions])


@kafka_scenario()
def group_of_two_rebalances(stage: KafkaStage) -> None:
    client = stage.client_with_topic()
    producer, first = client.producer(), client.consumer(group="readers")
    expect_each_to_read_its_share(producer, "alone", first)
    second = client.consumer(group="readers")
    expect_each_to_read_its_share(producer, "together", first, second)
    first.close()
    expect_each_to_read_its_share(producer, "left", second)
    expect_equal(first.errors + second.errors, [], "errors")


@kafka_scenario(quick=())
def dead_member_loses_its_share(stage: KafkaStage) -> None:
    """Takes the client's session timeout, which is 45 s for most."""
    client, doomed = stage.client_with_topic(), stage.client()
    survivor = client.consumer(group="readers")
    await_shares(survivor, doomed.consumer(group="readers"))
    doomed.kill()
    expect_each_to_read_its_share(client.producer(), "after", survivor)


@kafka_scenario(KAFKA_JAVA, quick=KAFKA_JAVA[:1])
def cooperative_member_keeps_what_does_not_move(stage: KafkaStage) -> None:
    client = stage.client_with_topic()
    producer, first = client.producer(), client.consumer(group="readers", cooperative=True)
    expect_each_to_read_its_share(producer, "alone", first)
    second = client.consumer(group="readers", cooperative=True)
    expect_each_to_read_its_share(producer, "together", first, second)
    expect_same_items(first.revoked, second.partitions, "partitions that the first member gave up")


@kafka_scenario(KAFKA_JAVA, quick=KAFKA_JAVA[:1])
def static_member_returns_without_a_rebalance(stage: KafkaStage) -> None:
    client = stage.client_with_topic()
    producer = client.producer()
    members = {instance: client.consumer(group="readers", instance=instance) for instance in ("east", "west")}
    expect_each_to_read_its_share(producer, "before", *members.values())

    # Both in turn, since one of them leads the group.
    for instance, other in (("east", "west"), ("west", "east")):
        share = members[instance].partitions
        members[other].revoked.clear()
        members[instance].close()
        members[instance] = client.consumer(group="readers", instance=instance)
        expect_each_to_read_its_share(producer, f"{instance}-is-back", *members.values())
        expect_equal(members[instance].partitions, share, f"the share of {instance}")
        expect_equal(members[other].revoked, [], f"partitions taken from {other}")

    client.consumer(group="readers", instance="east")
    wait_until(lambda: members["east"].errors, "the older of two with one name to be fenced")
    assert "FencedInstanceId" in members["east"].errors[0], members["east"].errors
