"""The stock client libraries under test, and how to build and start the programs that use them."""

import subprocess
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from harness import java
from harness.paths import CACHE, PROJECT

PROGRAMS = PROJECT / "tests" / "interop"
EXAMPLE = PROJECT / "examples" / "rocketmq"
BINARY_HEADERS = ("-Drocketmq.serialize.type=ROCKETMQ",)
# These JVMs live for seconds, so start-up time counts for more than peak speed.
JVM = ("java", "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-Xmx768m")


@dataclass(frozen=True)
class JavaLibrary:
    name: str
    jar_set: str
    options: tuple[str, ...] = ()
    main: str = "JavaDriver"
    folders: tuple[Path, ...] = (PROGRAMS / "java",)

    def build(self) -> None:
        java.compiled(self.jar_set, *self.folders)

    def command(self, home: Path, *jvm_options: str) -> list[str]:
        """The client writes its logs under `home`."""
        class_path = java.compiled(self.jar_set, *self.folders)
        return [*JVM, f"-Duser.home={home}", *self.options, *jvm_options, "-cp", class_path, self.main]


@dataclass(frozen=True)
class GoLibrary:
    name: str

    def build(self) -> None:
        go_driver()

    def command(self, home: Path, *jvm_options: str) -> list[str]:
        return [str(go_driver())]


@cache
def go_driver() -> Path:
    binary = CACHE / "go" / "driver"
    subprocess.run(["go", "build", "-buildvcs=false", "-o", binary, "."], cwd=PROGRAMS / "go", check=True)
    return binary


Library = JavaLibrary | GoLibrary

JAVA_5 = JavaLibrary("java5", "rocketmq-5")
JAVA_4 = JavaLibrary("java4", "rocketmq-4")
JAVA_5_BINARY = JavaLibrary("java5-binary", "rocketmq-5", BINARY_HEADERS)
JAVA_4_BINARY = JavaLibrary("java4-binary", "rocketmq-4", BINARY_HEADERS)
SPRING = JavaLibrary("spring", "rocketmq-spring", main="SpringDriver", folders=(PROGRAMS / "java", PROGRAMS / "spring"))
GO = GoLibrary("go")
EXAMPLE_5 = JavaLibrary("java5", "rocketmq-5", main="HalfMessages", folders=(EXAMPLE / "src",))
EXAMPLE_4 = JavaLibrary("java4", "rocketmq-4", main="HalfMessages", folders=(EXAMPLE / "src",))

EVERY: tuple[Library, ...] = (JAVA_5, JAVA_4, GO, SPRING, JAVA_5_BINARY, JAVA_4_BINARY)
# The others wrap or reconfigure a Java client, so a quick run gives them only what they can change.
DISTINCT: tuple[Library, ...] = (JAVA_5, JAVA_4, GO)
