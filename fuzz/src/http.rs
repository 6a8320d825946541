//! An HTTP client's side: requests of the JSON API that are mostly valid, and a strict reading of what comes back.

use serde_json::{Map, Value, json};

use crate::draw::Draw;

/// Each with the names that its query or its body may have.
const ROUTES: &[(&str, &str, &[&str])] = &[
    ("POST", "topics/{topic}/messages", GIVEN),
    ("POST", "transactions", &["group", "messages", "check_after_ms"]),
    ("GET", "transactions", &["state", "group", "topic", "key", "cursor", "limit"]),
    ("GET", "transactions/{id}", &["body_bytes"]),
    ("POST", "transactions/{id}/commit", &["group"]),
    ("POST", "transactions/{id}/rollback", &["group"]),
    ("POST", "transactions/{id}/resume", &["group"]),
    ("GET", "conflicts", &["limit"]),
    ("GET", "topics", &["prefix", "after", "limit"]),
    ("POST", "topics", &["name", "partitions", "compact", "retention_ms", "retention_bytes"]),
    ("GET", "topics/{topic}", &[]),
    ("PATCH", "topics/{topic}", &["retention_ms", "retention_bytes", "partitions"]),
    ("DELETE", "topics/{topic}", &[]),
    ("GET", "topics/{topic}/messages", &["key", "body_bytes"]),
    ("GET", "topics/{topic}/partitions/{number}/messages", &["offset", "limit", "body_bytes"]),
    ("GET", "topics/{topic}/partitions/{number}/messages/{number}", &["body_bytes"]),
    ("GET", "groups", &["after", "limit"]),
    ("GET", "groups/{group}", &[]),
    ("PATCH", "groups/{group}", &["fifo", "max_retries"]),
    ("DELETE", "groups/{group}", &[]),
    ("POST", "groups/{group}/reset", &["to", "topic"]),
    ("GET", "groups/{group}/dead-letters", &["offset", "limit", "body_bytes"]),
    ("POST", "groups/{group}/dead-letters/resend", &["from", "to"]),
    ("GET", "dead-letters", &[]),
    ("GET", "overview", &[]),
    ("GET", "producer-groups", &[]),
    ("GET", "/metrics", &[]),
    ("GET", "/readyz", &[]),
    ("GET", "/console/{group}", &[]),
];
const GIVEN: &[&str] =
    &["body", "topic", "partition", "key", "tag", "message_id", "order_key", "delay_ms", "properties"];
const HEADERS: &[&str] = &["origin", "sec-fetch-site", "authorization", "accept", "if-none-match", "expect"];

/// `id` is the transaction to name, if it comes to that.
pub fn request(draw: &mut Draw<'_>, id: &str) -> Vec<u8> {
    let (method, route, names) = draw.pick(ROUTES);
    let part = |part| match part {
        "{topic}" => escaped(&draw.topic()),
        "{group}" => escaped(&draw.group()),
        "{number}" => draw.number().to_string(),
        "{id}" => id.to_owned(),
        fixed => str::to_owned(fixed),
    };
    let path = Vec::from_iter(route.split('/').map(part)).join("/");
    let (prefix, fields) = (if path.starts_with('/') { "" } else { "/api/v1/" }, fields(draw, names));
    let (mut query, mut body) = (String::new(), Vec::new());
    if method == "GET" {
        let text = |value: &Value| value.as_str().map_or_else(|| value.to_string(), escaped);
        query = Vec::from_iter(fields.iter().map(|(name, value)| format!("{name}={}", text(value)))).join("&");
    } else {
        body = Value::from(fields).to_string().into();
        draw.mangle(&mut body);
    }
    let mut head = format!("{method} {prefix}{path}?{query} HTTP/1.1\r\nhost: localhost\r\n");
    while draw.rarely() {
        head +=
            &format!("{}: {}\r\n", draw.pick(HEADERS), draw.text(&["http://localhost", "cross-site", "Basic YTpi"]));
    }
    head += &format!("content-type: application/json\r\ncontent-length: {}\r\n\r\n", body.len());
    [head.into_bytes(), body].concat()
}

/// The first of the names is mostly there, and the others now and then.
fn fields(draw: &mut Draw<'_>, names: &[&str]) -> Map<String, Value> {
    let mut fields = Map::new();
    for (index, &name) in names.iter().enumerate() {
        if draw.flag() != (index == 0 || name == "messages") {
            fields.insert(name.to_owned(), value(draw, name));
        }
    }
    fields
}

fn value(draw: &mut Draw<'_>, name: &str) -> Value {
    match name {
        "topic" | "name" | "prefix" | "after" => draw.topic().into(),
        "group" => draw.group().into(),
        "messages" => draw.few(|draw| fields(draw, GIVEN)).into(),
        "properties" => json!({draw.label(): draw.label()}),
        "state" => draw.text(&["pending", "parked", "withdrawn", "delayed"]).into(),
        "to" if !draw.flag() => draw.text(&["beginning", "end", "2", "2027-01-01T00:00:00Z"]).into(),
        "compact" | "fifo" => draw.flag().into(),
        "body" | "key" | "tag" | "message_id" | "order_key" | "cursor" => draw.label().into(),
        _ if draw.rarely() => Value::Null,
        _ if draw.rarely() => draw.number().cast_signed().into(),
        _ => draw.number().into(),
    }
}

fn escaped(text: &str) -> String {
    text.bytes().map(|byte| format!("%{byte:02X}")).collect()
}

/// Panics unless the broker wrote whole responses, with JSON where they say so. Returns the transactions that they name.
pub fn read_responses(mut bytes: &[u8]) -> Vec<String> {
    let mut ids = Vec::new();
    while !bytes.is_empty() {
        let end = bytes.windows(4).position(|it| it == b"\r\n\r\n").unwrap() + 4;
        let head = str::from_utf8(bytes.split_off(..end).unwrap()).unwrap();
        assert!(head.starts_with("HTTP/1.") && !head.starts_with("HTTP/1.1 500"), "{head}");
        let header = |name| head.lines().find_map(|line| line.strip_prefix(name));
        let body = bytes.split_off(..header("content-length: ").map_or(0, |len| len.parse().unwrap())).unwrap();
        if header("content-type: ").is_some_and(|kind| kind.contains("json")) {
            ids.extend(serde_json::from_slice::<Value>(body).unwrap()["id"].as_str().map(str::to_owned));
        }
    }
    ids
}
