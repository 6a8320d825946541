//! One life of a shard's copy on this node: what its host, its tasks and openraft share.

use std::cell::{Cell, OnceCell, RefCell};
use std::collections::{BTreeMap, VecDeque};
use std::future::poll_fn;
use std::io;
use std::rc::Rc;
use std::task::{Context, Poll};

use openraft::storage::IOFlushed;
use serde::{Deserialize, Serialize};
use tokio::sync::Mutex;

use super::{LogId, Membership, ReplicaId, Seat, SnapshotMeta, Types, Vote, encode_membership, log_id, snapshot_meta};
use crate::cluster::{Settings, tasks};
use crate::model::{Millis, ShardId};
use crate::runtime::Access;
use crate::shard::{self, Shard};
use crate::storage::{FileId, Folder, Kind, LONE_TERM, Slate, StorageError};

/// How soon to try again to make a ballot that the disk had no room for.
const RETRY_AFTER: Millis = 200;

/// A file beside the shard's others.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(in crate::cluster) struct Ballot {
    pub id: ReplicaId,
    pub vote: Option<Vote>,
    /// That of its files. None until it has had a snapshot.
    pub generation: Option<u32>,
}

impl Ballot {
    pub fn blank(id: ReplicaId) -> Self {
        Self { id, vote: None, generation: None }
    }

    pub async fn read(folder: &Folder) -> Result<Self, StorageError> {
        let ballot = postcard::from_bytes(&Slate::open(folder, Access::Read).await?.read().await?);
        ballot.map_err(|_| folder.damaged(FileId::single(Kind::Ballot), 0, "it holds no ballot"))
    }

    async fn write(&self, slate: &Slate) -> Result<(), StorageError> {
        slate.write(&postcard::to_vec(self).expect("it is plain data")).await
    }
}

/// Makes a lone shard the only voter of a new group, and closes it. It may be done again after a crash.
pub async fn found(mut shard: Shard, settings: &Settings, seed: u64, now: Millis) -> Result<(), StorageError> {
    let id = ReplicaId::new(settings.node, seed);
    let listed = settings.peers.iter().filter(|&(&node, _)| shard.id() == ShardId::CATALOG || node == settings.node);
    let seats = listed.map(|(&node, address)| {
        let replica = if node == settings.node { id } else { ReplicaId::placeholder(node) };
        (replica, Seat { address: address.clone(), is_being_removed: false })
    });
    let members = openraft::Membership::new(vec![[id].into()], BTreeMap::from_iter(seats));
    // Any index up to the last would do, as no follower is sent the lone term's entries.
    let members = Membership::new(Some(log_id(LONE_TERM, 0)), members.expect("the voter has a seat"));
    shard.found(LONE_TERM, &encode_membership(&members));
    poll_fn(|cx| match shard.poll_stop(cx, now) {
        Ok(false) => Poll::Pending,
        done => Poll::Ready(done),
    })
    .await?;
    Ballot { id, vote: Some(Vote::new(LONE_TERM, id)), generation: Some(0) }
        .write(&Slate::create(shard.folder()).await?)
        .await
}

pub(in crate::cluster) struct Replica {
    pub id: ReplicaId,
    pub shard_id: ShardId,
    pub folder: Folder,
    pub settings: shard::Settings,
    /// None until it has had a snapshot. It is never borrowed across an await.
    pub shard: RefCell<Option<Shard>>,
    /// It may be on its way to the disk.
    pub ballot: Cell<Ballot>,
    /// Held while the ballot is written, and while a snapshot takes the shard's place.
    pub(super) turn: Mutex<()>,
    slate: OnceCell<Slate>,
    /// As far as Raft has applied. The shard follows when its own disk has the entries.
    pub(super) applied: RefCell<SnapshotMeta>,
    pub(super) purged: Cell<Option<LogId>>,
    /// Each waits for a receipt of the shard's entries.
    pub(super) flushes: RefCell<VecDeque<(u64, IOFlushed<Types>)>>,
    /// Counts the entries with records that have been appended.
    pub proposals: Cell<u64>,
    /// How far the log is to be purged.
    pub last_needless: Cell<u64>,
    /// For each follower that has been sent a snapshot: the entry that it goes on from, and until when that is kept.
    pub promised: RefCell<BTreeMap<ReplicaId, (u64, Millis)>>,
    /// In a file that only a snapshot has read so far. The copy can still vote.
    pub damage: RefCell<Option<StorageError>>,
    /// Its own, or those of its last life.
    pub has_files: Cell<bool>,
    pub(super) is_receiving: Cell<bool>,
    failure: Cell<Option<StorageError>>,
}

