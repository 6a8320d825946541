//! What is stored of consumer groups: the next offset that each will read in each partition, the offsets that wait for
//! a transaction's end, what has been acknowledged out of order, their settings, and the members of Kafka's groups.

use std::collections::BTreeMap;
use std::ops::{Bound, Range};
use std::sync::Arc;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::Spans;
use crate::model::{GroupFault, GroupSettings, Outcome, PartitionId};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Committed {
    pub offset: u64,
    /// What Kafka's consumers store with it.
    pub leader_epoch: Option<i32>,
    pub metadata: Option<Box<str>>,
}

impl Committed {
    pub fn at(offset: u64) -> Self {
        Self { offset, ..Self::default() }
    }
}

/// How many offsets there are, and the bytes of their metadata.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Usage {
    pub count: usize,
    pub bytes: usize,
    /// Of offsets that were acknowledged out of order.
    #[serde(skip)]
    pub runs: usize,
}

impl Usage {
    fn add(&mut self, committed: Option<&Committed>) {
        self.count += usize::from(committed.is_some());
        self.bytes += committed.and_then(|it| it.metadata.as_deref()).map_or(0, str::len);
    }

    fn remove(&mut self, committed: Option<&Committed>) {
        self.count -= usize::from(committed.is_some());
        self.bytes -= committed.and_then(|it| it.metadata.as_deref()).map_or(0, str::len);
    }
}

/// By producer id, in the log's order. An offset that takes effect makes those before it void.
type Proposals = Vec<(i64, Option<Committed>)>;

#[derive(Default, Serialize, Deserialize)]
struct Group {
    offsets: BTreeMap<PartitionId, Committed>,
    proposed: BTreeMap<PartitionId, Proposals>,
    members: Bytes,
    /// A checkpoint has it in a piece of its own.
    #[serde(skip)]
    leasing: Leasing,
}

#[derive(Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Leasing {
    settings: Option<GroupSettings>,
    /// Beyond the stored offset.
    acknowledged: BTreeMap<PartitionId, Spans>,
}

impl Leasing {
    fn runs(&self) -> usize {
        self.acknowledged.values().map(Spans::runs).sum()
    }

    fn take(&mut self, partition: PartitionId, usage: &mut Usage) -> Option<Spans> {
        self.acknowledged.remove(&partition).inspect(|spans| usage.runs -= spans.runs())
    }
}

impl Group {
    fn set(&mut self, partition: PartitionId, committed: Option<Committed>, usage: &mut Usage) {
        usage.add(committed.as_ref());
        self.leasing.take(partition, usage);
        let replaced = match committed {
            Some(committed) => self.offsets.insert(partition, committed),
            None => self.offsets.remove(&partition),
        };
        usage.remove(replaced.as_ref());
    }

    fn drop(&mut self, ids: Range<PartitionId>, usage: &mut Usage) {
        self.leasing.acknowledged.extract_if(ids.clone(), |_, _| true).for_each(|(_, it)| usage.runs -= it.runs());
        self.offsets.extract_if(ids.clone(), |_, _| true).for_each(|(_, it)| usage.remove(Some(&it)));
        self.proposed
            .extract_if(ids, |_, _| true)
            .flat_map(|(_, all)| all)
            .for_each(|(_, it)| usage.remove(it.as_ref()));
    }

    fn is_empty(&self) -> bool {
        self.offsets.is_empty()
            && self.proposed.is_empty()
            && self.members.is_empty()
            && self.leasing.settings.is_none()
    }
}

#[derive(Default, Serialize, Deserialize)]
pub struct Offsets {
    groups: BTreeMap<Arc<str>, Group>,
    usage: Usage,
}

impl Offsets {
    pub fn get(&self, group: &str, partition: PartitionId) -> Option<&Committed> {
        self.groups.get(group)?.offsets.get(&partition)
    }

    /// Whether an open transaction may change it.
    pub fn is_unstable(&self, group: &str, partition: PartitionId) -> bool {
        self.groups.get(group).is_some_and(|group| group.proposed.contains_key(&partition))
    }

    pub fn acknowledged(&self, group: &str, partition: PartitionId) -> Option<&Spans> {
        self.groups.get(group)?.leasing.acknowledged.get(&partition)
    }

    pub fn settings(&self, group: &str) -> GroupSettings {
        self.groups.get(group).and_then(|group| group.leasing.settings).unwrap_or_default()
    }

    pub fn has_group(&self, group: &str) -> bool {
        self.groups.contains_key(group)
    }

    pub fn group_count(&self) -> usize {
        self.groups.len()
    }

    pub fn usage(&self) -> Usage {
        self.usage
    }

