//! The named fields of a request's header. All are text on the wire, in either header form.

use std::ops::Range;
use std::str::FromStr;

use crate::model::Refusal;
use crate::model::names::excerpt;

/// By their codes in a binary header.
pub const LANGUAGES: [&str; 14] = [
    "JAVA", "CPP", "DOTNET", "PYTHON", "DELPHI", "ERLANG", "RUBY", "OTHER", "HTTP", "GO", "PHP", "OMS", "RUST",
    "NODE_JS",
];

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
    Key = "key",
    MaxNum = "maxNum",
    BeginTimestamp = "beginTimestamp",
    EndTimestamp = "endTimestamp",
    MsgId = "msgId",
    ReadQueueNums = "readQueueNums",
    WriteQueueNums = "writeQueueNums",
    Perm = "perm",
    TopicSysFlag = "topicSysFlag",
    Attributes = "attributes",
    Namespace = "namespace",
    Value = "value",
    GroupName = "groupName",
    CleanOffset = "cleanOffset",
    IsForce = "isForce",
    UniqueKeyQuery = "_UNIQUE_KEY_QUERY",
}

/// Filled anew for each request, without allocating.
pub struct Fields {
    text: String,
    spans: [Range<u32>; NAMES.len()],
    /// The sender's, from the header itself: its place in [`LANGUAGES`], and RocketMQ's number for its release.
    pub language: Option<usize>,
    pub version: Option<u16>,
}

impl Default for Fields {
    fn default() -> Self {
        Self { text: String::new(), spans: [const { 0..0 }; NAMES.len()], language: None, version: None }
    }
}

impl Fields {
    pub fn clear(&mut self) {
        self.text.clear();
        self.spans.fill(0..0);
        (self.language, self.version) = (None, None);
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

    /// Clients write -1 for none.
    pub fn unless_negative<T: TryFrom<i64>>(&self, field: Field) -> Result<Option<T>, Refusal> {
        let bad = |number| Refusal::BadRequest(format!("field {} cannot be {number}", NAMES[field as usize]));
        let number = self.optional::<i64>(field)?.filter(|&number| number >= 0);
        number.map(|number| T::try_from(number).map_err(|_| bad(number))).transpose()
    }

    pub fn required<T: FromStr>(&self, field: Field) -> Result<T, Refusal> {
        self.optional(field)?.ok_or_else(|| missing(field))
    }
}

fn missing(field: Field) -> Refusal {
    Refusal::BadRequest(format!("field {} is missing", NAMES[field as usize]))
}
