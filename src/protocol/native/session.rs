//! One connection: the hello, which request goes to which handler, and which reply belongs to which request.

use std::net::SocketAddr;

use flatbuffers::WIPOffset;
use foldhash::HashMap;

use super::consume::Subscription;
use super::{admin, produce};
use crate::broker::{Client, Event, Reply};
use crate::model::{Refusal, random_bytes};
use crate::protocol::calls::{Calls, Halt};
use crate::protocol::handlers::Handlers;
use crate::protocol::{Progress, Session};
use crate::wire::{self, Builder, Header, Kind, Root, WireError};

/// A hello is small, so another protocol's bytes are turned away at once.
const HELLO_BYTES: usize = 4096;

#[derive(Debug, thiserror::Error)]
pub enum Fault {
    #[error(transparent)]
    Wire(#[from] WireError),
    #[error(
        "the client speaks version {0} of the native protocol, and this broker (halfpipe {release}) speaks version {ours}",
        release = env!("CARGO_PKG_VERSION"),
        ours = wire::VERSION
    )]
    Version(u32),
    #[error(transparent)]
    Login(Refusal),
}

/// What to do with the broker's reply.
#[derive(Clone, Copy)]
pub(super) enum Then {
    /// Each kind of reply has one table.
    Answer,
    Sent {
        partition: u32,
    },
    Prepared,
    /// With all their answers and messages, or not.
    Stories {
        in_full: bool,
    },
    /// The header's id is the subscription. One that was replaced meanwhile has another generation.
    Deliver {
        generation: u32,
    },
}

/// Writes the answer to a request whose handler took several steps.
pub(super) struct Answer(Box<WriteAnswer>);

type WriteAnswer = dyn FnOnce(&mut Native, &mut Vec<u8>, u64);

impl Answer {
    pub fn new<T: Root<'static>>(table: impl FnOnce(&mut Builder) -> WIPOffset<T> + 'static) -> Self {
        Self(Box::new(|native, out, id| native.write(out, id, table)))
    }
}

pub struct Native {
    pub(super) calls: Calls<(Header, Then)>,
    /// Only operators need one, and no request is taken while it runs.
    handlers: Handlers<Header, Answer>,
    /// None until the hello.
    pub(super) producer: Option<u64>,
    pub(super) subscriptions: HashMap<u64, Subscription>,
    pub(super) generations: u32,
    pub(super) challenge: [u8; 16],
    // Kept for their capacity.
    pub(super) builder: Builder,
    pub(super) properties: String,
}

impl Session for Native {
    type Fault = Fault;

    fn client(&self) -> &Client {
        &self.calls.client
    }

    fn receive(&mut self, input: &[u8], out: &mut Vec<u8>) -> Result<Progress, Fault> {
        self.take_frame(input, out).inspect_err(|fault| {
            let code = match fault {
                Fault::Version(_) => wire::ErrorCode::WrongVersion,
                Fault::Login(refusal) => refusal.into(),
                Fault::Wire(_) => wire::ErrorCode::BadRequest,
            };
            self.fail(out, 0, code, &fault.to_string());
        })
    }

    fn on_event(&mut self, event: Event, out: &mut Vec<u8>) {
        match event {
            Event::Reply(token, reply) => {
                if let Some((request, then)) = self.calls.take(token, &reply)
                    && let Err(refusal) = self.on_reply(request, then, reply, out)
                {
                    self.refuse(request, &refusal, out);
                }
            }
            Event::Check(check) => self.write(out, 0, |builder| produce::check(builder, &check)),
            Event::Answered => self.advance(out),
            Event::Moved(_) => unreachable!("its members claim their partitions"),
            Event::Rebalance(group) => self.write(out, 0, |builder| {
                let group = Some(builder.create_string(&group));
                wire::Rebalance::create(builder, &wire::RebalanceArgs { group })
            }),
            Event::Tick => {
                self.calls.tick();
                (self.builder, self.properties) = Default::default();
            }
        }
    }
}

impl Native {
    pub fn new(client: Client, peer: SocketAddr) -> Self {
        let (handlers, subscriptions, builder, properties) = Default::default();
        client.keep_order();
        Self {
            calls: Calls::new(client, peer),
            handlers,
            producer: None,
            subscriptions,
            generations: 0,
            challenge: random_bytes(),
            builder,
            properties,
        }
    }

