//! `verify`, `salvage` and `backup`.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use halfpipe::client::{Error, Message, Outcome, TxnId};
use rustix::process::Signal;
use serde_json::Value;

use crate::retention::{SMALL, body, send_numbered};
use crate::start_up::failure;
use crate::support::Broker;
use crate::support::commands::output;
use crate::support::native::{open_transactions, read_all, text, until};
use crate::support::process::{BINARY, scratch, serve};

const SENT: usize = 1200;

fn tool(name: &str, paths: &[&Path]) -> Command {
    let mut command = Command::new(BINARY);
    command.arg(name).args(paths);
    command
}

fn report(name: &str, paths: &[&Path], status: i32) -> Vec<Value> {
    let (found, out, errors) = output(tool(name, paths).arg("--json"), b"");
    assert_eq!(found, Some(status), "{out}{errors}");
    out.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

fn lost_offsets(report: &[Value]) -> BTreeSet<usize> {
    let messages = report.iter().filter(|line| line["lost"] == "messages");
    let offset = |line: &Value, name: &str| line[name].as_u64().unwrap() as usize;
    messages.flat_map(|line| offset(line, "first_offset")..=offset(line, "last_offset")).collect()
}

fn contents(folder: &Path) -> BTreeMap<PathBuf, u32> {
    let files = fs::read_dir(folder.join("shard-000")).unwrap().map(|file| file.unwrap().path());
    files
        .filter(|path| !path.ends_with("reserve"))
        .map(|path| (path.clone(), crc32c::crc32c(&fs::read(path).unwrap())))
        .collect()
}

/// Flips a bit of the first place in these files that has the text, and returns the file and the place.
fn damage(files: &[PathBuf], text: &str) -> (PathBuf, u64) {
    let find =
        |path: &PathBuf| Some((path.clone(), memchr::memmem::find(&fs::read(path).unwrap(), text.as_bytes())? as u64));
    let (path, at) = files.iter().find_map(find).unwrap();
    flip(&path, at);
    (path, at)
}

fn flip(path: &Path, at: u64) {
    let (file, mut byte) = (fs::File::options().read(true).write(true).open(path).unwrap(), [0]);
    file.read_exact_at(&mut byte, at).unwrap();
    file.write_all_at(&[byte[0] ^ 1], at).and_then(|()| file.sync_all()).unwrap();
}

/// A stopped broker with sealed messages, an old pending one, and two messages that are only in the log.
async fn stopped_broker() -> (Broker, TxnId) {
    let mut broker = Broker::start(&format!("{SMALL} --shards 1"));
    let client = broker.connect().await;
    let pending = client.producer("shop").begin(&[Message::new("t", "old and pending").with_partition(0)]).await;
    send_numbered(&client, "t", 0..SENT - 2).await;
    until("segments", async || broker.files("messages").len() > 4 && !broker.files("checkpoint").is_empty()).await;
    // This one seals nothing more, and removes what the first left unfinished.
    broker.restart_in_place("");
    send_numbered(&client, "t", SENT - 2..SENT - 1).await;
    send_numbered(&client, "t", SENT - 1..SENT).await;
    until("one checkpoint", async || broker.files("checkpoint").len() == 1 && broker.files("copy").len() == 1).await;
    assert!(broker.stop(Signal::TERM).success());
    (broker, pending.unwrap().id())
}

/// Salvages, and checks that all but what it reported is served as it was. Returns the report.
async fn salvage(broker: &Broker, new: &Path) -> (Vec<Value>, Broker) {
    let (before, found) = (contents(&broker.data()), report("verify", &[&broker.data()], 1));
    let given_up = report("salvage", &[&broker.data(), new], 0);
    assert!(contents(&broker.data()) == before, "the original has changed");
    assert_eq!(found[..found.len() - 1], given_up[..given_up.len() - 1]);
    report("verify", &[new], 0);
    let (salvaged, lost) = (Broker::start_on(new, ""), lost_offsets(&given_up));
    let left = read_all(&salvaged.connect().await, "t").await;
    let logged = given_up.iter().filter(|line| line["lost"] == "log").count() * 2;
    let expected = (0..SENT - logged).filter(|offset| !lost.contains(offset)).map(|offset| (offset, body(offset)));
    assert!(left.iter().map(|it| (it.offset as usize, text(it))).eq(expected), "{given_up:?}");
    (given_up, salvaged)
}

#[tokio::test]
async fn a_damaged_block_is_named_with_its_offsets_never_served_and_all_that_salvage_gives_up() {
    let ((mut broker, _), folder) = (stopped_broker().await, scratch());
    assert!(output(&mut tool("verify", &[&broker.data()]), b"").1.ends_with("is whole.\n"));
    let (path, at) = damage(&broker.files("messages"), &body(300));
    let (found, salvaged) = salvage(&broker, folder.path()).await;
    let (position, lost) = (found[0]["position"].as_u64().unwrap(), lost_offsets(&found));
    assert!(found[0]["file"] == *path.to_str().unwrap() && (position..position + 65_536).contains(&at));
    assert!(lost.contains(&300) && lost.len() < 70 && found[1]["topic"] == "t");
    assert_eq!(salvaged.connect().await.find("t", "key-5").await.unwrap().messages.len(), 1);

    broker.restart("");
    let consumed = output(&mut broker.command("consume t --from-beginning --until-end --tags none"), b"");
    assert_eq!(consumed.0, Some(0), "a filter reads no block without its tag");
    let mut client = broker.client();
    client.post(11, &crate::support::remoting::pull_fields("t", 0, 300, 0), &[]);
    assert!(client.read().is_err() && broker.exit_status().code() == Some(1));
    assert!(
        broker.log().contains(&format!("is damaged at byte {position}")) && broker.log().contains("halfpipe verify")
    );
}

#[tokio::test]
async fn a_missing_or_cut_segment_costs_only_its_own_messages() {
    let ((broker, _), folder) = (stopped_broker().await, scratch());
    let files = broker.files("messages");
    fs::remove_file(&files[1]).unwrap();
    fs::File::options().write(true).open(&files[3]).unwrap().set_len(80_000).unwrap();
    assert!(failure(&mut serve(&broker.data()), 1).contains(&format!("{} is missing", files[1].display())));
    let (found, _) = salvage(&broker, folder.path()).await;
    assert!((100..SENT / 2).contains(&lost_offsets(&found).len()));
}

#[tokio::test]
async fn damage_to_an_index_the_manifest_or_one_file_of_the_checkpoint_costs_no_message() {
    let (broker, pending) = stopped_broker().await;
    let files = ["messages", "checkpoint", "copy"].map(|extension| broker.files(extension).remove(0));
    for path in files.into_iter().chain([broker.data().join("shard-000/manifest")]) {
        let (folder, at) = (scratch(), fs::metadata(&path).unwrap().len() - 20);
        flip(&path, at);
        let (found, salvaged) = salvage(&broker, folder.path()).await;
        assert!(found[0]["file"] == *path.to_str().unwrap() && lost_offsets(&found).is_empty());
        assert_eq!(open_transactions(&salvaged.connect().await).await[0].id, pending);
        flip(&path, at);
    }
}

#[tokio::test]
async fn a_transaction_whose_body_is_damaged_is_named_and_cannot_be_committed() {
    let ((broker, pending), folder) = (stopped_broker().await, scratch());
    damage(&broker.files("held"), "old and pending");
    let (found, salvaged) = salvage(&broker, folder.path()).await;
    assert!(found[1]["lost"] == "transaction" && found[1]["id"] == *pending.to_string());
    let committed = salvaged.connect().await.settle(pending, Outcome::Committed).await;
    assert!(matches!(committed, Err(Error::Conflict(Outcome::RolledBack))));
}

#[tokio::test]
async fn behind_damage_in_the_log_the_readable_messages_are_listed_and_no_offset_or_id_is_given_again() {
    let ((broker, pending), folder) = (stopped_broker().await, scratch());
    damage(&broker.files("log"), &body(SENT - 2));
    let (found, salvaged) = salvage(&broker, folder.path()).await;
    assert!(found[1]["lost"] == "log" && found[2]["lost"] == "logged" && found[2]["body"] == *body(SENT - 1));
    let client = salvaged.connect().await;
    client.settle(pending, Outcome::Committed).await.unwrap();
    assert!(read_all(&client, "t").await.last().unwrap().offset >= SENT as u64);
}

#[tokio::test]
async fn the_tools_refuse_a_running_foreign_or_newer_directory_and_a_target_that_is_not_empty() {
    let (mut broker, folder) = (Broker::start(""), scratch());
    let (data, new) = (broker.data(), folder.path().join("new"));
    for (name, paths, cause) in [
        ("verify", &[&*data][..], "a broker is running"),
        ("salvage", &[&data, &new], "a broker is running"),
        ("backup", &[&data, &data], "not empty"),
        ("verify", &[folder.path()], "identity.toml"),
        ("backup", &[folder.path(), &new], "identity.toml"),
    ] {
        let message = failure(&mut tool(name, paths), 1);
        assert!(message.contains(cause), "{message}");
    }
    assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 0);
    broker.stop(Signal::TERM);
    // A backup that has failed must not pass for an empty broker, or for a whole one.
    fs::remove_file(data.join("shard-002/0000000000.log")).unwrap();
    assert!(failure(&mut tool("backup", &[&data, &new]), 1).contains("is unfinished"));
    assert!(failure(&mut serve(&new), 1).contains("but no identity.toml"));
    let identity = fs::read_to_string(data.join("identity.toml")).unwrap();
    fs::write(data.join("identity.toml"), identity.replace("format = 2", "format = 9")).unwrap();
    assert!(failure(&mut tool("verify", &[&data]), 1).contains("it has format 9"));
}

