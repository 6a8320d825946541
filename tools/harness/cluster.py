"""Three Halfpipe nodes on loopback."""

import json
import shutil
import signal
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor, as_completed
from itertools import permutations
from pathlib import Path
from typing import Any

from harness.brokers import START_DEADLINE_SECONDS, Halfpipe, free_port
from harness.proxy import Proxy

SEPARATORS = {"rocketmq": ";", "grpc": ";", "kafka": ",", "native": ","}
# A debug build on a busy machine takes over a minute to fill a wiped node.
SETTLE_DEADLINE_SECONDS = 240


class Node(Halfpipe):
    def __init__(self, number: int, binary: Path, *flags: str, cores: str | None) -> None:
        super().__init__(binary, *flags, "--node-id", str(number), cores=cores)
        self.number = number
        self.peer_address = f"127.0.0.1:{free_port()}"
        self.peers: dict[int, str] = {}

    def __repr__(self) -> str:
        return f"node {self.number}"

    def _command(self) -> list[str | Path]:
        return [*super()._command(), "--peers", ",".join(f"{number}={at}" for number, at in self.peers.items())]

    def signal(self, number: signal.Signals) -> None:
        self.processes[0].send_signal(number)

    def stop(self) -> None:
        """By SIGTERM, which must end it with status 0."""
        self.signal(signal.SIGTERM)
        status = self.processes[0].wait(START_DEADLINE_SECONDS)
        self.processes.clear()
        assert status == 0, f"{self} stopped with status {status}"

    def wipe(self) -> None:
        self.kill()
        shutil.rmtree(self.folder / "data")


class Cluster(Halfpipe):
    """Can stand in for a lone broker: its `address` is that of the last node, and `kill` and `start` take all nodes."""

    def __init__(self, binary: Path, *flags: str, cores: str | None = None, tls: bool = False) -> None:
        super().__init__(binary, *flags, tls=tls)
        self.nodes = [Node(number, binary, *self._flags, cores=cores) for number in (1, 2, 3)]
        self.address = self.nodes[-1].address
        for node in self.nodes:
            node.peers = {peer.number: peer.peer_address for peer in self.nodes}

    def start(self) -> None:
        """Starts the nodes that do not run, and returns when the cluster has settled."""
        with ThreadPoolExecutor() as pool:
            # The first failure names the cause: the other nodes only wait for that one.
            for start in as_completed([pool.submit(node.start) for node in self.nodes if not node.processes]):
                start.result()
        self.await_settled()

    def kill(self) -> None:
        for process in (process for node in self.nodes for process in node.processes):
            process.kill()
        for node in self.nodes:
            node.kill()

    def is_running(self) -> bool:
        return all(node.is_running() for node in self.nodes)

    def pids(self) -> list[int]:
        return [pid for node in self.nodes for pid in node.pids()]

    def log(self, start: int = 0) -> str:
        return "".join(f"== {node}\n{node.log(start)}" for node in self.nodes)

    def addresses(self, protocol: str) -> list[str]:
        return [node.address[protocol] for node in self.nodes]

    def address_list(self, protocol: str) -> str:
        """As that protocol's clients take it."""
        return SEPARATORS[protocol].join(self.addresses(protocol))

    def admin_environment(self) -> dict[str, str]:
        # The last node comes first, as it does for the other protocols.
        return super().admin_environment() | {"HALFPIPE_SERVER": ",".join(reversed(self.addresses("native")))}

    def others(self, node: Node) -> list[Node]:
        return [other for other in self.nodes if other is not node]

    def shards(self, asked: Node) -> list[Any]:
        """The shards' rows of `cluster status`; none if the node does not answer."""
        command = [str(self.binary), "cluster", "status", "--json", "--server", asked.address["native"]]
        run = subprocess.run(command, env=self.admin_environment(), capture_output=True, text=True, check=False)
        return [row for row in map(json.loads, run.stdout.splitlines()) if row["kind"] == "shard"]

    def leader(self, shard: int) -> Node:
        """Waits until a node that runs is known to lead it."""
        deadline = time.monotonic() + START_DEADLINE_SECONDS
        while time.monotonic() < deadline:
            running = {node.number: node for node in self.nodes if node.is_running()}
            for row in self.shards(next(iter(running.values()))):
                if row["shard"] == shard and row["leader"] in running:
                    return running[row["leader"]]
            time.sleep(0.1)
        raise RuntimeError(f"shard {shard} has no leader")

    def await_settled(self) -> None:
        """Until each node sees every copy voting and in sync, and each lead where it will stay."""
        deadline = time.monotonic() + SETTLE_DEADLINE_SECONDS
        for node in self.nodes:
            while not self._is_settled(shards := self.shards(node)):
                if ended := [node for node in self.nodes if not node.is_running()]:
                    raise RuntimeError(f"{ended[0]} ended by itself: {ended[0].log()[-1500:]}")
                if time.monotonic() > deadline:
                    raise RuntimeError(f"the cluster did not settle; {node} sees {shards}")
                time.sleep(0.2)

    def _is_settled(self, shards: list[Any]) -> bool:
        whole = [(node.number, True, True) for node in self.nodes]
        copies = (sorted((it["node"], it["is_voter"], it["is_in_sync"]) for it in shard["copies"]) for shard in shards)
        is_led = all(shard["leader"] == self.nodes[shard["shard"] % len(self.nodes)].number for shard in shards)
        return bool(shards) and is_led and all(each == whole for each in copies)

    def __exit__(self, *_: object) -> None:
        for node in self.nodes:
            node.__exit__()
        super().__exit__()


class ProxiedCluster(Cluster):
    """Each node dials each other through a proxy of its own, so that the network between them can be cut."""

    def __init__(self, binary: Path, *flags: str, tls: bool = False) -> None:
        super().__init__(binary, *flags, tls=tls)
        self.links: dict[tuple[Node, Node], Proxy] = {}  # By caller and callee.

    def start(self) -> None:
        super().start()
        if not self.links:
            self._move_behind_proxies()

    def _move_behind_proxies(self) -> None:
        """Founding needs equal lists. Nodes fall back on the founding addresses, so nothing may listen there."""
        self.kill()
        for node in self.nodes:
            node.peers[node.number] = node.peer_address = f"127.0.0.1:{free_port()}"
        for caller, callee in permutations(self.nodes, 2):
            self.links[caller, callee] = Proxy(callee.peer_address)
            caller.peers[callee.number] = self.links[caller, callee].address
        super().start()

    def silence(self, speaker: Node, hearer: Node) -> None:
        """No byte goes from the one to the other, whichever of them made the connection."""
        self.links[speaker, hearer].forth.clear()
        self.links[hearer, speaker].back.clear()

    def block_calls(self, caller: Node, callee: Node) -> None:
        """As a firewall does: the connections that the callee makes go on working."""
        self.links[caller, callee].forth.clear()
        self.links[caller, callee].back.clear()

    def heal(self) -> None:
        for link in self.links.values():
            link.heal()

    def __exit__(self, *_: object) -> None:
        super().__exit__()
        for link in self.links.values():
            link.close()
