//! Getting this shard's markers to the others, in order and at a bounded rate.
//!
//! The reply to a commit waits here until its markers are confirmed. So whatever its sender does next comes behind
//! the transaction's messages in every partition.

use std::collections::VecDeque;
use std::sync::Arc;

use bytes::Bytes;
use foldhash::HashMap;
use zerocopy::little_endian::U32;

use super::held_topics::HeldTopics;
use super::{Caller, Output, Reply};
use crate::model::{Batch, ShardId};
use crate::state::change::Change;
use crate::state::record::Record;
use crate::state::{Content, Marker, Markers, State};

/// For each other shard.
const UNCONFIRMED_BYTES: usize = 4 << 20;
const MARKER_OVERHEAD: usize = 256;

#[derive(Default)]
struct Peer {
    /// The number and size of each marker that is under way.
    under_way: VecDeque<(u64, usize)>,
    bytes: usize,
    confirmed: u64,
    /// Only one read at a time, or a later marker could overtake an earlier one.
    is_reading: bool,
    /// The markers before those that are being read may have been lost, so these must not go.
    is_read_void: bool,
}

#[derive(Default)]
pub(super) struct Courier {
    peers: HashMap<ShardId, Peer>,
    /// Each waits for the markers up to that number.
    held: VecDeque<(u64, Caller, Reply)>,
    topics: HeldTopics,
    /// Whether a timer limits the wait.
    pub has_timer: bool,
}

impl Courier {
    /// The next markers for one shard. Their envelopes are to be read, and given to [`Self::records`].
    pub fn plan(&mut self, markers: &Markers) -> Option<(ShardId, Vec<Marker>)> {
        markers.unconfirmed().iter().find_map(|(&to, queue)| {
            let peer = Some(self.peers.entry(to).or_default()).filter(|peer| !peer.is_reading)?;
            let sent = peer.under_way.back().map_or(peer.confirmed, |&(number, _)| number);
            let mut planned = Vec::new();
            for marker in queue.range(queue.partition_point(|marker| marker.number <= sent)..) {
                if peer.bytes >= UNCONFIRMED_BYTES {
                    break;
                }
                let size = MARKER_OVERHEAD + marker.locations().iter().map(|location| location.size()).sum::<usize>();
                peer.under_way.push_back((marker.number, size));
                peer.bytes += size;
                planned.push(marker.clone());
            }
            peer.is_reading = !planned.is_empty();
            peer.is_reading.then_some((to, planned))
        })
    }

    pub fn records(&mut self, state: &State, to: ShardId, markers: &[Marker], envelopes: Vec<Bytes>) -> Vec<Bytes> {
        let peer = self.peers.entry(to).or_default();
        peer.is_reading = false;
        if std::mem::take(&mut peer.is_read_void) {
            return Vec::new();
        }
        let (from, epoch, mut envelopes) = (state.shard, state.coordinator.epoch(), envelopes.into_iter());
        let encode = |marker: &Marker| {
            let mut record = Vec::new();
            let sent_at = if let Content::Envelopes { sent_at, .. } = marker.content { sent_at } else { 0 };
            Record::Marker { from, epoch, number: marker.number, sent_at, inner: &[] }.encode(&mut record);
            match marker.content {
                Content::Envelopes { ref group, .. } => Record::Append { group, envelopes: &[] }.encode(&mut record),
                Content::DropPartitions { first, count } => Record::DropPartitions { first, count }.encode(&mut record),
                Content::SetRetention { ref partitions, retention } => {
                    let partitions = &Vec::from_iter(partitions.iter().map(|id| U32::new(id.0)));
                    Record::SetRetention { retention, partitions }.encode(&mut record);
                }
                Content::Close { ref closing, time } => {
                    Change::Close(*closing.clone()).encode(&mut record);
                    Batch::write_marker(&mut record, closing.producer, closing.outcome, epoch, time);
                }
            }
            envelopes.by_ref().take(marker.locations().len()).for_each(|envelope| record.extend_from_slice(&envelope));
            record.into()
        };
        markers.iter().map(encode).collect()
    }

    /// All that has not been confirmed.
    pub fn send_again(&mut self, to: ShardId) {
        let peer = self.peers.entry(to).or_default();
        (peer.under_way, peer.bytes, peer.is_read_void) = (VecDeque::new(), 0, peer.is_reading);
    }

    pub fn holds_any(&self) -> bool {
        !self.held.is_empty() || !self.topics.is_empty()
    }

    /// Those who wait for a reply, and are not to get it, as a marker up to that number is overdue.
    pub fn take_callers(&mut self, number: u64) -> Vec<Caller> {
        let mut callers = Vec::from_iter(self.held.drain(..).map(|(_, caller, _)| caller));
        self.topics.take_callers(number, &mut callers);
        callers
    }

    pub fn confirmed(&mut self, by: ShardId, number: u64) {
        let peer = self.peers.entry(by).or_default();
        peer.confirmed = peer.confirmed.max(number);
        while let Some((_, size)) = peer.under_way.pop_front_if(|(sent, _)| *sent <= number) {
            peer.bytes -= size;
        }
        self.topics.confirmed(by, number);
    }

    /// What is held comes free in its order.
    pub fn hold(&mut self, markers: &Markers, caller: Caller, reply: Reply) {
        self.held.push_back((markers.last_number(), caller, reply));
    }

    /// For what tells of the topic with that name.
    pub fn hold_topic(&mut self, state: &State, name: Arc<str>, output: Output) {
        let markers = state.catalog.topic(&name).into_iter().flat_map(|topic| state.markers.with_retention_of(topic));
        let awaited = markers.filter(|(to, number)| self.peers.get(to).is_none_or(|peer| peer.confirmed < *number));
        self.topics.hold(name, awaited.collect(), output);
    }

    /// The number of the oldest marker that no confirmation has come for.
    pub fn first_unconfirmed(&self, markers: &Markers) -> u64 {
        let first_unconfirmed = |(to, queue): (&ShardId, &VecDeque<Marker>)| {
            let confirmed = self.peers.get(to).map_or(0, |peer| peer.confirmed);
            Some(queue.get(queue.partition_point(|marker| marker.number <= confirmed))?.number)
        };
        markers.unconfirmed().iter().filter_map(first_unconfirmed).min().unwrap_or(u64::MAX)
    }

    /// The cores hear that a topic is gone before the one who deleted it does.
    pub fn free(&mut self, markers: &Markers, outputs: &mut Vec<Output>) {
        self.topics.free(outputs);
        let oldest = self.first_unconfirmed(markers);
        let free = self.held.partition_point(|&(number, ..)| number < oldest);
        outputs.extend(self.held.drain(..free).map(|(_, caller, reply)| Output::Reply(caller, Ok(reply))));
    }
}
