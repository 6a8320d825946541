//! Where a shard's records go, and where its frames come from: its own log, or else by way of Raft.

use std::collections::VecDeque;
use std::task::Context;

use bytes::Bytes;

use crate::model::Millis;
use crate::storage::{Entries, Frame, IDLE_AFTER, Log, StorageError, push_record};

pub(super) struct Journal {
    pub log: Log,
    pub replica: Option<Box<Replica>>,
}

pub(super) struct Replica {
    pub entries: Entries,
    pub proposals: Proposals,
}

/// A leader's records until they are applied. Group commit clocks itself as in a lone log, by a majority's writes.
#[derive(Default)]
pub(super) struct Proposals {
    staged: VecDeque<Vec<u8>>,
    /// Kept for its capacity.
    reusable: Vec<u8>,
    is_urgent: bool,
    /// The times of those that Raft has been given, and of the latest of them.
    under_way: VecDeque<Millis>,
    last_time: Millis,
}

impl Proposals {
    pub fn note_applied(&mut self) {
        self.under_way.pop_front();
    }

    fn idle_deadline(&self) -> Option<Millis> {
        (!self.is_urgent && !self.staged.is_empty()).then_some(self.last_time + IDLE_AFTER)
    }
}

impl Journal {
    pub fn largest_record(&self) -> usize {
        self.log.largest_record()
    }

    /// Stages a record. It rides with the next frame; [`Self::hurry`] asks for that frame.
    pub fn append(&mut self, record: &[u8]) {
        let Some(replica) = &mut self.replica else { return self.log.append(record) };
        let Proposals { staged, reusable, .. } = &mut replica.proposals;
        if self.log.needs_new_frame(staged.back(), record) {
            staged.push_back(std::mem::take(reusable));
        }
        push_record(staged.back_mut().expect("a frame is staged"), record);
    }

    pub fn hurry(&mut self) {
        match &mut self.replica {
            None => self.log.hurry(),
            Some(replica) => replica.proposals.is_urgent = !replica.proposals.staged.is_empty(),
        }
    }

    /// The records of the next entry, if that is due.
    pub fn take_proposal(&mut self, now: Millis) -> Option<Bytes> {
        let proposals = &mut self.replica.as_mut()?.proposals;
        if !proposals.is_urgent
            || !self.log.may_follow(proposals.under_way.len(), proposals.staged.iter().map(Vec::len))
        {
            return None;
        }
        proposals.reusable = proposals.staged.pop_front()?;
        let records = Bytes::copy_from_slice(&proposals.reusable);
        proposals.reusable.clear();
        proposals.under_way.push_back(now);
        proposals.last_time = now;
        self.hurry();
        Some(records)
    }

    /// No frame that [`Self::poll`] returns from `now` on has an earlier time.
    pub fn earliest_time(&self, now: Millis) -> Millis {
        match &self.replica {
            None => self.log.earliest_time(now),
            Some(replica) => replica.proposals.under_way.front().copied().unwrap_or(now),
        }
    }

    pub fn deadline(&self) -> Option<Millis> {
        let proposals = self.replica.as_ref().and_then(|replica| replica.proposals.idle_deadline());
        self.log.deadline().into_iter().chain(proposals).min()
    }

    /// Starts the writes that are due, and returns the next frame that is to be applied.
    pub fn poll(&mut self, cx: &mut Context<'_>, now: Millis) -> Result<Option<Frame>, StorageError> {
        let Some(replica) = &mut self.replica else { return self.log.poll(cx, now) };
        replica.proposals.is_urgent |= replica.proposals.idle_deadline().is_some_and(|deadline| deadline <= now);
        replica.entries.poll(&mut self.log, cx, now)
    }
}
