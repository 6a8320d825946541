//! Responses, and the headers that all of them have.

use bytes::Bytes;
use http_body_util::Full;
use hyper::StatusCode;
use hyper::header::{CONTENT_TYPE, HeaderValue};
use serde_json::Value;

use super::problem::Problem;
use crate::broker::Client;

pub type Response = hyper::Response<Full<Bytes>>;
pub type Answer = Result<Response, Problem>;

pub const JSON: &str = "application/json";

/// Trusted types make the browser refuse any text that a script would have it read as markup.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
    base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'";

pub fn new(status: StatusCode, content_type: &'static str, body: impl Into<Bytes>) -> Response {
    let mut response = Response::new(Full::new(body.into()));
    *response.status_mut() = status;
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
    response
}

pub fn json(status: StatusCode, value: &Value) -> Response {
    new(status, JSON, value.to_string() + "\n")
}

pub fn ok(value: &Value) -> Answer {
    Ok(json(StatusCode::OK, value))
}

pub fn no_content() -> Answer {
    let mut response = Response::default();
    *response.status_mut() = StatusCode::NO_CONTENT;
    Ok(response)
}

/// An object with a list under `name`, and with the fields of `rest`. The list is made and encoded in slices.
pub async fn list(client: &Client, name: &str, items: impl Iterator<Item = Value>, rest: Value) -> Answer {
    let (mut text, mut pacer) = (format!("{{\"{name}\":["), client.pacer());
    for (index, item) in items.enumerate() {
        text.extend([if index > 0 { "," } else { "" }, &item.to_string()]);
        pacer.rest().await;
    }
    text.push(']');
    text.extend(rest.as_object().into_iter().flatten().map(|(name, value)| format!(",\"{name}\":{value}")));
    Ok(new(StatusCode::OK, JSON, text + "}\n"))
}

pub fn secured(mut response: Response) -> Response {
    for (name, value) in [
        ("cache-control", "no-store"),
        ("content-security-policy", POLICY),
        ("cross-origin-opener-policy", "same-origin"),
        ("cross-origin-resource-policy", "same-origin"),
        ("referrer-policy", "same-origin"),
        ("x-content-type-options", "nosniff"),
    ] {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    response
}
