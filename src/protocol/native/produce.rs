//! Producers: sends, decisions and checks.

use flatbuffers::WIPOffset;
use smallvec::SmallVec;

use super::message::{self, View};
use super::session::{Native, Then};
use crate::broker::{Check, Once, Sent, Shipment};
use crate::model::{Envelope, Refusal, limits};
use crate::protocol::calls::Halt;
use crate::wire::{self, Builder, Header};

/// Sends of up to this many messages need no allocation.
type Few<T> = SmallVec<T, 4>;

impl Native {
    pub(super) fn send(&mut self, producer: u64, request: Header, send: wire::Send<'_>) -> Result<(), Halt> {
        let by = send.within().map(|by| self.speaker(by)).transpose()?;
        let (is_half, calls, text) = (send.half(), &mut self.calls, &mut self.properties);
        if !is_half && send.messages().len() != 1 {
            return Err(Refusal::IllegalMessage("a send that is not half has exactly one message".to_owned()).into());
        }
        // One more than the limit is enough to be refused for it.
        let given = || send.messages().into_iter().take(limits::BATCH_MESSAGES + 1);
        text.clear();
        let mut spans = Few::new();
        for message in given() {
            let start = text.len();
            message::write_properties(&message, text)?;
            spans.push(start..text.len());
        }
        let now = calls.client.now();
        let mut messages = Few::new();
        for (message, span) in given().zip(spans) {
            messages.push(message::outgoing(&message, &text[span], is_half, now, calls.peer));
        }
        let once = Some(Once { producer, sequence: request.id(), floor: send.floor() });
        let group = send.group().unwrap_or("");
        let (check_after, spread) = (send.check_after_ms(), send.spread());
        let shipment = Shipment { is_half, check_after, once, spread, ..Shipment::plain(group, &messages) };
        if by.is_some() { shipment.check_within() } else { shipment.check() }?;

        let mut topics = Few::new();
        for message in given() {
            match calls.topic(message.topic().unwrap_or(""), true) {
                Ok(topic) => topics.push(topic),
                Err(Halt::Waits) => {}
                Err(refused) => return Err(refused),
            }
        }
        if topics.len() < messages.len() {
            return Err(Halt::Waits);
        }
        if let Some(by) = by {
            let to = shipment.destination(&topics[0])?;
            let within = calls.within(by, &[to], None)?;
            return Ok(calls.call(|client, token| {
                client.send_within(token, &shipment, (&topics[0], to), within);
                Ok((request, Then::Sent { partition: to.number }))
            })?);
        }
        Ok(calls.call(|client, token| {
            if client.is_checker(shipment.group) {
                client.offer_checks(shipment.group, Some(&topics[0].name))?;
            }
            let partition = client.send(token, &shipment, &topics)?;
            Ok((request, if is_half { Then::Prepared } else { Then::Sent { partition } }))
        })?)
    }

    pub(super) fn answer_send(&mut self, id: u64, then: Then, sent: Sent, out: &mut Vec<u8>) -> Result<(), Refusal> {
        match (then, sent) {
            (Then::Sent { partition }, sent) => self.write(out, id, |builder| {
                let offset = if let Sent::Appended { first_offset } = sent { Some(first_offset) } else { None };
                wire::Sent::create(builder, &wire::SentArgs { partition, offset })
            }),
            (_, Sent::Held(txn)) => {
                self.write(out, id, |builder| {
                    wire::Prepared::create(builder, &wire::PreparedArgs { txn: Some(&txn.into()) })
                });
            }
            _ => return Err(Refusal::BadRequest("this request's id was used for another send".to_owned())),
        }
        Ok(())
    }

    pub(super) fn decide(&mut self, request: Header, decide: wire::Decide<'_>) -> Result<(), Halt> {
        let (txn, verdict, by) = (decide.txn().try_into()?, decide.verdict().try_into()?, decide.by().try_into()?);
        self.ask(request, Then::Answer, |client, token| {
            client.decide(token, decide.group().unwrap_or(""), txn, verdict, by)
        })
    }

    pub(super) fn offer_checks(
        &mut self,
        request: Header,
        offer: wire::OfferChecks<'_>,
        out: &mut Vec<u8>,
    ) -> Result<(), Halt> {
        match offer.stop() {
            true => self.calls.client.stop_checks(offer.group()),
            false => self.calls.client.offer_checks(offer.group(), None)?,
        }
        self.done(request, out);
        Ok(())
    }
}

pub(super) fn check(builder: &mut Builder, check: &Check) -> WIPOffset<wire::Check<'static>> {
    let messages = Some(message::build_all(builder, Envelope::all_stored(&check.envelopes), View::Held));
    let (group, txn) = (Some(builder.create_string(&check.group)), Some(&check.txn.into()));
    wire::Check::create(
        builder,
        &wire::CheckArgs { txn, group, attempt: check.attempt, sent_at: check.sent_at, messages },
    )
}
