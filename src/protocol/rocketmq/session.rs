//! One connection: which request goes to which handler, and which reply belongs to which request.

use std::net::SocketAddr;
use std::rc::Rc;

use slab::Slab;

use super::codes::{self, request, response};
use super::consume::PendingPull;
use super::fields::Fields;
use super::frame::{self, Form, FrameError, Header, ONE_WAY, RESPONSE};
use super::groups::Consumers;
use super::produce::PendingSend;
use super::send_back::SendBack;
use super::writer::FrameWriter;
use crate::broker::{Check, Client, Event, Reply, Seek};
use crate::model::{Refusal, Topic};
use crate::protocol::{Progress, Session};

/// Refusals of one connection that are logged between two ticks.
const LOGGED_REFUSALS: u32 = 100;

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
    /// The request that waits for a topic is handled again.
    Topic,
    Send(PendingSend),
    Pull(PendingPull),
    Offset {
        or_else: Option<u64>,
    },
    Members,
    /// A check that waits for its topic.
    Check(Box<Check>),
    SendBack(Box<SendBack>),
}

/// Why a handler did not get to its end.
pub(super) enum Halt {
    Refused(Refusal),
    WaitsForTopic,
}

impl From<Refusal> for Halt {
    fn from(refusal: Refusal) -> Self {
        Self::Refused(refusal)
    }
}

/// The connection takes no further request during a look-up, so that its requests keep their order.
enum LookUp {
    None,
    UnderWay,
    Failed(Refusal),
}

pub struct RocketMq {
    pub(super) client: Client,
    pub(super) local: SocketAddr,
    pub(super) peer: SocketAddr,
    /// The broker's address in routes.
    pub(super) address: String,
    pub(super) consumers: Consumers,
    /// By token.
    pending: Slab<(Origin, Pending)>,
    look_up: LookUp,
    /// None only while a request borrows them.
    fields: Option<Box<Fields>>,
    /// The form of the client's latest request, which the broker's own requests then have.
    form: Form,
    refusals: u32,
}

impl Session for RocketMq {
    type Fault = FrameError;

    fn client(&mut self) -> &mut Client {
        &mut self.client
    }

    fn receive(&mut self, input: &[u8], out: &mut Vec<u8>) -> Result<Progress, FrameError> {
        if matches!(self.look_up, LookUp::UnderWay) {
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
                match self.handle(&Request { origin, fields: &fields, body: frame.body }, out) {
                    Ok(()) => Progress::Consumed(frame.len),
                    Err(Halt::WaitsForTopic) => Progress::Waits,
                    Err(Halt::Refused(refusal)) => {
                        self.refuse(origin, &refusal, out);
                        Progress::Consumed(frame.len)
                    }
                }
            }
        };
        self.fields = Some(fields);
        Ok(progress)
    }

    fn on_event(&mut self, event: Event, out: &mut Vec<u8>) {
        match event {
            Event::Reply(token, reply) => {
                let (origin, pending) = self.pending.remove(token as usize);
                if let Err(refusal) = self.on_reply(origin, pending, reply, out) {
                    self.refuse(origin, &refusal, out);
                }
            }
            Event::Check(check) => self.check(check, out),
            Event::Rebalance(group) => self.tell(out, request::MEMBERS_CHANGED).text("consumerGroup", &group).finish(),
            Event::Tick => {
                self.refusals = 0;
                self.fields = None;
                self.consumers.tick(&self.client);
                if self.pending.is_empty() {
                    self.pending.shrink_to_fit();
                }
            }
        }
    }
}

impl RocketMq {
    /// `advertise` is the host for routes, if not the address that the client dialled.
    pub fn new(client: Client, local: SocketAddr, peer: SocketAddr, advertise: Option<&str>) -> Self {
        Self {
            client,
            local,
            peer,
            address: advertise.map_or_else(|| local.to_string(), |host| format!("{host}:{}", local.port())),
            consumers: Consumers::default(),
            pending: Slab::new(),
            look_up: LookUp::None,
            fields: None,
            form: Form::Json,
            refusals: 0,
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
            request::CHECK_SUBSCRIPTION => Ok(super::groups::check_subscription(request, out)?),
            request::ROUTE => self.route(request, out),
            code => Err(Refusal::Unsupported(format!("request code {code}")).into()),
        }
    }

