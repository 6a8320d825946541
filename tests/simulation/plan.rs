//! What a seed fixes for its whole run. Each seed leaves some things out and overdoes others, which finds more than
//! one even mixture would.

use halfpipe::model::Millis;
use halfpipe::shard::Settings;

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
    pub retention: Option<Millis>,
    pub retention_bytes: Option<u64>,
    pub is_compacted: bool,
}

#[derive(Clone, Debug)]
pub struct Plan {
    pub settings: Settings,
    pub topics: [TopicPlan; TOPIC_NAMES.len()],
    pub actions: Vec<(u32, Action)>,
    pub body_bytes: usize,
    pub longest_delay: Millis,
    pub longest_clock_step: Millis,
    pub steps: u32,
    /// Against 16 for the clients.
    pub disk_speed: u32,
    pub mail_speed: u32,

    // Each happens once in so many chances, or never if zero.
    pub crash: u32,
    pub crash_in_recovery: u32,
    /// At an operation that changes names or flushes. Those are few, and their order matters most.
    pub crash_at_milestone: u32,
    pub network_fault: u32,
    pub disk_error: u32,
    pub stall: u32,
    pub full_disk: u32,
    pub damage: u32,
}

impl Plan {
    pub fn new(random: &mut Random) -> Self {
        let shards = random.pick(&[1, 2, 2, 3]);
        let settings = Settings {
            check_after: random.pick(&[50, 6 * SECOND]),
            check_interval: random.pick(&[200, 30 * SECOND]),
            check_max: random.pick(&[1, 3, 15]),
            late_commit_window: random.pick(&[500, HOUR]),
            cache_bytes: random.pick(&[0, 4 << 10, 1 << 20]),
            shards,
        };
        let mut topics = TOPIC_NAMES.map(|_| TopicPlan {
            partitions: random.u32(1..=3),
            retention: None,
            retention_bytes: None,
            is_compacted: false,
        });
        topics[0].partitions = shards.into();
        Self {
            settings,
            topics,
            actions: Action::WEIGHTS.map(|(weight, action)| (weight * random.pick(&[0, 1, 1, 1, 4]), action)).into(),
            body_bytes: random.pick(&[40, 600, 600, 6000]),
            longest_delay: random.pick(&[SECOND, 30 * MINUTE, 3 * DAY]),
            longest_clock_step: random.pick(&[SECOND, 15 * MINUTE, 15 * MINUTE, 2 * DAY]),
            steps: random.pick(&[2000, 6000, 12_000]),
            disk_speed: random.pick(&[16, 64, 256]),
            mail_speed: random.pick(&[1, 16, 64]),
            crash: random.pick(&[100, 300, 1000]),
            crash_in_recovery: random.pick(&[0, 30, 100]),
            crash_at_milestone: random.pick(&[0, 15, 50]),
            network_fault: random.pick(&[0, 5, 30]),
            disk_error: random.pick(&[0, 0, 500]),
            stall: random.pick(&[0, 500]),
            full_disk: 0,
            damage: random.pick(&[0, 0, 3000]),
        }
    }
}
