//! Producers: plain messages and half messages.

use std::collections::BTreeMap;

use base64::prelude::{BASE64_STANDARD, Engine};
use hyper::StatusCode;
use serde::Deserialize;
use serde_json::json;

use super::call::Call;
use super::problem::{Blame, Problem};
use super::response::{self, Answer};
use crate::broker::{Labels, Outgoing, Reply, Sent, Shipment, replied};
use crate::model::{Message, Millis, Refusal, limits, names};

/// What delayed messages are counted and listed under.
const PLAIN_GROUP: &str = "http";

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Half {
    group: String,
    messages: Vec<Given>,
    check_after_ms: Option<Millis>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Given {
    topic: Option<Box<str>>,
    partition: Option<u32>,
    key: Option<Box<str>>,
    tag: Option<Box<str>>,
    message_id: Option<Box<str>>,
    order_key: Option<Box<str>>,
    delay_ms: Option<Millis>,
    properties: Option<BTreeMap<String, String>>,
    body: Option<Box<str>>,
    body_base64: Option<Box<str>>,
}

/// What is stored of a message in another form than it was given in.
struct Parts {
    body: Vec<u8>,
    properties: String,
}

impl Given {
    fn labels(&self) -> Labels<'_> {
        let [message_id, keys, tag, order_key] =
            [&self.message_id, &self.key, &self.tag, &self.order_key].map(Option::as_deref);
        Labels { message_id, keys, tag, order_key }.without_empty()
    }

    /// The names of its fields begin with `at`.
    fn check(&mut self, at: &str) -> Result<Parts, Problem> {
        names::check_topic(self.topic.as_deref().unwrap_or("")).of(format_args!("{at}topic"))?;
        let (field, body) = match (self.body.take(), &self.body_base64) {
            (Some(text), None) => ("body", text.into_boxed_bytes().into()),
            (None, Some(text)) => {
                let body = BASE64_STANDARD.decode(&**text);
                ("body_base64", body.map_err(|cause| Problem::bad(cause).of(format_args!("{at}body_base64")))?)
            }
            _ => return Err(Problem::bad("give either body or body_base64").of(format_args!("{at}body"))),
        };
        let within = |size, what, limit| if size <= limit { Ok(()) } else { Err(Refusal::TooLarge { what, limit }) };
        within(Vec::len(&body), "a body", limits::BODY_BYTES).of(format_args!("{at}{field}"))?;
        if self.delay_ms.is_some_and(|delay| delay > limits::DELAY) {
            return Err(
                Problem::bad(format!("a delay is at most {} ms", limits::DELAY)).of(format_args!("{at}delay_ms"))
            );
        }
        let labels =
            [("key", &self.key), ("tag", &self.tag), ("message_id", &self.message_id), ("order_key", &self.order_key)];
        for (field, label) in labels {
            let alone = Labels { keys: label.as_deref(), ..Labels::default() };
            alone.write_with(std::iter::empty(), &mut String::new()).of(format_args!("{at}{field}"))?;
        }
        let (own, mut properties) = (self.properties.iter().flatten(), String::new());
        (self.labels().write_with(own.map(|(name, value)| (&**name, &**value)), &mut properties))
            .and(within(properties.len(), "a message's properties and labels", limits::PROPERTY_BYTES))
            .of(format_args!("{at}properties"))?;
        Ok(Parts { body, properties })
    }

    fn outgoing<'a>(&'a self, parts: &'a Parts, call: &Call<'_>, is_half: bool) -> Outgoing<'a> {
        let (labels, now) = (self.labels(), call.client.now().cast_signed());
        let plain = Message::new(&parts.body, &parts.properties, labels.tag, now, call.peer);
        let message = Message { transactional: is_half, ..plain };
        Outgoing { message, labels, partition: self.partition, delay: self.delay_ms.unwrap_or(0) }
    }
}

pub async fn plain(call: &Call<'_>) -> Answer {
    let mut given: Given = call.body()?;
    if given.topic.replace(call.name("topic").into()).is_some() {
        return Err(Problem::bad("the topic is that of the path").of("topic"));
    }
    let (partition, sent) = ship(call, Shipment::plain(PLAIN_GROUP, &[]), vec![given]).await?;
    let offset = if let Sent::Appended { first_offset } = sent { Some(first_offset) } else { None };
    Ok(response::json(
        StatusCode::CREATED,
        &json!({"topic": call.name("topic"), "partition": partition, "offset": offset}),
    ))
}

pub async fn half(call: &Call<'_>) -> Answer {
    let Half { group, messages, check_after_ms } = call.body()?;
    names::check_group(&group).of("group")?;
    let shipment =
        Shipment { is_half: true, is_undated: true, check_after: check_after_ms, ..Shipment::plain(&group, &[]) };
    let Sent::Held(txn) = ship(call, shipment, messages).await?.1 else { unreachable!("a half message is held") };
    Ok(response::json(StatusCode::CREATED, &json!({"id": txn.to_string(), "state": "pending"})))
}

/// Sends `shipment` with these messages, and returns the partition of the first too.
async fn ship(call: &Call<'_>, shipment: Shipment<'_>, mut given: Vec<Given>) -> Result<(u32, Sent), Problem> {
    let at = |index| if shipment.is_half { format!("messages[{index}].") } else { String::new() };
    // One more than the limit is enough to be refused for it.
    given.truncate(limits::BATCH_MESSAGES + 1);
    given.shrink_to_fit();
    let parts = given.iter_mut().enumerate().map(|(index, it)| it.check(&at(index))).collect::<Result<Vec<_>, _>>()?;
    let messages: Vec<_> =
        given.iter().zip(&parts).map(|(it, parts)| it.outgoing(parts, call, shipment.is_half)).collect();
    let (at, shipment) = (&at, Shipment { messages: &messages, ..shipment });
    shipment.check().of("messages")?;
    let mut topics = Vec::new();
    for (index, message) in given.iter().enumerate() {
        let topic = call.client.topic(message.topic.as_deref().unwrap_or(""), true).await.of(at(index) + "topic")?;
        message.partition.map(|number| topic.partition(number)).transpose().of(at(index) + "partition")?;
        topics.push(topic);
    }
    let mut partition = 0;
    let reply = call.client.ask(|client, token| client.send(token, &shipment, &topics).map(|first| partition = first));
    Ok((partition, replied!(reply.await, Reply::Sent(sent) => sent)?))
}
