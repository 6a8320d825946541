//! The named fields of a request's header. All are text on the wire, in either header form.

use std::ops::Range;
use std::str::FromStr;

use crate::model::Refusal;
use crate::model::names::excerpt;

macro_rules! fields {
    ($($field:ident = $name:literal $(| $short_name:literal)?,)*) => {
        /// The fields that some request reads. Others are passed over.
        #[derive(Clone, Copy)]
        pub enum Field { $($field,)* }

        const NAMES: &[&str] = &[$($name,)*];

        impl Field {
            pub fn named(name: &str) -> Option<Self> {
                match name {
                    $($name $(| $short_name)? => Some(Self::$field),)*
                    _ => None,
                }
            }
        }
    };
}

fields! {
    ProducerGroup = "producerGroup" | "a",
    Topic = "topic" | "b",
    QueueId = "queueId" | "e",
    SysFlag = "sysFlag" | "f",
    BornTimestamp = "bornTimestamp" | "g",
    Flag = "flag" | "h",
    Properties = "properties" | "i",
    ReconsumeTimes = "reconsumeTimes" | "j",
    MaxReconsumeTimes = "maxReconsumeTimes" | "l",
    Batch = "batch" | "m",
    CommitLogOffset = "commitLogOffset",
    TranStateTableOffset = "tranStateTableOffset",
    CommitOrRollback = "commitOrRollback",
    FromTransactionCheck = "fromTransactionCheck",
    ConsumerGroup = "consumerGroup",
    QueueOffset = "queueOffset",
    MaxMsgNums = "maxMsgNums",
    MaxMsgBytes = "maxMsgBytes",
    CommitOffset = "commitOffset",
    SuspendTimeoutMillis = "suspendTimeoutMillis",
    Subscription = "subscription",
    SubVersion = "subVersion",
    ExpressionType = "expressionType",
    SetZeroIfNotFound = "setZeroIfNotFound",
    Timestamp = "timestamp",
    BoundaryType = "boundaryType",
    Offset = "offset",
    Group = "group",
    DelayLevel = "delayLevel",
}

/// Filled anew for each request, without allocating.
#[derive(Default)]
pub struct Fields {
    text: String,
    spans: [Range<u32>; NAMES.len()],
}

impl Fields {
    pub fn clear(&mut self) {
        self.text.clear();
        self.spans.fill(0..0);
    }

    pub fn set(&mut self, field: Field, value: &str) {
        let start = self.text.len() as u32;
        self.text.push_str(value);
        self.spans[field as usize] = start..self.text.len() as u32;
    }

    /// An empty value is none, as it is in Java.
    pub fn optional_text(&self, field: Field) -> Option<&str> {
        let Range { start, end } = self.spans[field as usize];
        (start < end).then(|| &self.text[start as usize..end as usize])
    }

    pub fn text(&self, field: Field) -> Result<&str, Refusal> {
        self.optional_text(field).ok_or_else(|| missing(field))
    }

    pub fn optional<T: FromStr>(&self, field: Field) -> Result<Option<T>, Refusal> {
        let bad = |text| Refusal::BadRequest(format!("field {} cannot be {}", NAMES[field as usize], excerpt(text)));
        self.optional_text(field).map(|text| text.parse().map_err(|_| bad(text))).transpose()
    }

    pub fn required<T: FromStr>(&self, field: Field) -> Result<T, Refusal> {
        self.optional(field)?.ok_or_else(|| missing(field))
    }
}

fn missing(field: Field) -> Refusal {
    Refusal::BadRequest(format!("field {} is missing", NAMES[field as usize]))
}