    fn take_frame(&mut self, input: &[u8], out: &mut Vec<u8>) -> Result<Progress, Fault> {
        if self.calls.is_waiting() || !self.handlers.is_empty() {
            return Ok(Progress::Waits);
        }
        let limit = if self.producer.is_some() { wire::REQUEST_BYTES } else { HELLO_BYTES };
        let Some(header) = wire::header(input, limit)? else { return Ok(Progress::NeedsInput) };
        let Some(bytes) = input.get(wire::HEADER_BYTES..header.frame_len()) else { return Ok(Progress::NeedsInput) };
        let result = match self.producer {
            None => self.hello(header, wire::read(header.kind(), bytes)?, out).map(Ok)?,
            Some(_) if header.kind() == Kind::Login => {
                self.log_in(header, wire::read(Kind::Login, bytes)?, out).map(Ok).map_err(Fault::Login)?
            }
            Some(producer) => self.handle(producer, header, bytes, out)?,
        };
        match self.calls.conclude(result) {
            None => return Ok(Progress::Waits),
            Some(Err(refusal)) => self.refuse(header, &refusal, out),
            Some(Ok(())) => {}
        }
        self.advance(out);
        Ok(Progress::Consumed(header.frame_len()))
    }

    fn hello(&mut self, header: Header, hello: wire::Hello<'_>, out: &mut Vec<u8>) -> Result<(), Fault> {
        if hello.version() != wire::VERSION {
            return Err(Fault::Version(hello.version()));
        }
        self.producer = Some(hello.producer());
        let (shards, challenge) = (self.calls.client.shards(), self.challenge);
        let is_in_cluster = self.calls.client.chart().is_some();
        self.write(out, header.id(), |builder| {
            let release = Some(builder.create_string(env!("CARGO_PKG_VERSION")));
            let challenge = Some(builder.create_vector(&challenge));
            wire::Welcome::create(
                builder,
                &wire::WelcomeArgs { version: wire::VERSION, release, shards, challenge, is_in_cluster },
            )
        });
        Ok(())
    }

    fn handle(
        &mut self,
        producer: u64,
        header: Header,
        bytes: &[u8],
        out: &mut Vec<u8>,
    ) -> Result<Result<(), Halt>, WireError> {
        let kind = header.kind();
        Ok(match kind {
            Kind::Send => self.send(producer, header, wire::read(kind, bytes)?),
            Kind::Decide => self.decide(header, wire::read(kind, bytes)?),
            Kind::OfferChecks => self.offer_checks(header, wire::read(kind, bytes)?, out),
            Kind::InitProducer => self.init_producer(header, wire::read(kind, bytes)?),
            Kind::SendOffsets => self.send_offsets(header, wire::read(kind, bytes)?),
            Kind::EndTransaction => self.end_transaction(header, wire::read(kind, bytes)?),
            Kind::Subscribe => self.subscribe(header, wire::read(kind, bytes)?, out),
            Kind::Credit => self.credit(header, wire::read(kind, bytes)?, out),
            Kind::Join => self.join(header, wire::read(kind, bytes)?, out),
            Kind::GetMembers => self.members(header, wire::read(kind, bytes)?),
            Kind::Claim => self.claim(header, wire::read(kind, bytes)?),
            Kind::GetOffset => self.offset(header, wire::read(kind, bytes)?),
            Kind::CommitOffset => self.commit_offset(header, wire::read(kind, bytes)?),
            Kind::GetTopic => self.get_topic(header, wire::read(kind, bytes)?),
            Kind::DeleteTopic => self.delete_topic(header, wire::read(kind, bytes)?),
            Kind::SetRetention => self.set_retention(header, wire::read(kind, bytes)?),
            Kind::FindMessages => self.find_messages(header, wire::read(kind, bytes)?),
            Kind::GetBounds => self.get_bounds(header, wire::read(kind, bytes)?),
            Kind::ListTopics => self.list_topics(header, wire::read(kind, bytes)?),
            Kind::ListGroups => self.list_groups(header, wire::read(kind, bytes)?),
            Kind::GetGroupTopics => self.group_topics(header, wire::read(kind, bytes)?),
            Kind::GetTransaction => self.get_transaction(header, wire::read(kind, bytes)?),
            Kind::ListTransactions => self.list_transactions(header, wire::read(kind, bytes)?),
            Kind::ListConflicts => self.list_conflicts(header, wire::read(kind, bytes)?),
            Kind::ConfigureGroup => self.configure_group(header, wire::read(kind, bytes)?),
            Kind::DeleteGroup => self.delete_group(header, wire::read(kind, bytes)?),
            Kind::GetDeadLetters => self.dead_letters(header, wire::read(kind, bytes)?),
            Kind::EditUser => self.edit_user(header, wire::read(kind, bytes)?),
            Kind::ListUsers => self.list_users(header, wire::read(kind, bytes)?, out),
            Kind::GetAudit => self.get_audit(header, wire::read(kind, bytes)?),
            Kind::GetCluster => self.get_cluster(header, wire::read(kind, bytes)?, out),
            Kind::ChangeNodes => self.change_nodes(header, wire::read(kind, bytes)?),
            Kind::Ping => {
                wire::read::<wire::Ping<'_>>(kind, bytes)?;
                self.done(header, out);
                Ok(())
            }
            _ => Err(Refusal::Unsupported(format!("request kind {}", kind.0)).into()),
        })
    }

