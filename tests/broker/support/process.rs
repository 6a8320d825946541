use std::fs::{self, File};
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus};

use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;

use super::kafka::Kafka;
use super::{Client, wait_for};

pub const BINARY: &str = env!("CARGO_BIN_EXE_halfpipe");

/// Beside the build, because /tmp may be a tmpfs, which has no direct I/O.
pub fn scratch() -> TempDir {
    TempDir::new_in(env!("CARGO_TARGET_TMPDIR")).unwrap()
}

pub fn serve(data: &Path) -> Command {
    let mut command = Command::new(BINARY);
    command.arg("serve").arg("--data-dir").arg(data);
    command.envs(["ROCKETMQ", "GRPC", "KAFKA", "NATIVE", "HTTP"].map(|name| (format!("HALFPIPE_{name}_PORT"), "0")));
    command.env("HALFPIPE_CORES", "2").env("HALFPIPE_SHARDS", "3");
    command
}

/// Three shards on two cores, unless the flags say otherwise, so that requests take every kind of route.
pub struct Broker {
    pub address: SocketAddr,
    pub kafka: SocketAddr,
    pub native: SocketAddr,
    child: Child,
    folder: TempDir,
}

impl Broker {
    pub fn start(flags: &str) -> Self {
        Self::start_with(|command| _ = command.args(flags.split_whitespace()))
    }

    pub fn start_with(adjust: impl FnOnce(&mut Command)) -> Self {
        let folder = scratch();
        let (child, [address, kafka, native]) = launch(folder.path(), adjust);
        Self { address, kafka, native, child, folder }
    }

    /// On a directory that is there already.
    pub fn start_on(data: &Path, flags: &str) -> Self {
        let folder = scratch();
        std::os::unix::fs::symlink(data, folder.path().join("data")).unwrap();
        let (child, [address, kafka, native]) =
            launch(folder.path(), |command| _ = command.args(flags.split_whitespace()));
        Self { address, kafka, native, child, folder }
    }

    /// After a `kill -9`, unless it has stopped already.
    pub fn restart(&mut self, flags: &str) {
        self.stop(Signal::KILL);
        (self.child, [self.address, self.kafka, self.native]) =
            launch(self.folder.path(), |command| _ = command.args(flags.split_whitespace()));
    }

    /// The same, where a native client will find it again.
    pub fn restart_in_place(&mut self, flags: &str) {
        self.restart(&format!("{flags} --native-port {}", self.native.port()));
    }

    pub fn stop(&mut self, signal: Signal) -> ExitStatus {
        if self.child.try_wait().unwrap().is_none() {
            kill_process(Pid::from_child(&self.child), signal).unwrap();
        }
        self.exit_status()
    }

    /// Takes the CPU away from the broker for a moment.
    pub fn pause(&self, span: std::time::Duration) {
        kill_process(Pid::from_child(&self.child), Signal::STOP).unwrap();
        std::thread::sleep(span);
        kill_process(Pid::from_child(&self.child), Signal::CONT).unwrap();
    }

    pub fn exit_status(&mut self) -> ExitStatus {
        wait_for("the broker to exit", || self.child.try_wait().unwrap())
    }

    pub fn address_of(&self, listener: &str) -> SocketAddr {
        listening(&fs::read_to_string(self.folder.path().join("stdout")).unwrap(), listener)
    }

    pub fn client(&self) -> Client {
        Client::connect(self.address)
    }

    pub fn kafka(&self) -> Kafka {
        Kafka::connect(self.kafka)
    }

    pub async fn connect(&self) -> halfpipe::client::Client {
        halfpipe::client::Client::connect(self.native.to_string()).await.unwrap()
    }

    /// The command line, aimed at this broker.
    pub fn command(&self, arguments: &str) -> Command {
        let mut command = Command::new(BINARY);
        command.args(arguments.split_whitespace()).arg("--server").arg(self.native.to_string());
        command
    }

