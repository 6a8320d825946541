//! What is stored of a group that reads by leases: its settings, and offsets that pass nothing that it is still owed.

use std::collections::BTreeMap;

use halfpipe::model::{GroupSettings, Outcome, PartitionId, Placement};
use halfpipe::shard::GroupOffset;

use super::loans::Loan;
use super::{LoanId, Model, Tick};

pub const LEASE_GROUPS: [&str; 2] = ["workers", "auditors"];

/// An index into [`LEASE_GROUPS`].
pub type GroupId = usize;

/// One group's dealings with one partition.
#[derive(Default)]
pub struct Account {
    /// By offset, in their order.
    pub loans: BTreeMap<u64, Vec<LoanId>>,
    /// The resets that arrived before the second tick had called in their leases when a loan was heard at the first.
    call_ins: Vec<(Tick, Tick)>,
}

/// What an operator has done to a group. Deleting it resets all its offsets and its settings.
pub struct Order {
    group: GroupId,
    pub arrived: Tick,
    answered: Option<Tick>,
    /// None for all.
    partition: Option<PartitionId>,
    offset: Option<u64>,
    settings: Option<GroupSettings>,
}

pub struct Reset {
    pub arrived: Tick,
    answered: Option<Tick>,
    pub offset: u64,
}

impl Model {
    pub fn accounts(&self) -> Vec<(GroupId, Placement)> {
        let partitions = self.all_partitions();
        let place = |&(group, id): &_| Some((group, *partitions.iter().find(|it| it.id == id)?));
        self.accounts.keys().filter_map(place).collect()
    }

    pub(super) fn order_arrived(
        &mut self,
        group: GroupId,
        partition: Option<PartitionId>,
        offset: Option<u64>,
        settings: Option<GroupSettings>,
    ) {
        self.orders.push(Order { group, arrived: self.tick, answered: None, partition, offset, settings });
    }

    pub(super) fn forget_order(&mut self, arrived: Tick) {
        self.orders.retain(|it| it.arrived != arrived);
    }

    pub(super) fn order_answered(&mut self, arrived: Tick) {
        self.orders.iter_mut().rfind(|it| it.arrived == arrived).expect("it has arrived").answered = Some(self.tick);
    }

    fn resets(&self, group: GroupId, at: PartitionId) -> impl DoubleEndedIterator<Item = Reset> {
        let own = self.orders.iter().filter(move |it| it.group == group && it.partition.is_none_or(|id| id == at));
        own.filter_map(|&Order { arrived, answered, offset, .. }| Some(Reset { arrived, answered, offset: offset? }))
    }

    /// Those that may have reached the lender after it made this loan. Mail between shards can take any time.
    pub(super) fn resets_after(&self, loan: &Loan) -> impl Iterator<Item = Reset> {
        let (group, at) = (loan.group, loan.receipt.partition);
        let earlier = self.accounts[&(group, at)].call_ins.iter().filter(|(heard, _)| *heard <= loan.heard);
        let since = earlier.map(|&(_, arrived)| arrived).fold(loan.process, Tick::max);
        self.resets(group, at).filter(move |reset| reset.arrived > since)
    }

    /// An acknowledgement is refused if a reset has come between it and its loan. This one was not.
    pub(super) fn learn_of_call_ins(&mut self, id: LoanId, arrived: Tick) {
        let loan = &self.loans[id];
        if let Some(reset) = self.resets_after(loan).filter(|reset| reset.arrived < arrived).last() {
            let is_older = reset.arrived < loan.heard;
            ensure!(is_older, StaleReceiptsChangeNothing, "loan {id} is acknowledged after a reset");
            let account = self.accounts.entry((loan.group, loan.receipt.partition)).or_default();
            account.call_ins.push((loan.heard, reset.arrived));
        }
    }

    /// By a reset that arrived after that tick. What has been lent since a reset is owed, wherever that pointed.
    pub(super) fn may_be_skipped(&self, group: GroupId, at: PartitionId, offset: u64, since: Tick) -> bool {
        let skips = |reset: Reset| reset.arrived > since && reset.offset > offset;
        match self.loans_of(group, at, offset).next_back() {
            Some(loan) => self.resets_after(loan).any(skips),
            None => self.resets(group, at).any(skips),
        }
    }

    fn loans_of(&self, group: GroupId, at: PartitionId, offset: u64) -> impl DoubleEndedIterator<Item = &Loan> {
        let ids = self.accounts.get(&(group, at)).and_then(|account| account.loans.get(&offset));
        ids.into_iter().flatten().map(|&id| &self.loans[id])
    }

    /// The first offset below `end` whose message the group wants, and which can be neither done nor removed.
    pub(super) fn first_owed(
        &self,
        group: GroupId,
        at: PartitionId,
        end: u64,
        may_be_done: impl Fn(u64) -> bool,
    ) -> Option<u64> {
        let partition = &self.partitions[&at];
        let is_owed = |&(&offset, &id): &(&u64, &usize)| {
            let letter = &self.letters[id];
            let round = self.round_of(letter.send).map(|round| &self.rounds[round]);
            letter.passes(self.plan.groups[group].taste)
                && round.is_none_or(|it| it.outcome == Some(Outcome::Committed) && !self.losses.may_have_aborted(it))
                && !may_be_done(offset)
                && !self.may_have_expired(id)
                && !self.may_be_compacted(id)
        };
        partition.by_offset.range(partition.start.latest().min(end)..end).find(is_owed).map(|(&offset, _)| offset)
    }

    pub(super) fn progress_told(&mut self, group: GroupId, told: &GroupOffset, arrived: Tick) {
        let (at, Some(committed)) = (told.partition, &told.committed) else { return };
        self.ensure_not_deleted(at, arrived);
        let may_be_done = |offset| {
            let rewinds = |reset: &Reset| reset.offset <= offset && reset.answered.is_some_and(|tick| tick < arrived);
            let since = self.resets(group, at).rfind(rewinds).map_or(0, |reset| reset.arrived);
            let mut acknowledgements = self.loans_of(group, at, offset).flat_map(|loan| &loan.acknowledgements);
            acknowledgements.any(|&(tick, _)| tick > since) || self.may_be_skipped(group, at, offset, since)
        };
        let owed = self.first_owed(group, at, committed.offset, may_be_done);
        ensure!(owed.is_none(), AllIsLent, "group {group} is at {} in {at:?}, past offset {owed:?}", committed.offset);
    }

    pub(super) fn settings_told(&self, group: GroupId, told: GroupSettings, arrived: Tick) {
        let orders = || self.orders.iter().filter(|it| it.group == group && it.settings.is_some());
        let since = orders().rfind(|it| it.answered.is_some_and(|tick| tick < arrived)).map(|it| it.arrived);
        let is_possible = (since.is_none() && told == GroupSettings::default())
            || orders().any(|it| Some(it.arrived) >= since && it.settings == Some(told));
        ensure!(is_possible, AcknowledgedIsDurable, "group {group} has {told:?}");
    }
}
