//! A snapshot's way from a leader to a copy that is blank or far behind.

use std::future::poll_fn;
use std::io;
use std::task::Poll;

use openraft::Snapshot;
use openraft::raft::SnapshotResponse;

use super::{Raft, Replica, ReplicaId, SnapshotMeta, Types, Vote, snapshot_meta};
use crate::cluster::link::Link;
use crate::cluster::tasks;
use crate::model::Millis;
use crate::shard::Shard;
use crate::storage::{Incoming, Manifest, Outgoing, StorageError};

/// What may wait for the connection while the next piece is read.
const AHEAD_BYTES: usize = 512 << 10;
/// A receiver that takes nothing for this long keeps the leader's files no longer.
const STALL_LIMIT: Millis = 20_000;
const TIMES_TO_CATCH_UP: Millis = 3;
const NO_ROOM_PAUSE: Millis = 5000;

/// Seals the shard, once it has applied the entry with that index.
pub(super) async fn prepare(replica: &Replica, index: u64) -> (SnapshotMeta, Outgoing) {
    let take = |shard: &mut Shard| {
        let is_recent = |(_, files): &(_, Outgoing)| files.manifest.sealed.index >= index;
        let taken = shard.take_snapshot().filter(is_recent);
        if taken.is_none() && shard.entries().last_applied().index >= index {
            shard.want_snapshot();
        }
        taken
    };
    let (state, files) = tasks::until(|| replica.with_shard(take)?).await;
    (snapshot_meta(&state, files.manifest.sealed.index), files)
}

/// It is later than the one that Raft has asked for, which does no harm: a follower passes over entries that it has.
pub(super) async fn send(
    replica: &Replica,
    link: &mut Link,
    to: ReplicaId,
    index: u64,
) -> io::Result<SnapshotResponse<Types>> {
    // A receiver that is busy, full or not there must not cost a seal.
    link.receive::<bool>().await?;
    let began = tasks::now();
    // The longer it takes, the more there is to catch up on. Without that log the follower would need another at once.
    let promise = || {
        let until = tasks::now() + STALL_LIMIT + TIMES_TO_CATCH_UP * (tasks::now() - began);
        replica.promised.borrow_mut().insert(to, (index, until));
    };
    promise();
    let (meta, mut files) = link.during(prepare(replica, index)).await;
    link.out.push(&(meta, &*files.manifest));
    while let Some(piece) = link.during(files.next()).await.map_err(|error| replica.note_damage(error))? {
        link.out.push(&piece);
        tasks::within(STALL_LIMIT, link.drain(AHEAD_BYTES)).await.ok_or(io::ErrorKind::TimedOut)??;
        promise();
    }
    drop(files);
    link.receive().await
}

pub(super) async fn receive(replica: &Replica, raft: &Raft, link: &mut Link, vote: Vote, size: u64) -> io::Result<()> {
    if replica.folder.space().is_ok_and(|space| space.free < size + 2 * u64::from(replica.settings.sizes.log_file)) {
        tracing::error!(
            shard = replica.shard_id.0,
            bytes = size,
            "the disk has no room for the snapshot that this copy needs"
        );
        link.during(tasks::sleep(NO_ROOM_PAUSE)).await;
        return Err(io::ErrorKind::StorageFull.into());
    }
    if replica.is_receiving.replace(true) {
        return Err(io::Error::other("another snapshot is on its way"));
    }
    link.out.push(&true);
    let installed = receive_and_install(replica, raft, link, vote).await;
    match &installed {
        Ok(response) => link.out.push(response),
        Err(error) => tracing::warn!(shard = replica.shard_id.0, "a snapshot did not arrive: {error}"),
    }
    link.during(replica.remove_old_files(false)).await;
    replica.is_receiving.set(false);
    installed.map(drop)
}

async fn receive_and_install(
    replica: &Replica,
    raft: &Raft,
    link: &mut Link,
    vote: Vote,
) -> io::Result<SnapshotResponse<Types>> {
    let (meta, manifest): (SnapshotMeta, Manifest) = link.receive().await?;
    let failed = |error| match error {
        StorageError::Full { .. } => io::Error::other(error),
        error => replica.fail(error),
    };
    let (generation, mut files) = Received::begin(replica, manifest).map_err(failed)?;
    while !files.is_whole() {
        let piece = link.receive().await?;
        link.during(files.push(piece)).await.map_err(failed)?;
    }
    let received = link.during(Received::open(replica, generation, files)).await.map_err(failed)?;
    let snapshot = Snapshot { meta, snapshot: Some(Box::new(received)) };
    link.during(raft.install_full_snapshot(vote, snapshot)).await.map_err(io::Error::other)
}

/// A shard that is open on a new generation of files, which does not count yet.
pub(in crate::cluster) struct Received {
    generation: u32,
    shard: Shard,
}

impl Received {
    pub(super) fn begin(replica: &Replica, manifest: Manifest) -> Result<(u32, Incoming), StorageError> {
        let generation = replica.folder.generations(|_| true)?.pop().unwrap_or(0) + 1;
        Ok((generation, Incoming::new(replica.folder.generation(generation), manifest)))
    }

    pub(super) async fn open(replica: &Replica, generation: u32, files: Incoming) -> Result<Self, StorageError> {
        files.finish().await?;
        let shard = Shard::recover_replica(replica.shard_id, replica.folder.generation(generation), replica.settings);
        Ok(Self { generation, shard: shard.await? })
    }

    pub(super) async fn install(self, replica: &Replica, meta: &SnapshotMeta) -> io::Result<()> {
        let (Self { generation, mut shard }, _turn) = (self, replica.turn.lock().await);
        // Raft has cut off those that contradict the snapshot. The leader may count on the others.
        let later = meta.last_log_id.map_or(0, |last| last.index + 1)..u64::MAX;
        if let Some(reading) = replica.with_shard(|old| old.read_entries(later, usize::MAX)) {
            reading.await.map_err(|error| replica.fail(error))?.into_iter().for_each(|entry| shard.append_entry(entry));
        }
        let written = poll_fn(|cx| match shard.poll(cx, shard.time()) {
            Ok(()) if !shard.is_durable(shard.entries().receipt()) => Poll::Pending,
            done => Poll::Ready(done),
        });
        written.await.map_err(|error| replica.fail(error))?;
        replica.save_ballot_in_turn(|ballot| ballot.generation = Some(generation)).await?;
        shard.announce_users();
        replica.shard.replace(Some(shard));
        replica.applied.replace(meta.clone());
        replica.flushes.take().into_iter().for_each(|(_, flush)| flush.io_completed(Ok(())));
        tracing::info!(shard = replica.shard_id.0, "took a snapshot from the leader");
        Ok(())
    }
}
