//! Producers: sends, the end of a transaction, and checks.
//!
//! A half message's id travels in two numbers that clients hand back unchanged: shard and sequence as the physical
//! offset, and the nonce as the queue offset.

use std::net::SocketAddr;
use std::rc::Rc;

use super::codes::{request, response, system_flag};
use super::fields::Field;
use super::outgoing::{self, Known};
use super::record::{Id, Record, offset_id};
use super::route::{BROKER_NAME, TEMPLATE_TOPIC, check_topic_name};
use super::session::{Origin, Pending, Request, RocketMq};
use crate::broker::{Check, Client, Sent, Shipment};
use crate::model::{
    Decider, Envelope, Handle, Message, PartitionId, Refusal, TagHash, TxnId, Verdict, names, properties,
};
use crate::protocol::calls::Halt;

pub(super) struct PendingSend {
    pub queue: u32,
    pub partition: PartitionId,
    pub count: u64,
    pub message_id: Id,
}

/// No client hears that one was lost with a leader, so the broker makes it once more, ahead of a check.
pub(super) struct Decision {
    client: Rc<Client>,
    group: Id,
    txn: TxnId,
    verdict: Verdict,
    by: Decider,
}

impl Decision {
    pub fn make(&self, token: u32) -> Result<(), Refusal> {
        self.client.decide(token, &self.group, self.txn, self.verdict, self.by)
    }
}

impl RocketMq {
    pub(super) fn send(&mut self, request: &Request<'_>, is_batch: bool) -> Result<(), Halt> {
        let fields = request.fields;
        let (sender_group, topic_name) = (fields.text(Field::ProducerGroup)?, fields.text(Field::Topic)?);
        let message = Message {
            body: request.body,
            compression: outgoing::compression(fields.optional(Field::SysFlag)?.unwrap_or(0))?,
            properties: fields.optional_text(Field::Properties).unwrap_or(""),
            tag_hash: TagHash::of(None),
            transactional: false,
            user_flag: fields.optional(Field::Flag)?.unwrap_or(0),
            redeliveries: fields.optional(Field::ReconsumeTimes)?.unwrap_or(0),
            born_at: fields.optional(Field::BornTimestamp)?.unwrap_or(0),
            born_host: self.calls.peer,
        };
        let wanted = u32::try_from(fields.optional::<i32>(Field::QueueId)?.unwrap_or(-1)).ok();
        let known = Known::read(message.properties);
        let whole = known.outgoing(message, wanted)?;
        let is_batch = is_batch || fields.optional(Field::Batch)? == Some(true);
        let batch;
        let messages = if is_batch {
            batch = outgoing::batch(whole)?;
            &batch[..]
        } else {
            std::slice::from_ref(&whole)
        };
        let is_half = whole.message.transactional;
        // Clients find the checker of a half message by this property.
        let group = known.producer_group.filter(|_| is_half).unwrap_or(sender_group);
        let shipment = Shipment { is_half, check_after: known.check_after(), ..Shipment::plain(group, messages) };
        shipment.check()?;
        if topic_name == TEMPLATE_TOPIC {
            return Err(Refusal::IllegalMessage(format!("topic {TEMPLATE_TOPIC} is reserved for routes")).into());
        }
        if let Some(group) = topic_name.strip_prefix(names::RETRY_PREFIX).filter(|_| !is_half && !is_batch) {
            check_topic_name(topic_name)?;
            return Ok(self.send_retry(request, group, whole)?);
        }
        let topic = self.topic(topic_name, true)?;
        Ok(self.call(request.origin, |client, token| {
            // Stock clients answer checks on any connection, long before their first heartbeat.
            client.offer_checks_if_allowed(sender_group, Some(&topic.name))?;
            let queue = client.send(token, &shipment, std::slice::from_ref(&topic))?;
            let (partition, count) = (topic.partition(queue)?.id, messages.len() as u64);
            Ok(Pending::Send(PendingSend {
                queue,
                partition,
                count,
                message_id: whole.labels.message_id.unwrap_or("").into(),
            }))
        })?)
    }

    pub(super) fn end_transaction(&mut self, request: &Request<'_>) -> Result<(), Refusal> {
        let fields = request.fields;
        let number = |field| fields.required::<i64>(field).map(i64::cast_unsigned);
        let txn = TxnId::from_number(number(Field::CommitLogOffset)?, number(Field::TranStateTableOffset)?);
        let verdict = match fields.required(Field::CommitOrRollback)? {
            0 => Verdict::Unknown,
            system_flag::COMMIT => Verdict::Commit,
            system_flag::ROLLBACK => Verdict::Rollback,
            other => return Err(Refusal::BadRequest(format!("field commitOrRollback cannot be {other}"))),
        };
        let by = if fields.optional(Field::FromTransactionCheck)? == Some(true) {
            Decider::Checker
        } else {
            Decider::Sender
        };
        let (group, txn) = (fields.text(Field::ProducerGroup)?, txn.ok_or(Refusal::UnknownTransaction)?);
        let decision = Decision { client: self.calls.client.clone(), group: group.into(), txn, verdict, by };
        self.call(request.origin, |_, token| {
            decision.make(token)?;
            // A second "unknown" would spend a second check.
            Ok(if verdict == Verdict::Unknown { Pending::Acknowledge } else { Pending::Decide(decision) })
        })
    }

    /// A transaction of a native producer may have more messages. The protocol has room for the first.
    pub(super) fn check(&self, check: &Check, out: &mut Vec<u8>) {
        let Envelope { topic, partition, message, .. } = Envelope::stored(&check.envelopes);
        let (number, nonce) = (check.txn.number(), check.txn.nonce);
        let offset_id = offset_id(self.local, number);
        let message_id = properties::get(message.properties, properties::MESSAGE_ID).unwrap_or(&offset_id);
        let attempt = check.attempt.to_string();
        let additions = [("PGROUP", &*check.group), ("TRANSACTION_CHECK_TIMES", &attempt)];
        let record = Record {
            message: Message { properties: &properties::with(message.properties, &additions), ..message },
            topic,
            queue: partition,
            queue_offset: nonce,
            physical_offset: number,
            stage: system_flag::PREPARED,
            stored_at: check.sent_at,
            store_host: self.local,
        };
        self.tell(out, request::CHECK_TRANSACTION)
            .number("commitLogOffset", number)
            .number("tranStateTableOffset", nonce)
            .text("msgId", message_id)
            .text("transactionId", message_id)
            .text("offsetMsgId", &offset_id)
            .text("topic", topic)
            .text("bname", BROKER_NAME)
            .finish_with(|body| record.encode(body));
    }
}

impl PendingSend {
    pub fn answer(&self, origin: Origin, sent: Sent, store_host: SocketAddr, out: &mut Vec<u8>) {
        let (ids, queue_offset) = match sent {
            Sent::Held(txn) => (offset_id(store_host, txn.number()), txn.nonce),
            Sent::Appended { first_offset } => {
                let id = |index| offset_id(store_host, Handle::new(self.partition, first_offset + index).0);
                let mut ids = id(0);
                (1..self.count).for_each(|index| ids.extend([",", &id(index)]));
                (ids, first_offset)
            }
        };
        origin.answer(out, response::SUCCESS, |frame| {
            let frame = frame.text("msgId", &ids).number("queueId", self.queue).number("queueOffset", queue_offset);
            let frame = if self.message_id.is_empty() { frame } else { frame.text("transactionId", &self.message_id) };
            frame.text("MSG_REGION", "DefaultRegion").text("TRACE_ON", "true").finish();
        });
    }
}
