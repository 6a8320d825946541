//! Why a request failed, as a status and a JSON object.

use std::fmt::Display;

use hyper::StatusCode;
use hyper::header::{HeaderName, HeaderValue, WWW_AUTHENTICATE};
use serde_json::json;

use super::response::{self, Response};
use crate::model::{GroupFault, Refusal};

#[derive(Debug)]
pub struct Problem {
    pub status: StatusCode,
    code: &'static str,
    message: String,
    /// The part of the request that is at fault.
    field: Option<Box<str>>,
    header: Option<Box<(HeaderName, HeaderValue)>>,
}

impl Problem {
    pub fn new(status: StatusCode, code: &'static str, message: impl Display) -> Self {
        Self { status, code, message: message.to_string(), field: None, header: None }
    }

    pub fn bad(message: impl Display) -> Self {
        Self::new(StatusCode::BAD_REQUEST, "bad_request", message)
    }

    pub fn of(self, field: impl Display) -> Self {
        Self { field: Some(field.to_string().into()), ..self }
    }

    pub fn with_header(self, name: HeaderName, value: HeaderValue) -> Self {
        Self { header: Some(Box::new((name, value))), ..self }
    }

    pub fn into_response(self) -> Response {
        let error = json!({"error": {"code": self.code, "message": self.message, "field": self.field}});
        let mut response = response::json(self.status, &error);
        response.headers_mut().extend(self.header.map(|header| *header));
        response
    }
}

impl From<Refusal> for Problem {
    fn from(refusal: Refusal) -> Self {
        let (status, code) = match refusal {
            Refusal::IllegalName { .. } => (StatusCode::BAD_REQUEST, "illegal_name"),
            Refusal::IllegalMessage(_) | Refusal::CorruptMessage(_) => (StatusCode::BAD_REQUEST, "illegal_message"),
            Refusal::BadRequest(cause) => return Self::bad(cause),
            Refusal::IllegalFilter(_) | Refusal::IllegalLease | Refusal::OffsetOutOfRange => {
                (StatusCode::BAD_REQUEST, "bad_request")
            }
            Refusal::NoLogin | Refusal::WrongLogin => {
                let challenge = HeaderValue::from_static("Basic realm=\"Halfpipe\"");
                return Self::new(StatusCode::UNAUTHORIZED, "unauthorized", refusal)
                    .with_header(WWW_AUTHENTICATE, challenge);
            }
            Refusal::Denied { .. } => (StatusCode::FORBIDDEN, "forbidden"),
            Refusal::Unsupported(_) => (StatusCode::BAD_REQUEST, "unsupported"),
            Refusal::TooLarge { .. } => (StatusCode::PAYLOAD_TOO_LARGE, "too_large"),
            Refusal::UnknownTopic(_) => (StatusCode::NOT_FOUND, "unknown_topic"),
            Refusal::UnknownMessage => (StatusCode::NOT_FOUND, "unknown_message"),
            Refusal::UnknownTransaction => (StatusCode::NOT_FOUND, "unknown_transaction"),
            Refusal::Group(GroupFault::NotFound) => (StatusCode::NOT_FOUND, "unknown_group"),
            Refusal::TooOldToKnow => (StatusCode::GONE, "too_old_to_know"),
            Refusal::TopicDeleted => (StatusCode::CONFLICT, "topic_deleted"),
            Refusal::Group(GroupFault::NotEmpty) => (StatusCode::CONFLICT, "group_has_members"),
            Refusal::Conflict(_)
            | Refusal::NotMember
            | Refusal::StaleReceipt
            | Refusal::Producer(_)
            | Refusal::Group(_) => (StatusCode::CONFLICT, "conflict"),
            Refusal::Full { .. } => (StatusCode::TOO_MANY_REQUESTS, "limit_reached"),
            Refusal::UnstableOffset | Refusal::NoLeader => (StatusCode::SERVICE_UNAVAILABLE, "unavailable"),
            Refusal::OutcomeUnknown => (StatusCode::GATEWAY_TIMEOUT, "outcome_unknown"),
            Refusal::DiskFull => (StatusCode::INSUFFICIENT_STORAGE, "disk_full"),
        };
        Self::new(status, code, refusal)
    }
}

pub trait Blame<T> {
    /// Names the field that a refusal is about.
    fn of(self, field: impl Display) -> Result<T, Problem>;
}

impl<T> Blame<T> for Result<T, Refusal> {
    fn of(self, field: impl Display) -> Result<T, Problem> {
        self.map_err(|refusal| if refusal.is_leader_lost() { refusal.into() } else { Problem::from(refusal).of(field) })
    }
}
