//! What a seed fixes for its whole run. Each seed leaves some things out and overdoes others, which finds more than
//! one even mixture would.

use halfpipe::model::batch::Codec;
use halfpipe::model::{Millis, Retention, ShardId};
use halfpipe::shard::{Settings, TxnSettings};
use halfpipe::storage::Sizes;

use crate::borrowers::Taste;
use crate::cluster::ClusterPlan;
use crate::model::LEASE_GROUPS;
use crate::random::Random;
use crate::workload::Action;

pub const SECOND: Millis = 1000;
pub const MINUTE: Millis = 60 * SECOND;
pub const HOUR: Millis = 60 * MINUTE;
pub const DAY: Millis = 24 * HOUR;

/// The first is never deleted, and has a partition on every shard.
pub const TOPIC_NAMES: [&str; 4] = ["standing", "orders", "prices", "audit"];

/// How a topic of some name is created, each time.
#[derive(Clone, Copy, Debug)]
pub struct TopicPlan {
    pub partitions: u32,
    pub retention: Retention,
}

/// How a group reads by leases.
#[derive(Clone, Copy, Debug)]
pub struct GroupPlan {
    pub home: ShardId,
    pub is_fifo: bool,
    pub taste: Taste,
}

#[derive(Clone, Debug)]
pub struct Plan {
    pub settings: Settings,
    pub topics: [TopicPlan; TOPIC_NAMES.len()],
    pub groups: [GroupPlan; LEASE_GROUPS.len()],
    pub actions: Vec<(u32, Action)>,
    pub body_bytes: usize,
    /// Of those batches that are compressed.
    pub codec: Codec,
    pub longest_delay: Millis,
    pub longest_clock_step: Millis,
    pub steps: u32,
    /// Against 16 for the clients.
    pub disk_speed: u32,
    pub mail_speed: u32,
    pub cluster: Option<ClusterPlan>,

    // Each happens once in so many chances, or never if zero.
    pub crash: u32,
    /// While a disk has more than one operation in flight.
    pub crash_between_writes: u32,
    pub crash_in_recovery: u32,
    /// Within the first writes after a recovery, which land on what the last crash left.
    pub crash_soon_again: u32,
    /// At an operation that changes names or flushes. Those are few, and their order matters most.
    pub crash_at_milestone: u32,
    pub network_fault: u32,
    pub disk_error: u32,
    pub stall: u32,
    pub full_disk: u32,
    pub damage: u32,
    pub backup: u32,
}

impl Plan {
    pub fn new(random: &mut Random) -> Self {
        let shards = random.pick(&[1, 2, 2, 3]);
        let body_bytes = random.pick(&[40, 600, 600, 6000]);
        // Tiny, so that each run has many seals, merges and checkpoints. A log file must hold the largest record.
        let sizes = Sizes {
            log_file: random.pick(&[1, 2, 4]) * if body_bytes > 600 { 48 << 10 } else { 16 << 10 },
            segment: random.pick(&[32 << 10, 64 << 10, 256 << 10]),
            block: random.pick(&[1 << 10, 4 << 10, 16 << 10]),
            cache: any_cache(random),
        };
        let settings = Settings {
            check_after: random.pick(&[50, 6 * SECOND]),
            check_interval: random.pick(&[200, 30 * SECOND]),
            check_max: random.pick(&[1, 3, 15]),
            late_commit_window: random.pick(&[500, HOUR]),
            retention: random.pick(&[10 * SECOND, HOUR, 3 * DAY, 1000 * DAY]),
            transactions: TxnSettings {
                longest_timeout: random.pick(&[HOUR, 10 * DAY]),
                id_expiry: random.pick(&[2 * SECOND, 10 * MINUTE, 7 * DAY, 7 * DAY]),
                producer_expiry: random.pick(&[SECOND / 2, 10 * MINUTE, DAY]),
            },
            sizes,
            shards,
        };
        let mut topics = TOPIC_NAMES.map(|_| TopicPlan {
            partitions: random.u32(1..=3),
            retention: Retention { compact: random.one_in(3), ..any_retention(random) },
        });
        topics[0].partitions = shards.into();
        // Without calm runs, no long job would ever finish.
        let calm = random.pick(&[1, 1, 20]);
        Self {
            settings,
            topics,
            groups: LEASE_GROUPS.map(|_| GroupPlan {
                home: ShardId(random.u16(..shards)),
                is_fifo: random.one_in(3),
                taste: random.pick(&[Taste::All, Taste::All, Taste::Tagged, Taste::LowKeys]),
            }),
            actions: Action::WEIGHTS.map(|(weight, action)| (weight * random.pick(&[0, 1, 1, 1, 4]), action)).into(),
            body_bytes,
            codec: random.pick(&Codec::ALL),
            longest_delay: random.pick(&[SECOND, 30 * MINUTE, 3 * DAY]),
            longest_clock_step: random.pick(&[SECOND, 15 * MINUTE, 15 * MINUTE, 2 * DAY]),
            steps: random.pick(&[2000, 6000, 12_000]),
            disk_speed: random.pick(&[12, 32, 64, 256]),
            mail_speed: random.pick(&[1, 16, 64]),
            cluster: None,
            crash: calm * random.pick(&[300, 1000, 3000]),
            crash_between_writes: calm * random.pick(&[0, 30, 200]),
            crash_in_recovery: random.pick(&[0, 100, 300]),
            crash_soon_again: random.pick(&[0, 2, 5]),
            crash_at_milestone: calm * random.pick(&[0, 30, 100]),
            network_fault: random.pick(&[0, 5, 30]),
            disk_error: calm * random.pick(&[0, 0, 500]),
            stall: random.pick(&[0, 500]),
            full_disk: random.pick(&[0, 0, 400]),
            damage: random.pick(&[0, 0, 3000]),
            backup: random.pick(&[0, 0, 1000]),
        }
    }

    /// How far a shard's clock may be ahead of the world's.
    pub fn skew(&self) -> Millis {
        self.cluster.map_or(0, |cluster| cluster.skew)
    }

    /// A leader takes a checker on another node for connected until the line to there has been silent for a while.
    pub fn may_count_silence(&self) -> bool {
        self.cluster.is_none() || self.settings.check_interval > 3 * SECOND
    }
}

pub fn any_cache(random: &mut Random) -> usize {
    random.pick(&[0, 16 << 10, 1 << 20])
}

pub fn any_retention(random: &mut Random) -> Retention {
    let time = random.pick(&[None, None, Some(Retention::FOREVER), Some(2 * SECOND), Some(20 * MINUTE)]);
    Retention { time, bytes: random.pick(&[None, None, None, Some(2000), Some(40_000)]), compact: false }
}
