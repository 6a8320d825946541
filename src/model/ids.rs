use std::fmt;
use std::str::FromStr;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[cfg_attr(feature = "broker", derive(serde::Serialize, serde::Deserialize))]
pub struct ShardId(pub u16);

impl ShardId {
    /// It has the topics, the users, the audit trail and the list of nodes.
    pub const CATALOG: Self = Self(0);
}

/// Names a partition of any topic. Never reused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[cfg_attr(feature = "broker", derive(serde::Serialize, serde::Deserialize))]
pub struct PartitionId(pub u32);

/// Names one connection for the life of the process. Never reused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[cfg_attr(feature = "broker", derive(serde::Serialize, serde::Deserialize))]
pub struct ClientId(u64);

impl ClientId {
    /// Stands for a sender whose connection ended with an earlier process.
    pub const NOBODY: Self = Self(u64::MAX);

    pub fn new(core: u16, serial: u64) -> Self {
        Self(serial << 16 | u64::from(core))
    }

    /// As another node knows it.
    pub fn on_core(self, core: u16) -> Self {
        Self::new(core, self.0 >> 16)
    }

    pub fn core(self) -> usize {
        usize::from(self.0 as u16)
    }
}

/// Names a half message. The nonce keeps a guess, or an id from another directory, from deciding anything.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "broker", derive(serde::Serialize, serde::Deserialize))]
pub struct TxnId {
    pub shard: ShardId,
    pub sequence: u64,
    pub nonce: u64,
}

/// Sets the number of a half message apart from the handle of a delivered one.
const HALF_BIT: u64 = 1 << 62;
const SEQUENCE_BITS: u32 = 52;
const OFFSET_BITS: u32 = 40;

impl TxnId {
    /// Shard and sequence as one positive 64-bit number.
    pub fn number(self) -> u64 {
        HALF_BIT | u64::from(self.shard.0) << SEQUENCE_BITS | self.sequence
    }

    /// For one of Kafka's kind. It shares its shard's count with half messages.
    pub fn of_producer(producer: super::ProducerEpoch, sequence: u64) -> Self {
        Self { shard: producer.coordinator(), sequence, nonce: producer.id.cast_unsigned() }
    }

    pub fn from_number(number: u64, nonce: u64) -> Option<Self> {
        let bits = (number >> 62 == 1).then_some(number ^ HALF_BIT)?;
        Some(Self { shard: ShardId((bits >> SEQUENCE_BITS) as u16), sequence: bits % (1 << SEQUENCE_BITS), nonce })
    }
}

/// 32 hexadecimal digits: the number, then the nonce.
impl fmt::Display for TxnId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:016X}{:016X}", self.number(), self.nonce)
    }
}

impl FromStr for TxnId {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let both = u128::from_str_radix(text, 16).ok().filter(|_| text.len() == 32);
        both.and_then(|both| Self::from_number((both >> 64) as u64, both as u64))
            .ok_or("this is no transaction id; one has 32 hexadecimal digits, as in a list of transactions")
    }
}

/// Names a delivered message in 64 bits: its partition, and the low bits of its offset.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "broker", derive(serde::Serialize, serde::Deserialize))]
pub struct Handle(pub u64);

impl Handle {
    pub fn new(partition: PartitionId, offset: u64) -> Self {
        Self((u64::from(partition.0) << OFFSET_BITS) | (offset % (1 << OFFSET_BITS)))
    }

    pub fn partition(self) -> PartitionId {
        PartitionId((self.0 >> OFFSET_BITS) as u32)
    }

    /// The latest offset below `end` that has this handle.
    pub fn offset_below(self, end: u64) -> Option<u64> {
        let last = end.checked_sub(1)?;
        last.checked_sub(last.wrapping_sub(self.0) % (1 << OFFSET_BITS))
    }
}

const _: () = assert!((super::limits::PARTITIONS_EVER as u64) << OFFSET_BITS <= HALF_BIT);
const _: () = assert!((super::limits::SHARDS as u64) << SEQUENCE_BITS <= HALF_BIT);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_handle_finds_its_offset_even_after_its_bits_wrap() {
        for offset in [0, 7, (1 << OFFSET_BITS) - 1, (3 << OFFSET_BITS) + 5] {
            let handle = Handle::new(PartitionId(9), offset);
            assert_eq!(handle.partition(), PartitionId(9));
            assert_eq!(handle.offset_below(offset + 1000), Some(offset));
        }
        assert_eq!(Handle::new(PartitionId(9), 7).offset_below(7), None);
        assert_eq!(Handle::new(PartitionId(9), 0).offset_below(0), None);
    }

    #[test]
    fn only_the_number_of_a_half_message_names_a_transaction() {
        let txn = TxnId { shard: ShardId(255), sequence: 12345, nonce: 8 };
        assert_eq!(TxnId::from_number(txn.number(), 8), Some(txn));
        assert_eq!(TxnId::from_number(Handle::new(PartitionId(3), 1).0, 8), None);
        assert_eq!(TxnId::from_number(u64::MAX, 8), None);
        assert_eq!(txn.to_string().to_lowercase().parse(), Ok(txn));
        assert!(txn.to_string()[1..].parse::<TxnId>().is_err());
    }
}
