//! One connection: its bounds, and which method goes to which handler.

use std::cell::{Cell, RefCell};
use std::convert::Infallible;
use std::net::SocketAddr;
use std::rc::Rc;
use std::sync::Arc;

use bytes::Bytes;
use foldhash::HashMap;
use hyper::body::Incoming;
use hyper::server::conn::http2;
use hyper::service::service_fn;
use hyper::{HeaderMap, Request, Uri};

use super::authority::Blanker;
use super::framing::{self, Answer, Requests};
use super::peers::Peers;
use super::types::{Outcome, Status};
use super::{signature, status};
use crate::broker::{CheckerKind, Client, Consuming, Event, Introduction};
use crate::model::names::excerpt;
use crate::model::{GroupSettings, Refusal, limits};
use crate::protocol::refusals::RefusalLog;
use crate::protocol::web::{Streams, Web};
use crate::protocol::{Progress, Session};

const SERVICE: &str = "/apache.rocketmq.v2.MessagingService/";
const STREAMS: u32 = 1024;
const HEADER_BYTES: u32 = 16 << 10;
const STREAM_WINDOW: u32 = 1 << 20;
const CONNECTION_WINDOW: u32 = 8 << 20;
const UNREAD_BYTES: usize = 64 << 20;
/// The largest body, with room for all else.
const SEND_BYTES: usize = limits::BODY_BYTES + SMALL_REQUEST_BYTES;
pub(super) const SMALL_REQUEST_BYTES: usize = 256 << 10;

/// What lasts as long as the connection.
pub(super) struct Line {
    client: Rc<Client>,
    /// As the user of the last call, who is likely to make the next.
    last_user: RefCell<Rc<Client>>,
    pub local: SocketAddr,
    pub peer: SocketAddr,
    pub advertise: Option<String>,
    pub streams: Streams,
    pub peers: RefCell<Peers>,
    pub groups: RefCell<HashMap<Box<str>, GroupSettings>>,
    pub receives: Cell<usize>,
    unfinished_bytes: Rc<Cell<usize>>,
    refusals: RefusalLog,
}

/// One request.
pub(super) struct Call {
    pub line: Rc<Line>,
    client: Rc<Client>,
    pub headers: HeaderMap,
    uri: Uri,
}

pub struct Grpc {
    web: Web,
    blanker: Blanker,
    line: Rc<Line>,
}

impl Session for Grpc {
    type Fault = String;

    fn client(&self) -> &Client {
        &self.line.client
    }

    fn receive(&mut self, input: &[u8], out: &mut Vec<u8>) -> Result<Progress, String> {
        // An SDK goes on to its next address only when the connection fails.
        if self.line.client.chart().is_some_and(|chart| chart.is_cut_off()) {
            return Err("this node is cut off from its cluster".to_owned());
        }
        let explain = |error: hyper::Error| {
            let cause = std::error::Error::source(&error).map_or_else(|| error.to_string(), ToString::to_string);
            format!("{}; is the client speaking gRPC?", excerpt(&cause))
        };
        self.web.receive_mended(input, out, |bytes| self.blanker.blank(bytes)).map_err(explain)
    }

    fn on_event(&mut self, event: Event, out: &mut Vec<u8>) {
        match event {
            Event::Check(check) => self.line.peers.borrow().ask(check),
            Event::Tick => {
                self.line.peers.borrow_mut().tick(&self.line.client);
                self.line.groups.take();
                self.line.refusals.tick();
            }
            // Consumers share all partitions, so there is nothing to rebalance.
            Event::Answered | Event::Rebalance(_) | Event::Moved(_) => {}
            Event::Reply(..) => unreachable!("it awaits all its replies"),
        }
        self.web.advance(out);
    }
}

impl Grpc {
    /// `advertise` is the host for routes, if not the address that the client dialled.
    pub fn new(client: Client, local: SocketAddr, peer: SocketAddr, advertise: Option<&str>) -> Self {
        client.check_as(CheckerKind::SilentWhenUnknown);
        let (client, mut shared) = (Rc::new(client), None);
        let web = Web::new(|pipe, streams| {
            let (peers, groups, receives, unfinished_bytes) = Default::default();
            let line = shared.insert(Rc::new(Line {
                last_user: RefCell::new(client.clone()),
                client,
                local,
                peer,
                advertise: advertise.map(Into::into),
                streams: streams.clone(),
                peers,
                groups,
                receives,
                unfinished_bytes,
                refusals: RefusalLog::new(peer),
            }));
            let line = line.clone();
            http2::Builder::new(streams)
                .max_concurrent_streams(STREAMS)
                .max_pending_accept_reset_streams(STREAMS as usize)
                .max_header_list_size(HEADER_BYTES)
                .initial_stream_window_size(STREAM_WINDOW)
                .initial_connection_window_size(CONNECTION_WINDOW)
                .auto_date_header(false)
                .serve_connection(pipe, service_fn(move |request| serve(line.clone(), request)))
        });
        Self { web, blanker: Blanker::default(), line: shared.expect("the connection has been made") }
    }
}

async fn serve(line: Rc<Line>, request: Request<Incoming>) -> Result<Answer, Infallible> {
    let (head, body) = request.into_parts();
    let requests = Requests::new(body, line.unfinished_bytes.clone());
    let user = line.user_of(&head.headers);
    let client = user.clone().unwrap_or_else(|_| line.client.clone());
    let call = Rc::new(Call { line, client, headers: head.headers, uri: head.uri });
    let answer = match user {
        Ok(_) => call.handle(requests).await,
        Err(refusal) => Err(refusal.into()),
    };
    Ok(answer.unwrap_or_else(|status| call.unary(Outcome { status: Some(call.logged(status)) })))
}

