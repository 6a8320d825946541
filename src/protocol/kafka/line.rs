//! What the handler of a request is given: its header, and a way to call the broker and await the replies.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::Arc;

use bytes::BufMut;
use foldhash::HashMap;
use futures_util::future::{ErrInto, TryFutureExt};
use kafka_protocol::ResponseError as Error;
use kafka_protocol::messages::ApiKey;
use kafka_protocol::protocol::StrBytes;
use uuid::Uuid;

use super::codec::Writer;
use super::errors::{Failure, fail};
use super::session::Fault;
use crate::broker::{Client, Named, Reply};
use crate::model::{Action, GroupFault, PartitionId, Placement, Refusal, Resource, Topic};
use crate::protocol::calls::Calls;

pub(super) use crate::broker::replied;

/// What lasts as long as the connection.
pub struct Shared {
    pub client: Rc<Client>,
    /// Each is for a `Produce`: the number of the request on its connection, and the place of the partition in that.
    pub calls: RefCell<Calls<(u64, usize)>>,
    /// The address that clients are given.
    pub host: StrBytes,
    pub port: i32,
    /// Ends the connection behind the current response.
    pub fault: Cell<Option<Fault>>,
    pub sasl: Cell<super::sasl::Sasl>,
    /// Whether the last handler is a commit that is on its way, so that the next cannot overtake it.
    pub has_committed: Cell<bool>,
    /// Of the topics that were last named by their ids.
    pub names: RefCell<HashMap<PartitionId, Arc<str>>>,
    /// Moves the first partition of a fetch on, so that none starves.
    pub fetches: Cell<usize>,
    pub fetch_session: RefCell<super::fetch_session::FetchSession>,
}

#[derive(Clone, Copy, Debug)]
pub struct Head {
    pub api: ApiKey,
    pub version: i16,
    pub correlation: i32,
}

impl Head {
    pub fn is_flexible(self) -> bool {
        self.api.request_header_version(self.version) >= 2
    }

    pub fn respond(self, out: &mut Vec<u8>, body: impl FnOnce(&mut Writer<'_>)) {
        Writer { out, is_flexible: false }.bytes_with(|out| {
            out.put_i32(self.correlation);
            out.extend((self.api.response_header_version(self.version) >= 1).then_some(0));
            body(&mut Writer { out, is_flexible: self.is_flexible() });
        });
    }
}

#[derive(Clone)]
pub struct Line {
    pub shared: Rc<Shared>,
    pub head: Head,
    /// Each further call could be held for seconds, and a request may have thousands to make.
    has_lost_leader: Cell<bool>,
    is_hung_up: Cell<bool>,
}

impl Line {
    pub fn new(shared: Rc<Shared>, head: Head) -> Self {
        Self { shared, head, has_lost_leader: Cell::new(false), is_hung_up: Cell::new(false) }
    }

    /// Ends the connection in place of the response, where that has no error which clients would retry.
    pub fn hang_up(&self, cause: impl std::fmt::Display) {
        self.is_hung_up.set(true);
        self.shared.fault.set(Some(Fault::Refused(format!("{:?} got no response, as {cause}", self.head.api))));
    }

    /// For a request about the brokers. A client keeps asking one that answers, and forgets those that it leaves out.
    pub fn hang_up_if_cut_off(&self) {
        if self.client().chart().is_some_and(|chart| chart.is_cut_off()) {
            self.hang_up("this node is cut off from its cluster");
        }
    }

    pub fn is_hung_up(&self) -> bool {
        self.is_hung_up.get()
    }

    pub fn version(&self) -> i16 {
        self.head.version
    }

    pub fn client(&self) -> &Client {
        &self.shared.client
    }

    /// The call is made at once, so many can be under way before the first is awaited.
    pub fn ask(&self, call: impl FnOnce(&Client, u32) -> Result<(), Refusal>) -> Asked {
        self.client().ask(|client, token| self.check_patience().and_then(|()| call(client, token))).err_into()
    }

    /// See [`Client::insist`]. Few admin clients repeat a request by themselves.
    pub async fn insist(&self, call: impl Fn(&Client, u32) -> Result<(), Refusal>) -> Result<Reply, Failure> {
        self.check_patience()?;
        let reply = self.client().insist(call).await;
        Ok(reply.inspect_err(|refusal| self.has_lost_leader.update(|has| has || refusal.is_leader_lost()))?)
    }

