//! What the clients of each protocol do, and how long they wait. Each core counts for itself, and a scrape adds up.

use std::cell::Cell;
use std::sync::Arc;

use super::{Client, Delivery, Reply};
use crate::model::{Batch, Outcome, Refusal};
use crate::runtime::{Counter, Histogram, Times};

/// The last is the broker's own client, which checks back by HTTP.
const PROTOCOLS: [&str; 6] = ["rocketmq", "grpc", "kafka", "native", "http", "check_url"];

#[derive(Clone, Copy, Debug)]
pub enum Operation {
    Send,
    Half,
    Commit,
    Rollback,
}

impl Operation {
    pub const ALL: [Self; 4] = [Self::Send, Self::Half, Self::Commit, Self::Rollback];

    pub(super) fn of(outcome: Outcome) -> Self {
        if outcome == Outcome::Committed { Self::Commit } else { Self::Rollback }
    }
}

/// For each protocol.
pub(super) type CoreMeters = [Meters; PROTOCOLS.len()];

/// Aligned so that two cores share no cache line.
#[derive(Default)]
#[repr(align(128))]
pub struct Meters {
    pub opened: Counter,
    pub closed: Counter,
    pub refusals: Counter,
    pub received_messages: Counter,
    pub received_bytes: Counter,
    pub delivered_messages: Counter,
    pub delivered_bytes: Counter,
    pub checks: Counter,
    pub failed_checks: Counter,
    requests: [Counter; Operation::ALL.len()],
    times: [Histogram; Operation::ALL.len()],
}

impl Meters {
    fn note_deliveries<'a>(&self, deliveries: impl Iterator<Item = &'a Delivery>) {
        for Delivery { bytes, .. } in deliveries {
            self.delivered_messages.add(messages_in(bytes));
            self.delivered_bytes.add(bytes.len());
        }
    }
}

/// One protocol's meters on all cores.
pub struct Traffic<'a> {
    pub protocol: &'static str,
    cores: &'a [CoreMeters],
    index: usize,
}

impl Traffic<'_> {
    fn meters(&self) -> impl Iterator<Item = &Meters> {
        self.cores.iter().map(|core| &core[self.index])
    }

    pub fn count(&self, counter: impl Fn(&Meters) -> &Counter) -> u64 {
        self.meters().map(|meters| counter(meters).get()).sum()
    }

    pub fn connections(&self) -> u64 {
        self.count(|it| &it.opened).saturating_sub(self.count(|it| &it.closed))
    }

    pub fn requests(&self, operation: Operation) -> u64 {
        self.count(|it| &it.requests[operation as usize])
    }

    pub fn times(&self, operation: Operation) -> Times {
        self.meters().map(|meters| &meters.times[operation as usize]).collect()
    }
}

/// A connection's way to its core's meters. It times one request of each operation at a time, by the clock that is read
/// at the start of each turn.
pub(super) struct Metering {
    cores: Arc<[CoreMeters]>,
    place: (usize, usize),
    /// A token, and the microsecond of its request.
    timed: [Cell<Option<(u32, u64)>>; Operation::ALL.len()],
}

impl Metering {
    pub fn new(cores: Arc<[CoreMeters]>, core: usize, protocol: &str) -> Self {
        let index = PROTOCOLS.iter().position(|&name| name == protocol).expect("each protocol is listed");
        cores[core][index].opened.add(1);
        Self { cores, place: (core, index), timed: Default::default() }
    }

    pub fn own(&self) -> &Meters {
        &self.cores[self.place.0][self.place.1]
    }
}

impl Drop for Metering {
    fn drop(&mut self) {
        self.own().closed.add(1);
    }
}

impl Client {
    /// Of the whole broker, since it started.
    pub fn traffic(&self) -> impl Iterator<Item = Traffic<'_>> {
        let cores = &*self.metering.cores;
        PROTOCOLS.into_iter().enumerate().map(move |(index, protocol)| Traffic { protocol, cores, index })
    }

    pub(super) fn note_request(&self, token: u32, operation: Operation) {
        self.metering.own().requests[operation as usize].add(1);
        self.metering.timed[operation as usize].update(|timed| timed.or(Some((token, self.core.micros()))));
    }

    pub(super) fn note_send(&self, token: u32, operation: Operation, messages: usize, bytes: usize) {
        self.note_request(token, operation);
        self.metering.own().received_messages.add(messages);
        self.metering.own().received_bytes.add(bytes);
    }

    pub(super) fn note_reply(&self, token: u32, reply: &Result<Reply, Refusal>) {
        let meters = self.metering.own();
        match reply {
            Ok(Reply::Fetched(fetched)) => return meters.note_deliveries(fetched.messages.iter()),
            Ok(Reply::Leased(leased)) => return meters.note_deliveries(leased.messages.iter().map(|it| &it.delivery)),
            Ok(_) => {}
            Err(_) => meters.refusals.add(1),
        }
        for (timed, times) in self.metering.timed.iter().zip(&meters.times) {
            if let Some((_, since)) = timed.get().filter(|&(own, _)| own == token) {
                timed.set(None);
                times.add(self.core.micros().saturating_sub(since));
            }
        }
    }
}

/// Of an envelope or a batch.
pub(super) fn messages_in(stored: &[u8]) -> usize {
    Batch::stored(stored).map_or(1, |batch| if batch.is_marker() { 0 } else { batch.offsets() as usize })
}
