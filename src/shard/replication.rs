//! A shard as one of several replicas. It applies what is committed, and does anything else only while it leads.

use std::ops::Range;

use bytes::Bytes;

use super::journal::Replica;
use super::{Output, PeerMessage, Shard, Timer};
use crate::model::{Millis, Refusal, ShardId};
use crate::state::record::Record;
use crate::state::{Effect, RaftState};
use crate::storage::{Entries, Folder, Frame, Log, LogEntry, Outgoing, StorageError};

/// How far behind a follower may be, in files of the log, before it needs a snapshot.
const FILES_FOR_FOLLOWERS: u32 = 128;
const FILES_PER_DISK_SHARE: u64 = 8;
/// Longer than another shard's election.
const MARKERS_WITHIN: Millis = 4000;

impl Shard {
    fn replica(&self) -> &Replica {
        self.journal.replica.as_ref().expect("it was opened as a replica")
    }

    fn entries_mut(&mut self) -> (&mut Entries, &mut Log) {
        (&mut self.journal.replica.as_mut().expect("it was opened as a replica").entries, &mut self.journal.log)
    }

    pub fn id(&self) -> ShardId {
        self.state.shard
    }

    pub fn folder(&self) -> &Folder {
        self.store.folder()
    }

    /// While a leader does not know whether it still is one, it fires no timer and sends no check.
    pub fn set_in_doubt(&mut self, is_in_doubt: bool) {
        self.is_in_doubt = is_in_doubt;
    }

    /// As the shard was opened: the term and the index. None if it has never been in a cluster.
    pub fn entry_before_first(&self) -> Option<(u64, u64)> {
        (!self.state.raft.replicas.is_empty()).then(|| self.entries().before_first())
    }

    pub fn entries(&self) -> &Entries {
        &self.replica().entries
    }

    /// As if they had changed.
    pub fn announce_users(&mut self) {
        self.outputs.extend((self.id() == ShardId::CATALOG).then(|| Output::Users(self.state.users.clone())));
    }

    pub fn raft_state(&self) -> &RaftState {
        &self.state.raft
    }

    pub fn append_entry(&mut self, entry: LogEntry) {
        let (entries, log) = self.entries_mut();
        entries.append(log, entry);
    }

    /// For a receipt of its [`Self::entries`].
    pub fn is_durable(&self, receipt: u64) -> bool {
        self.entries().is_durable(&self.journal.log, receipt)
    }

    pub fn truncate_entries(&mut self, from: u64) {
        self.entries_mut().0.truncate(from);
    }

    pub fn purge_entries(&mut self, to: u64) {
        self.entries_mut().0.purge(to);
        self.store.keep_log_from(self.entries().first_position());
    }

    pub fn commit_entries(&mut self, index: u64) {
        let (entries, log) = self.entries_mut();
        entries.commit(log, index);
    }

    pub fn read_entries(
        &self,
        wanted: Range<u64>,
        most_bytes: usize,
    ) -> impl Future<Output = Result<Vec<LogEntry>, StorageError>> + use<> {
        self.entries().read(&self.journal.log, wanted, most_bytes)
    }

    /// The last entry that can go, if the slowest follower has those up to `followed`. One that is too far behind is left,
    /// unless it has been `promised` the entries behind that one.
    pub fn last_needless_entry(&self, followed: u64, promised: Option<u64>) -> u64 {
        let share = self.upkeep.room.space().map_or(0, |space| space.total / u64::from(self.settings.shards));
        let files = share / FILES_PER_DISK_SHARE / u64::from(self.store.sizes().log_file);
        let files = if self.is_short_of_room() { 0 } else { files.min(FILES_FOR_FOLLOWERS.into()) as u32 };
        let too_far = self.entries().last_behind(files).unwrap_or(0);
        let too_far = promised.filter(|_| !self.is_short_of_room()).map_or(too_far, |promised| too_far.min(promised));
        followed.max(too_far).min(self.store.view().log_start().index)
    }

    pub fn is_short_of_room(&self) -> bool {
        self.upkeep.room.is_short()
    }

    /// Has sends refused as if this disk were short of room.
    pub fn set_followers_short(&mut self, are_short: bool) {
        self.are_followers_short = are_short;
    }

    /// About.
    pub fn snapshot_size(&self) -> u64 {
        let manifest = self.store.view();
        manifest.all_segments().map(|segment| segment.size).chain(manifest.checkpoint.map(|it| it.size)).sum()
    }

