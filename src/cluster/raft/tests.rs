//! openraft's own suite for storage, on shards with a fake disk.

use std::io;
use std::rc::Rc;
use std::task::{Context, Waker};

use futures_util::{FutureExt, Stream};
use openraft::storage::{EntryResponder, RaftStateMachine};
use openraft::testing::log::{StoreBuilder, Suite};
use openraft::type_config::alias::SnapshotOf;
use openraft::{RaftSnapshotBuilder, Snapshot};

use super::transfer::{self, Received};
use super::*;
use crate::cluster::tasks::{self, Tasks};
use crate::model::ShardId;
use crate::runtime::fake_disk::FakeDisk;
use crate::shard::tests::START;
use crate::shard::{Settings, Shard};
use crate::storage::{Folder, Manifest, Sizes};

/// So small that the suite's entries fill several files.
const SIZES: Sizes = Sizes { log_file: 32 << 10, segment: 1 << 20, block: 4 << 10, cache: 1 << 20 };
const SETTINGS: Settings = Settings { sizes: SIZES, ..crate::shard::tests::SETTINGS };

impl From<u64> for ReplicaId {
    fn from(number: u64) -> Self {
        Self(number)
    }
}

/// The suite hands a snapshot from one state machine straight to another, so this one's carries it there.
#[derive(Clone)]
struct Machine(Storage);

impl RaftStateMachine<Types> for Machine {
    type SnapshotData = Rc<Replica>;
    type SnapshotBuilder = Self;

    async fn applied_state(&mut self) -> io::Result<(Option<LogId>, Membership)> {
        self.0.applied_state().await
    }

    async fn apply<S: Stream<Item = io::Result<EntryResponder<Types>>> + Unpin>(
        &mut self,
        entries: S,
    ) -> io::Result<()> {
        self.0.apply(entries).await
    }

    async fn get_snapshot_builder(&mut self) -> Self {
        self.clone()
    }

    async fn install_snapshot(&mut self, meta: &SnapshotMeta, sender: Rc<Replica>) -> io::Result<()> {
        let (receiver, (_, mut outgoing)) = (self.0.0.clone(), transfer::prepare(&sender, 0).await);
        let (generation, mut incoming) = Received::begin(&receiver, Manifest::clone(&outgoing.manifest)).unwrap();
        while let Some(piece) = outgoing.next().await.unwrap() {
            incoming.push(piece).await.unwrap();
        }
        let received = Received::open(&receiver, generation, incoming).await.unwrap();
        self.0.install_snapshot(meta, Some(Box::new(received))).await
    }

    async fn get_current_snapshot(&mut self) -> io::Result<Option<SnapshotOf<Types, Rc<Replica>>>> {
        Ok(self.0.get_current_snapshot().await?.map(|it| Snapshot { meta: it.meta, snapshot: self.0.0.clone() }))
    }
}

impl RaftSnapshotBuilder<Types> for Machine {
    type SnapshotData = Rc<Replica>;

    async fn build_snapshot(&mut self) -> io::Result<SnapshotOf<Types, Rc<Replica>>> {
        Ok(Snapshot { meta: self.0.build_snapshot().await?.meta, snapshot: self.0.0.clone() })
    }
}

struct Builder;

impl StoreBuilder<Types, Storage, Machine> for Builder {
    async fn build(&self) -> Result<((), Storage, Machine), openraft::StorageError<Types>> {
        let folder = Folder::new(Rc::new(FakeDisk::default()), 7);
        Shard::create(ShardId(0), folder.clone(), SETTINGS, START).await.unwrap();
        let shard = Shard::recover_replica(ShardId(0), folder.clone(), SETTINGS).await.unwrap();
        let ballot = Ballot { generation: Some(0), ..Ballot::blank(0.into()) };
        let storage = Storage(Replica::new(ShardId(0), folder, SETTINGS, ballot, Some(shard)));
        let replica = Rc::downgrade(&storage.0);
        tasks::spawn(async move {
            while let Some(replica) = replica.upgrade() {
                replica.poll(&mut Context::from_waker(Waker::noop()), tasks::now()).unwrap();
                drop(replica);
                tasks::sleep(1).await;
            }
        });
        Ok(((), storage.clone(), Machine(storage)))
    }
}

#[test]
fn the_adapter_passes_openrafts_suite() {
    let (mut tasks, (suite, mut result)) = (Tasks::new(0), futures_channel::oneshot::channel());
    tasks.spawn(Suite::test_all(Builder).map(|passed| suite.send(passed).unwrap()));
    let passed = (START..START + 100_000).find_map(|now| {
        tasks.poll(&mut Context::from_waker(Waker::noop()), now);
        result.try_recv().unwrap()
    });
    passed.expect("it waits for something").unwrap();
}

#[test]
fn a_ballot_and_the_replicas_have_the_bytes_that_are_stored() {
    let id = ReplicaId::new(NodeId(3), 0x0102_0304_0506_0708);
    let ballot = Ballot { id, vote: Some(Vote::new_committed(5, id)), generation: Some(2) };
    assert_eq!(const_hex::encode(postcard::to_vec(&ballot).unwrap()), "878a9098a0a0c001010501878a9098a0a0c001010102");
    let seats = std::collections::BTreeMap::from([(id, Seat { address: "a:1".to_owned(), is_being_removed: true })]);
    let members = Membership::new(Some(log_id(5, 9)), openraft::Membership::new(vec![[id].into()], seats).unwrap());
    assert_eq!(
        const_hex::encode(encode_membership(&members)),
        "0105090101878a9098a0a0c00101878a9098a0a0c00103613a3101"
    );
}
