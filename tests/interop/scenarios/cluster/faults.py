"""What can befall a node. Each fault holds inside its `with`, and is lifted at the end of that."""

import signal
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager

from harness.cluster import Node, ProxiedCluster

type Fault = Callable[[ProxiedCluster, Node], AbstractContextManager[None]]


@contextmanager
def killed(cluster: ProxiedCluster, node: Node) -> Iterator[None]:
    node.kill()
    yield
    cluster.start()


@contextmanager
def killed_with_another(cluster: ProxiedCluster, node: Node) -> Iterator[None]:
    cluster.others(node)[0].kill()
    with killed(cluster, node):
        yield


@contextmanager
def killed_with_all(cluster: ProxiedCluster, _: Node) -> Iterator[None]:
    cluster.kill()
    yield
    cluster.start()


@contextmanager
def stopped(cluster: ProxiedCluster, node: Node) -> Iterator[None]:
    node.stop()
    yield
    cluster.start()


@contextmanager
def wiped(cluster: ProxiedCluster, node: Node) -> Iterator[None]:
    node.wipe()
    yield
    cluster.start()


@contextmanager
def paused(_: ProxiedCluster, node: Node) -> Iterator[None]:
    node.signal(signal.SIGSTOP)
    yield
    node.signal(signal.SIGCONT)


@contextmanager
def cut_off(cluster: ProxiedCluster, node: Node) -> Iterator[None]:
    """Its clients still reach it, as in all partitions here."""
    with unheard(cluster, node), deaf(cluster, node):
        yield


@contextmanager
def cut_off_from_one(cluster: ProxiedCluster, node: Node) -> Iterator[None]:
    other = cluster.others(node)[0]
    cluster.silence(node, other)
    cluster.silence(other, node)
    yield
    cluster.heal()


@contextmanager
def unheard(cluster: ProxiedCluster, node: Node) -> Iterator[None]:
    for other in cluster.others(node):
        cluster.silence(node, other)
    yield
    cluster.heal()


@contextmanager
def deaf(cluster: ProxiedCluster, node: Node) -> Iterator[None]:
    for other in cluster.others(node):
        cluster.silence(other, node)
    yield
    cluster.heal()


@contextmanager
def unable_to_call(cluster: ProxiedCluster, node: Node) -> Iterator[None]:
    for other in cluster.others(node):
        cluster.block_calls(node, other)
    yield
    cluster.heal()


@contextmanager
def unable_to_be_called(cluster: ProxiedCluster, node: Node) -> Iterator[None]:
    for other in cluster.others(node):
        cluster.block_calls(other, node)
    yield
    cluster.heal()


EVERY: tuple[Fault, ...] = (
    killed,
    killed_with_another,
    killed_with_all,
    stopped,
    wiped,
    paused,
    cut_off,
    cut_off_from_one,
    unheard,
    deaf,
    unable_to_call,
    unable_to_be_called,
)
