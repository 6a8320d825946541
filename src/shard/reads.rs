//! Reads that were planned, from when they start until their bytes are there.

use std::collections::VecDeque;
use std::rc::Rc;
use std::sync::Arc;
use std::task::{Context, Poll};

use bytes::Bytes;
use futures_util::future::LocalBoxFuture;
use futures_util::stream::FuturesUnordered;
use futures_util::{StreamExt, TryFutureExt};

use super::check_back::PlannedCheck;
use super::fetches::{Plan, Raw, Warming};
use super::stories::Listing;
use super::{Caller, Output};
use crate::model::{PartitionId, ShardId, TxnId};
use crate::state::{Marker, Partition};
use crate::storage::{Archive, Loaded, Location, Mark, StorageError, Store};

/// In bytes a millisecond.
const TRAFFIC_PER_FAR_READ: usize = 32 << 10;
const GENTLE_READ_AHEAD: usize = 192 << 10;
/// So many keep the disk busy without any reading ahead.
const FAR_READS_TO_WARM: usize = 16;

pub(super) enum Purpose {
    Fetch(Caller, Plan),
    Checks(Vec<PlannedCheck>),
    Markers(ShardId, Vec<Marker>),
    Listing(Box<Listing>),
    /// To name the message in the log.
    Parked(Parked),
}

pub(super) struct Parked {
    pub txn: TxnId,
    pub group: Arc<str>,
    pub checks: u16,
    pub location: Location,
}

pub(super) enum Read {
    Loaded(Purpose, Vec<Bytes>),
    Fetched(Caller, Raw, Option<Warming>),
    Warmed,
    /// Where a partition is to start.
    Sought(Caller, PartitionId, Mark),
    Answered(Output),
}

type Reading = LocalBoxFuture<'static, Result<Read, StorageError>>;

pub(super) struct Reads {
    store: Rc<Store>,
    from_disk: FuturesUnordered<Reading>,
    /// Those of readers who are far behind: the ones that wait for their turn, how many are under way, and how many may be.
    far: VecDeque<Reading>,
    far_under_way: usize,
    far_limit: usize,
}

impl Reads {
    pub fn new(store: Rc<Store>) -> Self {
        Self {
            store,
            from_disk: FuturesUnordered::new(),
            far: VecDeque::new(),
            far_under_way: 0,
            far_limit: usize::MAX,
        }
    }

    pub fn add_far(
        &mut self,
        caller: Caller,
        read: impl Future<Output = Result<(Raw, Option<Warming>), StorageError>> + 'static,
    ) {
        self.far.push_back(Box::pin(read.map_ok(move |(raw, warming)| Read::Fetched(caller, raw, warming))));
    }

    /// Only with a turn to spare, so never beside light traffic.
    pub fn warm(&mut self, warming: Warming) {
        if self.far.len() + self.far_under_way + 1 < self.far_limit.min(FAR_READS_TO_WARM) {
            self.far.push_back(Box::pin(warming.map_ok(|()| Read::Warmed)));
        }
    }

    /// Once a turn. Beside light traffic, whose latency they would multiply, they are small and few at a time. There are
    /// more as it grows, so that readers can always catch up with it.
    pub fn start_far(&mut self, traffic: Option<usize>) {
        self.far_limit = traffic.map_or(usize::MAX, |bytes| 1 + bytes / TRAFFIC_PER_FAR_READ);
        self.store.limit_read_ahead(self.far_limit.saturating_mul(GENTLE_READ_AHEAD));
        while self.has_far_to_start() {
            self.from_disk.extend(self.far.pop_front());
            self.far_under_way += 1;
        }
    }

    pub fn has_far_to_start(&self) -> bool {
        !self.far.is_empty() && self.far_under_way < self.far_limit
    }

    pub fn under_way(&self) -> usize {
        self.from_disk.len()
    }

    /// Returns the read at once if the cache has all of it.
    pub fn start(&mut self, purpose: Purpose) -> Option<Read> {
        let (store, view) = (&self.store, &self.store.view());
        let loaded = match &purpose {
            Purpose::Fetch(_, plan) => store.load(view, plan.locations()),
            Purpose::Checks(checks) => store.load(view, checks.iter().map(|check| check.location)),
            Purpose::Markers(_, markers) => store.load(view, markers.iter().flat_map(Marker::locations).copied()),
            Purpose::Listing(listing) => store.load(view, listing.locations()),
            Purpose::Parked(parked) => store.load(view, [parked.location].into_iter()),
        };
        match loaded {
            Loaded::Now(bytes) => return Some(Read::Loaded(purpose, bytes)),
            Loaded::Later(reading) => {
                self.from_disk.push(Box::pin(async { Ok(Read::Loaded(purpose, reading.await?)) }))
            }
        }
        None
    }

    pub fn add(&mut self, read: impl Future<Output = Result<Read, StorageError>> + 'static) {
        self.from_disk.push(Box::pin(read));
    }

    pub fn poll(&mut self, cx: &mut Context<'_>) -> Result<Option<Read>, StorageError> {
        if self.from_disk.is_empty() {
            return Ok(None);
        }
        match self.from_disk.poll_next_unpin(cx) {
            Poll::Ready(read) => {
                self.far_under_way -= usize::from(matches!(read, Some(Ok(Read::Fetched(..) | Read::Warmed))));
                read.transpose()
            }
            Poll::Pending => Ok(None),
        }
    }
}

/// The start of the partition's first message that reaches the target, or else its end.
pub(super) fn seek(
    store: &Rc<Store>,
    id: PartitionId,
    partition: &Partition,
    target: Mark,
) -> impl Future<Output = Result<Mark, StorageError>> + use<> {
    let target = Mark { offset: target.offset.max(partition.start.offset), ..target };
    let archive = (target.offset < partition.sealed_end()).then(|| Archive::new(store, partition.family()));
    let unsealed = partition.seek_unsealed(target);
    async move {
        let sealed = if let Some(archive) = archive { archive.seek(id, target).await? } else { None };
        let found = sealed.unwrap_or(unsealed);
        // The target may lie inside a batch.
        Ok(Mark { offset: found.offset.max(target.offset), ..found })
    }
}
