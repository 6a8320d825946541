//! The service's messages, by their field numbers, with the fields that the broker reads or writes.
//!
//! One of several alternatives is an optional field here, and a map is a list of pairs: their bytes are the same.

use bytes::Bytes;
use prost_types::{Duration, Timestamp};

/// Declares messages, each field as `number kind => name: Type`.
macro_rules! messages {
    ($($(#[$doc:meta])* $name:ident { $($tag:literal $($kind:ident)+ => $field:ident: $type:ty,)* })*) => {$(
        $(#[$doc])*
        #[derive(Clone, PartialEq, prost::Message)]
        pub struct $name { $(#[prost($($kind,)+ tag = $tag)] pub $field: $type,)* }
    )*};
}

pub mod message_type {
    pub const NORMAL: i32 = 1;
    pub const FIFO: i32 = 2;
    pub const DELAY: i32 = 3;
    pub const TRANSACTION: i32 = 4;
}

pub const IDENTITY_ENCODING: i32 = 1;
pub const MD5_DIGEST: i32 = 2;

messages! {
    Status {
        1 int32 => code: i32,
        2 string => message: String,
    }
    /// Every response starts like this, so it can stand for any.
    Outcome {
        1 message optional => status: Option<Status>,
    }
    Resource {
        1 string => namespace: String,
        2 string => name: String,
    }
    Address {
        1 string => host: String,
        2 int32 => port: i32,
    }
    Endpoints {
        1 int32 => scheme: i32,
        2 message repeated => addresses: Vec<Address>,
    }
    Broker {
        1 string => name: String,
        3 message optional => endpoints: Option<Endpoints>,
    }
    Queue {
        1 message optional => topic: Option<Resource>,
        2 int32 => id: i32,
        3 int32 => permission: i32,
        4 message optional => broker: Option<Broker>,
        5 int32 repeated => message_types: Vec<i32>,
    }
    RouteRequest {
        1 message optional => topic: Option<Resource>,
        2 message optional => endpoints: Option<Endpoints>,
    }
    RouteResponse {
        1 message optional => status: Option<Status>,
        2 message repeated => queues: Vec<Queue>,
    }
    AssignmentRequest {
        1 message optional => topic: Option<Resource>,
        2 message optional => group: Option<Resource>,
        3 message optional => endpoints: Option<Endpoints>,
    }
    Assignment {
        1 message optional => queue: Option<Queue>,
    }
    AssignmentResponse {
        1 message optional => status: Option<Status>,
        2 message repeated => assignments: Vec<Assignment>,
    }

    Digest {
        1 int32 => kind: i32,
        2 string => checksum: String,
    }
    Property {
        1 string => name: String,
        2 string => value: String,
    }
    Origin {
        1 string => topic: String,
        2 string => message_id: String,
    }
    SystemProperties {
        1 string optional => tag: Option<String>,
        2 string repeated => keys: Vec<String>,
        3 string => message_id: String,
        4 message optional => digest: Option<Digest>,
        5 int32 => encoding: i32,
        6 int32 => message_type: i32,
        7 message optional => born_at: Option<Timestamp>,
        8 string => born_host: String,
        9 message optional => stored_at: Option<Timestamp>,
        11 message optional => deliver_at: Option<Timestamp>,
        12 string optional => receipt: Option<String>,
        13 int32 => queue_id: i32,
        14 int64 optional => queue_offset: Option<i64>,
        15 message optional => invisible_for: Option<Duration>,
        16 int32 optional => attempt: Option<i32>,
        17 string optional => message_group: Option<String>,
        18 string optional => trace_context: Option<String>,
        19 message optional => check_after: Option<Duration>,
        20 message optional => dead_letter_of: Option<Origin>,
    }
    Message {
        1 message optional => topic: Option<Resource>,
        2 message repeated => properties: Vec<Property>,
        3 message optional => system: Option<SystemProperties>,
        4 bytes => body: Bytes,
    }

    SendResult {
        1 message optional => status: Option<Status>,
        2 string => message_id: String,
        3 string => transaction_id: String,
        4 int64 => offset: i64,
    }
    SendResponse {
        1 message optional => status: Option<Status>,
        2 message repeated => results: Vec<SendResult>,
    }
    EndRequest {
        1 message optional => topic: Option<Resource>,
        3 string => transaction_id: String,
        4 int32 => resolution: i32,
        5 int32 => source: i32,
    }

    FilterExpression {
        1 int32 => kind: i32,
        2 string => expression: String,
    }
    /// Only the topic of a queue counts.
    AnyQueue {
        1 message optional => topic: Option<Resource>,
    }
    ReceiveRequest {
        1 message optional => group: Option<Resource>,
        2 message optional => queue: Option<AnyQueue>,
        3 message optional => filter: Option<FilterExpression>,
        4 int32 => batch_size: i32,
        5 message optional => invisible_for: Option<Duration>,
        6 bool => auto_renew: bool,
        7 message optional => wait: Option<Duration>,
        8 string => attempt_id: String,
    }
    /// It has one of them.
    ReceiveResponse {
        1 message optional => status: Option<Status>,
        2 message optional => message: Option<Message>,
        3 message optional => delivered_at: Option<Timestamp>,
    }
    AckEntry {
        1 string => message_id: String,
        2 string => receipt: String,
    }
    AckRequest {
        1 message optional => group: Option<Resource>,
        3 message repeated => entries: Vec<AckEntry>,
    }
    AckResult {
        1 string => message_id: String,
        2 string => receipt: String,
        3 message optional => status: Option<Status>,
    }
    AckResponse {
        1 message optional => status: Option<Status>,
        2 message repeated => results: Vec<AckResult>,
    }
    ChangeRequest {
        1 message optional => group: Option<Resource>,
        3 string => receipt: String,
        4 message optional => invisible_for: Option<Duration>,
    }
    ChangeResponse {
        1 message optional => status: Option<Status>,
        2 string => receipt: String,
    }
    ForwardRequest {
        1 message optional => group: Option<Resource>,
        3 string => receipt: String,
    }

    ExponentialBackoff {
        1 message optional => initial: Option<Duration>,
        2 message optional => max: Option<Duration>,
        3 float => multiplier: f32,
    }
    ListedBackoff {
        1 message repeated => delays: Vec<Duration>,
    }
    RetryPolicy {
        1 int32 => max_attempts: i32,
        2 message optional => exponential: Option<ExponentialBackoff>,
        3 message optional => listed: Option<ListedBackoff>,
    }
    Publishing {
        1 message repeated => topics: Vec<Resource>,
        2 int32 => max_body_size: i32,
        3 bool => validates_types: bool,
    }
    SubscriptionEntry {
        1 message optional => topic: Option<Resource>,
        2 message optional => filter: Option<FilterExpression>,
    }
    Subscription {
        1 message optional => group: Option<Resource>,
        2 message repeated => entries: Vec<SubscriptionEntry>,
        3 bool optional => is_fifo: Option<bool>,
        4 int32 optional => batch_size: Option<i32>,
        5 message optional => wait: Option<Duration>,
    }
    Metric {
        1 bool => is_on: bool,
    }
    Settings {
        1 int32 optional => client_type: Option<i32>,
        3 message optional => retry_policy: Option<RetryPolicy>,
        5 message optional => publishing: Option<Publishing>,
        6 message optional => subscription: Option<Subscription>,
        8 message optional => metric: Option<Metric>,
    }
    CheckCommand {
        1 message optional => message: Option<Message>,
        2 string => transaction_id: String,
    }
    Telemetry {
        1 message optional => status: Option<Status>,
        2 message optional => settings: Option<Settings>,
        5 message optional => check: Option<CheckCommand>,
    }
}

/// Its messages are decoded one by one, as an empty one takes two bytes here and hundreds in memory.
#[derive(Clone, PartialEq, prost::Message)]
pub struct SendRequest {
    #[prost(bytes = "bytes", repeated, tag = 1)]
    pub messages: Vec<Bytes>,
}

pub fn name_of(resource: &Option<Resource>) -> &str {
    resource.as_ref().map_or("", |resource| &resource.name)
}

/// Negative ones too.
pub fn millis(seconds: i64, nanos: i32) -> i64 {
    seconds.saturating_mul(1000).saturating_add((nanos / 1_000_000).into())
}

/// None for a negative one.
pub fn span_of(duration: Duration) -> Option<u64> {
    millis(duration.seconds, duration.nanos).try_into().ok()
}

pub fn duration(millis: u64) -> Duration {
    Duration { seconds: (millis / 1000) as i64, nanos: (millis % 1000) as i32 * 1_000_000 }
}

/// Within the years that the SDKs accept.
pub fn timestamp(millis: i64) -> Timestamp {
    const END_OF_9999: i64 = 253_402_300_799_000;
    let Duration { seconds, nanos } = duration(millis.clamp(0, END_OF_9999) as u64);
    Timestamp { seconds, nanos }
}