    fn check_patience(&self) -> Result<(), Refusal> {
        if self.has_lost_leader.get() { Err(Refusal::NoLeader) } else { Ok(()) }
    }

    pub fn check_login(&self) -> Result<(), Failure> {
        Ok(self.client().check_login()?)
    }

    /// For a request that only validates, and so never reaches the broker's own check.
    pub fn check_administers(&self, topic: &str) -> Result<(), Failure> {
        Ok(self.client().check(Action::Administer, Resource::Topic, topic)?)
    }

    /// For a result's `error_code`.
    pub fn code<T>(&self, result: &Result<T, Failure>) -> i16 {
        let Err(failure) = result else { return 0 };
        let is_routine = matches!(
            failure,
            Failure::Refused(
                Refusal::UnknownTopic(_)
                    | Refusal::UnstableOffset
                    | Refusal::Group(GroupFault::Rebalancing | GroupFault::NotFound)
            )
        );
        self.has_lost_leader.update(|has| has || failure.is_leader_lost());
        if !is_routine {
            self.shared.calls.borrow_mut().log_failure(self.head.api, failure);
        }
        failure.error(self.head.api, self.head.version).code()
    }

    pub async fn topic(&self, name: &str) -> Result<Rc<Topic>, Failure> {
        match self.client().known_topic(name) {
            Some(topic) => Ok(topic),
            None => self.current_topic(name, false).await,
        }
    }

    pub async fn current_topic(&self, name: &str, is_use: bool) -> Result<Rc<Topic>, Failure> {
        let found = self.insist(|client, token| client.look_up_topic(token, name, is_use)).await;
        replied!(found, Reply::Topic(topic) => Rc::new(topic))
    }

    pub async fn topic_by_id(&self, uuid: Uuid) -> Result<Rc<Topic>, Failure> {
        let id = PartitionId((uuid.as_u64_pair().1 as u32).wrapping_sub(1));
        let known = self.shared.names.borrow().get(&id).and_then(|name| self.client().known_topic(name));
        let topic = match known {
            Some(topic) if topic.id() == id => Some(topic),
            _ => {
                let look_up = |client: &Client, token| {
                    client.look_up_topic_of(token, id);
                    Ok(())
                };
                unless_leader_lost(replied!(self.insist(look_up).await, Reply::Topic(it) => Rc::new(it)))?
                    .inspect(|topic| drop(self.shared.names.borrow_mut().insert(id, topic.name.clone())))
                    .ok()
            }
        };
        topic
            .filter(|topic| self.uuid(topic) == uuid)
            .map_or_else(|| fail(Error::UnknownTopicId, "no topic has this id"), Ok)
    }

    /// As [`Self::ask`], for a call that cannot be refused at once.
    pub fn tell(&self, call: impl FnOnce(&Client, u32)) -> Asked {
        self.ask(|client, token| {
            call(client, token);
            Ok(())
        })
    }

    pub fn uuid(&self, topic: &Topic) -> Uuid {
        Uuid::from_u64_pair(self.client().identity(), u64::from(topic.id().0) + 1)
    }
}

pub type Asked = ErrInto<crate::broker::Asked, Failure>;

/// For a result of which any other failure is passed over.
pub fn unless_leader_lost<T>(result: Result<T, Failure>) -> Result<Result<T, Failure>, Failure> {
    match result {
        Err(failure) if failure.is_leader_lost() => Err(failure),
        result => Ok(result),
    }
}

pub fn placement(topic: &Result<Rc<Topic>, Failure>, number: i32) -> Result<Placement, Failure> {
    named(topic, number).map(|named| named.placement)
}

pub fn named(topic: &Result<Rc<Topic>, Failure>, number: i32) -> Result<Named<&str>, Failure> {
    let (topic, number) = (topic.as_ref().map_err(Clone::clone)?, number.cast_unsigned());
    let placement = topic.partition(number).or_else(|cause| fail(Error::UnknownTopicOrPartition, cause.to_string()))?;
    Ok(Named { topic: &topic.name, number, placement })
}

pub fn text(text: &str) -> StrBytes {
    text.to_owned().into()
}