    /// By name.
    pub fn groups_after(&self, name: &str) -> impl Iterator<Item = &Arc<str>> {
        self.groups.range::<str, _>((Bound::Excluded(name), Bound::Unbounded)).map(|(group, _)| group)
    }

    pub fn partitions_of(&self, group: &str) -> impl Iterator<Item = PartitionId> {
        self.groups.get(group).into_iter().flat_map(|group| group.offsets.keys()).copied()
    }

    pub fn saved_members(&self) -> impl Iterator<Item = (&Arc<str>, &[u8])> {
        self.groups.iter().map(|(name, group)| (name, &group.members[..])).filter(|(_, members)| !members.is_empty())
    }

    pub(super) fn commit(&mut self, group: &str, partition: PartitionId, committed: Option<Committed>) {
        self.edit(group, |group, usage| {
            group.proposed.remove(&partition).into_iter().flatten().for_each(|(_, it)| usage.remove(it.as_ref()));
            group.set(partition, committed, usage);
        });
    }

    pub(super) fn acknowledge(&mut self, group: &str, partition: PartitionId, offsets: Range<u64>) {
        self.edit(group, |group, usage| {
            let mut spans = group.leasing.take(partition, usage).unwrap_or_default();
            spans.insert(offsets);
            let offset = spans.pass(group.offsets.get(&partition).map_or(0, |it| it.offset));
            group.set(partition, Some(Committed::at(offset)), usage);
            usage.runs += spans.runs();
            group.leasing.acknowledged.extend((!spans.is_empty()).then_some((partition, spans)));
        });
    }

    pub(super) fn configure(&mut self, group: &str, settings: GroupSettings) {
        self.edit(group, |group, _| group.leasing.settings = Some(settings));
    }

    pub(super) fn leasings(&self) -> Vec<(&str, &Leasing)> {
        let all = self.groups.iter().map(|(name, group)| (&**name, &group.leasing));
        all.filter(|(_, leasing)| **leasing != Leasing::default()).collect()
    }

    pub(super) fn restore_leasing(&mut self, group: &str, leasing: Leasing) {
        self.usage.runs += leasing.runs();
        self.edit(group, |group, _| group.leasing = leasing);
    }

    pub(super) fn propose(&mut self, group: &str, partition: PartitionId, producer: i64, committed: Option<Committed>) {
        self.edit(group, |group, usage| {
            let proposals = group.proposed.entry(partition).or_default();
            proposals.extract_if(.., |(by, _)| *by == producer).for_each(|(_, it)| usage.remove(it.as_ref()));
            usage.add(committed.as_ref());
            proposals.push((producer, committed));
        });
    }

    /// Ends the proposals of one producer.
    pub(super) fn settle(&mut self, group: &str, producer: i64, outcome: Outcome) {
        self.edit(group, |group, usage| {
            let mut own = Vec::new();
            group.proposed.retain(|&partition, proposals| {
                if let Some(index) = proposals.iter().position(|(by, _)| *by == producer) {
                    let first = if outcome == Outcome::Committed { 0 } else { index };
                    let ended = proposals.drain(first..=index).inspect(|(_, it)| usage.remove(it.as_ref()));
                    own.extend(ended.last().map(|(_, committed)| (partition, committed)));
                }
                !proposals.is_empty()
            });
            if outcome == Outcome::Committed {
                own.into_iter().for_each(|(partition, committed)| group.set(partition, committed, usage));
            }
        });
    }

    pub(super) fn save_members(&mut self, group: &str, members: &[u8]) {
        self.edit(group, |group, _| group.members = Bytes::copy_from_slice(members));
    }

    pub(super) fn delete(&mut self, group: &str) -> Result<(), GroupFault> {
        if !self.groups.get(group).ok_or(GroupFault::NotFound)?.proposed.is_empty() {
            return Err(GroupFault::NotEmpty);
        }
        self.groups
            .remove(group)
            .inspect(|it| self.usage.runs -= it.leasing.runs())
            .into_iter()
            .flat_map(|it| it.offsets)
            .for_each(|(_, it)| self.usage.remove(Some(&it)));
        Ok(())
    }

    pub(super) fn drop(&mut self, ids: Range<PartitionId>) {
        self.groups.retain(|_, group| {
            group.drop(ids.clone(), &mut self.usage);
            !group.is_empty()
        });
    }

    fn edit(&mut self, name: &str, edit: impl FnOnce(&mut Group, &mut Usage)) {
        let group = match self.groups.get_mut(name) {
            Some(group) => group,
            None => self.groups.entry(name.into()).or_default(),
        };
        edit(group, &mut self.usage);
        if group.is_empty() {
            self.groups.remove(name);
        }
    }
}