#[tokio::test]
async fn a_backup_under_load_has_all_that_was_acknowledged_and_each_transaction_whole_or_not_at_all() {
    let (broker, folder) = (Broker::start(SMALL), scratch());
    let (client, committed) = (broker.connect().await, std::cell::RefCell::new(BTreeSet::new()));
    let (producer, is_done) = (client.producer("shop"), std::cell::Cell::new(false));
    let load = futures_util::future::join_all((0..8).map(async |sender| {
        for number in (sender..).step_by(8).take_while(|_| !is_done.get()) {
            let parts =
                [0, 1, 2].map(|part| Message::new("t", body(number)).with_partition((number as u32 + part) % 4));
            producer.begin(&parts).await.unwrap().commit().await.unwrap();
            committed.borrow_mut().insert(body(number));
        }
    }));
    let backups = async {
        let mut taken = Vec::new();
        for round in 1..=3 {
            until("some load", async || committed.borrow().len() > 200 * round).await;
            let (before, data, path) =
                (committed.borrow().clone(), broker.data(), folder.path().join(round.to_string()));
            taken.push((before, path.clone()));
            tokio::task::spawn_blocking(move || report("backup", &[&data, &path], 0)).await.unwrap();
        }
        is_done.set(true);
        taken
    };
    for (before, path) in tokio::join!(load, backups).1 {
        report("verify", &[&path], 0);
        let (restored, mut counts) = (Broker::start_on(&path, ""), BTreeMap::<_, usize>::new());
        let client = restored.connect().await;
        for open in open_transactions(&client).await {
            client.settle(open.id, Outcome::RolledBack).await.unwrap();
        }
        until("whole transactions", async || {
            counts.clear();
            read_all(&client, "t").await.iter().for_each(|it| *counts.entry(text(it)).or_default() += 1);
            counts.values().all(|&count| count == 3)
        })
        .await;
        assert!(before.iter().all(|body| counts.contains_key(body)));
    }
}
