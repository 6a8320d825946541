//! The broker's things as JSON.

use std::time::{Duration, SystemTime};

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Map, Value, json};

use crate::model::{Answer, Chart, Compression, CopyView, Endpoints, Envelope, Millis, properties};

/// The name of an enum's variant.
pub fn word(variant: impl std::fmt::Debug) -> String {
    heck::AsSnakeCase(format!("{variant:?}")).to_string()
}

pub fn time(millis: Millis) -> String {
    // The formatter fails past the year 9999.
    let since_epoch = Duration::from_millis(millis.min(253_402_300_799_999));
    humantime::format_rfc3339_millis(SystemTime::UNIX_EPOCH + since_epoch).to_string()
}

/// One that is not UTF-8 is given as `body_base64`.
pub fn set_body(object: &mut Value, body: &[u8]) {
    match str::from_utf8(body) {
        Ok(text) => object["body"] = text.into(),
        Err(_) => object["body_base64"] = BASE64_STANDARD.encode(body).into(),
    }
}

pub fn nodes(chart: &Chart) -> impl Iterator<Item = Value> {
    chart.nodes.iter().map(|node| {
        let endpoints = node.endpoints.as_ref().map(|Endpoints { host, rocketmq, grpc, kafka, native, http }| {
            let at = |port: &Option<u16>| port.map(|port| format!("{host}:{port}"));
            json!({"rocketmq": at(rocketmq), "grpc": at(grpc), "kafka": at(kafka), "native": at(native), "http": at(http)})
        });
        json!({
            "id": node.id.0,
            "address": node.address,
            "state": word(node.state),
            "is_being_removed": node.is_being_removed,
            "endpoints": endpoints,
            "leads": chart.shards_led_by(node.id),
            "copies": chart.copies_on(node.id),
        })
    })
}

pub fn shards(chart: &Chart) -> impl Iterator<Item = Value> {
    let copy = |it: &CopyView| json!({"node": it.node.0, "is_voter": it.is_voter, "lag": it.lag, "is_in_sync": it.is_in_sync()});
    chart.shards.iter().enumerate().map(move |(number, shard)| {
        json!({
            "shard": number,
            "leader": shard.leader.map(|leader| leader.0),
            "term": shard.term,
            "copies": Vec::from_iter(shard.copies.iter().map(copy)),
            "is_under_replicated": chart.is_under_replicated(shard),
        })
    })
}

pub fn answer(answer: &Answer) -> Value {
    json!({"time": time(answer.time), "verdict": word(answer.verdict), "by": word(answer.by)})
}

/// Its body is cut off where `room` is used up.
pub(super) fn message(envelope: &Envelope<'_>, room: &mut usize) -> Value {
    let (message, mut inflated) = (&envelope.message, Vec::new());
    let label = |name| properties::get(message.properties, name);
    let own = properties::pairs(message.properties).filter(|(name, _)| !properties::is_reserved(name));
    let is_inflated = message.compression != Compression::None && message.inflate(&mut inflated);
    let body = if is_inflated { &inflated } else { message.body };
    let shown = start_of(body, *room);
    *room -= shown.len();
    let mut object = json!({
        "topic": envelope.topic,
        "partition": envelope.partition,
        "key": label(properties::KEYS),
        "tag": label(properties::TAG),
        "message_id": label(properties::MESSAGE_ID),
        "order_key": label(properties::ORDER_KEY),
        "delay_ms": envelope.delay,
        "properties": own.map(|(name, value)| (name.to_owned(), value.into())).collect::<Map<_, _>>(),
        "body_bytes": body.len(),
        "body_truncated": shown.len() < body.len(),
        "compression": (message.compression != Compression::None && !is_inflated).then(|| word(message.compression)),
    });
    set_body(&mut object, shown);
    object
}

pub(super) fn delivered(envelope: &Envelope<'_>, (offset, at): (u64, Millis), mut room: usize) -> Value {
    let mut object = message(envelope, &mut room);
    (object["offset"], object["time"]) = (offset.into(), time(at).into());
    object
}

/// Text is not cut within a character.
fn start_of(body: &[u8], most: usize) -> &[u8] {
    let start = &body[..most.min(body.len())];
    match str::from_utf8(start) {
        Err(error) if error.error_len().is_none() && start.len() < body.len() => &start[..error.valid_up_to()],
        _ => start,
    }
}
