//! The instances of a transactional producer, from one init to the next, and which of them may be or must be fenced.

use halfpipe::model::{Millis, ProducerEpoch, ProducerFault, Refusal, ShardId, TxnVersion};

use super::{Model, Moment, Tick};

pub type InstanceId = usize;

pub const TRANSACTIONAL_IDS: [&str; 3] = ["billing", "ledger", "refunds"];

/// What an instance is started with.
#[derive(Clone, Copy)]
pub struct Profile {
    /// An index into [`TRANSACTIONAL_IDS`].
    pub name: usize,
    pub version: TxnVersion,
    /// Its batches have no sequences, and are repeatable sends.
    pub is_native: bool,
    pub timeout: Millis,
}

pub struct Instance {
    pub profile: Profile,
    /// For one that raises its own epoch: what it was before.
    pub predecessor: Option<(InstanceId, ProducerEpoch)>,
    /// When the init that gave it its producer arrived, and when it was answered.
    given: Option<(Tick, Tick)>,
    /// Its id was used at this time or later.
    pub(super) used_at: Millis,
    pub(super) fenced_since: Option<Tick>,
}

/// One copy of an init that has arrived and was not refused.
pub struct Init {
    instance: InstanceId,
    arrived: Tick,
    /// By an answer or a crash.
    ended: Option<Tick>,
}

impl Model {
    pub fn new_instance(&mut self, profile: Profile, predecessor: Option<(InstanceId, ProducerEpoch)>) -> InstanceId {
        self.instances.push(Instance { profile, predecessor, given: None, used_at: Millis::MAX, fenced_since: None });
        self.instances.len() - 1
    }

    pub fn coordinator_of(&self, id: InstanceId) -> ShardId {
        ShardId(self.instances[id].profile.name as u16 % self.plan.settings.shards)
    }

    pub(super) fn init_arrived(&mut self, id: InstanceId) {
        let Moment { tick, time } = self.moment();
        self.inits.push(Init { instance: id, arrived: tick, ended: None });
        self.instances[id].used_at = self.instances[id].used_at.min(time);
    }

    pub(super) fn end_inits(&mut self) {
        self.inits.iter_mut().for_each(|init| _ = init.ended.get_or_insert(self.tick));
    }

    pub(super) fn init_acknowledged(&mut self, id: InstanceId, producer: ProducerEpoch, arrived: Tick) {
        self.inits.iter_mut().filter(|init| init.arrived == arrived).for_each(|init| init.ended = Some(self.tick));
        self.producer_given(producer, Some(id));
        let Instance { profile, predecessor, .. } = self.instances[id];
        let is_fenced = |(other, it): &(InstanceId, &Instance)| match predecessor {
            Some((predecessor, _)) => *other == predecessor,
            None => it.profile.name == profile.name && it.given.is_some_and(|(_, answered)| answered < arrived),
        };
        for other in Vec::from_iter(self.instances.iter().enumerate().filter(is_fenced).map(|(other, _)| other)) {
            self.instances[other].fenced_since.get_or_insert(self.tick);
            self.close_rounds(|round| round.instance == other);
        }
        self.instances[id].given.get_or_insert((arrived, self.tick));
    }

    pub(super) fn forget_init(&mut self, arrived: Tick) {
        self.inits.retain(|init| init.arrived != arrived);
    }

    pub(super) fn init_refused(&mut self, id: InstanceId, refusal: &Refusal, arrived: Tick) {
        self.forget_init(arrived);
        let Instance { predecessor, given, .. } = self.instances[id];
        let has_cause = predecessor.is_some_and(|(predecessor, _)| {
            given.is_some() || self.rivals(predecessor).any(|rival| rival != id) || self.may_be_forgotten(predecessor)
        });
        let is_true = *refusal == ProducerFault::Fenced.into() && has_cause;
        ensure!(is_true, RefusalsAreTrue, "the init of instance {id} gets {refusal:?}");
    }

    /// An idempotent producer has no instance.
    pub(super) fn producer_given(&mut self, producer: ProducerEpoch, to: Option<InstanceId>) {
        let earlier = self.owners.insert((producer.id, producer.epoch), to);
        let is_its_own = earlier.is_none_or(|earlier| to.is_some() && earlier == to);
        ensure!(is_its_own, FencedChangesNothing, "{producer:?} is given out again");
    }

    /// Whether another init, or the expiry of its id, may have put an end to it.
    pub(super) fn may_be_replaced(&self, id: InstanceId) -> bool {
        self.rivals(id).next().is_some() || self.may_be_forgotten(id)
    }

    fn may_be_forgotten(&self, id: InstanceId) -> bool {
        self.instances[id].used_at + self.plan.settings.transactions.id_expiry <= self.latest_clock
    }

    /// Those whose inits may have come after its own. A repeat of its own is one too, unless it names the predecessor.
    fn rivals(&self, id: InstanceId) -> impl Iterator<Item = InstanceId> {
        let Instance { profile, predecessor, given, .. } = self.instances[id];
        let (own, _) = given.expect("it has used its producer");
        let later = self.inits.iter().filter(move |it| it.arrived != own && it.ended.is_none_or(|ended| ended > own));
        later.map(|init| init.instance).filter(move |&other| {
            self.instances[other].profile.name == profile.name && (other != id || predecessor.is_none())
        })
    }
}
