use std::borrow::Cow;
use std::fmt;
use std::str::FromStr;

use super::{Handle, Message, PartitionId, Refusal, ShardId, properties};

/// Names one lease of one message. The nonce keeps a guess, or an earlier lease's receipt, from acknowledging anything.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "broker", derive(serde::Serialize, serde::Deserialize))]
pub struct Receipt {
    pub shard: ShardId,
    pub partition: PartitionId,
    pub offset: u64,
    pub nonce: u64,
}

impl Receipt {
    /// The producer's, or else one that is the same in each delivery.
    pub fn message_id<'a>(&self, message: &Message<'a>) -> Cow<'a, str> {
        let known = [properties::MESSAGE_ID, properties::FIRST_ID]
            .map(|name| move || properties::get(message.properties, name));
        let made = || format!("{:032X}", Handle::new(self.partition, self.offset).0).into();
        known.iter().find_map(|get| get()).map_or_else(made, Cow::from)
    }
}

/// 44 hexadecimal digits.
impl fmt::Display for Receipt {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:04X}{:08X}{:016X}{:016X}", self.shard.0, self.partition.0, self.offset, self.nonce)
    }
}

impl FromStr for Receipt {
    type Err = Refusal;

    fn from_str(text: &str) -> Result<Self, Refusal> {
        let part = |range| text.get(range).filter(|_| text.len() == 44).and_then(|it| u64::from_str_radix(it, 16).ok());
        let [Some(shard), Some(partition), Some(offset), Some(nonce)] = [0..4, 4..12, 12..28, 28..44].map(part) else {
            return Err(Refusal::StaleReceipt);
        };
        Ok(Self { shard: ShardId(shard as u16), partition: PartitionId(partition as u32), offset, nonce })
    }
}
