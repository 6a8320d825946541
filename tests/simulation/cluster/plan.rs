//! What a seed fixes for a cluster. Its times are short, as each second costs heartbeats.

use halfpipe::model::{Millis, ShardId};
use halfpipe::shard::{Settings, TxnSettings};
use halfpipe::storage::Sizes;

use super::faults::Fault;
use crate::plan::{DAY, HOUR, MINUTE, Plan, SECOND};
use crate::random::Random;
use crate::workload::Action;

/// Of a shard's share of its disk, a leader keeps this part for followers that are behind.
const SHARE_FOR_FOLLOWERS: u64 = 8;
const SHORTEST_SPAN: Millis = 8 * SECOND;
const LONGEST_THINKING: Millis = 600;

#[derive(Clone, Copy, Debug)]
pub struct ClusterPlan {
    /// At the start.
    pub nodes: u16,
    pub replicas: u16,
    /// How far a node's clock may be ahead of the world's.
    pub skew: Millis,
    /// How long faults strike.
    pub span: Millis,
    pub faults: [(u32, Fault); Fault::WEIGHTS.len()],
    /// The longest time between two faults, and that one lasts.
    pub lull: Millis,
    pub outage: Millis,
    /// The longest time between two things that clients do.
    pub thinking: Millis,
    /// The longest that bytes and disk operations take, short of a fault.
    pub latency: Millis,
    pub disk_latency: Millis,
    /// What a connection holds that has not been read.
    pub window: usize,
    /// A follower that is further behind needs a snapshot.
    pub files_for_followers: u64,
}

impl ClusterPlan {
    pub fn capacity(&self, settings: &Settings) -> u64 {
        self.files_for_followers * SHARE_FOR_FOLLOWERS * u64::from(settings.sizes.log_file) * u64::from(settings.shards)
    }
}

/// The first with many faults that takes only seconds in a build that is not optimised.
pub fn cheap_seed() -> u64 {
    let is_cheap = |&seed: &u64| {
        let plan = new(&mut Random::new(seed));
        let fits =
            |it: ClusterPlan| (it.nodes, it.span, it.thinking, it.lull) == (3, SHORTEST_SPAN, LONGEST_THINKING, SECOND);
        plan.settings.shards == 2 && plan.cluster.is_some_and(|it| fits(it) && it.outage == SECOND)
    };
    (0..).find(is_cheap).expect("some are")
}

pub fn new(random: &mut Random) -> Plan {
    let mut plan = Plan::new(random);
    let (shards, skew) = (random.pick(&[1, 2, 2, 2, 3]), random.pick(&[0, 0, 3 * SECOND]));
    plan.body_bytes = plan.body_bytes.min(600);
    plan.settings = Settings {
        check_after: random.pick(&[50, 2 * SECOND]),
        check_interval: random.pick(&[200, 4 * SECOND]),
        // What is forgotten sooner could be so while a request is on its way between the nodes.
        transactions: TxnSettings { longest_timeout: HOUR, id_expiry: 7 * DAY, producer_expiry: DAY },
        sizes: Sizes { log_file: 32 << 10, segment: random.pick(&[64 << 10, 128 << 10]), ..plan.settings.sizes },
        shards,
        ..plan.settings
    };
    plan.topics[0].partitions = shards.into();
    plan.groups.iter_mut().for_each(|group| group.home = ShardId(random.u16(..shards)));
    // After a reset, the model can say little of a group's leases.
    let has_resets = random.one_in(4);
    plan.actions.retain(|(_, action)| match action {
        Action::StepClock => false,
        Action::AdministerGroup => has_resets,
        _ => true,
    });
    (plan.longest_delay, plan.longest_clock_step) = (random.pick(&[SECOND, SECOND, 30 * MINUTE]), 10 * SECOND);
    plan.cluster = Some(ClusterPlan {
        nodes: random.pick(&[3, 3, 4, 5]),
        replicas: random.pick(&[3, 3, 3, 3, 5]),
        skew: skew + super::machine::RESTARTS_GAIN,
        span: random.pick(&[SHORTEST_SPAN, 15 * SECOND, 30 * SECOND]),
        faults: Fault::WEIGHTS.map(|(weight, fault)| (weight * random.pick(&[0, 1, 1, 4]), fault)),
        lull: random.pick(&[SECOND, 3 * SECOND, 6 * SECOND]),
        outage: random.pick(&[SECOND, 4 * SECOND, 4 * SECOND, 25 * SECOND]),
        thinking: random.pick(&[200, LONGEST_THINKING]),
        latency: random.pick(&[0, 2, 2, 30]),
        disk_latency: random.pick(&[0, 2, 10]),
        window: random.pick(&[2 << 10, 64 << 10, 1 << 20]),
        files_for_followers: random.pick(&[8, 16]),
    });
    plan
}
