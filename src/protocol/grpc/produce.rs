//! Producers: sends, the end of a transaction, and checks. A half message's producer group is its topic's name.

use bytes::Bytes;

use super::framing;
use super::message::{deliver_at, for_client, stored_properties};
use super::session::Call;
use super::status;
use super::types::{
    self, CheckCommand, EndRequest, Resource, SendRequest, SendResponse, SendResult, Status, Telemetry,
};
use super::types::{message_type, name_of};
use crate::broker::{Asked, Check, Client, Labels, Outgoing, Reply, Sent, Shipment, replied};
use crate::model::{Decider, Envelope, Message, Refusal, Verdict, limits, names, properties};
use crate::runtime::wall_time;

const COMMIT: i32 = 1;
const ROLLBACK: i32 = 2;
const FROM_CHECK: i32 = 2;

impl Call {
    pub(super) async fn send(&self, request: SendRequest) -> Result<SendResponse, Status> {
        if !(1..=limits::BATCH_MESSAGES).contains(&request.messages.len()) {
            return Err(Refusal::IllegalMessage(format!("a send has 1 to {} messages", limits::BATCH_MESSAGES)).into());
        }
        let mut sends = Vec::with_capacity(request.messages.len());
        for bytes in request.messages {
            sends.push(match framing::decode::<types::Message>(bytes) {
                Ok(message) => (self.begin_send(&message).await, message.system.unwrap_or_default().message_id),
                Err(refusal) => (Err(refusal.into()), String::new()),
            });
        }
        let mut results = Vec::with_capacity(sends.len());
        for (asked, message_id) in sends {
            let mut result = SendResult { status: Some(Status::ok()), message_id, ..SendResult::default() };
            match async { Ok::<_, Status>(replied!(asked?.await, Reply::Sent(sent) => sent)?) }.await {
                Ok(Sent::Appended { first_offset }) => result.offset = first_offset as i64,
                Ok(Sent::Held(txn)) => result.transaction_id = txn.to_string(),
                Err(status) => result.status = Some(self.logged(status)),
            }
            results.push(result);
        }
        Ok(SendResponse { status: Some(Status::overall(results.iter().flat_map(|it| &it.status))), results })
    }

    async fn begin_send(&self, sent: &types::Message) -> Result<Asked, Status> {
        let (name, none) = (name_of(&sent.topic), types::SystemProperties::default());
        let system = sent.system.as_ref().unwrap_or(&none);
        if system.message_type > message_type::TRANSACTION || system.encoding > types::IDENTITY_ENCODING {
            return Err(Refusal::Unsupported("a lite, priority or compressed message".to_owned()).into());
        }
        let (text, is_half) =
            (stored_properties(&sent.properties, system)?, system.message_type == message_type::TRANSACTION);
        let user = |name: &str| sent.properties.iter().rfind(|it| it.name == name).map(|it| &*it.value);
        let labels = Labels {
            message_id: Some(&system.message_id),
            keys: None,
            tag: system.tag.as_deref(),
            order_key: user(properties::ORDER_KEY).or(system.message_group.as_deref()),
        }
        .without_empty();
        let delay = match user(properties::DELAY_MS) {
            Some(text) => text.trim().parse().ok(),
            None => Some(deliver_at(system).map_or(0, |time| time.saturating_sub(wall_time()))),
        };
        let illegal_delay =
            || Status::new(status::ILLEGAL_DELIVERY_TIME, format!("a delay is 0 to {} ms", limits::DELAY));
        let delay = delay.filter(|&delay| delay <= limits::DELAY).ok_or_else(illegal_delay)?;
        let born_at = system.born_at.map_or(self.client().now() as i64, |time| types::millis(time.seconds, time.nanos));
        let plain = Message::new(&sent.body, &text, labels.tag, born_at, self.line.peer);
        let message = Message { transactional: is_half, ..plain };
        message.check_size().map_err(|cause| Status::new(status::BODY_TOO_LARGE, cause.to_string()))?;
        let messages = [Outgoing { message, labels, partition: None, delay }];
        let check_after = system.check_after.and_then(types::span_of);
        let shipment = Shipment { is_half, check_after, ..Shipment::plain(name, &messages) };
        names::check_topic(name).and_then(|()| shipment.check())?;
        let topic = [self.client().topic(name, true).await?];
        if is_half {
            self.publishes(name)?;
        }
        Ok(self.client().ask(|client, token| client.send(token, &shipment, &topic).map(drop)))
    }

    pub(super) async fn end_transaction(&self, request: EndRequest) -> Result<(), Status> {
        let txn = request.transaction_id.parse().map_err(|_| Refusal::UnknownTransaction)?;
        let verdict = match request.resolution {
            0 => Verdict::Unknown,
            COMMIT => Verdict::Commit,
            ROLLBACK => Verdict::Rollback,
            other => return Err(Refusal::BadRequest(format!("a resolution cannot be {other}")).into()),
        };
        let by = if request.source == FROM_CHECK { Decider::Checker } else { Decider::Sender };
        let group = name_of(&request.topic);
        names::check_topic(group)?;
        // No SDK repeats a decision. A second "unknown" would spend a second check.
        let (client, decide) = (self.client(), |client: &Client, token| client.decide(token, group, txn, verdict, by));
        Ok(if verdict == Verdict::Unknown { client.ask(decide).await } else { client.insist(decide).await }
            .map(drop)?)
    }
}

/// It counts against the connection's backlog until it has gone out.
pub(super) fn check_command(check: Box<Check>) -> Bytes {
    let (message, transaction_id) = (Envelope::stored(&check.envelopes).message, check.txn.to_string());
    let id = properties::get(message.properties, properties::MESSAGE_ID).unwrap_or(&transaction_id);
    // The answer repeats this topic, and has to name the group by it.
    let topic = Resource { name: check.group.to_string(), ..Resource::default() };
    let message = Some(for_client(topic, &message, id.into(), (&check.envelopes, check.sent_at)));
    let command =
        Telemetry { status: Some(Status::ok()), settings: None, check: Some(CheckCommand { message, transaction_id }) };
    framing::keeping(framing::encode(&command), check)
}
