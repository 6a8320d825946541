"""Starts Halfpipe or a stock broker on loopback, in a temporary directory."""

import contextlib
import itertools
import json
import os
import random
import shutil
import socket
import subprocess
import tempfile
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Self

from harness import certificates, java

START_DEADLINE_SECONDS = 60
# Below the kernel's own range, from which any connection could take a port before its broker binds it. Stock
# RocketMQ also binds the port two below its own.
PORTS = itertools.cycle(random.sample(range(12_000, 32_000, 4), 5_000))


def free_port() -> int:
    for port in itertools.islice(PORTS, 100):
        with socket.socket() as probe, contextlib.suppress(OSError):
            probe.bind(("127.0.0.1", port))
            return port
    raise RuntimeError("no port is free")


def is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextlib.contextmanager
def folders_in(parent: Path) -> Iterator[None]:
    """For the brokers that are made meanwhile."""
    before, Broker.parent = Broker.parent, parent
    try:
        yield
    finally:
        Broker.parent = before


class Broker(ABC):
    """A broker that keeps its ports, data and log across `kill` and `start`."""

    parent: Path | None = None

    def __init__(self, cores: str | None, tls: bool = False) -> None:
        self.folder = Path(tempfile.mkdtemp(prefix="broker-", dir=Broker.parent))
        self.address: dict[str, str] = {}  # By protocol.
        self.tls_address: dict[str, str] = {}  # Where TLS has a port of its own.
        self.certificate = certificates.issue(self.folder) if tls else None
        self.processes: list[subprocess.Popen[bytes]] = []
        self._pinning = ["taskset", "-c", cores] if cores else []
        self._log = self.folder / "output.log"
        self._log.touch()

    @abstractmethod
    def start(self) -> None:
        """Returns when the broker can serve."""

    def kill(self) -> None:
        """As `kill -9`."""
        while self.processes:
            process = self.processes.pop()
            process.kill()
            process.wait()

    def is_running(self) -> bool:
        return bool(self.processes) and all(process.poll() is None for process in self.processes)

    def pids(self) -> list[int]:
        return [process.pid for process in self.processes]

    def pin(self, cores: str) -> None:
        """Moves its running threads."""
        for thread in (thread for pid in self.pids() for thread in Path(f"/proc/{pid}/task").iterdir()):
            with contextlib.suppress(ProcessLookupError):
                os.sched_setaffinity(int(thread.name), map(int, cores.split(",")))

    def addresses(self, protocol: str) -> list[str]:
        """Those of all its nodes."""
        return [self.address[protocol]]

    def log(self, start: int = 0) -> str:
        """Standard output and error of all its runs, from byte `start` on."""
        with self._log.open("rb") as log:
            log.seek(start)
            return log.read().decode(errors="replace")

    def _spawn(self, command: Sequence[str | Path], is_ready: Callable[[str], bool]) -> None:
        """Starts one process and waits for `is_ready`, which is given what the process has printed."""
        start = self._log.stat().st_size
        with self._log.open("ab") as log:
            process = subprocess.Popen([*self._pinning, *command], stdout=log, stderr=log, cwd=self.folder)
        self.processes.append(process)
        deadline = time.monotonic() + START_DEADLINE_SECONDS
        while not is_ready(self.log(start)):
            if process.poll() is not None or time.monotonic() > deadline:
                raise RuntimeError(f"{type(self).__name__} did not start: {self.log(start)[-1500:]}")
            time.sleep(0.005)

    def __enter__(self) -> Self:
        try:
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.kill()
        shutil.rmtree(self.folder, ignore_errors=True)


