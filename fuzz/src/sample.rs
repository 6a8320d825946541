//! The files of a broker that has some of everything, and the questions that read it all back.

use std::sync::LazyLock;

use halfpipe::runtime::fake_disk::{FakeDisk, finish};
use halfpipe::runtime::{Access, Disk};
use halfpipe::storage::StorageError;
use halfpipe::wire::{self, Builder, Kind};

use crate::broker::{Broker, Disks, SHARDS};
use crate::connection::Connection;
use crate::native::{self, frame_of};

/// The second is compacted. Each has a partition on each shard.
const TOPICS: [&str; 2] = ["orders", "prices"];
/// Damage to all of a log's last frames looks like a torn write. So this many at the end hold nothing that is read.
pub const SPARE_FRAMES: u64 = 8;

pub static FILES: LazyLock<Vec<File>> = LazyLock::new(|| {
    let disks = fill().unwrap();
    let of_shard = |(shard, disk): (usize, &FakeDisk)| -> Vec<_> {
        disk.list().unwrap().into_iter().map(|name| File::read(disk, shard, name)).collect()
    };
    disks.iter().enumerate().flat_map(of_shard).collect()
});

#[derive(Clone)]
pub struct File {
    pub shard: usize,
    pub name: String,
    pub size: usize,
    /// Without the zeros at the end, which are most of a log.
    pub bytes: Vec<u8>,
}

impl File {
    fn read(disk: &FakeDisk, shard: usize, name: String) -> Self {
        let file = finish(disk.open(&name, Access::Read)).unwrap();
        let bytes = finish(file.read(0, file.size() as usize)).unwrap();
        let used = bytes.iter().rposition(|&byte| byte != 0).map_or(0, |last| last + 1);
        Self { shard, name, size: bytes.len(), bytes: bytes[..used].to_vec() }
    }
}

pub fn disks_with(files: &[File]) -> Disks {
    let disks = Disks::default();
    for File { shard, name, size, bytes } in files {
        let file = finish(disks[*shard].create(name, *size as u64)).unwrap();
        if !bytes.is_empty() {
            finish(file.write(0, bytes)).unwrap();
        }
        finish(file.truncate(*size as u64)).unwrap();
    }
    disks
}

fn fill() -> Result<Disks, StorageError> {
    let broker = Broker::default();
    let mut connection = Connection::greeted(&broker, 1);
    let mut ask = |request| {
        connection.input.extend::<Vec<u8>>(request);
        connection.exchange(&broker).map(|replies| native::read_replies(&replies))
    };
    for (name, compact) in TOPICS.into_iter().zip([false, true]).chain([("spare", false)]) {
        let b = &mut Builder::new();
        let retention = wire::Retention::create(b, &wire::RetentionArgs { compact, ..Default::default() });
        let (name, partitions) = (Some(b.create_string(name)), Some(SHARDS.into()));
        ask(frame_of!(
            b,
            0,
            GetTopic,
            GetTopicArgs { name: name, create_partitions: partitions, retention: Some(retention) }
        ))?;
    }
    for id in 1..=44 {
        // Plain, left open, committed, and delayed for a day.
        let (is_half, delay) = (matches!(id % 7, 1 | 2), if id % 7 == 3 { 86_400_000 } else { 0 });
        let txns = ask(send(id, TOPICS[id as usize / 2 % 2], is_half, delay))?;
        let b = &mut Builder::new();
        let (group, topic) = (Some(b.create_string("shop")), Some(b.create_string(TOPICS[0])));
        if id % 7 == 2 {
            let txn = &txns[0].into();
            ask(frame_of!(b, 0, Decide, DecideArgs { txn: Some(txn), verdict: wire::Verdict::Commit, group: group }))?;
        } else if id % 7 == 4 {
            ask(frame_of!(b, 0, CommitOffset, CommitOffsetArgs { group: group, topic: topic, offset: id }))?;
        }
        // Long enough for a checkpoint, so that the rest is only in the log.
        if id == 36 {
            broker.wait(700_000)?;
        }
    }
    (100..100 + SPARE_FRAMES * u64::from(SHARDS)).try_for_each(|id| ask(send(id, "spare", false, 0)).map(drop))?;
    drop(connection);
    Ok(broker.into_disks())
}