    fn on_reply(
        &mut self,
        request: Header,
        then: Then,
        reply: Result<Reply, Refusal>,
        out: &mut Vec<u8>,
    ) -> Result<(), Refusal> {
        let id = request.id();
        if let Then::Deliver { generation } = then {
            return self.deliver(id, generation, reply, out);
        }
        match (then, reply?) {
            (_, Reply::Sent(sent)) => self.answer_send(id, then, sent, out)?,
            (_, Reply::Done) => self.done(request, out),
            (_, Reply::Decided(outcome)) => self.write(out, id, |builder| {
                wire::Decided::create(builder, &wire::DecidedArgs { outcome: outcome.map(Into::into) })
            }),
            (_, Reply::Producer(producer)) => self.write(out, id, |builder| {
                wire::NextEpoch::create(builder, &wire::NextEpochArgs { producer: Some(&producer.into()) })
            }),
            (_, Reply::Offset(offset)) => self.write(out, id, |builder| {
                wire::Offset::create(builder, &wire::OffsetArgs { offset, is_unstable: false })
            }),
            (_, Reply::GroupOffsets(one)) => self.write(out, id, |builder| {
                let (offset, is_unstable) = (one[0].committed.as_ref().map(|it| it.offset), one[0].is_unstable);
                wire::Offset::create(builder, &wire::OffsetArgs { offset, is_unstable })
            }),
            (_, Reply::Bounds(mut one)) => {
                let bounds = one.remove(0)?;
                self.write(out, id, |builder| admin::bounds(builder, bounds));
            }
            (_, Reply::Claimed(partitions)) => self.write(out, id, |builder| {
                let partitions = Some(builder.create_vector(&partitions));
                wire::Claimed::create(builder, &wire::ClaimedArgs { partitions })
            }),
            (_, Reply::Names(names)) => self.write(out, id, |builder| {
                let names = Some(wire::strings(builder, names));
                wire::Names::create(builder, &wire::NamesArgs { names })
            }),
            (_, Reply::Topic(topic)) => self.write(out, id, |builder| admin::topics(builder, &[topic], true)),
            (_, Reply::Topics(topics)) => self.write(out, id, |builder| admin::topics(builder, &topics, false)),
            (_, Reply::Partitions(partitions)) => self.calls.call(|client, token| {
                client.look_up_topics_of(token, partitions);
                Ok((request, Then::Answer))
            })?,
            (Then::Stories { in_full }, Reply::Stories { stories, next }) => {
                self.write(out, id, |builder| admin::transactions(builder, &stories, next, in_full));
            }
            (_, Reply::Found { messages, has_more }) => {
                self.write(out, id, |builder| admin::found(builder, &messages, has_more))
            }
            (_, Reply::Audit(entries)) => self.write(out, id, |builder| super::users::audit(builder, &entries)),
            (_, Reply::Conflicts { total, latest }) => {
                self.write(out, id, |builder| admin::conflicts(builder, total, &latest))
            }
            (_, reply) => unreachable!("{request:?} cannot get the reply {reply:?}"),
        }
        Ok(())
    }

    /// Makes a call to the broker whose reply answers the request.
    pub(super) fn ask(
        &mut self,
        request: Header,
        then: Then,
        call: impl FnOnce(&Client, u32) -> Result<(), Refusal>,
    ) -> Result<(), Halt> {
        Ok(self.calls.call(|client, token| call(client, token).map(|()| (request, then)))?)
    }

    /// Starts a handler of several steps.
    pub(super) fn start(
        &mut self,
        request: Header,
        handler: impl AsyncFnOnce(&Client) -> Result<Answer, Refusal> + 'static,
    ) -> Result<(), Halt> {
        self.handlers.start(self.calls.client.clone(), request, 0, handler);
        Ok(())
    }

    fn advance(&mut self, out: &mut Vec<u8>) {
        while let Some((request, answer)) = self.handlers.next_done() {
            match answer {
                Ok(Answer(write)) => write(self, out, request.id()),
                Err(refusal) => self.refuse(request, &refusal, out),
            }
        }
    }

    pub(super) fn write<T: Root<'static>>(
        &mut self,
        out: &mut Vec<u8>,
        id: u64,
        table: impl FnOnce(&mut Builder) -> WIPOffset<T>,
    ) {
        wire::write(&mut self.builder, out, id, table);
    }

    pub(super) fn done(&mut self, request: Header, out: &mut Vec<u8>) {
        self.write(out, request.id(), |builder| wire::Done::create(builder, &wire::DoneArgs {}));
    }

    fn refuse(&mut self, request: Header, refusal: &Refusal, out: &mut Vec<u8>) {
        self.fail(out, request.id(), refusal.into(), &refusal.to_string());
        self.calls.log_refusal(request.kind(), refusal);
    }

    fn fail(&mut self, out: &mut Vec<u8>, id: u64, code: wire::ErrorCode, message: &str) {
        self.write(out, id, |builder| {
            let message = Some(builder.create_string(message));
            wire::Failure::create(builder, &wire::FailureArgs { code, message })
        });
    }
}
