//! Looking messages up by id or key, and resuming the checks of a half message.

use std::net::SocketAddr;

use super::codes::{response, system_flag};
use super::fields::Field;
use super::record::{Record, physical_offset};
use super::route::PARKED_TOPIC;
use super::session::{Answer, LIST_BYTES, Request, RocketMq};
use crate::broker::{Delivery, Story};
use crate::model::names::excerpt;
use crate::model::{Envelope, Handle, Millis, Refusal, TxnId, names, properties};
use crate::protocol::calls::Halt;

impl RocketMq {
    pub(super) fn view_message(&mut self, request: &Request<'_>) -> Result<(), Refusal> {
        let (number, store_host) = (request.fields.required::<i64>(Field::Offset)?.cast_unsigned(), self.local);
        self.start(request.origin, LIST_BYTES, async move |client| {
            let mut body = Vec::new();
            if TxnId::from_number(number, 0).is_some() {
                held_record(&client.held_by_number(number).await?, store_host).encode(&mut body);
            } else {
                let found = client.message_by_handle(Handle(number)).await?;
                let (queue, place) = ((&*found.topic, found.partition), (found.offset(), found.time()));
                Record::delivered(found.message(), queue, place, store_host).encode(&mut body);
            }
            Ok(Answer::body(body))
        });
        Ok(())
    }

    pub(super) fn find_messages(&mut self, request: &Request<'_>) -> Result<(), Halt> {
        let (fields, store_host) = (request.fields, self.local);
        let (label, limit) = (fields.text(Field::Key)?.to_owned(), fields.required(Field::MaxNum)?);
        names::check_label(&label)?;
        let time = |field| fields.unless_negative::<Millis>(field);
        let times = time(Field::BeginTimestamp)?.unwrap_or(0)..=time(Field::EndTimestamp)?.unwrap_or(Millis::MAX);
        let name = fields.text(Field::Topic)?;
        let topic = (name != PARKED_TOPIC).then(|| self.topic(name, false)).transpose()?;
        let is_id = fields.optional(Field::UniqueKeyQuery)? == Some(true);
        self.start(request.origin, LIST_BYTES, async move |client| {
            let mut body = Vec::new();
            let is_wanted = |time: Millis, envelope: &[u8]| {
                let has_id = properties::get(Envelope::stored(envelope).message.properties, properties::MESSAGE_ID);
                times.contains(&time) && (!is_id || has_id == Some(&label))
            };
            if let Some(topic) = topic {
                let found = client.find_delivered(&topic, &label, limit, |it| is_wanted(it.time, &it.bytes)).await?;
                for &Delivery { offset, time, ref bytes } in found.iter().rev() {
                    let Envelope { message, partition, .. } = Envelope::stored(bytes);
                    topic.partition(partition)?;
                    Record::delivered(message, (&topic, partition), (offset, time), store_host).encode(&mut body);
                }
            } else {
                let found = client.find_parked(&label, limit).await?;
                for story in found.iter().filter(|story| is_wanted(story.sent_at, &story.envelopes)) {
                    Record { topic: PARKED_TOPIC, ..held_record(story, store_host) }.encode(&mut body);
                }
            }
            let now = client.now();
            Ok(Answer::new(move |origin, out| match body.is_empty() {
                true => origin.fail(out, response::NOT_FOUND, "no message of that time has this key or id"),
                false => origin.answer(out, response::SUCCESS, |frame| {
                    let frame = frame.number("indexLastUpdateTimestamp", now).number("indexLastUpdatePhyoffset", 0);
                    frame.finish_with(|out| out.extend(body));
                }),
            }))
        });
        Ok(())
    }

    pub(super) fn resume_checks(&mut self, request: &Request<'_>) -> Result<(), Refusal> {
        let id = request.fields.text(Field::MsgId)?;
        let number =
            physical_offset(id).ok_or_else(|| Refusal::BadRequest(format!("{} is no offset id", excerpt(id))))?;
        self.start(request.origin, LIST_BYTES, async move |client| {
            client.resume_by_number(number).await.map(|()| Answer::success())
        });
        Ok(())
    }
}

/// Of its first message. It lacks the nonce, so that whoever guesses a number cannot decide with it.
fn held_record(story: &Story, store_host: SocketAddr) -> Record<'_> {
    let Envelope { topic, partition, message, .. } = Envelope::stored(&story.envelopes);
    Record {
        message,
        topic,
        queue: partition,
        queue_offset: 0,
        physical_offset: story.txn.number(),
        stage: system_flag::PREPARED,
        stored_at: story.sent_at,
        store_host,
    }
}
