//! Consumers: receives, and what becomes of a lease.

use std::rc::Rc;
use std::sync::Arc;

use bytes::Bytes;
use futures_channel::oneshot;
use xxhash_rust::xxh3::xxh3_64;

use super::framing;
use super::message::for_client;
use super::peers::Attempt;
use super::session::Call;
use super::status;
use super::telemetry::POLL_TIME;
use super::types::{
    self, AckRequest, AckResponse, AckResult, ChangeRequest, ChangeResponse, FilterExpression, ForwardRequest,
    ReceiveRequest, ReceiveResponse, Resource, Status, name_of,
};
use crate::broker::{Consuming, LeaseGroup, Lent, Received, Start, Subscription, Term, Wish};
use crate::model::{Action, Filter, FilterLanguage, Millis, Receipt, Refusal, limits, names};

const NAMES_BYTES: usize = 2048;
const LISTED_FILTER_CHARS: usize = 128;
const SQL: i32 = 2;
/// Those that the client has given up count too, until their time is over.
const RECEIVES: usize = 2048;
/// A group's first receive has to wait for the group's shard.
const LEAST_WAIT: Millis = 100;
/// Rust's SDK waits no longer than it asks the broker to.
const ANSWER_AHEAD: Millis = 1000;
/// Bodies that inflate past this wait for the next receive.
const ANSWER_BYTES: usize = 4 << 20;

impl Call {
    /// It runs on when its stream is reset, to give back the messages that it then gets.
    pub(super) async fn receive(self: Rc<Self>, mut request: ReceiveRequest) -> Result<Bytes, Status> {
        // What is kept while it waits is small.
        let filter = self.filter(request.filter.as_ref())?;
        request
            .filter
            .iter_mut()
            .for_each(|it| it.expression = it.expression.chars().take(LISTED_FILTER_CHARS).collect());
        if prost::Message::encoded_len(&request) > NAMES_BYTES {
            return Err(Refusal::TooLarge { what: "the names in a receive", limit: NAMES_BYTES }.into());
        }
        let (line, (sender, answer)) = (self.line.clone(), oneshot::channel());
        Refusal::unless_room(line.receives.get(), RECEIVES, "open receives on one connection")?;
        line.receives.update(|receives| receives + 1);
        line.streams.spawn(async move {
            let answer = self.borrow(&request, filter, || sender.is_canceled()).await;
            sender.send(answer).ok();
            self.line.receives.update(|receives| receives - 1);
        });
        answer.await.expect("it is answered unless the connection is gone")
    }

    async fn borrow(
        &self,
        request: &ReceiveRequest,
        filter: Option<Arc<Filter>>,
        is_reset: impl Fn() -> bool,
    ) -> Result<Bytes, Status> {
        let resource = request.queue.as_ref().and_then(|queue| queue.topic.clone()).unwrap_or_default();
        let (client, id) = (self.client(), self.peer_id()?);
        let (group, consumer) = (self.group(name_of(&request.group)).await?, self.line.peers.borrow_mut().hear(id)?);
        let term = match request.auto_renew {
            true => Term::WhilePresent(consumer),
            false => Term::For(request.invisible_for.and_then(types::span_of).ok_or(Refusal::IllegalLease)?),
        };
        let topic = client.topic(&resource.name, false).await?;
        self.subscribe(request, group.name, &topic.name)?;
        let attempt_id = Some(&request.attempt_id).filter(|id| !id.is_empty()).map(|id| xxh3_64(id.as_bytes()));
        let last_attempt = |change: &mut dyn FnMut(&mut Attempt)| {
            self.line.peers.borrow_mut().last_attempt(id, group.name, &resource.name).map(change);
        };
        last_attempt(&mut |last| {
            let lost = last.receipts.drain(..).filter(|_| Some(last.id) == attempt_id);
            lost.for_each(|receipt| client.give_back(group.name, receipt));
        });
        let wish = Wish { topic, filter, messages: request.batch_size.max(1) as u32, term, wait: self.wait(request) };
        let received = client.receive(group, wish).await?;
        let has_gone = is_reset() || !self.line.peers.borrow().is_present(id, consumer);
        let (answer, receipts) = self.encode(request, &resource, &received, if has_gone { 0 } else { ANSWER_BYTES });
        received.messages().skip(receipts.len()).for_each(|lent| client.give_back(group.name, lent.loan.receipt));
        if let Some(id) = attempt_id.filter(|_| !has_gone) {
            last_attempt(&mut |last| *last = Attempt { id, receipts: receipts.clone() });
        }
        Ok(self.counted(answer))
    }

    fn subscribe(&self, request: &ReceiveRequest, group: &str, topic: &str) -> Result<(), Status> {
        let FilterExpression { kind, expression } = request.filter.clone().unwrap_or_default();
        let language = if kind == SQL { FilterLanguage::Sql } else { FilterLanguage::Tags };
        let subscription = Subscription { topic: topic.into(), language, expression: expression.into() };
        self.client().check(Action::Consume, crate::model::Resource::Group, group)?;
        let all = self.line.peers.borrow_mut().subscribes(self.peer_id()?, group, &subscription)?;
        let consuming = |subscriptions| Consuming {
            is_pushed: request.auto_renew,
            is_broadcast: false,
            start: Start::First,
            subscriptions,
        };
        all.map_or(Ok(()), |all| self.introduce(group, Some(consuming(all))))
    }

