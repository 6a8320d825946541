//! The requests of one client that have no answer yet. Callers add to them, and the link's task carries them.

use std::collections::{BTreeSet, VecDeque};
use std::io;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use bytes::{Bytes, BytesMut};
use flatbuffers::WIPOffset;
use tokio::sync::{Notify, Semaphore, mpsc, oneshot};
use tokio::task::JoinHandle;

use super::addresses::Addresses;
use super::greeting::Greeted;
use super::link::Link;
use super::{Error, Options, Security};
use crate::model::{Refusal, limits};
use crate::wire::{self, Builder, Kind, Root};

const LONGEST_TIMEOUT: Duration = Duration::from_millis(limits::RESEND_WITHIN * 2 / 3);
/// The bytes from the oldest unanswered request on. Callers wait for room.
const WINDOW: usize = 64 << 20;
/// Added to each request's bytes, which also keeps their number within the broker's limit.
const REQUEST_COST: usize = 2 * WINDOW / limits::REPEATABLE_SENDS_PER_PRODUCER as usize;
/// Ids from here on name subscriptions, and no request.
pub(super) const FIRST_SUBSCRIPTION: u64 = 1 << 63;

#[derive(Clone)]
pub(super) struct Frame {
    pub kind: Kind,
    pub id: u64,
    pub bytes: Bytes,
}

impl Frame {
    /// The frame's table, or the failure that came in its place.
    pub fn read<'a, T: Root<'a>>(&'a self) -> Result<T, Error> {
        match self.kind {
            Kind::Failure => Err(wire::read::<wire::Failure<'_>>(self.kind, &self.bytes)?.into()),
            kind => Ok(wire::read(kind, &self.bytes)?),
        }
    }

    pub fn done(&self) -> Result<(), Error> {
        self.read::<wire::Done<'_>>().map(drop)
    }
}

/// What the broker sends unasked.
#[derive(Clone)]
pub(super) enum Push {
    Frame(Frame),
    /// The broker has forgotten this connection's subscriptions, groups and checkers.
    Reconnected,
}

struct Slot {
    /// None once it is answered or given up.
    reply: Option<oneshot::Sender<Result<Frame, Error>>>,
    cost: u32,
    since: Instant,
    /// It has been repeated, and is of a kind whose repeat is refused if the first was carried out.
    is_in_doubt: bool,
}

pub(super) struct Requests {
    builder: Builder,
    /// Frames that the link has not taken yet.
    pub unsent: BytesMut,
    /// The id of the first slot, which is the oldest request that may be repeated.
    pub floor: u64,
    slots: VecDeque<Slot>,
    /// As of the link's last tick, which is cheaper than a clock for each request.
    now: Instant,
    listeners: Vec<mpsc::UnboundedSender<Push>>,
    pub checker_groups: BTreeSet<Arc<str>>,
    pub addresses: Addresses,
    /// Whether nobody else can read what the latest connection carries.
    pub is_private: bool,
    /// A request with a secret may have to be repeated, so each later connection has to be private too.
    pub has_had_secret: bool,
}

impl Requests {
    pub fn next_id(&self) -> u64 {
        self.floor + self.slots.len() as u64
    }

    /// On a new connection.
    pub fn must_send(&mut self, request: wire::Header, is_repeat: bool) -> bool {
        let Some(slot) = self.slots.get_mut(request.id().wrapping_sub(self.floor) as usize) else { return false };
        slot.is_in_doubt |= is_repeat && matches!(request.kind(), Kind::EditUser | Kind::ChangeNodes);
        slot.reply.is_some()
    }

    /// Hands a frame to whoever waits for it. A late reply is dropped.
    pub fn receive(&mut self, frame: Frame) {
        if frame.id == 0 || frame.id >= FIRST_SUBSCRIPTION {
            return self.push(&Push::Frame(frame));
        }
        let Some(slot) = self.slots.get_mut(frame.id.wrapping_sub(self.floor) as usize) else { return };
        let result = match slot.is_in_doubt.then(|| frame.done()) {
            Some(Err(refusal)) => Err(Error::Unknown {
                address: self.addresses.current.clone(),
                timeout: Duration::from_millis(slot.since.elapsed().as_millis() as u64),
                cause: format!("the answer was lost, and a repeat was refused: {refusal}"),
            }),
            _ => Ok(frame),
        };
        slot.reply.take().map(|reply| reply.send(result));
    }

    pub fn push(&mut self, push: &Push) {
        self.listeners.retain(|listener| listener.send(push.clone()).is_ok());
    }
}

pub(super) struct Shared {
    pub timeout: Duration,
    pub security: Security,
    pub producer: u64,
    pub has_unsent: Notify,
    requests: Mutex<Requests>,
    window: Semaphore,
}

impl Shared {
    pub fn requests(&self) -> MutexGuard<'_, Requests> {
        self.requests.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Frees the window behind the oldest request that is still unanswered.
    pub fn advance(&self, requests: &mut Requests) {
        let mut freed = 0;
        while let Some(slot) = requests.slots.pop_front_if(|slot| slot.reply.is_none()) {
            freed += slot.cost as usize;
            requests.floor += 1;
        }
        self.window.add_permits(freed);
    }

