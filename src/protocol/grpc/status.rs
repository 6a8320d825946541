//! The outcome of a call, which travels in its response under gRPC's own "OK".

use super::types::Status;
use crate::model::Refusal;

pub const OK: i32 = 20000;
const MIXED: i32 = 30000;
const BAD_REQUEST: i32 = 40000;
const ILLEGAL_TOPIC: i32 = 40002;
const ILLEGAL_GROUP: i32 = 40003;
pub const ILLEGAL_PROPERTY_NAME: i32 = 40007;
const INVALID_TRANSACTION_ID: i32 = 40008;
const ILLEGAL_FILTER: i32 = 40010;
const ILLEGAL_INVISIBLE_TIME: i32 = 40011;
pub const ILLEGAL_DELIVERY_TIME: i32 = 40012;
const INVALID_RECEIPT: i32 = 40013;
pub const CLIENT_ID_REQUIRED: i32 = 40017;
const UNAUTHORIZED: i32 = 40100;
const FORBIDDEN: i32 = 40300;
pub const NO_MESSAGE: i32 = 40401;
const NO_SUCH_TOPIC: i32 = 40402;
const REQUEST_TOO_LARGE: i32 = 41300;
pub const BODY_TOO_LARGE: i32 = 41301;
const PRECONDITION_FAILED: i32 = 42800;
const TOO_MANY_REQUESTS: i32 = 42900;
pub const PROPERTIES_TOO_LARGE: i32 = 43101;
const SERVER_ERROR: i32 = 50001;
pub const NOT_IMPLEMENTED: i32 = 50100;
const TIMEOUT: i32 = 50400;

impl Status {
    pub fn new(code: i32, message: impl Into<String>) -> Self {
        Self { code, message: message.into() }
    }

    pub fn ok() -> Self {
        Self::new(OK, "")
    }

    /// Of a response with several results.
    pub fn overall<'a>(mut all: impl Iterator<Item = &'a Self>) -> Self {
        let first = all.next().cloned().unwrap_or_else(Self::ok);
        if all.all(|other| other.code == first.code) { first } else { Self::new(MIXED, "the results differ") }
    }
}

impl From<Refusal> for Status {
    fn from(refusal: Refusal) -> Self {
        let code = match refusal {
            Refusal::IllegalName { kind: "topic", .. } => ILLEGAL_TOPIC,
            Refusal::IllegalName { .. } => ILLEGAL_GROUP,
            Refusal::IllegalFilter(_) => ILLEGAL_FILTER,
            Refusal::IllegalLease => ILLEGAL_INVISIBLE_TIME,
            Refusal::StaleReceipt => INVALID_RECEIPT,
            Refusal::UnknownTransaction | Refusal::TooOldToKnow => INVALID_TRANSACTION_ID,
            Refusal::UnknownTopic(_) | Refusal::TopicDeleted => NO_SUCH_TOPIC,
            Refusal::NoLogin | Refusal::WrongLogin => UNAUTHORIZED,
            Refusal::Denied { .. } => FORBIDDEN,
            Refusal::UnknownMessage => NO_MESSAGE,
            Refusal::TooLarge { .. } => REQUEST_TOO_LARGE,
            Refusal::Conflict(_) => PRECONDITION_FAILED,
            Refusal::Full { .. } => TOO_MANY_REQUESTS,
            Refusal::DiskFull | Refusal::NoLeader => SERVER_ERROR,
            Refusal::OutcomeUnknown => TIMEOUT,
            Refusal::Unsupported(_) => NOT_IMPLEMENTED,
            _ => BAD_REQUEST,
        };
        Self::new(code, refusal.to_string())
    }
}