impl Replica {
    pub fn new(
        shard_id: ShardId,
        folder: Folder,
        settings: shard::Settings,
        ballot: Ballot,
        shard: Option<Shard>,
    ) -> Rc<Self> {
        let applied = shard.as_ref().map_or_else(SnapshotMeta::default, |shard| {
            snapshot_meta(shard.raft_state(), shard.entries().last_applied().index)
        });
        let purged = shard.as_ref().and_then(Shard::entry_before_first).map(|(term, index)| log_id(term, index));
        Rc::new(Self {
            id: ballot.id,
            shard_id,
            folder,
            settings,
            shard: RefCell::new(shard),
            ballot: Cell::new(ballot),
            turn: Mutex::new(()),
            slate: OnceCell::new(),
            applied: RefCell::new(applied),
            purged: Cell::new(purged),
            flushes: RefCell::default(),
            proposals: Cell::new(0),
            last_needless: Cell::new(0),
            promised: RefCell::default(),
            damage: RefCell::default(),
            has_files: Cell::new(false),
            is_receiving: Cell::new(false),
            failure: Cell::new(None),
        })
    }

    pub fn with_shard<T>(&self, act: impl FnOnce(&mut Shard) -> T) -> Option<T> {
        self.shard.borrow_mut().as_mut().map(act)
    }

    pub fn term(&self) -> u64 {
        self.ballot.get().vote.map_or(0, |vote| vote.leader_id.term)
    }

    /// Whether its latest vote is for itself.
    pub fn is_chosen(&self) -> bool {
        self.ballot.get().vote.is_some_and(|vote| vote.leader_id.voted_for == self.id)
    }

    /// The receipt of the oldest write that Raft waits for.
    pub fn oldest_write(&self) -> Option<u64> {
        self.flushes.borrow().front().map(|(receipt, _)| *receipt)
    }

    pub fn last_purged(&self) -> u64 {
        self.purged.get().map_or(0, |it| it.index)
    }

    /// The members as of the last entry that Raft has applied.
    pub fn membership(&self) -> Membership {
        self.applied.borrow().last_membership.clone()
    }

    /// Polls the shard, and tells Raft what has become durable. An error ends this life.
    pub fn poll(&self, cx: &mut Context<'_>, now: Millis) -> Result<(), StorageError> {
        self.failure.take().map_or(Ok(()), Err)?;
        let polled = self.with_shard(|shard| {
            shard.poll(cx, now)?;
            while let Some((_, flush)) =
                self.flushes.borrow_mut().pop_front_if(|(receipt, _)| shard.is_durable(*receipt))
            {
                flush.io_completed(Ok(()));
            }
            Ok(())
        });
        polled.unwrap_or(Ok(()))
    }

    /// The host hears of it in this turn.
    pub fn fail(&self, error: StorageError) -> io::Error {
        let told = io::Error::other(error.to_string());
        self.failure.set(self.failure.take().or(Some(error)));
        told
    }

    /// A snapshot is most needed when the group is short of a voter already, so this copy must not give up its vote at once.
    pub(super) fn note_damage(&self, error: StorageError) -> io::Error {
        if !error.is_damage() {
            return self.fail(error);
        }
        let told = io::Error::other(error.to_string());
        if self.damage.replace(Some(error)).is_none() {
            tracing::error!("{told}. This copy is replaced as soon as its shard can do without it");
        }
        told
    }

    /// For one that was there. It is written again, as a crash may have come between its two blocks.
    pub async fn open_ballot(&self) -> io::Result<()> {
        let slate = Slate::open(&self.folder, Access::Write).await.map_err(|error| self.fail(error))?;
        self.slate.get_or_init(|| slate);
        self.save_ballot(|_| {}).await
    }

    /// A new copy's first takes the place of its last life's.
    pub async fn save_ballot(&self, change: impl FnOnce(&mut Ballot)) -> io::Result<()> {
        let _turn = self.turn.lock().await;
        self.save_ballot_in_turn(change).await
    }

    pub(super) async fn save_ballot_in_turn(&self, change: impl FnOnce(&mut Ballot)) -> io::Result<()> {
        let mut ballot = self.ballot.get();
        change(&mut ballot);
        self.ballot.set(ballot);
        while self.slate.get().is_none() {
            match Slate::create(&self.folder).await {
                Err(StorageError::Full { .. }) => tasks::sleep(RETRY_AFTER).await,
                created => _ = self.slate.set(created.map_err(|error| self.fail(error))?),
            }
        }
        ballot.write(self.slate.get().expect("it has been made")).await.map_err(|error| self.fail(error))
    }

    /// Those that a snapshot has replaced, or that a broken one has left. A blank copy keeps the files of its last life,
    /// which may be the last to have some messages, unless it has `given_up` those.
    pub async fn remove_old_files(&self, given_up: bool) {
        let own = self.ballot.get().generation;
        let Ok(latest) = self.folder.latest_generation() else { return };
        let kept = own.or(latest.filter(|_| !given_up));
        self.has_files.set(kept.is_some());
        if let Err(error) = self.folder.remove_generations(|number| Some(number) != kept).await {
            self.fail(error);
        }
    }
}
