//! One connection: which request goes to which handler, and which reply belongs to which request.

use std::net::SocketAddr;

use super::codes::{self, request, response};
use super::consume::PendingPull;
use super::fields::Fields;
use super::frame::{self, Form, Frame, FrameError, Header, ONE_WAY, RESPONSE};
use super::groups::Consumers;
use super::locks::Queues;
use super::produce::{Decision, PendingSend};
use super::signature::Signed;
use super::writer::FrameWriter;
use crate::broker::{Client, Event, Reply, Seek};
use crate::model::Refusal;
use crate::protocol::calls::{Calls, Halt};
use crate::protocol::handlers::Handlers;
use crate::protocol::{Progress, Session};

/// No more requests are taken while those of several steps that are under way may hold this much.
const HANDLERS_BYTES: usize = 8 << 20;
/// What one counts for whose answer may be large.
pub(super) const LIST_BYTES: usize = 4 << 20;

/// Where the answer to a request goes.
#[derive(Clone, Copy)]
pub(super) struct Origin {
    form: Form,
    pub code: i32,
    opaque: i32,
    wants_answer: bool,
}

impl Origin {
    /// The same request, for a call whose reply is not its answer.
    pub fn silent(self) -> Self {
        Self { wants_answer: false, ..self }
    }

    pub fn answer(self, out: &mut Vec<u8>, code: i32, write: impl FnOnce(FrameWriter<'_>)) {
        self.answer_with_remark(out, code, None, write);
    }

    pub fn succeed(self, out: &mut Vec<u8>) {
        self.answer(out, response::SUCCESS, |frame| frame.finish());
    }

    pub fn succeed_with(self, out: &mut Vec<u8>, body: &serde_json::Value) {
        self.answer(out, response::SUCCESS, |frame| frame.finish_with_json(body));
    }

    pub fn fail(self, out: &mut Vec<u8>, code: i32, remark: &str) {
        self.answer_with_remark(out, code, Some(remark), |frame| frame.finish());
    }

    fn answer_with_remark(
        self,
        out: &mut Vec<u8>,
        code: i32,
        remark: Option<&str>,
        write: impl FnOnce(FrameWriter<'_>),
    ) {
        if self.wants_answer {
            write(FrameWriter::begin(out, self.form, Header { code, opaque: self.opaque, flag: RESPONSE }, remark));
        }
    }
}

pub(super) struct Request<'a> {
    pub origin: Origin,
    pub fields: &'a Fields,
    pub body: &'a [u8],
}

/// What to do with the broker's reply.
pub(super) enum Pending {
    Acknowledge,
    Send(PendingSend),
    Decide(Decision),
    Pull(PendingPull),
    Lock(Queues),
    Members,
}

/// Writes the answer to a request whose handler took several steps.
pub(super) struct Answer(Box<WriteAnswer>);

type WriteAnswer = dyn FnOnce(Origin, &mut Vec<u8>);

impl Answer {
    pub fn new(write: impl FnOnce(Origin, &mut Vec<u8>) + 'static) -> Self {
        Self(Box::new(write))
    }

    pub fn success() -> Self {
        Self::new(Origin::succeed)
    }

    pub fn body(body: impl Into<Vec<u8>>) -> Self {
        let body = body.into();
        Self::new(|origin, out| {
            origin.answer(out, response::SUCCESS, |frame| frame.finish_with(|out| out.extend(body)))
        })
    }
}

pub struct RocketMq {
    pub(super) calls: Calls<(Origin, Pending)>,
    handlers: Handlers<Origin, Answer>,
    pub(super) local: SocketAddr,
    /// The broker's address in routes.
    pub(super) address: String,
    pub(super) consumers: Consumers,
    /// None only while a request borrows them.
    fields: Option<Box<Fields>>,
    /// The form of the client's latest request, which the broker's own requests then have.
    form: Form,
}

impl Session for RocketMq {
    type Fault = FrameError;

    fn client(&self) -> &Client {
        &self.calls.client
    }

