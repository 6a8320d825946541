use super::Millis;

/// RocketMQ's, in seconds. Retries step through them.
pub const DELAY_LEVELS: [u64; 18] =
    [1, 5, 10, 30, 60, 120, 180, 240, 300, 360, 420, 480, 540, 600, 1200, 1800, 3600, 7200];

/// Level 0 is no delay, and a level past the last is the last.
pub fn delay_of_level(level: usize) -> Millis {
    level.checked_sub(1).map_or(0, |index| DELAY_LEVELS[index.min(DELAY_LEVELS.len() - 1)] * 1000)
}

/// What an operator has set for a consumer group. These bytes are stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "broker", derive(serde::Serialize, serde::Deserialize))]
pub struct GroupSettings {
    /// A partition lends out no message while an earlier one is not acknowledged.
    pub is_fifo: bool,
    /// A message that has failed once more than this is a dead letter.
    pub max_retries: u16,
}

impl Default for GroupSettings {
    fn default() -> Self {
        Self { is_fifo: false, max_retries: 16 }
    }
}
