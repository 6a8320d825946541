//! The records of the log: a kind, a fixed part, then names or messages.
//!
//! These bytes are stored, and their meaning never changes. A new rule is a new kind.

use zerocopy::little_endian::{U16, U32, U64, U128};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, TryFromBytes, Unaligned};

use crate::model::{Decider, Millis, PartitionId, Verdict};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Record<'a> {
    /// Opens each log: the one node that holds it.
    Membership {
        node: u64,
    },
    CreateTopic(CreateTopic<'a>),
    /// Encoded messages, end to end.
    Append {
        partition: PartitionId,
        messages: &'a [u8],
    },
    /// The half record: a message that gets its offset later.
    Hold {
        hold: Hold<'a>,
        message: &'a [u8],
    },
    /// The operation record, which settles a half record by reference.
    Decide(Decide),
    /// A delayed message's time has come.
    Release {
        sequence: u64,
    },
    /// A withdrawn message's late-commit window has closed.
    Lapse {
        sequence: u64,
    },
    CommitOffset(CommitOffset<'a>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CreateTopic<'a> {
    pub name: &'a str,
    pub partitions: u32,
    /// How many shards there are to place the partitions on.
    pub shards: u16,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Hold<'a> {
    pub group: &'a str,
    pub topic: &'a str,
    pub partition: PartitionId,
    /// False for a message that waits only for its delay.
    pub undecided: bool,
    pub nonce: u64,
    /// Equal for twins, and for no others.
    pub fingerprint: u128,
    /// None leaves it to the broker's setting.
    pub check_after: Option<Millis>,
    pub delay: Millis,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Decide {
    pub sequence: u64,
    pub nonce: u64,
    pub verdict: Verdict,
    pub by: Decider,
    /// The setting at the time, so that a replay with another one parks the same messages.
    pub check_max: u16,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CommitOffset<'a> {
    pub group: &'a str,
    pub partition: PartitionId,
    pub offset: u64,
}

#[derive(Clone, Copy, TryFromBytes, IntoBytes, KnownLayout, Immutable, Unaligned)]
#[repr(u8)]
enum Kind {
    Membership = 1,
    CreateTopic = 2,
    Append = 3,
    Hold = 4,
    Decide = 5,
    Release = 6,
    Lapse = 7,
    CommitOffset = 8,
}

#[derive(FromBytes, IntoBytes, KnownLayout, Immutable, Unaligned)]
#[repr(C)]
struct CreateTopicHeader {
    partitions: U32,
    shards: U16,
}

#[derive(TryFromBytes, IntoBytes, KnownLayout, Immutable, Unaligned)]
#[repr(C)]
struct HoldHeader {
    partition: U32,
    undecided: bool,
    nonce: U64,
    fingerprint: U128,
    /// All ones for none.
    check_after: U64,
    delay: U64,
    group_len: u8,
    topic_len: u8,
}

#[derive(TryFromBytes, IntoBytes, KnownLayout, Immutable, Unaligned)]
#[repr(C)]
struct DecideHeader {
    sequence: U64,
    nonce: U64,
    verdict: Verdict,
    by: Decider,
    check_max: U16,
}

#[derive(FromBytes, IntoBytes, KnownLayout, Immutable, Unaligned)]
#[repr(C)]
struct CommitOffsetHeader {
    partition: U32,
    offset: U64,
}

impl<'a> Record<'a> {
    /// Messages come last, so a caller may leave them out here and encode them straight into `out`.
    pub fn encode(&self, out: &mut Vec<u8>) {
        let mut put = |kind: Kind, parts: &[&[u8]]| {
            out.push(kind as u8);
            parts.iter().for_each(|part| out.extend_from_slice(part));
        };
        match *self {
            Self::Membership { node } => put(Kind::Membership, &[U64::new(node).as_bytes()]),
            Self::CreateTopic(CreateTopic { name, partitions, shards }) => {
                let header = CreateTopicHeader { partitions: partitions.into(), shards: shards.into() };
                put(Kind::CreateTopic, &[header.as_bytes(), name.as_bytes()]);
            }
            Self::Append { partition, messages } => put(Kind::Append, &[U32::new(partition.0).as_bytes(), messages]),
            Self::Hold { hold, message } => {
                let name_len = |name: &str| u8::try_from(name.len()).expect("names are checked before the log");
                let header = HoldHeader {
                    partition: hold.partition.0.into(),
                    undecided: hold.undecided,
                    nonce: hold.nonce.into(),
                    fingerprint: hold.fingerprint.into(),
                    check_after: hold.check_after.map_or(u64::MAX, |after| after.min(u64::MAX - 1)).into(),
                    delay: hold.delay.into(),
                    group_len: name_len(hold.group),
                    topic_len: name_len(hold.topic),
                };
                put(Kind::Hold, &[header.as_bytes(), hold.group.as_bytes(), hold.topic.as_bytes(), message]);
            }
            Self::Decide(Decide { sequence, nonce, verdict, by, check_max }) => {
                let (sequence, nonce, check_max) = (sequence.into(), nonce.into(), check_max.into());
                put(Kind::Decide, &[DecideHeader { sequence, nonce, verdict, by, check_max }.as_bytes()]);
            }
            Self::Release { sequence } => put(Kind::Release, &[U64::new(sequence).as_bytes()]),
            Self::Lapse { sequence } => put(Kind::Lapse, &[U64::new(sequence).as_bytes()]),
            Self::CommitOffset(CommitOffset { group, partition, offset }) => {
                let header = CommitOffsetHeader { partition: partition.0.into(), offset: offset.into() };
                put(Kind::CommitOffset, &[header.as_bytes(), group.as_bytes()]);
            }
        }
    }

    pub fn decode(bytes: &'a [u8]) -> Option<Self> {
        let (kind, rest) = Kind::try_read_from_prefix(bytes).ok()?;
        let number = || Some(U64::read_from_bytes(rest).ok()?.get());
        let text = |bytes| str::from_utf8(bytes).ok();
        Some(match kind {
            Kind::Membership => Self::Membership { node: number()? },
            Kind::CreateTopic => {
                let (header, name) = CreateTopicHeader::ref_from_prefix(rest).ok()?;
                let (partitions, shards) = (header.partitions.get(), header.shards.get());
                Self::CreateTopic(CreateTopic { name: text(name)?, partitions, shards })
            }
            Kind::Append => {
                let (partition, messages) = U32::read_from_prefix(rest).ok()?;
                Self::Append { partition: PartitionId(partition.get()), messages }
            }
            Kind::Hold => {
                let (header, rest) = HoldHeader::try_ref_from_prefix(rest).ok()?;
                let (group, rest) = rest.split_at_checked(header.group_len.into())?;
                let (topic, message) = rest.split_at_checked(header.topic_len.into())?;
                let hold = Hold {
                    group: text(group)?,
                    topic: text(topic)?,
                    partition: PartitionId(header.partition.get()),
                    undecided: header.undecided,
                    nonce: header.nonce.get(),
                    fingerprint: header.fingerprint.get(),
                    check_after: Some(header.check_after.get()).filter(|&after| after != u64::MAX),
                    delay: header.delay.get(),
                };
                Self::Hold { hold, message }
            }
            Kind::Decide => {
                let DecideHeader { sequence, nonce, verdict, by, check_max } =
                    DecideHeader::try_read_from_bytes(rest).ok()?;
                let (sequence, nonce, check_max) = (sequence.get(), nonce.get(), check_max.get());
                Self::Decide(Decide { sequence, nonce, verdict, by, check_max })
            }
            Kind::Release => Self::Release { sequence: number()? },
            Kind::Lapse => Self::Lapse { sequence: number()? },
            Kind::CommitOffset => {
                let (header, group) = CommitOffsetHeader::ref_from_prefix(rest).ok()?;
                let (partition, offset) = (PartitionId(header.partition.get()), header.offset.get());
                Self::CommitOffset(CommitOffset { group: text(group)?, partition, offset })
            }
        })
    }
}