class Halfpipe(Broker):
    """With `tls` it has a certificate, and takes no connection without TLS."""

    ADMIN = "root"

    def __init__(self, binary: Path, *flags: str, cores: str | None = None, tls: bool = False) -> None:
        usage = subprocess.run([binary, "serve", "--help"], capture_output=True, text=True, check=True).stdout
        super().__init__(cores, tls)
        self.binary = binary.resolve()
        self._flags = list(flags)
        self.secrets: dict[str, str] = {}  # By user.
        if self.certificate:
            self._flags += ["--tls-cert", str(self.certificate.chain), "--tls-key", str(self.certificate.key)]
            self._flags += ["--plaintext", "nobody"]
        # Every listener gets a free port, so that several brokers can run at once.
        for listener in ("rocketmq", "grpc", "kafka", "native", "http"):
            if f"--{listener}-port" in usage:
                self.address[listener] = f"127.0.0.1:{free_port()}"

    def start(self) -> None:
        self._spawn(self._command(), lambda output: "\nready\n" in output)

    def _command(self) -> list[str | Path]:
        ports = (f"--{listener}-port={address.split(':')[1]}" for listener, address in self.address.items())
        return [self.binary, "serve", "--data-dir", self.folder / "data", *self._flags, *ports]

    def admin_environment(self) -> dict[str, str]:
        """In which the command line reaches this broker, and may do everything."""
        environment = {**os.environ, "HALFPIPE_SERVER": self.address["native"]}
        if self.certificate:
            environment["HALFPIPE_TLS_CA"] = str(self.certificate.authority)
        if self.secrets:
            environment |= {"HALFPIPE_USER": self.ADMIN, "HALFPIPE_SECRET": self.secrets[self.ADMIN]}
        return environment

    def add_user(self, name: str, *grants: str) -> str:
        """Returns its secret. An admin is added first, and from then on every client needs a login."""
        if not self.secrets and name != self.ADMIN:
            self.add_user(self.ADMIN, "admin")
        command = [str(self.binary), "user", "add", name, *grants, "--json"]
        printed = subprocess.check_output(command, env=self.admin_environment())
        self.secrets[name] = json.loads(printed)["secret"]
        return self.secrets[name]


class RocketMQ(Broker):
    """Name server and broker. `flush` turns on SYNC_FLUSH, which covers the half message but not its commit.

    With `slaves`, the master acknowledges what a majority has. With `tls`, its ports take TLS too.
    """

    OPENED_PACKAGES = ("java.lang", "java.nio", "sun.nio.ch", "jdk.internal.ref", "jdk.internal.misc")

    def __init__(
        self, flush: bool, cores: str | None = None, slaves: int = 0, tls: bool = False, **settings: object
    ) -> None:
        self._jars = java.jars("rocketmq-server")
        super().__init__(cores, tls)
        port = free_port()
        self.address["rocketmq"] = f"127.0.0.1:{port}"
        write_properties(self.folder / "names.conf", listenPort=port, bindAddress="127.0.0.1")
        self._roles = ["SYNC_MASTER" if slaves else "ASYNC_MASTER", *["SLAVE"] * slaves]
        for number, role in enumerate(self._roles):
            write_properties(
                self.folder / f"broker-{number}.conf",
                namesrvAddr=self.address["rocketmq"],
                bindAddress="127.0.0.1",
                brokerIP1="127.0.0.1",
                brokerIP2="127.0.0.1",
                brokerName="stock",
                brokerId=number,
                brokerRole=role,
                totalReplicas=len(self._roles),
                inSyncReplicas=majority(len(self._roles)),
                listenPort=free_port(),
                haListenPort=free_port(),
                storePathRootDir=self.folder / f"store-{number}",
                flushDiskType="SYNC_FLUSH" if flush else "ASYNC_FLUSH",
                **settings,
            )

    def start(self) -> None:
        name_server = ["-Xmx256m", "org.apache.rocketmq.namesrv.NamesrvStartup", "-c", "names.conf"]
        broker = ["-Xms2g", "-Xmx2g", "org.apache.rocketmq.broker.BrokerStartup", "-c"]
        for program in (name_server, *([*broker, f"broker-{number}.conf"] for number in range(len(self._roles)))):
            self._spawn([*self._jvm(self._jars), *program], lambda output: "boot success" in output)

    def _jvm(self, jars: str) -> list[str]:
        opens = [f"--add-opens=java.base/{package}=ALL-UNNAMED" for package in self.OPENED_PACKAGES]
        homes = [f"-Duser.home={self.folder}", f"-Drocketmq.home.dir={self.folder}"]
        tls = []
        if self.certificate:
            tls = [f"-Dtls.server.certPath={self.certificate.chain}", f"-Dtls.server.keyPath={self.certificate.key}"]
            tls += ["-Dtls.test.mode.enable=false"]
        return [*java.JAVA, *opens, *homes, *tls, "-XX:+UseG1GC", "-cp", jars]


