//! One background job at a time, at a pace that follows the traffic.
//!
//! A job gets a little work with each millisecond, and more with each frame, so that it keeps up with any load. It is
//! spread evenly, as a burst would show in the tail of the latency.

use std::rc::Rc;
use std::task::{Context, Poll};

use futures_util::FutureExt;
use futures_util::future::LocalBoxFuture;

use crate::model::Millis;
use crate::storage::{Frame, Pace, Room, StorageError};

/// Without a record for this long, there is little to disturb.
const QUIET_AFTER: Millis = 20;
const BLOCKS_PER_QUIET_MILLISECOND: usize = 8;
/// What a record adds to the work, besides its bytes.
const RECORD_COST: usize = 128;
const RETRY_AFTER: Millis = 200;

#[derive(Clone, Copy)]
pub(in crate::shard) struct Traffic {
    block: usize,
    last_record: Millis,
    /// The work that the frames of this turn bring.
    intake: usize,
    /// The work of the last [`QUIET_AFTER`], roughly.
    recent: usize,
}

impl Traffic {
    pub(super) fn new(block: usize) -> Self {
        Self { block, last_record: 0, intake: 0, recent: 0 }
    }

    pub(super) fn note(&mut self, frame: &Frame, records: usize) {
        let passed = frame.point.time.saturating_sub(std::mem::replace(&mut self.last_record, frame.point.time));
        let work = frame.payload_len() + records * RECORD_COST;
        self.recent = self.recent * QUIET_AFTER.saturating_sub(passed) as usize / QUIET_AFTER as usize + work;
        self.intake += work;
    }

    /// None if it is quiet.
    pub fn per_millisecond(self, now: Millis) -> Option<usize> {
        (now < self.last_record + QUIET_AFTER).then_some(self.recent / QUIET_AFTER as usize)
    }

    pub(super) fn next_turn(&mut self) {
        self.intake = 0;
    }

    /// For a job that is falling behind.
    pub(super) fn pressing(self) -> Self {
        Self { last_record: 0, intake: 2 * self.intake, ..self }
    }
}

pub(in crate::shard) struct Lane<T> {
    job: Option<LocalBoxFuture<'static, Result<T, StorageError>>>,
    pub pace: Rc<Pace>,
    granted_at: Millis,
    not_before: Millis,
}

impl<T> Default for Lane<T> {
    fn default() -> Self {
        Self { job: None, pace: Rc::default(), granted_at: 0, not_before: 0 }
    }
}

impl<T> Lane<T> {
    pub fn is_running(&self) -> bool {
        self.job.is_some()
    }

    pub fn is_ready(&self, now: Millis) -> bool {
        !self.is_running() && self.not_before <= now
    }

    pub fn start(&mut self, job: impl Future<Output = Result<T, StorageError>> + 'static) {
        self.job = Some(Box::pin(job));
    }

    pub fn wait_until(&mut self, time: Millis) {
        self.not_before = time;
    }

    /// When to poll, if the next job is due at `next_job`.
    pub fn deadline(&self, next_job: Option<Millis>, now: Millis) -> Option<Millis> {
        match self.is_running() {
            true => self.pace.is_used_up().then_some(now + 1),
            false => next_job.map(|due| due.max(self.not_before)),
        }
    }

    pub fn poll(&mut self, cx: &mut Context<'_>, traffic: Traffic, now: Millis) -> Option<Result<T, StorageError>> {
        let job = self.job.as_mut()?;
        let blocks = if traffic.last_record + QUIET_AFTER <= now { BLOCKS_PER_QUIET_MILLISECOND } else { 1 };
        let for_time = if std::mem::replace(&mut self.granted_at, now) < now { blocks * traffic.block } else { 0 };
        let for_intake = traffic.intake + traffic.intake / 2;
        self.pace.grant(for_time + for_intake, blocks * traffic.block + 2 * for_intake);
        let Poll::Ready(result) = job.poll_unpin(cx) else { return None };
        self.job = None;
        Some(result)
    }

    /// For jobs that write. One that found no room ends as None, and the lane waits a little.
    pub fn poll_writing(
        &mut self,
        cx: &mut Context<'_>,
        room: &mut Room,
        traffic: Traffic,
        now: Millis,
    ) -> Result<Poll<Option<T>>, StorageError> {
        match self.poll(cx, traffic, now) {
            None => Ok(Poll::Pending),
            Some(Err(StorageError::Full { .. })) => {
                room.ran_out(now);
                self.wait_until(now + RETRY_AFTER);
                Ok(Poll::Ready(None))
            }
            Some(result) => result.map(|done| Poll::Ready(Some(done))),
        }
    }
}
