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
