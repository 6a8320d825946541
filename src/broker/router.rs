//! Mail between cores. What one core has for another goes as one batch a turn, and arrives in order.
//!
//! The channels are unbounded, but their contents are not: each request counts against its core's budget until it is
//! answered, and each message that is read counts against its client's backlog.

use std::ops::Range;
use std::sync::Arc;
use std::task::{Context, Poll};

use futures_channel::mpsc::{UnboundedReceiver, UnboundedSender, unbounded};
use futures_util::StreamExt;

use super::meters::CoreMeters;
use super::{Event, Gate};
use crate::cluster::Parcel;
use crate::model::{ClientId, ShardId};
use crate::shard::{Caller, Notice, PeerMessage, Request};

pub(super) enum Mail {
    /// The range is in the batch's bytes.
    Request(ShardId, Caller, Request, Range<usize>),
    Notice(ShardId, ClientId, Notice),
    Peer(ShardId, PeerMessage),
    /// With the cost of the request that it answers.
    Event(ClientId, Event, usize),
    Parcel(Parcel),
    TopicChanged(Arc<str>),
    /// The sending core is stopping, and all its requests have been answered.
    Drained,
}

#[derive(Default)]
pub(super) struct Batch {
    pub mail: Vec<Mail>,
    pub bytes: Vec<u8>,
}

/// One core's end of the mail.
pub struct Router {
    index: usize,
    incoming: UnboundedReceiver<Batch>,
    outgoing: Vec<(Batch, UnboundedSender<Batch>)>,
    /// Those of all cores.
    pub(super) meters: Arc<[CoreMeters]>,
    pub gate: Arc<Gate>,
}

impl Router {
    pub fn for_cores(cores: usize) -> Vec<Self> {
        let (senders, receivers): (Vec<_>, Vec<_>) = (0..cores).map(|_| unbounded()).unzip();
        let outgoing = || senders.iter().map(|sender| (Batch::default(), sender.clone())).collect();
        let gate = Arc::<Gate>::default();
        let meters: Arc<[_]> = (0..cores).map(|_| CoreMeters::default()).collect();
        receivers
            .into_iter()
            .enumerate()
            .map(|(index, incoming)| Self {
                index,
                incoming,
                outgoing: outgoing(),
                meters: meters.clone(),
                gate: gate.clone(),
            })
            .collect()
    }

    pub fn index(&self) -> usize {
        self.index
    }

    pub fn cores(&self) -> usize {
        self.outgoing.len()
    }

    /// The shards that this core runs, out of `count`.
    pub fn own_shards(&self, count: u16) -> impl Iterator<Item = ShardId> + use<> {
        (self.index as u16..count).step_by(self.cores()).map(ShardId)
    }

    /// The core that runs a shard, and the shard's place among that core's.
    pub(super) fn place(&self, shard: ShardId) -> (usize, usize) {
        (usize::from(shard.0) % self.cores(), usize::from(shard.0) / self.cores())
    }

    pub(super) fn batch_for(&mut self, core: usize) -> &mut Batch {
        &mut self.outgoing[core].0
    }

    pub(super) fn flush(&mut self) {
        for (batch, sender) in self.outgoing.iter_mut().filter(|(batch, _)| !batch.mail.is_empty()) {
            // A core goes away only at a stop, when nobody waits for it any more.
            sender.unbounded_send(std::mem::take(batch)).ok();
        }
    }

    pub(super) fn poll_batch(&mut self, cx: &mut Context<'_>) -> Option<Batch> {
        match self.incoming.poll_next_unpin(cx) {
            Poll::Ready(batch) => batch,
            Poll::Pending => None,
        }
    }
}