    pub fn data(&self) -> PathBuf {
        self.folder.path().join("data")
    }

    /// Those of all shards with that extension, sorted. One that is removed meanwhile is left out.
    pub fn files(&self, extension: &str) -> Vec<PathBuf> {
        let all = fs::read_dir(self.data()).unwrap().flatten().flat_map(|shard| fs::read_dir(shard.path())).flatten();
        let mut files: Vec<_> = all.flatten().map(|file| file.path()).collect();
        files.retain(|path| path.extension().is_some_and(|found| found == extension));
        files.sort();
        files
    }

    pub fn bytes_in(&self, extension: &str) -> u64 {
        self.files(extension).iter().flat_map(fs::metadata).map(|metadata| metadata.len()).sum()
    }

    pub fn log(&self) -> String {
        fs::read_to_string(self.folder.path().join("stderr")).unwrap()
    }

    /// The lines that contain `text`, once there is one.
    pub fn logged(&self, text: &str) -> Vec<String> {
        lines_with(text, || self.log())
    }

    pub fn proc(&self, name: &str) -> PathBuf {
        format!("/proc/{}/{name}", self.child.id()).into()
    }

    /// A line of /proc/PID/status, such as VmRSS.
    pub fn memory_bytes(&self, name: &str) -> usize {
        let status = fs::read_to_string(self.proc("status")).unwrap();
        let line = status.lines().find(|line| line.starts_with(name)).unwrap();
        line.split_whitespace().nth(1).unwrap().parse::<usize>().unwrap() * 1024
    }

    /// The flushes that the data's device has completed, if it has a write cache and says so.
    pub fn device_flushes(&self) -> Option<u64> {
        let device = rustix::fs::stat(self.data()).unwrap().st_dev;
        let named =
            PathBuf::from(format!("/sys/dev/block/{}:{}", rustix::fs::major(device), rustix::fs::minor(device)));
        let disk = if named.join("partition").exists() { named.join("..") } else { named };
        let read = |name| fs::read_to_string(disk.join(name)).ok();
        // With FUA a write needs no flush, and a stacked device passes its flushes on uncounted.
        let counts =
            read("queue/write_cache")? == "write back\n" && read("queue/fua")? == "0\n" && disk.join("mq").exists();
        read("stat").filter(|_| counts)?.split_whitespace().nth(15)?.parse().ok()
    }
}

impl Drop for Broker {
    fn drop(&mut self) {
        self.stop(Signal::KILL);
        if std::thread::panicking() {
            eprintln!("the broker's log:\n{}", self.log());
        }
    }
}

/// The lines of a log that contain `text`, once there is one.
pub fn lines_with(text: &str, log: impl Fn() -> String) -> Vec<String> {
    wait_for(text, || {
        let lines: Vec<_> = log().lines().filter(|line| line.contains(text)).map(String::from).collect();
        Some(lines).filter(|lines| !lines.is_empty())
    })
}

fn launch(folder: &Path, adjust: impl FnOnce(&mut Command)) -> (Child, [SocketAddr; 3]) {
    let (mut command, output, log) = (serve(&folder.join("data")), folder.join("stdout"), folder.join("stderr"));
    adjust(&mut command);
    command
        .stdout(File::create(&output).unwrap())
        .stderr(File::options().create(true).append(true).open(&log).unwrap());
    let mut child = command.spawn().unwrap();
    let announced = wait_for("ready", || {
        assert!(child.try_wait().unwrap().is_none(), "{}", fs::read_to_string(&log).unwrap());
        fs::read_to_string(&output).unwrap().strip_suffix("\nready\n").map(String::from)
    });
    (child, ["rocketmq", "kafka", "native"].map(|name| listening(&announced, name)))
}

fn listening(announced: &str, name: &str) -> SocketAddr {
    announced.lines().find_map(|line| line.strip_prefix(&format!("listening {name} "))?.parse().ok()).unwrap()
}
