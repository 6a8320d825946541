//! One connection: which request goes to which handler, and which reply belongs to which request.

use std::net::SocketAddr;

use super::codes::{self, request, response};
use super::consume::PendingPull;
use super::fields::Fields;
use super::frame::{self, Form, FrameError, Header, ONE_WAY, RESPONSE};
use super::groups::Consumers;
use super::produce::PendingSend;
use super::writer::FrameWriter;
use crate::broker::{Client, Event, Reply, Seek};
use crate::model::Refusal;
use crate::protocol::calls::{Calls, Halt};
use crate::protocol::tasks::Tasks;
use crate::protocol::{Progress, Session};

/// No more requests are taken while this many of several steps are under way.
const TASKS: usize = 4096;

/// Where the answer to a request goes.
#[derive(Clone, Copy)]
pub(super) struct Origin {
    form: Form,
    code: i32,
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
    Pull(PendingPull),
    Offset { or_else: Option<u64> },
    Members,
}

/// Writes the answer to a request whose handler took several steps.
pub(super) struct Answer(pub Box<WriteAnswer>);

type WriteAnswer = dyn FnOnce(Origin, &mut Vec<u8>);

impl Answer {
    pub fn success() -> Self {
        Self(Box::new(Origin::succeed))
    }
}

pub struct RocketMq {
    pub(super) calls: Calls<(Origin, Pending)>,
    tasks: Tasks<(Origin, Result<Answer, Refusal>)>,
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
        if self.calls.is_waiting() || self.tasks.len() >= TASKS {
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
                let handled = self.handle(&Request { origin, fields: &fields, body: frame.body }, out);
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
                    && let Err(refusal) = reply.and_then(|reply| self.on_reply(origin, pending, reply, out))
                {
                    self.refuse(origin, &refusal, out);
                }
            }
            Event::Answered => self.advance(out),
            Event::Check(check) => self.check(&check, out),
            Event::Rebalance(group) => self.tell(out, request::MEMBERS_CHANGED).text("consumerGroup", &group).finish(),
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
            tasks: Tasks::default(),
            local,
            address: advertise.map_or_else(|| local.to_string(), |host| format!("{host}:{}", local.port())),
            consumers: Consumers::default(),
            fields: None,
            form: Form::Json,
        }
    }

    fn handle(&mut self, request: &Request<'_>, out: &mut Vec<u8>) -> Result<(), Halt> {
        match request.origin.code {
            request::SEND | request::SEND_SHORT_NAMES => self.send(request, false),
            request::SEND_BATCH => self.send(request, true),
            request::END_TRANSACTION => Ok(self.end_transaction(request)?),
            request::PULL | request::LITE_PULL => self.pull(request),
            request::QUERY_OFFSET => self.query_offset(request),
            request::UPDATE_OFFSET => self.update_offset(request),
            request::MIN_OFFSET => self.seek(request, Seek::Start),
            request::MAX_OFFSET => self.seek(request, Seek::End),
            request::OFFSET_BY_TIME => self.seek_time(request),
            request::SEND_BACK => Ok(self.send_back(request)?),
            request::HEARTBEAT => Ok(self.heartbeat(request, out)?),
            request::UNREGISTER => Ok(self.unregister(request, out)?),
            request::GROUP_MEMBERS => Ok(self.members(request)?),
            request::CHECK_SUBSCRIPTION => Ok(super::groups::check_subscription(&self.calls.client, request, out)?),
            request::ROUTE => self.route(request, out),
            code => Err(Refusal::Unsupported(format!("request code {code}")).into()),
        }
    }

    fn on_reply(&mut self, origin: Origin, pending: Pending, reply: Reply, out: &mut Vec<u8>) -> Result<(), Refusal> {
        match (pending, reply) {
            (Pending::Acknowledge, _) => origin.succeed(out),
            (Pending::Send(send), Reply::Sent(sent)) => send.answer(origin, sent, self.local, out),
            (Pending::Pull(pull), Reply::Fetched(fetched)) => pull.answer(origin, &fetched, self.local, out),
            (Pending::Offset { or_else }, Reply::Offset(offset)) => match offset.or(or_else) {
                Some(offset) => origin.answer(out, response::SUCCESS, |frame| frame.number("offset", offset).finish()),
                None => origin.fail(out, response::NOT_FOUND, "the group has no offset in this queue"),
            },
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

    /// Starts a handler of several steps. Later requests may overtake it.
    pub(super) fn start(
        &self,
        origin: Origin,
        handler: impl AsyncFnOnce(&Client) -> Result<Answer, Refusal> + 'static,
    ) {
        let client = self.calls.client.clone();
        self.tasks.spawner().spawn(async move { (origin, handler(&client).await) });
    }

    fn advance(&mut self, out: &mut Vec<u8>) {
        while let Some((origin, answer)) = self.tasks.next_done() {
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
        origin.fail(out, codes::of_refusal(refusal), &refusal.to_string());
        // Asking for a route is how a client finds out that a topic is new.
        if origin.code != request::ROUTE || !matches!(refusal, Refusal::UnknownTopic(_)) {
            self.calls.log_refusal(origin.code, refusal);
        }
    }
}
