//! A shard as openraft's log and state machine.
//!
//! Applying only tells the shard how far its entries are committed. A snapshot only names the last of them: the files for it
//! are made when it is sent.

use std::fmt::Debug;
use std::io;
use std::ops::{Bound, Range, RangeBounds, RangeInclusive};
use std::rc::Rc;

use futures_util::{Stream, TryStreamExt};
use openraft::storage::{EntryResponder, IOFlushed, RaftLogStorage, RaftStateMachine};
use openraft::type_config::alias::SnapshotOf;
use openraft::{EntryPayload, LogState, RaftLogReader, RaftSnapshotBuilder, Snapshot};

use super::transfer::Received;
use super::{Entry, LogId, Membership, Replica, SnapshotMeta, Types, Vote, from_stored, log_id, to_stored};
use crate::cluster::tasks;

/// For one request to a follower.
const READ_BYTES: usize = 1 << 20;

/// None for one that is to be sent.
pub(super) type SnapshotData = Option<Box<Received>>;

#[derive(Clone)]
pub(in crate::cluster) struct Storage(pub Rc<Replica>);

impl Storage {
    async fn read(&self, wanted: Range<u64>, most_bytes: usize) -> io::Result<Vec<Entry>> {
        let Some(reading) = self.0.with_shard(|shard| shard.read_entries(wanted, most_bytes)) else {
            return Ok(Vec::new());
        };
        Ok(reading.await.map_err(|error| self.0.fail(error))?.into_iter().map(from_stored).collect())
    }

    pub(super) fn id_of(&self, index: u64) -> Option<LogId> {
        Some(log_id(self.0.with_shard(|shard| shard.entries().term_of(index))??, index))
    }

    fn snapshot(&self) -> SnapshotOf<Types, SnapshotData> {
        Snapshot { meta: self.0.applied.borrow().clone(), snapshot: None }
    }
}

impl RaftLogReader<Types> for Storage {
    async fn try_get_log_entries<R: RangeBounds<u64> + Clone + Debug>(&mut self, range: R) -> io::Result<Vec<Entry>> {
        let start = match range.start_bound() {
            Bound::Included(&first) => first,
            Bound::Excluded(before) => before + 1,
            Bound::Unbounded => 0,
        };
        let end = match range.end_bound() {
            Bound::Included(last) => last + 1,
            Bound::Excluded(&end) => end,
            Bound::Unbounded => u64::MAX,
        };
        self.read(start..end, usize::MAX).await
    }

    async fn limited_get_log_entries(&mut self, start: u64, end: u64) -> io::Result<Vec<Entry>> {
        self.read(start..end, READ_BYTES).await
    }

    async fn read_vote(&mut self) -> io::Result<Option<Vote>> {
        Ok(self.0.ballot.get().vote)
    }

    /// The last of each term.
    async fn get_key_log_ids(&mut self, range: RangeInclusive<LogId>) -> io::Result<Vec<LogId>> {
        let mut ids =
            Vec::from_iter((range.start().index..=range.end().index).rev().filter_map(|index| self.id_of(index)));
        ids.dedup_by_key(|id| id.leader_id.term);
        ids.reverse();
        Ok(ids)
    }
}

impl RaftLogStorage<Types> for Storage {
    type LogReader = Self;

    async fn get_log_state(&mut self) -> io::Result<LogState<Types>> {
        let (range, last_purged_log_id) = (self.0.with_shard(|shard| shard.entries().range()), self.0.purged.get());
        let last_log_id = range.flatten().and_then(|range| self.id_of(range.end - 1)).or(last_purged_log_id);
        Ok(LogState { last_purged_log_id, last_log_id })
    }

    async fn get_log_reader(&mut self) -> Self {
        self.clone()
    }

    async fn save_vote(&mut self, vote: &Vote) -> io::Result<()> {
        // A vote must not be durable before the entries that it was weighed against.
        tasks::until(|| self.0.flushes.borrow().is_empty().then_some(())).await;
        self.0.save_ballot(|ballot| ballot.vote = Some(*vote)).await
    }

    async fn append<I: IntoIterator<Item = Entry>>(&mut self, entries: I, flush: IOFlushed<Types>) -> io::Result<()> {
        let (replica, _turn) = (&self.0, self.0.turn.lock().await);
        let receipt = replica.with_shard(|shard| {
            for entry in entries {
                replica.proposals.update(|count| count + u64::from(matches!(entry.payload, EntryPayload::Normal(_))));
                shard.append_entry(to_stored(entry, shard.entries().last_time()));
            }
            shard.entries().receipt()
        });
        let receipt = receipt.expect("no log has a first entry to send to a blank copy");
        replica.flushes.borrow_mut().push_back((receipt, flush));
        Ok(())
    }

    /// It need not be durable: entries that come back in a crash are cut off again.
    async fn truncate_after(&mut self, last: Option<LogId>) -> io::Result<()> {
        let _turn = self.0.turn.lock().await;
        self.0.with_shard(|shard| shard.truncate_entries(last.map_or(0, |last| last.index + 1)));
        Ok(())
    }

    async fn purge(&mut self, to: LogId) -> io::Result<()> {
        self.0.with_shard(|shard| shard.purge_entries(to.index));
        self.0.purged.set(Some(to));
        Ok(())
    }
}

impl RaftStateMachine<Types> for Storage {
    type SnapshotData = SnapshotData;
    type SnapshotBuilder = Self;

    async fn applied_state(&mut self) -> io::Result<(Option<LogId>, Membership)> {
        Ok((self.0.applied.borrow().last_log_id, self.0.membership()))
    }

    async fn apply<S>(&mut self, mut entries: S) -> io::Result<()>
    where
        S: Stream<Item = io::Result<EntryResponder<Types>>> + Unpin,
    {
        while let Some((Entry { log_id, payload }, responder)) = entries.try_next().await? {
            self.0.applied.borrow_mut().last_log_id = Some(log_id);
            if let EntryPayload::Membership(membership) = payload {
                self.0.applied.borrow_mut().last_membership = Membership::new(Some(log_id), membership);
            }
            self.0.with_shard(|shard| shard.commit_entries(log_id.index));
            responder.into_iter().for_each(|responder| responder.send(()));
        }
        Ok(())
    }

    async fn get_snapshot_builder(&mut self) -> Self {
        self.clone()
    }

    async fn install_snapshot(&mut self, meta: &SnapshotMeta, received: SnapshotData) -> io::Result<()> {
        received.expect("only one that has been received is installed").install(&self.0, meta).await
    }

    async fn get_current_snapshot(&mut self) -> io::Result<Option<SnapshotOf<Types, SnapshotData>>> {
        Ok(Some(self.snapshot()).filter(|snapshot| snapshot.meta.last_log_id.is_some()))
    }
}

impl RaftSnapshotBuilder<Types> for Storage {
    type SnapshotData = SnapshotData;

    async fn build_snapshot(&mut self) -> io::Result<SnapshotOf<Types, SnapshotData>> {
        Ok(self.snapshot())
    }
}
