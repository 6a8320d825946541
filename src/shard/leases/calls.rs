//! What consumers ask about leases, and what two shards tell each other of them.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use serde::{Deserialize, Serialize};

use crate::model::{Filter, Millis, PartitionId, Receipt, ShardId, Topic};
use crate::shard::backlog::Reservation;
use crate::shard::{Backlog, Caller, Delivery};
use crate::state::Spans;

#[derive(Debug, Serialize, Deserialize)]
pub enum LeaseCall {
    Receive(Receive),
    /// Replies once that is durable.
    Acknowledge(Receipt),
    /// Replies with the lease, and changes nothing.
    Inspect(Receipt),
    /// The lease is to end that long from now.
    Extend(Receipt, Millis),
    /// The message never reached its consumer, so this attempt does not count.
    GiveBack(Receipt),
}

/// Asks for messages of one of the topic's partitions on this shard.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Receive {
    pub topic: Topic,
    /// The group's shard.
    pub home: ShardId,
    pub is_fifo: bool,
    pub filter: Option<Arc<Filter>>,
    pub max_messages: u32,
    pub term: Term,
    pub wait: Millis,
    #[serde(skip)]
    pub baton: Baton,
    #[serde(skip)]
    pub backlog: Backlog,
    /// The receipts are made from it.
    pub nonce: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Term {
    For(Millis),
    /// For as long as the consumer is there. The number sets it apart from others on its connection.
    WhilePresent(u32),
}

/// One receive may wait in several places. It is answered only from the one that takes this first.
#[derive(Clone, Debug, Default)]
pub struct Baton(Arc<AtomicBool>);

impl Baton {
    pub fn take(&self) -> bool {
        !self.0.swap(true, Relaxed)
    }

    pub fn is_taken(&self) -> bool {
        self.0.load(Relaxed)
    }
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Leased {
    pub messages: Vec<Loan>,
    /// Whether asking again at once may bring more.
    pub has_more: bool,
    #[serde(skip)]
    pub(super) _reservation: Option<Reservation>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Loan {
    pub delivery: Delivery,
    pub receipt: Receipt,
    /// How often it has been lent from this partition since the broker started, this time included.
    pub attempts: u32,
}

/// Between a partition's shard, the lender, and the group's shard.
#[derive(Debug, Serialize, Deserialize)]
pub enum LeaseMail {
    /// Asks where the group stands, and to be told when that is changed by anything but an acknowledgement.
    Open {
        lender: ShardId,
        serial: u64,
        partitions: Vec<PartitionId>,
    },
    Opened {
        serial: u64,
        progress: Vec<Progress>,
    },
    /// The stored offset lies beyond the partition's end. It has to come back before anything is lent, or what is not
    /// acknowledged would be passed over after a restart.
    Overshot {
        partition: PartitionId,
        end: u64,
    },
    Rewound(PartitionId),
    Close(Vec<PartitionId>),
    /// The caller is answered by the group's shard.
    Settled {
        partition: PartitionId,
        offsets: Range<u64>,
        caller: Option<Caller>,
    },
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Progress {
    pub(super) partition: PartitionId,
    pub(super) offset: u64,
    pub(super) acknowledged: Spans,
}
