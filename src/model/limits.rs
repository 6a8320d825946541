//! The limits that users can reach. `docs/configuration.md` lists them.

use super::Millis;

pub const BODY_BYTES: usize = 4 << 20;
/// A compressed body that is larger than this reaches readers of other protocols as it is. A batch is refused.
pub const INFLATED_BYTES: usize = 8 << 20;
/// It bounds the time for which one request can keep a core.
pub const INFLATED_BYTES_PER_REQUEST: usize = 128 << 20;
pub const PROPERTY_BYTES: usize = i16::MAX as usize;
pub const BATCH_MESSAGES: usize = 10_000;
/// A Kafka batch as it is sent: the largest body, with room for its key and headers.
pub const BATCH_BYTES: usize = BODY_BYTES + (64 << 10);
/// No real batch compresses so well. It bounds the offsets that a stretch of the log can have given out.
pub const RECORDS_PER_BYTE: usize = 16;
pub const DELAY: Millis = 366 * 24 * 3_600_000;

pub const TOPIC_NAME_BYTES: usize = 249;
/// RocketMQ's clients read the length as a signed byte.
pub const ROCKETMQ_TOPIC_NAME_BYTES: usize = i8::MAX as usize;
/// Also of a transactional id.
pub const GROUP_NAME_BYTES: usize = 255;
pub const CLIENT_NAME_BYTES: usize = 255;
pub const FILTER_TAGS: usize = 1024;
/// Of an SQL92 filter. A list after IN is one comparison.
pub const SQL_BYTES: usize = 16 << 10;
pub const SQL_DEPTH: usize = 32;
pub const SQL_COMPARISONS: usize = 256;
/// Of one message, for looking it up.
pub const KEYS: usize = 64;
/// What one look-up by key returns from a shard.
pub const FOUND_MESSAGES: usize = 100;
/// It also ends with the message that takes it past this.
pub const FOUND_BYTES: usize = 4 << 20;
/// What the story of a transaction of Kafka's kind names.
pub const LISTED_PARTITIONS: usize = 256;

pub const SHARDS: u16 = 256;
pub const PARTITIONS: usize = 400_000;
/// Ids are not used again. This leaves room below 2^22 for the creations that are in flight.
pub const PARTITIONS_EVER: usize = 3_000_000;
pub const PARTITIONS_PER_TOPIC: u32 = 10_000;
pub const NEW_TOPIC_PARTITIONS: u32 = 4;

/// Undecided and delayed messages.
pub const HELD_PER_SHARD: usize = 8_000_000;
pub const HELD_PER_GROUP_AND_SHARD: usize = 2_000_000;
/// Pairs of consumer group and partition that have a stored offset.
pub const OFFSETS_PER_SHARD: usize = 2_000_000;
/// Producers, and their sends that may still be repeated.
pub const REPEATABLE_SENDS_PER_SHARD: usize = 2_000_000;
pub const REPEATABLE_SENDS_PER_PRODUCER: u64 = 65_536;
/// A producer that has sent nothing to a shard for this long is forgotten there.
pub const RESEND_WITHIN: Millis = 15 * 60_000;
pub const MEMBERS_PER_GROUP: usize = 4096;
/// The queues that orderly RocketMQ consumers have locked.
pub const LOCKS_PER_GROUP: usize = 32_768;
pub const LOCKS_PER_SHARD: usize = 400_000;
/// The subscriptions and assignments of Kafka's consumers.
pub const GROUP_BYTES: usize = BODY_BYTES;
pub const GROUP_BYTES_PER_SHARD: usize = 32 << 20;
pub const OFFSET_METADATA_BYTES: usize = 4096;
pub const OFFSET_METADATA_BYTES_PER_SHARD: usize = 32 << 20;
/// Past these, those that have been idle for longest are forgotten early. A quarter further, new ones are refused.
pub const TRANSACTIONAL_IDS_PER_SHARD: usize = 64_000;
pub const PRODUCER_STATES_PER_SHARD: usize = 200_000;
/// Of all open transactions that a shard coordinates.
pub const ENLISTED_PARTITIONS_PER_SHARD: usize = 200_000;

/// Running and lapsed. The second is for one topic on one shard.
pub const LEASES_PER_SHARD: usize = 1_000_000;
pub const LEASES_PER_GROUP: usize = 250_000;
pub const LENDING_PARTITIONS_PER_SHARD: usize = 200_000;
pub const LEASE: Millis = 12 * 3_600_000;
/// A consumer that is present and never answers loses a message after this long.
pub const RENEWED_LEASE: Millis = 3 * 3_600_000;
pub const RECEIVE_MESSAGES: u32 = 1024;
pub const RECEIVE_WAIT: Millis = 60_000;

pub const USERS: usize = 10_000;
pub const USER_NAME_BYTES: usize = 128;
/// Of one user.
pub const GRANTS: usize = 256;

pub const CONNECTIONS: usize = 65_536;
pub const GROUPS_PER_CONNECTION: usize = 1024;
pub const FILTER_BYTES_PER_CONNECTION: usize = 256 << 10;
pub const FETCHES_PER_CONNECTION: usize = 32_768;
/// Half of the queue in which RocketMQ's Java client keeps checks.
pub const UNANSWERED_CHECKS_PER_CONNECTION: u32 = 1000;

/// In a cluster. Their ids are 1 to this.
pub const NODES: u16 = 255;
