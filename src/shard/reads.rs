//! Reads that were planned, from when they start until their bytes are there.

use std::task::{Context, Poll};

use bytes::Bytes;
use futures_util::StreamExt;
use futures_util::future::LocalBoxFuture;
use futures_util::stream::FuturesUnordered;

use super::Caller;
use super::check_back::PlannedCheck;
use super::fetches::Plan;
use super::queries::Listing;
use crate::model::ShardId;
use crate::state::Marker;
use crate::storage::{Frame, Loaded, Reader, StorageError};

pub(super) enum Purpose {
    Fetch(Caller, Plan),
    Checks(Vec<PlannedCheck>),
    Markers(ShardId, Vec<Marker>),
    Listing(Box<Listing>),
    /// To name the message in the log.
    Parked(super::Parked),
}

pub(super) type Read = (Purpose, Vec<Bytes>);

pub(super) struct Reads {
    reader: Reader,
    from_disk: FuturesUnordered<LocalBoxFuture<'static, Result<Read, StorageError>>>,
}

impl Reads {
    pub fn new(reader: Reader) -> Self {
        Self { reader, from_disk: FuturesUnordered::new() }
    }

    pub fn remember(&mut self, frame: Frame) {
        self.reader.remember(frame);
    }

    pub fn under_way(&self) -> usize {
        self.from_disk.len()
    }

    /// Returns the read at once if the cache has all of it.
    pub fn start(&mut self, purpose: Purpose) -> Option<Read> {
        let loaded = match &purpose {
            Purpose::Fetch(_, plan) => self.reader.load(plan.locations()),
            Purpose::Checks(checks) => self.reader.load(checks.iter().map(|check| check.location)),
            Purpose::Markers(_, markers) => self.reader.load(markers.iter().flat_map(Marker::locations).copied()),
            Purpose::Listing(listing) => self.reader.load(listing.locations()),
            Purpose::Parked(parked) => self.reader.load([parked.location].into_iter()),
        };
        match loaded {
            Loaded::Now(bytes) => return Some((purpose, bytes)),
            Loaded::Later(reading) => self.from_disk.push(Box::pin(async { Ok((purpose, reading.await?)) })),
        }
        None
    }

    pub fn poll(&mut self, cx: &mut Context<'_>) -> Result<Option<Read>, StorageError> {
        if self.from_disk.is_empty() {
            return Ok(None);
        }
        match self.from_disk.poll_next_unpin(cx) {
            Poll::Ready(read) => read.transpose(),
            Poll::Pending => Ok(None),
        }
    }
}