    /// Gives up the requests that have waited for too long.
    pub fn tick(&self, cause: &str) {
        let requests = &mut *self.requests();
        let before = std::mem::replace(&mut requests.now, Instant::now());
        // A request's time is that of the tick before it, so judging by the last tick ends none early.
        for slot in requests.slots.iter_mut().take_while(|slot| slot.since + self.timeout <= before) {
            let unknown = || Error::Unknown {
                address: requests.addresses.current.clone(),
                timeout: self.timeout,
                cause: cause.to_owned(),
            };
            slot.reply.take().map(|reply| reply.send(Err(unknown())));
        }
        self.advance(requests);
    }
}

pub(super) struct Connection {
    pub shared: Arc<Shared>,
    pub shards: u16,
    pub is_in_cluster: bool,
    link: JoinHandle<()>,
}

impl Connection {
    pub async fn open(addresses: Addresses, options: Options, security: Security) -> Result<Self, Error> {
        let no_randomness =
            |error| Error::Connect { address: addresses.current.clone(), source: io::Error::other(error) };
        let (builder, unsent, slots, listeners, checker_groups) = Default::default();
        let shared = Arc::new(Shared {
            producer: getrandom::u64().map_err(no_randomness)?,
            security,
            timeout: options.timeout.min(LONGEST_TIMEOUT),
            has_unsent: Notify::new(),
            requests: Mutex::new(Requests {
                builder,
                unsent,
                floor: 1,
                slots,
                now: Instant::now(),
                listeners,
                checker_groups,
                addresses,
                is_private: false,
                has_had_secret: false,
            }),
            window: Semaphore::new(WINDOW),
        });
        let link = Link::open(shared.clone()).await?;
        let Greeted { shards, is_in_cluster, .. } = link.broker;
        Ok(Self { shared, shards, is_in_cluster, link: tokio::spawn(link.run()) })
    }

    /// Another, with the same options and login.
    pub async fn open_beside(&self, addresses: Addresses) -> Result<Arc<Self>, Error> {
        Self::open(addresses, Options { timeout: self.shared.timeout }, self.shared.security.clone())
            .await
            .map(Arc::new)
    }

    /// False unless the connection is private. If it is, all later ones will be.
    pub fn admit_secret(&self) -> bool {
        let requests = &mut *self.shared.requests();
        requests.has_had_secret |= requests.is_private;
        requests.is_private
    }

    pub fn listen(&self) -> mpsc::UnboundedReceiver<Push> {
        let (sender, receiver) = mpsc::unbounded_channel();
        self.shared.requests().listeners.push(sender);
        receiver
    }

    /// For a small request that nobody waits for, and that a reconnection need not repeat.
    pub fn post<T: Root<'static>>(&self, table: impl FnOnce(&mut Builder) -> WIPOffset<T>) {
        let requests = &mut *self.shared.requests();
        wire::write(&mut requests.builder, &mut requests.unsent, 0, table);
        self.shared.has_unsent.notify_one();
    }

    /// For a small request.
    pub async fn call<T: Root<'static>>(
        &self,
        table: impl FnOnce(&mut Builder) -> WIPOffset<T>,
    ) -> Result<Frame, Error> {
        self.call_with(0, |builder, _| table(builder)).await
    }

    /// `table` is given the floor. Once it has been called the request goes out, even if this future is dropped.
    pub async fn call_with<T: Root<'static>>(
        &self,
        size: usize,
        table: impl FnOnce(&mut Builder, u64) -> WIPOffset<T>,
    ) -> Result<Frame, Error> {
        let too_large = |size| {
            Error::refused(&Refusal::IllegalMessage(format!(
                "{size} bytes are over the limit of {}",
                wire::REQUEST_BYTES
            )))
        };
        if size > wire::REQUEST_BYTES {
            return Err(too_large(size));
        }
        let cost = (REQUEST_COST + size) as u32;
        let permit = match self.shared.window.try_acquire_many(cost) {
            Ok(permit) => permit,
            Err(_) => {
                // Boxed, because this is rare and would make every call's future larger.
                let waited =
                    Box::pin(tokio::time::timeout(self.shared.timeout, self.shared.window.acquire_many(cost))).await;
                let full = Refusal::Full { what: "bytes of unanswered requests", limit: WINDOW };
                waited.ok().and_then(Result::ok).ok_or_else(|| Error::refused(&full))?
            }
        };
        let (sender, reply) = oneshot::channel();
        {
            let requests = &mut *self.shared.requests();
            let (id, floor) = (requests.next_id(), requests.floor);
            let (header, bytes) = wire::build(&mut requests.builder, id, |builder| table(builder, floor));
            if bytes.len() > wire::REQUEST_BYTES {
                return Err(too_large(bytes.len()));
            }
            if requests.unsent.is_empty() {
                self.shared.has_unsent.notify_one();
            }
            requests.unsent.extend_from_slice(&header.0);
            requests.unsent.extend_from_slice(bytes);
            requests.slots.push_back(Slot { reply: Some(sender), cost, since: requests.now, is_in_doubt: false });
            permit.forget();
        }
        reply.await.expect("a slot is dropped only after its reply")
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.link.abort();
    }
}