class ProxiedRocketMQ(RocketMQ):
    """With the proxy that serves gRPC, as a third process."""

    def __init__(self, flush: bool, cores: str | None = None) -> None:
        self._proxy_jars, self._tool_jars = java.jars("rocketmq-proxy"), java.jars("rocketmq-tools")
        super().__init__(flush, cores)
        port = free_port()
        self.address["grpc"] = f"127.0.0.1:{port}"
        settings = {
            "proxyMode": "cluster",
            "rocketMQClusterName": "DefaultCluster",
            "namesrvAddr": self.address["rocketmq"],
            "localServeAddr": "127.0.0.1",
            "grpcServerPort": port,
            "remotingListenPort": free_port(),
        }
        (self.folder / "proxy.json").write_text(json.dumps(settings))

    def start(self) -> None:
        super().start()
        # The proxy gives up at once if the name server does not know the broker yet.
        deadline = time.monotonic() + START_DEADLINE_SECONDS
        while "brokerAddrs" not in (route := self._mqadmin("topicRoute", "-t", "DefaultCluster")):
            if time.monotonic() > deadline:
                raise RuntimeError(f"the stock broker did not register: {route}")
        proxy = ["-Xms2g", "-Xmx2g", "org.apache.rocketmq.proxy.ProxyStartup", "-pc", "proxy.json"]
        self._spawn([*self._jvm(self._proxy_jars), *proxy], lambda output: "startup successfully" in output)

    def create_topic(self, topic: str, message_type: str, queues: int = 4) -> None:
        """The proxy creates none, and takes only the one type of message that a topic is made for."""
        counts = ["-r", str(queues), "-w", str(queues)]
        shape = ["-c", "DefaultCluster", "-t", topic, *counts, "-a", f"+message.type={message_type}"]
        if "success" not in (output := self._mqadmin("updateTopic", *shape)):
            raise RuntimeError(f"mqadmin did not create {topic}: {output}")

    def _mqadmin(self, command: str, *arguments: str) -> str:
        tool = ["org.apache.rocketmq.tools.command.MQAdminStartup", command, "-n", self.address["rocketmq"], *arguments]
        run = subprocess.run([*self._jvm(self._tool_jars), *tool], capture_output=True, text=True, check=False)
        return run.stdout + run.stderr[-1500:]


class Kafka(Broker):
    """Each node is a controller too, and has every partition.

    `flush` syncs every write, the transaction log's included. With `tls`, each node has a port for TLS too.
    """

    CLUSTER_ID = "aGFsZnBpcGUtc3RvY2stMQ"

    def __init__(self, flush: bool, cores: str | None = None, nodes: int = 1, tls: bool = False) -> None:
        self._jvm = [*java.JAVA, "-XX:+UseG1GC", "-Xms1g", "-Xmx1g", "-cp", java.jars("kafka-server")]
        super().__init__(cores, tls)
        self._ports = {node: free_port() for node in range(1, nodes + 1)}
        self.address["kafka"] = f"127.0.0.1:{self._ports[1]}"
        controllers = {node: f"127.0.0.1:{free_port()}" for node in self._ports}
        for node, port in self._ports.items():
            settings = {
                "process.roles": "broker,controller",
                "node.id": node,
                "log.dirs": self.folder / f"store-{node}",
                "num.partitions": 4,
                "listeners": f"PLAINTEXT://127.0.0.1:{port},CONTROLLER://{controllers[node]}",
                "controller.listener.names": "CONTROLLER",
                "controller.quorum.voters": ",".join(f"{voter}@{at}" for voter, at in controllers.items()),
                "default.replication.factor": nodes,
                "min.insync.replicas": majority(nodes),
                "offsets.topic.replication.factor": nodes,
                "transaction.state.log.replication.factor": nodes,
                "transaction.state.log.min.isr": majority(nodes),
                "group.initial.rebalance.delay.ms": 0,
                **({"log.flush.interval.messages": 1} if flush else {}),
            }
            if self.certificate:
                address, keys = f"127.0.0.1:{free_port()}", self.folder / "keys.pem"
                self.tls_address.setdefault("kafka", address)
                keys.write_text(self.certificate.key.read_text() + self.certificate.chain.read_text())
                settings["listeners"] = f"{settings['listeners']},SSL://{address}"
                settings["listener.security.protocol.map"] = "PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT,SSL:SSL"
                settings |= {"ssl.keystore.type": "PEM", "ssl.keystore.location": keys}
            write_properties(self.folder / f"{node}.properties", **settings)

    def start(self) -> None:
        for node in self._ports:
            if not (self.folder / f"store-{node}").exists():
                tool = ["kafka.tools.StorageTool", "format", "-t", self.CLUSTER_ID, "-c", f"{node}.properties"]
                subprocess.run([*self._jvm, *tool], cwd=self.folder, check=True, stdout=subprocess.DEVNULL)
        # None listens before a majority runs.
        *first, last = ([*self._jvm, "kafka.Kafka", f"{node}.properties"] for node in self._ports)
        for command in first:
            self._spawn(command, lambda _: True)
        self._spawn(last, lambda _: all(map(is_listening, self._ports.values())))


def majority(copies: int) -> int:
    return copies // 2 + 1


def write_properties(path: Path, **values: object) -> None:
    path.write_text("".join(f"{key}={value}\n" for key, value in values.items()))
