//! Kafka's batches: their bytes, and that those of one producer are stored in the order of their sequences.

use std::iter::successors;

use halfpipe::model::batch::{BatchWriter, Codec};
use halfpipe::model::{Batch, Outcome, ProducerEpoch, TxnVersion, properties};

use super::sends::LetterId;
use super::{Draft, Model, RoundId, SendId, Tick, key_name};

/// A producer has at most that many batches under way to one partition.
pub const BATCHES_IN_FLIGHT: usize = 5;

const TRANSACTIONAL: u16 = 0x10;
const LENGTH_AT: usize = 8;
const CHECKSUM_AT: usize = 17;

/// What makes a send a batch.
#[derive(Clone, Copy)]
pub struct Batching {
    pub codec: Codec,
    pub producer: ProducerEpoch,
    pub sequence: Option<u32>,
    /// The one with the sequences before, unless that is of another round.
    pub previous: Option<SendId>,
    pub round: Option<RoundId>,
}

impl Batching {
    /// As the broker layer hands it to the shard of the partition with that number.
    pub(super) fn encode(&self, first: LetterId, drafts: &[Draft], partition: u32) -> Vec<u8> {
        let (mut bytes, attributes) = (Vec::new(), self.codec as u16 | self.round.map_or(0, |_| TRANSACTIONAL));
        let writer = BatchWriter::new(&mut bytes, 0).by(self.producer, attributes);
        let mut writer = writer.from_sequence(self.sequence.unwrap_or(u32::MAX));
        for (delta, Draft { key, body, .. }) in drafts.iter().enumerate() {
            let (key, id) = (key.map(key_name), (first + delta).to_string());
            let (key, value) = (key.as_deref().map(str::as_bytes), Some(&body[..]).filter(|body| !body.is_empty()));
            writer.push(delta as u32, 0, key, value, [(properties::MESSAGE_ID.as_bytes(), id.as_bytes())].into_iter());
        }
        writer.store(partition);
        let records = bytes.split_off(Batch::HEADER_BYTES);
        self.codec.deflate(&records, &mut bytes);
        let (length, checksum) = ((bytes.len() - LENGTH_AT - 4) as u32, crc32c::crc32c(&bytes[CHECKSUM_AT + 4..]));
        bytes[LENGTH_AT..][..4].copy_from_slice(&length.to_be_bytes());
        bytes[CHECKSUM_AT..][..4].copy_from_slice(&checksum.to_be_bytes());
        bytes
    }
}

impl Model {
    pub fn round_of(&self, id: SendId) -> Option<RoundId> {
        self.sends[id].batch?.round
    }

    /// Of a send that is in its partition.
    pub(super) fn may_be(&self, id: SendId, outcome: Outcome) -> bool {
        self.round_of(id).map_or(outcome == Outcome::Committed, |round| self.may_end_as(round, outcome))
    }

    /// From this one back to the latest that is acknowledged, without that.
    pub fn unacknowledged_up_to(&self, id: SendId) -> impl Iterator<Item = SendId> {
        successors(Some(id), |&id| self.previous(id)).take_while(|&id| self.sends[id].acknowledged.is_none())
    }

    /// A partition that does not know the producer takes any sequence. So a batch is held back if it might then overtake
    /// another, or be stored again. Only the second version of transactions always starts from zero.
    pub(super) fn may_arrive_in_sequence(&self, id: SendId) -> bool {
        let expiry = self.plan.settings.transactions.producer_expiry;
        let is_remembered = |id: SendId| {
            self.round_of(id).is_some() || self.sends[id].arrived.is_none_or(|it| self.latest_clock < it.time + expiry)
        };
        let is_acknowledged = |id: &SendId| self.sends[*id].acknowledged.is_some();
        self.round_of(id).is_some_and(|round| self.version_of(round) == TxnVersion::Two)
            || successors(self.previous(id), |&id| self.previous(id)).find(is_acknowledged).is_some_and(is_remembered)
            || (self.previous(id).as_ref().is_none_or(is_acknowledged) && is_remembered(id))
    }

    pub(super) fn may_be_out_of_order(&self, id: SendId, arrived: Tick) -> bool {
        let is_early = self.previous(id).is_some_and(|it| self.sends[it].acknowledged.is_none_or(|at| at > arrived));
        let overtaker = successors(Some(id), |&id| self.sends[id].next).nth(BATCHES_IN_FLIGHT);
        is_early || overtaker.is_some_and(|it| self.sends[it].arrived.is_some())
    }

    /// For a batch that has just got its offsets.
    pub(super) fn ensure_sequence(&mut self, id: SendId) {
        let offset = |id: SendId| self.letters_of(id)[0].offset;
        let before = successors(self.previous(id), |&id| self.previous(id)).find_map(offset);
        let after = successors(self.sends[id].next, |&id| self.sends[id].next).find_map(offset);
        let is_in_order = before < offset(id) && after.is_none_or(|after| offset(id) < Some(after));
        ensure!(is_in_order, InCommitOrder, "batch {id} has changed places with another of its producer");
        if let Some(previous) = self.previous(id) {
            ensure!(self.deliverable_since(previous).is_some(), InCommitOrder, "batch {id} has left out {previous}");
            self.make_certain(previous);
        }
    }

    fn previous(&self, id: SendId) -> Option<SendId> {
        self.sends[id].batch?.previous
    }
}