    fn wait(&self, request: &ReceiveRequest) -> Millis {
        let asked = request.wait.and_then(types::span_of).unwrap_or(POLL_TIME).max(LEAST_WAIT);
        framing::timeout(&self.headers).map_or(asked, |timeout| asked.min(timeout - ANSWER_AHEAD.min(timeout / 2)))
    }

    /// The status, messages until there is no more `room`, and the time. Returns the receipts of those messages too.
    fn encode(
        &self,
        request: &ReceiveRequest,
        topic: &Resource,
        received: &Received,
        room: usize,
    ) -> (Vec<u8>, Vec<Receipt>) {
        let (mut out, mut receipts) = (Vec::new(), Vec::new());
        let has_any = room > 0 && !received.batches.is_empty();
        let status = if has_any { Status::ok() } else { Status::new(status::NO_MESSAGE, "no new message") };
        framing::put(&mut out, &ReceiveResponse { status: Some(status), ..ReceiveResponse::default() });
        for Lent { loan, message, topic: name, partition, attempt } in received.messages() {
            let topic = Resource { namespace: topic.namespace.clone(), name: name.to_owned() };
            let stored = (&loan.delivery.bytes, loan.delivery.time);
            let mut message = for_client(topic, &message, loan.receipt.message_id(&message), stored);
            // Node.js's SDK fails a whole answer for one message that is too large for it.
            if !has_any || (!receipts.is_empty() && out.len() + message.body.len() > room) {
                break;
            }
            let system = message.system.get_or_insert_default();
            (system.queue_id, system.queue_offset) = (partition as i32, Some(loan.delivery.offset as i64));
            (system.receipt, system.invisible_for) = (Some(loan.receipt.to_string()), request.invisible_for);
            system.attempt = Some(attempt.try_into().unwrap_or(i32::MAX));
            framing::put(&mut out, &ReceiveResponse { message: Some(message), ..ReceiveResponse::default() });
            receipts.push(loan.receipt);
        }
        let delivered_at = Some(types::timestamp(self.client().now() as i64));
        framing::put(&mut out, &ReceiveResponse { delivered_at, ..ReceiveResponse::default() });
        (out, receipts)
    }

    pub(super) async fn acknowledge(&self, request: AckRequest) -> Result<AckResponse, Status> {
        if !(1..=limits::RECEIVE_MESSAGES as usize).contains(&request.entries.len()) {
            let cause = format!("an acknowledgement has 1 to {} entries", limits::RECEIVE_MESSAGES);
            return Err(Refusal::BadRequest(cause).into());
        }
        let begin =
            |entry: &types::AckEntry| Ok(self.client().acknowledge(name_of(&request.group), entry.receipt.parse()?));
        let (begun, mut results): (Vec<Result<_, Refusal>>, _) =
            (request.entries.iter().map(begin).collect(), Vec::new());
        for (entry, asked) in request.entries.into_iter().zip(begun) {
            let status =
                async { asked?.await }.await.map_or_else(|refusal| self.logged(refusal.into()), |_| Status::ok());
            results.push(AckResult { message_id: entry.message_id, receipt: entry.receipt, status: Some(status) });
        }
        Ok(AckResponse { status: Some(Status::overall(results.iter().flat_map(|it| &it.status))), results })
    }

    /// The receipt stays the same, so an answer that is lost does not cost the client its lease.
    pub(super) async fn change_invisible_time(&self, request: ChangeRequest) -> Result<ChangeResponse, Status> {
        let changed = async {
            let delay = types::span_of(request.invisible_for.unwrap_or_default()).ok_or(Refusal::IllegalLease)?;
            self.client().postpone(self.group(name_of(&request.group)).await?, request.receipt.parse()?, delay).await
        };
        let status = changed.await.map_or_else(|refusal| self.logged(refusal.into()), |()| Status::ok());
        // Java's SDK takes the receipt from an answer that is an error too.
        Ok(ChangeResponse { status: Some(status), receipt: request.receipt })
    }

    pub(super) async fn forward_to_dead_letters(&self, request: ForwardRequest) -> Result<(), Status> {
        Ok(self.client().give_up(name_of(&request.group), request.receipt.parse()?).await?)
    }

    /// With its settings as they were at most a tick ago.
    pub(super) async fn group<'a>(&self, name: &'a str) -> Result<LeaseGroup<'a>, Refusal> {
        let known = self.line.groups.borrow().get(name).copied();
        if let Some(settings) = known {
            return Ok(LeaseGroup { name, settings });
        }
        names::check("group", name, limits::TOPIC_NAME_BYTES - names::RETRY_PREFIX.len())?;
        let settings = self.client().settings_of_group(name).await?;
        let mut groups = self.line.groups.borrow_mut();
        if groups.len() < limits::GROUPS_PER_CONNECTION {
            groups.insert(name.into(), settings);
        }
        Ok(LeaseGroup { name, settings })
    }

    pub(super) fn filter(&self, filter: Option<&FilterExpression>) -> Result<Option<Arc<Filter>>, Refusal> {
        let Some(FilterExpression { kind, expression }) = filter else { return Ok(None) };
        match *kind {
            0 | 1 => self.client().filter(FilterLanguage::Tags, expression),
            SQL => self.client().filter(FilterLanguage::Sql, expression),
            other => Err(Refusal::IllegalFilter(format!("type {other} is unknown"))),
        }
    }
}
