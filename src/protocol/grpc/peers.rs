//! The producers and consumers on one connection. Python's and Node.js's SDKs put all those of a process on one, and
//! only a header tells them apart.

use std::collections::{BTreeMap, BTreeSet};

use futures_channel::mpsc::{UnboundedReceiver, UnboundedSender, unbounded};

use crate::broker::{Check, Client, Subscription, TICK};
use crate::model::{Action, Millis, Receipt, Refusal, Resource, names};

const PEERS: usize = 1024;
/// Of all peers together: the topics that they send half messages to, and those that they read.
const TOPICS: usize = 16_384;
const LISTED_SUBSCRIPTIONS: usize = 64;
/// Each SDK sends a heartbeat at least every 30 s.
const SILENCE_LIMIT: Millis = 120_000;

#[derive(Default)]
pub(super) struct Peers {
    by_id: BTreeMap<Box<str>, Peer>,
    last_number: u32,
    topics: usize,
}

#[derive(Default)]
struct Peer {
    number: u32,
    unheard_for: Millis,
    /// Its telemetry streams, the latest last.
    streams: Vec<UnboundedSender<Box<Check>>>,
    published: BTreeSet<Box<str>>,
    /// By group.
    subscribed: BTreeMap<Box<str>, Subscriptions>,
}

/// By topic, each with its last receive.
type Subscriptions = BTreeMap<Box<str>, (Subscription, Attempt)>;

/// A client that has given a receive up asks again under the same id.
#[derive(Default)]
pub(super) struct Attempt {
    pub id: u64,
    pub receipts: Vec<Receipt>,
}

impl Peer {
    fn stream(&self) -> Option<&UnboundedSender<Box<Check>>> {
        self.streams.iter().rfind(|stream| !stream.is_closed())
    }

    fn can_check(&self, topic: &str) -> bool {
        self.stream().is_some() && self.published.contains(topic)
    }
}

impl Peers {
    /// Returns the number under which its leases are renewed.
    pub fn hear(&mut self, id: &str) -> Result<u32, Refusal> {
        if !self.by_id.contains_key(id) {
            Refusal::unless_room(self.by_id.len(), PEERS, "clients on one connection")?;
            self.last_number = self.last_number.wrapping_add(1);
            self.by_id.insert(id.into(), Peer { number: self.last_number, ..Peer::default() });
        }
        let peer = self.by_id.get_mut(id).expect("it was added");
        peer.unheard_for = 0;
        Ok(peer.number)
    }

    pub fn is_present(&self, id: &str, number: u32) -> bool {
        self.by_id.get(id).is_some_and(|peer| peer.number == number)
    }

    fn peer(&mut self, id: &str) -> Result<&mut Peer, Refusal> {
        self.hear(id)?;
        Ok(self.by_id.get_mut(id).expect("it was heard"))
    }

    /// It is asked about the topic's half messages whenever it has a telemetry stream. True the first time.
    pub fn publishes(&mut self, client: &Client, id: &str, topic: &str) -> Result<bool, Refusal> {
        client.check(Action::Produce, Resource::Group, topic)?;
        let is_new = !self.peer(id)?.published.contains(topic);
        if is_new {
            names::check_topic(topic)?;
            self.count_topic()?;
            self.peer(id)?.published.insert(topic.into());
        }
        if self.peer(id)?.can_check(topic) { client.offer_checks(topic, None) } else { Ok(()) }.map(|()| is_new)
    }

    pub fn open_stream(&mut self, client: &Client, id: &str) -> Result<UnboundedReceiver<Box<Check>>, Refusal> {
        let (peer, (sender, checks)) = (self.peer(id)?, unbounded());
        peer.published.iter().for_each(|topic| _ = client.offer_checks(topic, None));
        peer.streams.retain(|stream| !stream.is_closed());
        peer.streams.push(sender);
        Ok(checks)
    }

    /// After a stream of that peer has been dropped. Silence counts as an answer only while there is one.
    pub fn stream_closed(&self, client: &Client, id: &str) {
        self.withdraw(client, self.by_id.get(id).into_iter().flat_map(|peer| &peer.published));
    }

    fn withdraw<'a>(&self, client: &Client, topics: impl Iterator<Item = &'a Box<str>>) {
        let unserved = topics.filter(|topic| !self.by_id.values().any(|peer| peer.can_check(topic)));
        unserved.for_each(|topic| client.stop_checks(topic));
    }

    /// Each further check of a message goes to the next of its topic's producers, as some may have no checker.
    pub fn ask(&self, check: Box<Check>) {
        let able: Vec<_> = self.by_id.values().filter(|peer| peer.can_check(&check.group)).collect();
        let chosen = (check.attempt as usize - 1).checked_rem(able.len()).and_then(|turn| able[turn].stream());
        chosen.map(|checks| checks.unbounded_send(check));
    }

    /// The first time, it returns the peer's subscriptions in that group.
    pub fn subscribes(
        &mut self,
        id: &str,
        group: &str,
        subscription: &Subscription,
    ) -> Result<Option<Vec<Subscription>>, Refusal> {
        if self.last_attempt(id, group, &subscription.topic).is_some() {
            return Ok(None);
        }
        self.count_topic()?;
        let topics = self.peer(id)?.subscribed.entry(group.into()).or_default();
        topics.insert(subscription.topic.clone(), (subscription.clone(), Attempt::default()));
        Ok(Some(topics.values().take(LISTED_SUBSCRIPTIONS).map(|(subscription, _)| subscription.clone()).collect()))
    }

    pub fn last_attempt(&mut self, id: &str, group: &str, topic: &str) -> Option<&mut Attempt> {
        self.by_id.get_mut(id)?.subscribed.get_mut(group)?.get_mut(topic).map(|(_, attempt)| attempt)
    }

    pub fn remove(&mut self, client: &Client, id: &str) {
        let Some(peer) = self.by_id.remove(id) else { return };
        self.topics -= peer.published.len() + peer.subscribed.values().map(BTreeMap::len).sum::<usize>();
        self.withdraw(client, peer.published.iter());
        for group in peer.subscribed.keys() {
            if !self.by_id.values().any(|other| other.subscribed.contains_key(group)) {
                client.leave(group);
            }
        }
        if !peer.subscribed.is_empty() {
            client.stop_renewing(peer.number);
        }
    }

    pub fn tick(&mut self, client: &Client) {
        self.by_id.values_mut().for_each(|peer| peer.unheard_for += TICK);
        let silent = self.by_id.iter().filter(|(_, peer)| peer.unheard_for > SILENCE_LIMIT && peer.stream().is_none());
        Vec::from_iter(silent.map(|(id, _)| id.clone())).iter().for_each(|id| self.remove(client, id));
    }

    fn count_topic(&mut self) -> Result<(), Refusal> {
        Refusal::unless_room(self.topics, TOPICS, "topics of the clients on one connection")?;
        self.topics += 1;
        Ok(())
    }
}
