//! The records of the log: a kind, a fixed part, then a name, envelopes or an inner record.
//!
//! These bytes are stored, and their meaning never changes. A new rule is a new kind.

use zerocopy::little_endian::{U16, U32, U64, U128};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, TryFromBytes, Unaligned};

use super::Fingerprint;
use crate::model::{Decider, Millis, PartitionId, Retention, ShardId, Verdict};
use crate::storage::Mark;

/// Envelopes and inner records come last, so a caller may leave them empty and encode them behind the rest.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Record<'a> {
    /// Opens each log: the one node that holds it.
    Membership {
        node: u64,
    },
    /// An entry that Raft has made itself: the first of a term, or else one with the shard's new `replicas`.
    Raft {
        term: u64,
        replicas: &'a [u8],
    },
    /// `shards` is how many there are to place the partitions on.
    CreateTopic {
        name: &'a str,
        partitions: u32,
        shards: u16,
        retention: Retention,
        settings: &'a str,
    },
    /// Without `settings`, those stay.
    ConfigureTopic {
        id: PartitionId,
        retention: Retention,
        settings: Option<&'a str>,
    },
    /// What a topic's creation or change means for its partitions on one shard.
    SetRetention {
        retention: Retention,
        partitions: &'a [U32],
    },
    /// Moves a partition's start.
    Trim {
        partition: PartitionId,
        to: Mark,
    },
    /// `shards` is how many there are to tell.
    DeleteTopic {
        id: PartitionId,
        shards: u16,
    },
    DropPartitions {
        first: PartitionId,
        count: u32,
    },
    /// Messages that are in no doubt, all for this shard.
    Append {
        group: &'a str,
        envelopes: &'a [u8],
    },
    /// The half record: messages for any shards, which wait for one decision.
    Hold {
        hold: Hold<'a>,
        envelopes: &'a [u8],
    },
    /// The operation record, which settles a half record by reference.
    Decide(Decide),
    /// A commit that delivers nothing, because a twin was committed before this half record came.
    Dismiss(Decide),
    /// A delayed message's time has come.
    Release {
        sequence: u64,
    },
    /// Some of the delayed messages on a shelf are near their time.
    Wake {
        shelf: u64,
    },
    /// A withdrawn message's late-commit window has closed.
    Lapse {
        sequence: u64,
    },
    CommitOffset {
        group: &'a str,
        partition: PartitionId,
        offset: u64,
    },
    /// A send that its producer may repeat. A repeat changes nothing, and gets the first one's result.
    Once {
        once: Once,
        inner: &'a [u8],
    },
    /// This shard's part in what another decided. Delays in it run from `sent_at`.
    Marker {
        from: ShardId,
        epoch: u32,
        number: u64,
        sent_at: Millis,
        inner: &'a [u8],
    },
    /// Another shard has applied this one's markers up to that number.
    Confirmed {
        by: ShardId,
        number: u64,
    },
    /// For [`super::change::Change::decode`].
    Change(&'a [u8]),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Hold<'a> {
    pub group: &'a str,
    pub nonce: u64,
    pub fingerprint: Fingerprint,
    /// None leaves it to the broker's setting.
    pub check_after: Option<Millis>,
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
pub struct Once {
    pub producer: u64,
    pub sequence: u64,
    /// The producer will repeat no send with a lower sequence.
    pub floor: u64,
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
    Once = 9,
    Marker = 10,
    Confirmed = 11,
    DeleteTopic = 12,
    DropPartitions = 13,
    ConfigureTopic = 14,
    SetRetention = 15,
    Trim = 16,
    Wake = 17,
    Change = 18,
    Raft = 19,
    Dismiss = 20,
}

#[derive(TryFromBytes, IntoBytes, KnownLayout, Immutable, Unaligned)]
#[repr(C)]
struct RetentionHeader {
    has_time: bool,
    time: U64,
    has_bytes: bool,
    bytes: U64,
    compact: bool,
}

#[derive(FromBytes, IntoBytes, KnownLayout, Immutable, Unaligned)]
#[repr(C)]
struct HoldHeader {
    nonce: U64,
    fingerprint: U128,
    /// All ones for none.
    check_after: U64,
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

impl<'a> Record<'a> {
    pub fn encode(&self, out: &mut Vec<u8>) {
        let out = Writer(out);
        match *self {
            Self::Membership { node } => out.put(Kind::Membership).put(U64::new(node)),
            Self::Raft { term, replicas } => out.put(Kind::Raft).put(U64::new(term)).rest(replicas),
            Self::CreateTopic { name, partitions, shards, retention, settings } => out
                .put(Kind::CreateTopic)
                .put(U32::new(partitions))
                .put(U16::new(shards))
                .retention(retention)
                .name(name)
                .rest(settings.as_bytes()),
            Self::ConfigureTopic { id, retention, settings } => out
                .put(Kind::ConfigureTopic)
                .put(U32::new(id.0))
                .retention(retention)
                .put(settings.is_some())
                .rest(settings.unwrap_or("").as_bytes()),
            Self::Change(bytes) => out.put(Kind::Change).rest(bytes),
            Self::SetRetention { retention, partitions } => {
                out.put(Kind::SetRetention).retention(retention).rest(partitions.as_bytes())
            }
            Self::Trim { partition, to } => {
                out.put(Kind::Trim).put(U32::new(partition.0)).put([to.offset, to.time, to.bytes].map(U64::new))
            }
            Self::Wake { shelf } => out.put(Kind::Wake).put(U64::new(shelf)),
            Self::DeleteTopic { id, shards } => out.put(Kind::DeleteTopic).put(U16::new(shards)).put(U32::new(id.0)),
            Self::DropPartitions { first, count } => out.put(Kind::DropPartitions).put([first.0, count].map(U32::new)),
            Self::Append { group, envelopes } => out.put(Kind::Append).name(group).rest(envelopes),
            Self::Hold { hold, envelopes } => {
                let header = HoldHeader {
                    nonce: hold.nonce.into(),
                    fingerprint: hold.fingerprint.bits().into(),
                    check_after: hold.check_after.map_or(u64::MAX, |after| after.min(u64::MAX - 1)).into(),
                };
                out.put(Kind::Hold).put(header).name(hold.group).rest(envelopes)
            }
            Self::Decide(decide) => out.put(Kind::Decide).decide(decide),
            Self::Dismiss(decide) => out.put(Kind::Dismiss).decide(decide),
            Self::Release { sequence } => out.put(Kind::Release).put(U64::new(sequence)),
            Self::Lapse { sequence } => out.put(Kind::Lapse).put(U64::new(sequence)),
            Self::CommitOffset { group, partition, offset } => {
                out.put(Kind::CommitOffset).put(U32::new(partition.0)).put(U64::new(offset)).name(group)
            }
            Self::Once { once, inner } => {
                out.put(Kind::Once).put([once.producer, once.sequence, once.floor].map(U64::new)).rest(inner)
            }
            Self::Marker { from, epoch, number, sent_at, inner } => out
                .put(Kind::Marker)
                .put(U16::new(from.0))
                .put(U32::new(epoch))
                .put([number, sent_at].map(U64::new))
                .rest(inner),
            Self::Confirmed { by, number } => out.put(Kind::Confirmed).put(U16::new(by.0)).put(U64::new(number)),
        };
    }

    pub fn decode(bytes: &'a [u8]) -> Option<Self> {
        let mut bytes = Reader(bytes);
        Some(match bytes.take()? {
            Kind::Membership => Self::Membership { node: bytes.u64()? },
            Kind::Raft => Self::Raft { term: bytes.u64()?, replicas: bytes.0 },
            Kind::CreateTopic => Self::CreateTopic {
                partitions: bytes.u32()?,
                shards: bytes.u16()?,
                retention: bytes.retention()?,
                name: bytes.name()?,
                settings: str::from_utf8(bytes.0).ok()?,
            },
            Kind::ConfigureTopic => Self::ConfigureTopic {
                id: PartitionId(bytes.u32()?),
                retention: bytes.retention()?,
                settings: bytes.take::<bool>()?.then_some(str::from_utf8(bytes.0).ok()?),
            },
            Kind::Change => Self::Change(bytes.0),
            Kind::SetRetention => {
                Self::SetRetention { retention: bytes.retention()?, partitions: <[U32]>::ref_from_bytes(bytes.0).ok()? }
            }
            Kind::Trim => Self::Trim {
                partition: PartitionId(bytes.u32()?),
                to: Mark { offset: bytes.u64()?, time: bytes.u64()?, bytes: bytes.u64()? },
            },
            Kind::Wake => Self::Wake { shelf: bytes.u64()? },
            Kind::DeleteTopic => Self::DeleteTopic { shards: bytes.u16()?, id: PartitionId(bytes.u32()?) },
            Kind::DropPartitions => Self::DropPartitions { first: PartitionId(bytes.u32()?), count: bytes.u32()? },
            Kind::Append => Self::Append { group: bytes.name()?, envelopes: bytes.0 },
            Kind::Hold => {
                let HoldHeader { nonce, fingerprint, check_after } = bytes.take()?;
                let check_after = Some(check_after.get()).filter(|&after| after != u64::MAX);
                let fingerprint = Fingerprint::from_bits(fingerprint.get());
                let hold = Hold { group: bytes.name()?, nonce: nonce.get(), fingerprint, check_after };
                Self::Hold { hold, envelopes: bytes.0 }
            }
            Kind::Decide => Self::Decide(bytes.decide()?),
            Kind::Dismiss => Self::Dismiss(bytes.decide()?),
            Kind::Release => Self::Release { sequence: bytes.u64()? },
            Kind::Lapse => Self::Lapse { sequence: bytes.u64()? },
            Kind::CommitOffset => {
                Self::CommitOffset { partition: PartitionId(bytes.u32()?), offset: bytes.u64()?, group: bytes.name()? }
            }
            Kind::Once => {
                let once = Once { producer: bytes.u64()?, sequence: bytes.u64()?, floor: bytes.u64()? };
                Self::Once { once, inner: bytes.0 }
            }
            Kind::Marker => Self::Marker {
                from: ShardId(bytes.u16()?),
                epoch: bytes.u32()?,
                number: bytes.u64()?,
                sent_at: bytes.u64()?,
                inner: bytes.0,
            },
            Kind::Confirmed => Self::Confirmed { by: ShardId(bytes.u16()?), number: bytes.u64()? },
        })
    }
}

struct Writer<'a>(&'a mut Vec<u8>);

impl Writer<'_> {
    fn put(self, value: impl IntoBytes + Immutable) -> Self {
        self.rest(value.as_bytes())
    }

    fn name(self, name: &str) -> Self {
        self.put(u8::try_from(name.len()).expect("names are checked before the log")).rest(name.as_bytes())
    }

    fn decide(self, Decide { sequence, nonce, verdict, by, check_max }: Decide) -> Self {
        self.put(DecideHeader {
            sequence: sequence.into(),
            nonce: nonce.into(),
            verdict,
            by,
            check_max: check_max.into(),
        })
    }

    fn retention(self, Retention { time, bytes, compact }: Retention) -> Self {
        let (has_time, has_bytes) = (time.is_some(), bytes.is_some());
        let [time, bytes] = [time, bytes].map(|value| U64::new(value.unwrap_or(0)));
        self.put(RetentionHeader { has_time, time, has_bytes, bytes, compact })
    }

    fn rest(self, bytes: &[u8]) -> Self {
        self.0.extend_from_slice(bytes);
        self
    }
}

struct Reader<'a>(&'a [u8]);

impl<'a> Reader<'a> {
    fn take<T: TryFromBytes>(&mut self) -> Option<T> {
        let value;
        (value, self.0) = T::try_read_from_prefix(self.0).ok()?;
        Some(value)
    }

    fn u16(&mut self) -> Option<u16> {
        self.take().map(U16::get)
    }

    fn u32(&mut self) -> Option<u32> {
        self.take().map(U32::get)
    }

    fn u64(&mut self) -> Option<u64> {
        self.take().map(U64::get)
    }

    fn decide(&mut self) -> Option<Decide> {
        let DecideHeader { sequence, nonce, verdict, by, check_max } = self.take()?;
        Some(Decide { sequence: sequence.get(), nonce: nonce.get(), verdict, by, check_max: check_max.get() })
    }

    fn retention(&mut self) -> Option<Retention> {
        let RetentionHeader { has_time, time, has_bytes, bytes, compact } = self.take()?;
        Some(Retention { time: has_time.then_some(time.get()), bytes: has_bytes.then_some(bytes.get()), compact })
    }

    fn name(&mut self) -> Option<&'a str> {
        let len: u8 = self.take()?;
        str::from_utf8(self.0.split_off(..len.into())?).ok()
    }
}
