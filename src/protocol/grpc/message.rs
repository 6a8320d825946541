//! A message's system properties are stored under the names that RocketMQ's other protocol has for them.

use std::borrow::Cow;

use bytes::Bytes;
use md5::{Digest as _, Md5};

use super::status;
use super::types::{self, Digest, Origin, Property, Resource, Status, SystemProperties, message_type};
use crate::model::names::excerpt;
use crate::model::{Compression, Message, Millis, limits, properties};

const MESSAGE_GROUP: &str = "__SHARDINGKEY";
const DELIVER_AT: &str = "TIMER_DELIVER_MS";
const TRACE_CONTEXT: &str = "TRACE_CONTEXT";

/// These two are how a transaction gets an order or a delay.
fn is_users(name: &str) -> bool {
    match name {
        properties::ORDER_KEY | properties::DELAY_MS => true,
        "" | MESSAGE_GROUP | DELIVER_AT | TRACE_CONTEXT | properties::FIRST_TOPIC | properties::FIRST_ID => false,
        _ => !properties::is_reserved(name),
    }
}

/// Its properties in their stored form.
pub fn stored_properties(users: &[Property], system: &SystemProperties) -> Result<String, Status> {
    let mut text = String::with_capacity(128);
    let (keys, deliver_at) = (system.keys.join(" "), deliver_at(system).map(|time| time.to_string()));
    let named = [
        (properties::MESSAGE_ID, Some(&system.message_id)),
        (properties::TAG, system.tag.as_ref()),
        (properties::KEYS, Some(&keys)),
        (MESSAGE_GROUP, system.message_group.as_ref()),
        (DELIVER_AT, deliver_at.as_ref()),
        (TRACE_CONTEXT, system.trace_context.as_ref()),
    ];
    for (name, value) in named {
        value.filter(|value| !value.is_empty()).map_or(Ok(()), |value| properties::push(&mut text, name, value))?;
    }
    for Property { name, value } in users {
        if !is_users(name) {
            let cause = format!("the property name {} is reserved", excerpt(name));
            return Err(Status::new(status::ILLEGAL_PROPERTY_NAME, cause));
        }
        properties::push(&mut text, name, value)?;
    }
    match text.len() <= limits::PROPERTY_BYTES {
        true => Ok(text),
        false => {
            let cause = format!("{} bytes of properties are over the limit of {}", text.len(), limits::PROPERTY_BYTES);
            Err(Status::new(status::PROPERTIES_TOO_LARGE, cause))
        }
    }
}

pub fn deliver_at(system: &SystemProperties) -> Option<Millis> {
    system.deliver_at.map(|time| types::millis(time.seconds, time.nanos).max(0) as Millis)
}

/// All that the SDKs need of a message in a delivery or a check. `stored` has its bytes.
pub fn for_client(
    topic: Resource,
    message: &Message<'_>,
    id: Cow<'_, str>,
    stored: (&Bytes, Millis),
) -> types::Message {
    let mut inflated = Vec::new();
    // Neither Node.js's SDK nor Rust's inflates what RocketMQ's other clients compress.
    let body = match message.compression != Compression::None && message.inflate(&mut inflated) {
        true => inflated.into(),
        false => stored.0.slice_ref(message.body),
    };
    let mut system = SystemProperties {
        message_id: id.into(),
        // No spelling of a CRC suits all SDKs.
        digest: Some(Digest { kind: types::MD5_DIGEST, checksum: const_hex::encode_upper(Md5::digest(&body)) }),
        encoding: types::IDENTITY_ENCODING,
        born_at: Some(types::timestamp(message.born_at)),
        born_host: message.born_host.ip().to_string(),
        stored_at: Some(types::timestamp(stored.1 as i64)),
        ..SystemProperties::default()
    };
    let (mut users, mut origin) = (Vec::new(), Origin::default());
    for (name, value) in properties::pairs(message.properties) {
        match name {
            properties::TAG => system.tag = Some(value.into()),
            properties::KEYS => system.keys = value.split(' ').filter(|key| !key.is_empty()).map(Into::into).collect(),
            MESSAGE_GROUP | properties::ORDER_KEY => system.message_group = Some(value.into()),
            DELIVER_AT => system.deliver_at = value.parse().ok().map(types::timestamp),
            TRACE_CONTEXT => system.trace_context = Some(value.into()),
            properties::FIRST_TOPIC => origin.topic = value.into(),
            properties::FIRST_ID => origin.message_id = value.into(),
            _ => {}
        }
        users.extend(is_users(name).then(|| Property { name: name.into(), value: value.into() }));
    }
    system.dead_letter_of = topic.name.starts_with(crate::model::names::DEAD_LETTER_PREFIX).then_some(origin);
    system.message_type = match system {
        _ if message.transactional => message_type::TRANSACTION,
        SystemProperties { message_group: Some(_), .. } => message_type::FIFO,
        SystemProperties { deliver_at: Some(_), .. } => message_type::DELAY,
        _ => message_type::NORMAL,
    };
    types::Message { topic: Some(topic), properties: users, system: Some(system), body }
}