    /// How long its oldest proposal has been waiting to be applied.
    pub fn longest_wait(&self) -> Millis {
        self.now - self.journal.earliest_time(self.now)
    }

    /// All entries must have been applied, the last of them in the leader's own term.
    pub fn lead(&mut self, now: Millis) {
        assert!(self.entries().is_all_applied() && !self.is_leading);
        self.now = self.now.max(now);
        self.take_up_duties();
        self.load_coordinator(now);
    }

    /// Whether nobody waits for a record, or for an answer that is ready.
    pub fn is_idle(&self) -> bool {
        self.callers.iter().all(Option::is_none) && !self.courier.holds_any() && self.outputs.is_empty()
    }

    /// The time and the records of the next entry. They must be logged in this order, or else the shard must resign.
    pub fn take_proposal(&mut self) -> Option<(Millis, Bytes)> {
        Some((self.now, self.journal.take_proposal(self.now)?))
    }

    /// Mail to or from the other shard may have been lost. The way there is open again, and that shard is told.
    pub fn greet(&mut self, other: ShardId) {
        self.outputs.push(Output::Peer(other, PeerMessage::Greeting { from: self.state.shard }));
        self.start_anew_with(other);
    }

    pub(super) fn start_anew_with(&mut self, other: ShardId) {
        self.courier.send_again(other);
        self.call_in_for(other);
    }

    /// Another shard may be without a majority for any time, and those who wait for its markers must not be.
    pub(super) fn limit_wait_for_markers(&mut self) {
        let is_waiting = self.courier.holds_any() || !self.coordination.repeats.is_empty();
        if self.journal.replica.is_some() && is_waiting && !std::mem::replace(&mut self.courier.has_timer, true) {
            self.wheel.set(self.now + MARKERS_WITHIN, Timer::Markers(self.state.markers.last_number()));
        }
    }

    pub(super) fn stop_waiting_for_markers(&mut self, number: u64) {
        self.courier.has_timer = false;
        if self.courier.first_unconfirmed(&self.state.markers) <= number {
            let repeaters = self.coordination.repeats.drain(..).map(|(_, caller, _)| caller);
            let callers = self.courier.take_callers(number).into_iter().chain(repeaters);
            self.outputs.extend(callers.map(|caller| Output::Reply(caller, Err(Refusal::OutcomeUnknown))));
        }
    }

    /// Asks for a seal with a checkpoint, which [`Self::take_snapshot`] then gives out.
    pub fn want_snapshot(&mut self) {
        self.upkeep.want_snapshot();
    }

    pub fn take_snapshot(&mut self) -> Option<(RaftState, Outgoing)> {
        let (state, manifest) = self.upkeep.take_snapshot()?;
        Some((state, Outgoing::new(self.store.folder().clone(), manifest)))
    }

    /// For a lone shard that is to be the first replica. It is then to be stopped, and opened as that.
    pub fn found(&mut self, term: u64, replicas: &[u8]) {
        self.stage(Record::Raft { term, replicas }, None);
    }

    /// For a frame that nobody here waits for.
    pub(super) fn follow(&mut self, frame: Frame) {
        let mut records = 0;
        for (record, position) in frame.records() {
            self.state
                .apply(record, position, frame.point.time, &mut self.effects)
                .expect("this release wrote it")
                .ok();
            records += 1;
            for effect in self.effects.drain(..) {
                match effect {
                    Effect::Expired(times) => self.upkeep.note_expired(times),
                    Effect::UsersChanged => self.outputs.push(Output::Users(self.state.users.clone())),
                    _ => {}
                }
            }
        }
        self.now = self.now.max(frame.point.time);
        self.upkeep.note_applied(&frame, records);
        self.store.remember(frame);
    }

    /// Whether the frame's records are those that this shard has staged.
    pub(super) fn claims(&mut self, frame: &Frame) -> bool {
        let Some(replica) = &mut self.journal.replica else { return true };
        self.store.keep_log_from(replica.entries.first_position());
        let is_rafts =
            || frame.records().next().is_some_and(|(it, _)| matches!(Record::decode(it), Some(Record::Raft { .. })));
        if !self.is_leading || is_rafts() {
            return false;
        }
        assert_eq!(frame.stamp.term, self.state.raft.term, "a leader resigns before another's entry is applied");
        replica.proposals.note_applied();
        true
    }
}