impl Line {
    fn user_of(&self, headers: &HeaderMap) -> Result<Rc<Client>, Refusal> {
        if !self.client.has_users() {
            return Ok(self.client.clone());
        }
        let user = self.last_user.borrow().for_request(signature::proof(headers))?;
        self.last_user.replace(user.clone());
        Ok(user)
    }
}

impl Call {
    async fn handle(self: &Rc<Self>, mut requests: Requests) -> Result<Answer, Status> {
        let Some(method) = self.uri.path().strip_prefix(SERVICE) else { return Ok(framing::unimplemented()) };
        let (small, done) = (SMALL_REQUEST_BYTES, |()| self.unary(Outcome { status: Some(Status::ok()) }));
        match method {
            "SendMessage" => self.send(self.read(&mut requests, SEND_BYTES).await?).await.map(|it| self.unary(it)),
            "EndTransaction" => self.end_transaction(self.read(&mut requests, small).await?).await.map(done),
            "ReceiveMessage" => self.clone().receive(self.read(&mut requests, small).await?).await.map(framing::answer),
            "AckMessage" => self.acknowledge(self.read(&mut requests, small).await?).await.map(|it| self.unary(it)),
            "ChangeInvisibleDuration" => {
                self.change_invisible_time(self.read(&mut requests, small).await?).await.map(|it| self.unary(it))
            }
            "ForwardMessageToDeadLetterQueue" => {
                self.forward_to_dead_letters(self.read(&mut requests, small).await?).await.map(done)
            }
            "QueryRoute" => self.route(self.read(&mut requests, small).await?).await.map(|it| self.unary(it)),
            "QueryAssignment" => self.assignment(self.read(&mut requests, small).await?).await.map(|it| self.unary(it)),
            "Telemetry" => self.clone().telemetry(requests).map(framing::answer_with),
            "Heartbeat" => {
                self.read::<()>(&mut requests, small).await?;
                Ok(self.line.peers.borrow_mut().hear(self.peer_id()?).map(drop).map(done)?)
            }
            "NotifyClientTermination" => {
                self.read::<()>(&mut requests, small).await?;
                self.line.peers.borrow_mut().remove(self.client(), self.peer_id()?);
                Ok(done(()))
            }
            "PullMessage" | "UpdateOffset" | "GetOffset" | "QueryOffset" | "RecallMessage" | "SyncLiteSubscription" => {
                self.read::<()>(&mut requests, small).await?;
                Err(Status::new(status::NOT_IMPLEMENTED, format!("{method} is not supported")))
            }
            _ => Ok(framing::unimplemented()),
        }
    }

    async fn read<M: prost::Message + Default>(&self, requests: &mut Requests, limit: usize) -> Result<M, Refusal> {
        let missing = || Refusal::BadRequest("the request ends before its message".to_owned());
        let request = requests.next(limit).await?.ok_or_else(missing)?;
        self.check_room().map(|()| request)
    }

    fn unary(&self, response: impl prost::Message) -> Answer {
        framing::answer(self.counted(framing::encode(&response)))
    }

    /// It counts against the connection's backlog until HTTP/2's flow control has let it out.
    pub fn counted(&self, answer: Vec<u8>) -> Bytes {
        let room = self.client.count_as_backlog(answer.len());
        framing::keeping(answer, room)
    }

    pub fn check_room(&self) -> Result<(), Refusal> {
        Refusal::unless_room(
            self.client.backlog_bytes(),
            UNREAD_BYTES,
            "bytes of answers that the client has not taken",
        )
    }

    pub fn client(&self) -> &Client {
        &self.client
    }

    pub fn peer_id(&self) -> Result<&str, Status> {
        let id = self.headers.get("x-mq-client-id").and_then(|id| str::from_utf8(id.as_bytes()).ok());
        id.filter(|id| (1..=limits::CLIENT_NAME_BYTES).contains(&id.len())).ok_or_else(|| {
            let cause = format!("the header x-mq-client-id needs 1 to {} bytes", limits::CLIENT_NAME_BYTES);
            Status::new(status::CLIENT_ID_REQUIRED, cause)
        })
    }

    /// Lists the peer for operators, who then cannot delete its group.
    pub fn introduce(&self, group: &str, consuming: Option<Consuming>) -> Result<(), Status> {
        let introduction = Introduction {
            name: self.peer_id()?.into(),
            address: self.line.peer,
            language: self.language(),
            version: None,
            consuming,
        };
        drop(self.client.ask(|client, token| client.introduce(token, group, Arc::new(introduction))));
        Ok(())
    }

    /// As RocketMQ's other protocol spells it.
    pub fn language(&self) -> &'static str {
        match self.headers.get("x-mq-language").map_or(&[][..], |language| language.as_bytes()) {
            b"JAVA" => "JAVA",
            b"PYTHON" => "PYTHON",
            b"HTTP" | b"NODE_JS" => "NODE_JS",
            b"GO" | b"GOLANG" => "GO",
            b"RUST" => "RUST",
            _ => "OTHER",
        }
    }

    /// The peer may be asked about this topic's half messages.
    pub fn publishes(&self, topic: &str) -> Result<(), Status> {
        let is_new = self.line.peers.borrow_mut().publishes(&self.client, self.peer_id()?, topic)?;
        if is_new { self.introduce(topic, None) } else { Ok(()) }
    }

    pub fn logged(&self, status: Status) -> Status {
        self.line.refusals.log(self.uri.path().rsplit('/').next().unwrap_or(""), &status.message);
        status
    }
}
