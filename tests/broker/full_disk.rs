use std::io::{BufRead, BufReader, Write};
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};

use halfpipe::client::{Client, ErrorCode, Message, Transaction};

use crate::support::native::{read_all, until};
use crate::support::process::scratch;
use crate::support::remoting::send_fields;
use crate::support::{Broker, commands};

/// A file system of 128 MiB. It is mounted in a namespace of its own, so it needs no privilege and leaves nothing behind.
struct SmallDisk {
    path: PathBuf,
    keeper: Child,
    _folder: tempfile::TempDir,
}

impl SmallDisk {
    fn mount() -> Option<Self> {
        let (folder, script) = (scratch(), "mount -t tmpfs -o size=128m none \"$0\" && echo mounted && exec cat");
        let mut command = Command::new("unshare");
        command.args(["-rm", "sh", "-c", script]).arg(folder.path()).stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut keeper = command.spawn().ok()?;
        let said = BufReader::new(keeper.stdout.take()?).lines().next();
        let path = format!("/proc/{}/root{}", keeper.id(), folder.path().display()).into();
        let disk = Self { path, keeper, _folder: folder };
        said.map(|_| disk).or_else(|| {
            eprintln!("this machine allows no user namespaces, so a full disk is tested in the simulator only");
            None
        })
    }
}

impl Drop for SmallDisk {
    fn drop(&mut self) {
        drop(self.keeper.stdin.take());
        self.keeper.wait().unwrap();
    }
}

async fn send(client: &Client, topic: &str) -> bool {
    match client.producer("shop").send(&Message::new(topic, vec![7; 200_000])).await {
        Ok(_) => true,
        Err(error) if error.code() == Some(ErrorCode::DiskFull) && error.to_string().contains("disk is full") => false,
        Err(error) => panic!("{error}"),
    }
}

async fn begin_many(client: &Client, count: usize) -> Vec<Transaction> {
    let (producer, message) = (client.producer("shop"), [Message::new("orders", "order")]);
    futures_util::future::try_join_all((0..count).map(|_| producer.begin(&message))).await.unwrap()
}

#[tokio::test]
async fn on_a_disk_that_it_has_filled_all_but_sends_go_on_and_a_deletion_lets_them_resume() {
    let Some(disk) = SmallDisk::mount() else { return };
    let mut broker = Broker::start_on(&disk.path, "--shards 1");
    let client = broker.connect().await;
    let (open, mut sent) = (begin_many(&client, 100).await, 0);
    while send(&client, "bulk").await {
        sent += 1;
    }
    assert!(sent > 200, "only {sent} fitted");
    broker.logged("the disk is full");
    let refused = broker.client().call(310, &send_fields("orders", 0, &[]), b"body");
    assert_eq!(refused.code, 14);

    broker.restart_in_place("");
    for transaction in open {
        transaction.commit().await.unwrap();
    }
    assert_eq!((read_all(&client, "orders").await.len(), read_all(&client, "bulk").await.len()), (100, sent));
    commands::run(&broker, "topic delete bulk");
    until("sends to resume", async || send(&client, "orders").await).await;
}

#[tokio::test]
async fn on_a_disk_that_something_else_has_filled_decisions_outlast_the_log_files() {
    let Some(disk) = SmallDisk::mount() else { return };
    std::fs::create_dir(disk.path.join("data")).unwrap();
    let broker = Broker::start_on(&disk.path.join("data"), "--shards 1");
    let client = broker.connect().await;
    // One at a time, each takes a block of the log: more than the files that it has.
    let open = begin_many(&client, 8000).await;
    let mut filler = std::fs::File::create(disk.path.join("filler")).unwrap();
    while filler.write_all(&[1; 4096]).is_ok() {}
    until("sends to be refused", async || !send(&client, "other").await).await;
    for transaction in open {
        transaction.commit().await.unwrap();
    }
    assert_eq!(read_all(&client, "orders").await.len(), 8000);
    assert!(!send(&client, "other").await);
    filler.set_len(0).unwrap();
    until("sends to resume", async || send(&client, "other").await).await;
    broker.logged("has room again");
}