    fn on_reply(
        &mut self,
        origin: Origin,
        pending: Pending,
        reply: Result<Reply, Refusal>,
        out: &mut Vec<u8>,
    ) -> Result<(), Refusal> {
        if let Pending::Topic = pending {
            self.look_up = reply.map_or_else(LookUp::Failed, |_| LookUp::None);
            return Ok(());
        }
        match (pending, reply?) {
            (Pending::Acknowledge, _) => origin.succeed(out),
            (Pending::Send(send), reply) => send.answer(origin, &reply, self.local, out),
            (Pending::Pull(pull), Reply::Fetched(fetched)) => pull.answer(origin, &fetched, self.local, out),
            (Pending::Offset { or_else }, Reply::Offset(offset)) => match offset.or(or_else) {
                Some(offset) => origin.answer(out, response::SUCCESS, |frame| frame.number("offset", offset).finish()),
                None => origin.fail(out, response::NOT_FOUND, "the group has no offset in this queue"),
            },
            (Pending::Members, Reply::Members(names)) => super::groups::answer_members(origin, &names, out),
            (Pending::Check(check), _) => self.check(check, out),
            (Pending::SendBack(send_back), reply) => self.continue_send_back(origin, send_back, reply)?,
            (_, reply) => unreachable!("request {} cannot get the reply {reply:?}", origin.code),
        }
        Ok(())
    }

    /// Makes a call to the broker with a fresh token, and notes what to do with its reply.
    pub(super) fn call(
        &mut self,
        origin: Origin,
        call: impl FnOnce(&mut Client, u32) -> Result<Pending, Refusal>,
    ) -> Result<(), Refusal> {
        let entry = self.pending.vacant_entry();
        let pending = call(&mut self.client, entry.key() as u32)?;
        entry.insert((origin, pending));
        Ok(())
    }

    /// A handler must ask for its topic before it changes anything, as it may be run again.
    pub(super) fn topic(&mut self, origin: Origin, name: &str, is_use: bool) -> Result<Rc<Topic>, Halt> {
        let last = std::mem::replace(&mut self.look_up, LookUp::None);
        if let Some(topic) = self.client.known_topic(name) {
            return Ok(topic);
        }
        if let LookUp::Failed(refusal) = last {
            return Err(refusal.into());
        }
        self.call(origin, |client, token| client.look_up_topic(token, name, is_use).map(|()| Pending::Topic))?;
        self.look_up = LookUp::UnderWay;
        Err(Halt::WaitsForTopic)
    }

    /// Begins a one-way request to the client.
    pub(super) fn tell<'a>(&self, out: &'a mut Vec<u8>, code: i32) -> FrameWriter<'a> {
        FrameWriter::begin(out, self.form, Header { code, opaque: 0, flag: ONE_WAY }, None)
    }

    /// For a call that no request of the client led to.
    pub(super) fn own_origin(&self, code: i32) -> Origin {
        Origin { form: self.form, code, opaque: 0, wants_answer: false }
    }

    fn refuse(&mut self, origin: Origin, refusal: &Refusal, out: &mut Vec<u8>) {
        origin.fail(out, codes::of_refusal(refusal), &refusal.to_string());
        // Asking for a route is how a client finds out that a topic is new, and a shard logs its own conflicts.
        let is_routine = origin.code == request::ROUTE && matches!(refusal, Refusal::UnknownTopic(_));
        if !is_routine && !matches!(refusal, Refusal::Conflict(_)) && self.refusals < LOGGED_REFUSALS {
            self.refusals += 1;
            tracing::warn!(peer = %self.peer, code = origin.code, "refused a request: {refusal}");
        }
    }
}
