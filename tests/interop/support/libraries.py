"""The stock client libraries under test, and how to build and start the programs that use them."""

import subprocess
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

from harness import java, node, python
from harness.paths import CACHE, PROJECT
from support.programs import installed

PROGRAMS = PROJECT / "tests" / "interop"
EXAMPLE = PROJECT / "examples" / "rocketmq"
BINARY_HEADERS = ("-Drocketmq.serialize.type=ROCKETMQ",)
# These JVMs live for seconds, so start-up time counts for more than peak speed.
JVM = (*java.JAVA, "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-Xmx768m")


@dataclass(frozen=True)
class JavaLibrary:
    name: str
    jar_set: str
    options: tuple[str, ...] = ()
    main: str = "JavaDriver"
    sources: tuple[Path, ...] = (PROGRAMS / "java",)

    def build(self) -> None:
        self._class_path()

    def command(self, home: Path, *jvm_options: str) -> list[str]:
        """The client writes its logs under `home`."""
        return [*JVM, f"-Duser.home={home}", *self.options, *jvm_options, "-cp", self._class_path(), self.main]

    def _class_path(self) -> str:
        return java.compiled(self.jar_set, *self.sources) if self.sources else java.jars(self.jar_set)


@dataclass(frozen=True)
class GoLibrary:
    name: str
    package: str
    arguments: tuple[str, ...] = ()

    def build(self) -> None:
        go_driver(self.package)

    def command(self, home: Path, *jvm_options: str) -> list[str]:
        # A broadcast consumer keeps its offsets there.
        return ["env", f"rocketmq.client.localOffsetStoreDir={home}", str(go_driver(self.package)), *self.arguments]


@cache
def go_driver(package: str) -> Path:
    binary = CACHE / "go" / package
    subprocess.run(["go", "build", "-buildvcs=false", "-o", binary, f"./{package}"], cwd=PROGRAMS / "go", check=True)
    return binary


@dataclass(frozen=True)
class PythonLibrary:
    """Its requirements.txt lies beside the script."""

    name: str
    script: Path

    def build(self) -> None:
        self._interpreter()

    def command(self, home: Path, *jvm_options: str) -> list[str]:
        shared = PROGRAMS / "python"
        return ["env", f"HOME={home}", f"PYTHONPATH={shared}", str(self._interpreter()), "-B", str(self.script)]

    def _interpreter(self) -> Path:
        return python.interpreter(self.name, self.script.with_name("requirements.txt"))


@dataclass(frozen=True)
class NodeLibrary:
    """Its package.json and lock file lie beside the script."""

    name: str
    script: Path

    def build(self) -> None:
        self._modules()

    def command(self, home: Path, *jvm_options: str) -> list[str]:
        return ["env", f"HOME={home}", f"NODE_PATH={self._modules()}", "node", str(self.script)]

    def _modules(self) -> Path:
        return node.modules(self.name, self.script.parent)


@dataclass(frozen=True)
class InstalledProgram:
    """From the Debian package of the same name."""

    name: str
    program: str

    def build(self) -> None:
        installed(self.program, self.program)

    def command(self, home: Path, *jvm_options: str) -> list[str]:
        return [installed(self.program, self.program)]


type Library = JavaLibrary | GoLibrary | PythonLibrary | NodeLibrary | InstalledProgram

JAVA_5 = JavaLibrary("java5", "rocketmq-5")
JAVA_4 = JavaLibrary("java4", "rocketmq-4-acl")
JAVA_5_BINARY = JavaLibrary("java5-binary", "rocketmq-5", BINARY_HEADERS)
JAVA_4_BINARY = JavaLibrary("java4-binary", "rocketmq-4-acl", BINARY_HEADERS)
SPRING = JavaLibrary("spring", "rocketmq-spring", main="SpringDriver", sources=(PROGRAMS / "java", PROGRAMS / "spring"))
GO = GoLibrary("go", "rocketmq")
EXAMPLE_4 = JavaLibrary("java4", "rocketmq-4", main="HalfMessages", sources=(EXAMPLE / "src",))

EVERY: tuple[Library, ...] = (JAVA_5, JAVA_4, GO, SPRING, JAVA_5_BINARY, JAVA_4_BINARY)
# The others wrap or reconfigure a Java client, so a quick run gives them only what they can change.
DISTINCT: tuple[Library, ...] = (JAVA_5, JAVA_4, GO)

LINE = PROGRAMS / "java" / "Line.java"
MQADMIN = JavaLibrary("mqadmin", "rocketmq-tools", main="AdminDriver", sources=(LINE, PROGRAMS / "mqadmin"))

CURL = InstalledProgram("curl", "curl")

GRPC = PROGRAMS / "grpc"
GRPC_JAVA = JavaLibrary("grpc-java", "grpc", main="GrpcDriver", sources=(LINE, GRPC / "java"))
GRPC_PYTHON = PythonLibrary("grpc-python", GRPC / "python" / "sdk_driver.py")
GRPC_NODE = NodeLibrary("grpc-node", GRPC / "node" / "driver.js")
GRPC_EVERY: tuple[Library, ...] = (GRPC_JAVA, GRPC_PYTHON, GRPC_NODE)

KAFKA = PROGRAMS / "kafka"
KAFKA_JAVA_4 = JavaLibrary("kafka-java4", "kafka-4", main="KafkaDriver", sources=(LINE, KAFKA / "java"))
KAFKA_JAVA_3 = replace(KAFKA_JAVA_4, name="kafka-java3", jar_set="kafka-3")
LIBRDKAFKA = PythonLibrary("kafka-librdkafka", KAFKA / "python" / "librdkafka_driver.py")
FRANZ = GoLibrary("kafka-franz", "kafka", ("franz-go",))
SARAMA = GoLibrary("kafka-sarama", "kafka", ("sarama",))
KCAT = InstalledProgram("kafka-kcat", "kcat")
CONNECTION = KAFKA / "java" / "Connection.java"
STREAMS = JavaLibrary("kafka-streams", "kafka-streams", main="WordCount", sources=(LINE, CONNECTION, KAFKA / "streams"))
# Each tool has a main class of its own.
TOOLS = JavaLibrary("kafka-tools", "kafka-tools", sources=())

KAFKA_JAVA: tuple[Library, ...] = (KAFKA_JAVA_4, KAFKA_JAVA_3)
KAFKA_EVERY: tuple[Library, ...] = (*KAFKA_JAVA, LIBRDKAFKA, FRANZ, SARAMA)
