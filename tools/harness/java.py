"""Fetches jars with Maven and compiles Java programs against them, all inside the cache."""

import hashlib
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from harness.paths import CACHE

# Without these the JVM warns of the stock libraries, and Netty gives up its fast buffers.
JAVA = ("java", "--enable-native-access=ALL-UNNAMED", "--sun-misc-unsafe-memory-access=allow")
COPY_JARS = "org.apache.maven.plugins:maven-dependency-plugin:3.11.0:copy-dependencies"
HISTOGRAM = "org.hdrhistogram:HdrHistogram:2.2.2"
GRPC_SDK = "org.apache.rocketmq:rocketmq-client-java:5.2.0"
KAFKA = "org.apache.kafka:{}:4.4.0"
# Kafka's clients log through whichever of these they find. Each needs a newer API than they bring.
SLF4J = "org.slf4j:slf4j-{}:2.0.20"
NO_LOG, PLAIN_LOG = ([SLF4J.format("api"), SLF4J.format(logger)] for logger in ("nop", "simple"))
JAR_SETS = {
    "rocketmq-server": [
        "org.apache.rocketmq:rocketmq-broker:5.5.1",
        "org.apache.rocketmq:rocketmq-namesrv:5.5.1",
    ],
    "rocketmq-proxy": ["org.apache.rocketmq:rocketmq-proxy:5.5.1"],
    "rocketmq-tools": ["org.apache.rocketmq:rocketmq-tools:5.5.1"],
    "grpc": [GRPC_SDK],
    "grpc-load": [GRPC_SDK, HISTOGRAM],
    "rocketmq-load": ["org.apache.rocketmq:rocketmq-client:5.5.1", HISTOGRAM],
    "rocketmq-5": ["org.apache.rocketmq:rocketmq-client:5.5.1"],
    "rocketmq-4": ["org.apache.rocketmq:rocketmq-client:4.9.8"],
    "rocketmq-4-acl": ["org.apache.rocketmq:rocketmq-client:4.9.8", "org.apache.rocketmq:rocketmq-acl:4.9.8"],
    "rocketmq-spring": ["org.apache.rocketmq:rocketmq-spring-boot-starter:2.3.6"],
    "kafka-server": [KAFKA.format("kafka_2.13"), *NO_LOG],
    "kafka-load": [KAFKA.format("kafka-clients"), *NO_LOG, HISTOGRAM],
    "cross-load": ["org.apache.rocketmq:rocketmq-client:5.5.1", KAFKA.format("kafka-clients"), *NO_LOG, HISTOGRAM],
    "kafka-4": [KAFKA.format("kafka-clients"), *PLAIN_LOG],
    "kafka-3": ["org.apache.kafka:kafka-clients:3.9.2", *PLAIN_LOG],
    "kafka-streams": [KAFKA.format("kafka-streams"), *PLAIN_LOG],
    "kafka-tools": [KAFKA.format("kafka-tools"), *PLAIN_LOG],
}
DEPENDENCY = "<dependency><groupId>{}</groupId><artifactId>{}</artifactId><version>{}</version></dependency>"
POM = (
    "<project><modelVersion>4.0.0</modelVersion><groupId>halfpipe</groupId><artifactId>jars</artifactId>"
    "<version>1</version><dependencies>{}</dependencies></project>"
)


def jars(jar_set: str) -> str:
    """The class path of one of JAR_SETS, fetched on first use and whenever the set changes."""
    folder = CACHE / "jars" / jar_set
    pom = POM.format("".join(DEPENDENCY.format(*name.split(":")) for name in JAR_SETS[jar_set]))
    fetched = folder / "fetched.xml"
    if not fetched.exists() or fetched.read_text() != pom:
        print(f"fetching the {jar_set} jars", file=sys.stderr)
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        (folder / "pom.xml").write_text(pom)
        goal = [COPY_JARS, "-DoutputDirectory=lib", "-DincludeScope=runtime"]
        subprocess.run(["mvn", "-q", "-B", *goal], cwd=folder, check=True, stdout=sys.stderr)
        (folder / "pom.xml").rename(fetched)
    return f"{folder}/lib/*"


def compiled(jar_set: str, *paths: Path) -> str:
    """The class path of Java files, or folders of them, and their jars. Compiles only sources it has not seen."""
    libraries = jars(jar_set)
    sources = sorted(source for path in paths for source in (path.rglob("*.java") if path.is_dir() else [path]))
    content = [" ".join(JAR_SETS[jar_set]).encode(), *(source.read_bytes() for source in sources)]
    classes = CACHE / "classes" / hashlib.sha256(b"\0".join(content)).hexdigest()[:16]
    if not classes.exists():
        classes.parent.mkdir(parents=True, exist_ok=True)
        # Built aside, so that an interrupted compile is never taken for a finished one.
        with tempfile.TemporaryDirectory(dir=classes.parent) as scratch:
            built = Path(scratch, "classes")
            flags = ["--release", "25", "-nowarn", "-cp", libraries]
            subprocess.run(["javac", *flags, "-d", built, *sources], check=True)
            built.rename(classes)
    return f"{classes}:{libraries}"