    fn receive(&mut self, input: &[u8], out: &mut Vec<u8>) -> Result<Progress, FrameError> {
        // Java keeps its name server while it has a connection to that address, even an idle one.
        if self.is_cut_off() {
            return Ok(Progress::Ends);
        }
        if self.calls.is_waiting() || self.handlers.bytes() >= HANDLERS_BYTES {
            return Ok(Progress::Waits);
        }
        let mut fields = self.fields.take().unwrap_or_default();
        let progress = match frame::parse(input, &mut fields)? {
            None => Progress::NeedsInput,
            Some(frame) if frame.header.flag & RESPONSE != 0 => Progress::Consumed(frame.len),
            Some(frame) => {
                let Header { code, opaque, flag } = frame.header;
                let origin = Origin { form: frame.form, code, opaque, wants_answer: flag & ONE_WAY == 0 };
                self.form = frame.form;
                let request = Request { origin, fields: &fields, body: frame.body };
                let handled = self.take_signer(input, &frame, fields.version).and_then(|()| self.handle(&request, out));
                self.calls.conclude(handled).map_or(Progress::Waits, |result| {
                    result.unwrap_or_else(|refusal| self.refuse(origin, &refusal, out));
                    Progress::Consumed(frame.len)
                })
            }
        };
        self.fields = Some(fields);
        self.advance(out);
        Ok(progress)
    }

    fn on_event(&mut self, event: Event, out: &mut Vec<u8>) {
        match event {
            Event::Reply(token, reply) => {
                if let Some((origin, pending)) = self.calls.take(token, &reply)
                    && let Err(refusal) = self.on_reply(origin, pending, reply, out)
                {
                    self.refuse(origin, &refusal, out);
                }
            }
            Event::Answered => self.advance(out),
            Event::Check(check) => self.check(&check, out),
            Event::Rebalance(group) => self.tell(out, request::MEMBERS_CHANGED).text("consumerGroup", &group).finish(),
            Event::Moved(moved) => self.move_consumer(&moved, out),
            Event::Tick => {
                self.calls.tick();
                self.fields = None;
                self.consumers.tick(&self.calls.client);
            }
        }
    }
}

impl RocketMq {
    /// `advertise` is the host for routes, if not the address that the client dialled.
    pub fn new(client: Client, local: SocketAddr, peer: SocketAddr, advertise: Option<&str>) -> Self {
        Self {
            calls: Calls::new(client, peer),
            handlers: Handlers::default(),
            local,
            address: advertise.map_or_else(|| local.to_string(), |host| format!("{host}:{}", local.port())),
            consumers: Consumers::default(),
            fields: None,
            form: Form::Json,
        }
    }

    fn is_cut_off(&self) -> bool {
        self.calls.client.chart().is_some_and(|chart| chart.is_cut_off())
    }

    /// The calls from here on are made in the name of whoever has signed the frame.
    fn take_signer(&mut self, input: &[u8], frame: &Frame<'_>, version: Option<u16>) -> Result<(), Halt> {
        if self.calls.client.has_users() {
            let signed = Signed::read(input, frame, version);
            self.calls.client = self.calls.client.for_request(signed.as_ref().and_then(Signed::proof))?;
        }
        Ok(())
    }

