//! The group's shard: it logs acknowledgements, so a group has one stored offset however it reads.
//!
//! Any other change of that offset, such as an operator's reset, calls the partition's leases in. From then until the
//! lender has asked anew, its acknowledgements are refused: they would carry the offset forward again.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use super::calls::{LeaseMail, Progress};
use crate::model::{PartitionId, Refusal, ShardId, limits};
use crate::shard::requests::Postponed;
use crate::shard::{Caller, Output, PeerMessage, Shard};
use crate::state::Committed;
use crate::state::change::Change;
use crate::state::record::Record;

/// By group: the partitions that lend to it, with their shards.
pub(in crate::shard) type Lenders = BTreeMap<Arc<str>, BTreeMap<PartitionId, ShardId>>;

/// A lender's question, while it waits for the records before it.
pub(in crate::shard) struct Opening {
    group: Arc<str>,
    lender: ShardId,
    serial: u64,
    partitions: Vec<PartitionId>,
}

impl Shard {
    pub(in crate::shard) fn receive_lease_mail(&mut self, group: Arc<str>, mail: LeaseMail) {
        match mail {
            LeaseMail::Open { lender, serial, partitions } => {
                self.lenders.entry(group.clone()).or_default().extend(partitions.iter().map(|&id| (id, lender)));
                self.postpone(Caller::NOBODY, Postponed::Opening(Opening { group, lender, serial, partitions }));
            }
            LeaseMail::Close(partitions) => partitions.into_iter().for_each(|id| _ = self.forget_lender(&group, id)),
            LeaseMail::Settled { partition, offsets, caller } => {
                if let Some((refusal, caller)) = self.log_settled(&group, partition, offsets, caller).err().zip(caller)
                {
                    self.reply(caller, Err(refusal));
                }
            }
            LeaseMail::Overshot { partition, end } => {
                if self.rewind(&group, partition) {
                    self.stage(Record::CommitOffset { group: &group, partition, offset: end }, None);
                }
            }
            LeaseMail::Opened { serial, progress } => self.open_ledgers(&group, serial, progress),
            LeaseMail::Rewound(partition) => self.call_in(&group, partition),
        }
    }

    pub(in crate::shard) fn answer_opening(&mut self, Opening { group, lender, serial, partitions }: Opening) {
        let mut progress = Vec::new();
        for partition in partitions {
            let offset = self.state.offsets.get(&group, partition).map(|committed| committed.offset);
            let acknowledged = self.state.offsets.acknowledged(&group, partition).cloned().unwrap_or_default();
            progress.push(Progress { partition, offset: offset.unwrap_or(0), acknowledged });
            if offset.is_none() {
                // So that a group that never acknowledges anything shows its lag.
                self.log_settled(&group, partition, 0..0, None).ok();
            }
        }
        self.mail(lender, group, LeaseMail::Opened { serial, progress });
    }

    /// For a record that is about to be staged.
    pub(in crate::shard) fn rewind_for(&mut self, record: &[u8]) {
        let change = |bytes| Change::decode(bytes).map(|(change, _)| change);
        let (group, partitions) = match Record::decode(record) {
            Some(Record::CommitOffset { group, partition, .. }) => (group, vec![partition]),
            Some(Record::Change(bytes)) => match change(bytes) {
                Some(Change::CommitOffsets { group, offsets }) => (group, offsets.iter().map(|it| it.0).collect()),
                Some(Change::DeleteGroup(group)) => {
                    (group, self.lenders.get(group).into_iter().flat_map(BTreeMap::keys).copied().collect())
                }
                _ => return,
            },
            _ => return,
        };
        partitions.into_iter().for_each(|partition| _ = self.rewind(group, partition));
    }

    /// If so, the stored offset is not all that a reset would change.
    pub(in crate::shard) fn is_read_by_leases(&self, group: &str, partition: PartitionId) -> bool {
        self.has_lender(group, partition) || self.state.offsets.acknowledged(group, partition).is_some()
    }

    fn has_lender(&self, group: &str, partition: PartitionId) -> bool {
        self.lenders.get(group).is_some_and(|lenders| lenders.contains_key(&partition))
    }

    /// False if there is nothing to call in.
    fn rewind(&mut self, group: &str, partition: PartitionId) -> bool {
        let lender = self.forget_lender(group, partition);
        lender.map(|lender| self.mail(lender, group.into(), LeaseMail::Rewound(partition))).is_some()
    }

    pub(super) fn mail(&mut self, to: ShardId, group: Arc<str>, mail: LeaseMail) {
        self.outputs.push(Output::Peer(to, PeerMessage::Lease(group, mail)));
    }

    fn log_settled(
        &mut self,
        group: &str,
        partition: PartitionId,
        offsets: Range<u64>,
        caller: Option<Caller>,
    ) -> Result<(), Refusal> {
        self.has_lender(group, partition).then_some(()).ok_or(Refusal::StaleReceipt)?;
        self.room_for_offset(group, partition, &Committed::default())?;
        // Runs outlive the leases between them, so the limits on those do not bound them. The oldest lease adds none.
        let runs = if offsets.start == 0 { 0 } else { self.state.offsets.usage().runs };
        Refusal::unless_room(
            runs,
            limits::OFFSETS_PER_SHARD,
            "runs of messages acknowledged out of order on one shard",
        )?;
        self.stage_with(caller, |record| Change::Acknowledge { group, partition, offsets }.encode(record));
        caller.into_iter().for_each(|_| self.journal.hurry());
        Ok(())
    }

    fn forget_lender(&mut self, group: &str, partition: PartitionId) -> Option<ShardId> {
        let lenders = self.lenders.get_mut(group)?;
        let lender = lenders.remove(&partition);
        if lenders.is_empty() {
            self.lenders.remove(group);
        }
        lender
    }
}
