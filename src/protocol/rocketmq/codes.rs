//! The protocol's numbers.

use crate::model::Refusal;

pub mod request {
    pub const SEND: i32 = 10;
    pub const PULL: i32 = 11;
    pub const FIND_MESSAGES: i32 = 12;
    pub const QUERY_OFFSET: i32 = 14;
    pub const UPDATE_OFFSET: i32 = 15;
    pub const UPDATE_TOPIC: i32 = 17;
    pub const BROKER_STATUS: i32 = 28;
    pub const OFFSET_BY_TIME: i32 = 29;
    pub const MAX_OFFSET: i32 = 30;
    pub const MIN_OFFSET: i32 = 31;
    pub const EARLIEST_TIME: i32 = 32;
    pub const VIEW_MESSAGE: i32 = 33;
    pub const HEARTBEAT: i32 = 34;
    pub const UNREGISTER: i32 = 35;
    pub const SEND_BACK: i32 = 36;
    pub const END_TRANSACTION: i32 = 37;
    pub const GROUP_MEMBERS: i32 = 38;
    pub const CHECK_TRANSACTION: i32 = 39;
    pub const MEMBERS_CHANGED: i32 = 40;
    pub const LOCK: i32 = 41;
    pub const UNLOCK: i32 = 42;
    pub const CHECK_SUBSCRIPTION: i32 = 46;
    pub const PUT_SETTING: i32 = 100;
    pub const GET_SETTING: i32 = 101;
    pub const DELETE_SETTING: i32 = 102;
    pub const ROUTE: i32 = 105;
    pub const CLUSTER: i32 = 106;
    pub const UPDATE_GROUP: i32 = 200;
    pub const TOPIC_STATUS: i32 = 202;
    pub const CONSUMER_CONNECTIONS: i32 = 203;
    pub const PRODUCER_CONNECTIONS: i32 = 204;
    pub const TOPICS: i32 = 206;
    pub const DELETE_GROUP: i32 = 207;
    pub const GROUP_PROGRESS: i32 = 208;
    pub const DELETE_TOPIC: i32 = 215;
    pub const DELETE_ROUTE: i32 = 216;
    pub const RESET_OFFSETS: i32 = 222;
    pub const GROUPS_OF_TOPIC: i32 = 300;
    pub const SEND_SHORT_NAMES: i32 = 310;
    pub const SEND_BATCH: i32 = 320;
    pub const RESUME_CHECKS: i32 = 323;
    pub const TOPIC_CONFIG: i32 = 351;
    pub const LITE_PULL: i32 = 361;
}

pub mod response {
    pub const SUCCESS: i32 = 0;
    pub const FAILURE: i32 = 1;
    pub const BUSY: i32 = 2;
    pub const UNSUPPORTED: i32 = 3;
    pub const ILLEGAL_MESSAGE: i32 = 13;
    pub const SERVICE_NOT_AVAILABLE: i32 = 14;
    pub const NO_PERMISSION: i32 = 16;
    pub const NO_SUCH_TOPIC: i32 = 17;
    pub const NOTHING_TO_PULL: i32 = 19;
    pub const PULL_AGAIN: i32 = 20;
    pub const OFFSET_MOVED: i32 = 21;
    pub const NOT_FOUND: i32 = 22;
    pub const BAD_FILTER: i32 = 23;
    pub const NO_SUBSCRIPTION: i32 = 24;
    pub const BAD_PARAMETER: i32 = 29;
    pub const CONSUMER_OFFLINE: i32 = 206;
    pub const ILLEGAL_OPERATION: i32 = 604;
}

/// The bits of a message's `sysFlag`.
pub mod system_flag {
    pub const COMPRESSED: u32 = 0x1;
    pub const PREPARED: u32 = 0x4;
    pub const COMMIT: u32 = 0x8;
    pub const ROLLBACK: u32 = 0xC;
    pub const BORN_HOST_V6: u32 = 0x10;
    pub const STORE_HOST_V6: u32 = 0x20;
    pub const CODEC: u32 = 0x700;
    pub const LZ4: u32 = 0x100;
    pub const ZSTD: u32 = 0x200;
    pub const ZLIB: u32 = 0x300;
}

pub fn of_refusal(refusal: &Refusal) -> i32 {
    match refusal {
        Refusal::IllegalName { .. }
        | Refusal::BadRequest(_)
        | Refusal::StaleReceipt
        | Refusal::IllegalLease
        | Refusal::OffsetOutOfRange
        | Refusal::Group(_)
        | Refusal::Producer(_) => response::BAD_PARAMETER,
        Refusal::NoLogin | Refusal::WrongLogin | Refusal::Denied { .. } => response::NO_PERMISSION,
        Refusal::NotMember => response::NO_SUBSCRIPTION,
        Refusal::IllegalMessage(_) | Refusal::CorruptMessage(_) | Refusal::TooLarge { .. } => response::ILLEGAL_MESSAGE,
        Refusal::IllegalFilter(_) => response::BAD_FILTER,
        Refusal::Unsupported(_) => response::UNSUPPORTED,
        Refusal::UnknownTopic(_) | Refusal::TopicDeleted => response::NO_SUCH_TOPIC,
        Refusal::UnknownMessage | Refusal::UnknownTransaction | Refusal::TooOldToKnow => response::FAILURE,
        Refusal::Conflict(_) => response::ILLEGAL_OPERATION,
        // Every client repeats a send for these two codes, but Java 4.9 and Go do not for "busy".
        Refusal::DiskFull | Refusal::NoLeader => response::SERVICE_NOT_AVAILABLE,
        Refusal::OutcomeUnknown => response::FAILURE,
        Refusal::Full { .. } | Refusal::UnstableOffset => response::BUSY,
    }
}