    fn handle(&mut self, request: &Request<'_>, out: &mut Vec<u8>) -> Result<(), Halt> {
        match request.origin.code {
            request::SEND | request::SEND_SHORT_NAMES => self.send(request, false),
            request::SEND_BATCH => self.send(request, true),
            request::END_TRANSACTION => Ok(self.end_transaction(request)?),
            request::PULL | request::LITE_PULL => self.pull(request, out),
            request::QUERY_OFFSET => self.query_offset(request),
            request::UPDATE_OFFSET => self.update_offset(request, out),
            request::MIN_OFFSET => self.seek(request, Seek::Start),
            request::MAX_OFFSET => self.seek(request, Seek::End),
            request::OFFSET_BY_TIME => self.seek_time(request),
            request::EARLIEST_TIME => self.earliest_time(request),
            request::LOCK => self.lock(request, false),
            request::UNLOCK => self.lock(request, true),
            request::VIEW_MESSAGE => Ok(self.view_message(request)?),
            request::FIND_MESSAGES => self.find_messages(request),
            request::RESUME_CHECKS => Ok(self.resume_checks(request)?),
            request::SEND_BACK => Ok(self.send_back(request)?),
            request::HEARTBEAT => Ok(self.heartbeat(request, out)?),
            request::UNREGISTER => Ok(self.unregister(request, out)?),
            request::GROUP_MEMBERS => Ok(self.members(request)?),
            request::CHECK_SUBSCRIPTION => Ok(super::groups::check_subscription(&self.calls.client, request, out)?),
            request::ROUTE => self.route(request, out),
            _ => self.administer(request, out),
        }
    }

    fn on_reply(
        &mut self,
        origin: Origin,
        pending: Pending,
        reply: Result<Reply, Refusal>,
        out: &mut Vec<u8>,
    ) -> Result<(), Refusal> {
        if let (Pending::Decide(decision), Err(refusal)) = (&pending, &reply)
            && refusal.is_leader_lost()
        {
            return self.call(origin, |_, token| decision.make(token).map(|()| Pending::Acknowledge));
        }
        match (pending, reply?) {
            (Pending::Acknowledge | Pending::Decide(_), _) => origin.succeed(out),
            (Pending::Send(send), Reply::Sent(sent)) => send.answer(origin, sent, self.local, out),
            (Pending::Pull(pull), Reply::Fetched(fetched)) => pull.answer(origin, &fetched, self.local, out),
            (Pending::Lock(queues), Reply::Partitions(held)) => queues.answer(origin, &held, out),
            (Pending::Members, Reply::Names(names)) => super::groups::answer_members(origin, &names, out),
            (_, reply) => unreachable!("request {} cannot get the reply {reply:?}", origin.code),
        }
        Ok(())
    }

    /// Makes a call to the broker with a fresh token, and notes what to do with its reply.
    pub(super) fn call(
        &mut self,
        origin: Origin,
        call: impl FnOnce(&Client, u32) -> Result<Pending, Refusal>,
    ) -> Result<(), Refusal> {
        self.calls.call(|client, token| Ok((origin, call(client, token)?)))
    }

    /// Starts a handler of several steps, which holds about that many bytes. Later requests may overtake it.
    pub(super) fn start(
        &mut self,
        origin: Origin,
        bytes: usize,
        handler: impl AsyncFnOnce(&Client) -> Result<Answer, Refusal> + 'static,
    ) {
        self.handlers.start(self.calls.client.clone(), origin, bytes, handler);
    }

    fn advance(&mut self, out: &mut Vec<u8>) {
        while let Some((origin, answer)) = self.handlers.next_done() {
            match answer {
                Ok(Answer(write)) => write(origin, out),
                Err(refusal) => self.refuse(origin, &refusal, out),
            }
        }
    }

    /// Begins a one-way request to the client.
    pub(super) fn tell<'a>(&self, out: &'a mut Vec<u8>, code: i32) -> FrameWriter<'a> {
        FrameWriter::begin(out, self.form, Header { code, opaque: 0, flag: ONE_WAY }, None)
    }

    fn refuse(&mut self, origin: Origin, refusal: &Refusal, out: &mut Vec<u8>) {
        // Older Java clients take any error here for "no offset", and may then skip to the end. A timeout they retry.
        if origin.code != request::QUERY_OFFSET || !refusal.is_leader_lost() {
            origin.fail(out, codes::of_refusal(refusal), &refusal.to_string());
        }
        // Asking for a route is how a client finds out that a topic is new.
        if origin.code != request::ROUTE || !matches!(refusal, Refusal::UnknownTopic(_)) {
            self.calls.log_refusal(origin.code, refusal);
        }
    }
}