fn send(id: u64, topic: &str, half: bool, delay_ms: u64) -> Vec<u8> {
    let b = &mut Builder::new();
    let [topic, key, tag, group] = [topic, &format!("key{}", id % 5), ["a", "b", "c"][id as usize % 3], "shop"]
        .map(|text| Some(b.create_string(text)));
    let (body, partition) = (Some(b.create_vector(&[id as u8; 40])), Some(id as u32 % u32::from(SHARDS)));
    let args = wire::MessageArgs { topic, key, tag, body, partition, delay_ms, ..Default::default() };
    let message = wire::Message::create(b, &args);
    frame_of!(b, id, Send, SendArgs { group: group, half: half, messages: Some(b.create_vector(&[message])) })
}

/// Recovers, and gives `take` the answer to one question after another.
pub fn read_back(files: &[File], mut take: impl FnMut(Vec<String>)) -> Result<(), StorageError> {
    let broker = Broker::recover(disks_with(files))?;
    let mut connection = Connection::greeted(&broker, 2);
    for question in questions() {
        connection.input.extend(question);
        take(native::tables(&connection.exchange(&broker)?).flat_map(facts).collect());
    }
    Ok(())
}

#[rustfmt::skip]
fn questions() -> Vec<Vec<u8>> {
    let ask = |choice, topic, shard: u16| {
        let (b, partition) = (&mut Builder::new(), shard.into());
        let [topic, group, key, tag] = [topic, "shop", "key1", "a"].map(|text| Some(b.create_string(text)));
        match choice {
            0 | 1 => frame_of!(b, 1, Subscribe, SubscribeArgs {
                topic: topic, partition: partition, tags: tag.filter(|_| choice == 1), credit: u32::MAX,
            }),
            2 => frame_of!(b, 1, FindMessages, FindMessagesArgs { shard: shard, topic: topic, label: key }),
            3 => frame_of!(b, 1, ListTransactions, ListTransactionsArgs { shard: shard, topic: topic }),
            4 => frame_of!(b, 1, ListTransactions, ListTransactionsArgs {
                shard: shard, topic: topic, state: Some(wire::TxnState::Delayed),
            }),
            _ => frame_of!(b, 1, GetOffset, GetOffsetArgs {
                topic: topic, partition: partition, position: wire::Position::Committed, group: group,
            }),
        }
    };
    let places = || TOPICS.into_iter().flat_map(|topic| (0..SHARDS).map(move |shard| (topic, shard)));
    (0..6).flat_map(|choice| places().map(move |(topic, shard)| ask(choice, topic, shard))).collect()
}

/// Leaves out what may differ from one start to the next: the clock, and how messages are dealt into deliveries.
fn facts((kind, table): (Kind, &[u8])) -> Vec<String> {
    let message = |it: wire::Message<'_>| {
        let body = it.body().map(|body| body.bytes().escape_ascii().to_string());
        format!("{:?}", (it.offset(), it.time(), it.key(), it.tag(), body))
    };
    match kind {
        Kind::Delivery => {
            wire::read::<wire::Delivery<'_>>(kind, table).unwrap().messages().iter().map(message).collect()
        }
        Kind::Found => wire::read::<wire::Found<'_>>(kind, table).unwrap().messages().iter().map(message).collect(),
        Kind::Transactions => {
            let txns = wire::read::<wire::Transactions<'_>>(kind, table).unwrap().transactions().iter();
            txns.map(|it| format!("{:?}", (it.txn(), it.state(), it.messages().map(|all| message(all.get(0))))))
                .collect()
        }
        _ => vec![format!("{kind:?} {}", table.escape_ascii())],
    }
}
