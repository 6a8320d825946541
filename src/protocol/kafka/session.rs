//! One connection. Responses go out in the order of the requests.
//!
//! `Produce` requests follow one another without waiting, and so do `OffsetCommit`s. Any other has the connection to itself,
//! so it sees what all before it did. A handler is a future that waits for nothing but the broker's replies, and is polled with each.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::net::SocketAddr;
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Waker};

use bytes::BufMut;
use futures_util::FutureExt;
use futures_util::future::{MaybeDone, maybe_done};
use kafka_protocol::ResponseError;
use kafka_protocol::messages::ApiKey;

use super::apis::{self, Handler};
use super::codec::{Reader, Writer};
use super::line::{Head, Line, Shared};
use super::produce::Producing;
use crate::broker::{Client, Event};
use crate::model::Millis;
use crate::protocol::calls::Calls;
use crate::protocol::{Progress, Session};

/// Kafka's own. Its clients do not ping.
const IDLE_LIMIT: Millis = 600_000;
const LENGTH_BYTES: usize = 4;
/// The API, its version and the correlation id.
const HEAD_BYTES: usize = 8;

#[derive(Debug, thiserror::Error)]
pub enum Fault {
    #[error(
        "a request of {len} bytes is outside the limits of 8 to {limit}; is the client speaking TLS or another protocol?"
    )]
    Length { len: i32, limit: usize },
    #[error("version {version} of Kafka's API {key} is not supported")]
    Unsupported { key: i16, version: i16 },
    #[error("version {} of a {:?} request is malformed", .0.version, .0.api)]
    Malformed(Head),
    /// The only way to tell the client, or to have it come back.
    #[error("{0}")]
    Refused(String),
}

pub struct Kafka {
    shared: Rc<Shared>,
    producing: Producing,
    handlers: VecDeque<MaybeDone<Handler>>,
    has_client: bool,
}

impl Session for Kafka {
    type Fault = Fault;

    const WATCHES_FOR_END: bool = true;

    fn client(&self) -> &Client {
        &self.shared.client
    }

    /// A join may wait for as long as its group's slowest member asks.
    fn idle_limit(&self) -> Option<Millis> {
        self.handlers.is_empty().then_some(IDLE_LIMIT)
    }

    fn client_left(&mut self) {
        self.has_client = false;
    }

    fn receive(&mut self, input: &[u8], out: &mut Vec<u8>) -> Result<Progress, Fault> {
        self.shared.fault.take().map_or(Ok(()), Err)?;
        let mut reader = Reader { rest: input, is_flexible: false };
        let (Some(len), Some(key)) = (reader.i32(), reader.i16()) else { return Ok(Progress::NeedsInput) };
        let (api, limit) = (ApiKey::try_from(key).ok(), apis::frame_limit(key));
        let frame_len = usize::try_from(len).ok().filter(|len| (HEAD_BYTES..=limit).contains(len));
        let frame_len = LENGTH_BYTES + frame_len.ok_or(Fault::Length { len, limit })?;
        let Some(frame) = input.get(LENGTH_BYTES + 2..frame_len) else { return Ok(Progress::NeedsInput) };
        let mut reader = Reader { rest: frame, is_flexible: false };
        let (version, correlation) = reader.i16().zip(reader.i32()).expect("the frame is long enough");
        let head = api.filter(|&api| apis::supports(api, version)).map(|api| Head { api, version, correlation });
        // It has asked again on another connection, and has gone on from there. Records have sequences to guard them.
        if !self.has_client && api != Some(ApiKey::Produce) {
            return Ok(Progress::Consumed(frame_len));
        }
        let may_start = match head.map(|head| head.api) {
            Some(ApiKey::Produce) => self.handlers.is_empty(),
            Some(ApiKey::OffsetCommit) if self.shared.has_committed.get() => self.producing.is_empty(),
            _ => self.producing.is_empty() && self.handlers.is_empty(),
        };
        if !may_start || self.shared.calls.borrow().is_waiting() {
            return Ok(Progress::Waits);
        }
        match head {
            Some(head) if !self.handle(head, reader, out).ok_or(Fault::Malformed(head))? => return Ok(Progress::Waits),
            Some(_) => {}
            None if api == Some(ApiKey::ApiVersions) => apis::refuse_api_versions(correlation, out),
            None => {
                // Nobody knows this response's form, but most start with their error.
                Writer { out, is_flexible: false }.bytes_with(|out| {
                    out.put_i32(correlation);
                    out.put_i16(ResponseError::UnsupportedVersion.code());
                });
                return Err(Fault::Unsupported { key, version });
            }
        }
        Ok(Progress::Consumed(frame_len))
    }

    fn on_event(&mut self, event: Event, out: &mut Vec<u8>) {
        match event {
            Event::Reply(token, reply) => {
                let waiter = self.shared.calls.borrow_mut().take(token, &reply);
                if let Some((request, place)) = waiter {
                    self.producing.answered(request, place, reply, out);
                }
            }
            Event::Answered => self.advance(out),
            Event::Tick => {
                self.shared.calls.borrow_mut().tick();
                self.shared.names.take();
            }
            Event::Check(_) | Event::Rebalance(_) | Event::Moved(_) => {
                unreachable!("it is no checker, and joins no such group")
            }
        }
    }
}

impl Kafka {
    /// `advertise` is the host for metadata, if not the address that the client dialled.
    pub fn new(client: Client, local: SocketAddr, peer: SocketAddr, advertise: Option<&str>) -> Self {
        let host = advertise.map_or_else(|| local.ip().to_string(), |host| host.trim_matches(['[', ']']).to_owned());
        let calls = Calls::new(client, peer);
        let shared = Shared {
            client: calls.client.clone(),
            calls: RefCell::new(calls),
            host: host.into(),
            port: local.port().into(),
            fault: Cell::new(None),
            sasl: Cell::default(),
            has_committed: Cell::new(false),
            names: RefCell::default(),
            fetches: Cell::new(0),
            fetch_session: RefCell::default(),
        };
        Self { shared: Rc::new(shared), producing: Producing::default(), handlers: VecDeque::new(), has_client: true }
    }

    /// False if it is to be offered again, and None if it is malformed.
    fn handle(&mut self, head: Head, mut reader: Reader<'_>, out: &mut Vec<u8>) -> Option<bool> {
        let (client_id, line) = (reader.string()?, Line::new(self.shared.clone(), head));
        reader.is_flexible = head.is_flexible();
        reader.skip_tags()?;
        if head.api == ApiKey::Produce {
            return self.producing.take(line, reader, out);
        }
        self.shared.has_committed.set(false);
        self.handlers.push_back(maybe_done(apis::handler(line, client_id, reader)?));
        self.advance(out);
        Some(true)
    }

    fn advance(&mut self, out: &mut Vec<u8>) {
        let cx = &mut Context::from_waker(Waker::noop());
        // Only the last can have calls left to make.
        self.handlers.back_mut().into_iter().for_each(|handler| _ = handler.poll_unpin(cx));
        while let Some(mut handler) = self.handlers.pop_front_if(|handler| handler.poll_unpin(cx).is_ready()) {
            Pin::new(&mut handler).take_output().expect("it is ready")(out);
        }
    }
}
