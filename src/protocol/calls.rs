//! A connection's calls to the broker that wait for their replies, for any protocol.

use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;
use std::rc::Rc;

use foldhash::HashMap;
use slab::Slab;

use super::refusals::RefusalLog;
use crate::broker::{Client, Enlist, Named, Reply, Speaker, Within};
use crate::model::{PartitionId, ProducerEpoch, Refusal, ShardId, Ticket, Topic, TxnVersion};

const KEPT_TICKETS: usize = 64;

/// Why a request's handler did not get to its end.
pub enum Halt {
    Refused(Refusal),
    /// For a topic or a ticket. It will be run again, so it must have changed nothing yet.
    Waits,
}

impl From<Refusal> for Halt {
    fn from(refusal: Refusal) -> Self {
        Self::Refused(refusal)
    }
}

/// What a request needs before it can be handled.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Need {
    Topic(Box<str>),
    Ticket,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Place {
    Partition(PartitionId),
    Group(ShardId),
}

enum Pending<P> {
    Call(P),
    Topic(Box<str>),
    Ticket(Vec<Place>),
}

/// `P` says what to do with a reply.
pub struct Calls<P> {
    pub client: Rc<Client>,
    pub peer: SocketAddr,
    /// By token.
    pending: Slab<Pending<P>>,
    /// What has been asked for and has no reply yet.
    needs: BTreeSet<Need>,
    /// What the current request has asked for in vain.
    failures: BTreeMap<Need, Refusal>,
    /// False if the request that asked has been refused for something else since.
    is_halted: bool,
    /// Each with where it is good. In the first version the next transaction has the same epoch, so one lasts a request.
    tickets: HashMap<ProducerEpoch, (Ticket, BTreeSet<Place>)>,
    refusals: RefusalLog,
}

impl<P> Calls<P> {
    pub fn new(client: Client, peer: SocketAddr) -> Self {
        let (pending, needs, failures, tickets) = Default::default();
        Self {
            client: Rc::new(client),
            peer,
            pending,
            needs,
            failures,
            is_halted: false,
            tickets,
            refusals: RefusalLog::new(peer),
        }
    }

    /// Makes a call with a fresh token, and keeps what it returns until the reply comes.
    pub fn call(&mut self, call: impl FnOnce(&Client, u32) -> Result<P, Refusal>) -> Result<(), Refusal> {
        let entry = self.pending.vacant_entry();
        let pending = call(&self.client, entry.key() as u32)?;
        entry.insert(Pending::Call(pending));
        Ok(())
    }

    /// What is kept for the replies that have yet to come.
    pub fn kept(&mut self) -> impl Iterator<Item = &mut P> {
        self.pending
            .iter_mut()
            .filter_map(|(_, pending)| if let Pending::Call(kept) = pending { Some(kept) } else { None })
    }

    pub fn topic(&mut self, name: &str, is_use: bool) -> Result<Rc<Topic>, Halt> {
        if let Some(topic) = self.client.known_topic(name) {
            return Ok(topic);
        }
        self.ask(Need::Topic(name.into()), |client, token| {
            client.look_up_topic(token, name, is_use).map(|()| Pending::Topic(name.into()))
        })
    }

    /// For writes to these partitions, or to the offsets of a group on that shard.
    pub fn within<'a>(
        &mut self,
        by: Speaker<'a>,
        partitions: &[Named<&str>],
        group: Option<ShardId>,
    ) -> Result<Within<'a>, Halt> {
        let enlist = Enlist::for_write(by, partitions, group);
        if self.client.is_local(&enlist) {
            return Ok(Within::Local(by));
        }
        let partitions = enlist.partitions.iter().map(|it| Place::Partition(it.placement.id));
        let places: Vec<_> = partitions.chain(enlist.group.map(Place::Group)).collect();
        let known = self.tickets.get(&enlist.by.producer).filter(|(ticket, _)| ticket.version == enlist.by.version);
        if let Some((ticket, _)) = known.filter(|(_, good)| places.iter().all(|place| good.contains(place))) {
            return Ok(Within::Remote(*ticket));
        }
        self.ask(Need::Ticket, |client, token| {
            client.enlist(token, enlist);
            Ok(Pending::Ticket(places))
        })
    }

    fn ask<T>(
        &mut self,
        need: Need,
        call: impl FnOnce(&Client, u32) -> Result<Pending<P>, Refusal>,
    ) -> Result<T, Halt> {
        if let Some(refusal) = self.failures.get(&need) {
            return Err(refusal.clone().into());
        }
        if !self.needs.contains(&need) {
            self.pending.insert(call(&self.client, self.pending.vacant_key() as u32)?);
            self.needs.insert(need);
        }
        Err(Halt::Waits)
    }

    /// The connection takes no request meanwhile, so that its requests keep their order.
    pub fn is_waiting(&self) -> bool {
        !self.needs.is_empty()
    }

    /// Ends a run of a handler. None if the request is to be handled again.
    pub fn conclude(&mut self, result: Result<(), Halt>) -> Option<Result<(), Refusal>> {
        self.is_halted = matches!(result, Err(Halt::Waits));
        let result = match result {
            Ok(()) => Ok(()),
            Err(Halt::Refused(refusal)) => Err(refusal),
            Err(Halt::Waits) => return None,
        };
        if !(self.failures.is_empty() && self.tickets.is_empty()) {
            self.failures.clear();
            let has_room = self.tickets.len() < KEPT_TICKETS;
            self.tickets.retain(|_, (ticket, _)| has_room && ticket.version == TxnVersion::Two);
        }
        Some(result)
    }

    /// What was kept for a reply, unless that was about something that the current request needs.
    pub fn take(&mut self, token: u32, reply: &Result<Reply, Refusal>) -> Option<P> {
        let need = match (self.pending.remove(token as usize), reply) {
            (Pending::Call(pending), _) => return Some(pending),
            (Pending::Topic(name), _) => Need::Topic(name),
            (Pending::Ticket(places), &Ok(Reply::Ticket(ticket))) if self.is_halted => {
                self.tickets
                    .retain(|producer, (known, _)| producer.id != ticket.producer.id || known.number == ticket.number);
                let (known, good) = self.tickets.entry(ticket.producer).or_insert((ticket, BTreeSet::new()));
                *known = ticket;
                good.extend(places);
                Need::Ticket
            }
            (Pending::Ticket(_), _) => Need::Ticket,
        };
        self.needs.remove(&need);
        self.failures.extend(reply.as_ref().err().filter(|_| self.is_halted).map(|refusal| (need, refusal.clone())));
        None
    }

    /// A shard logs its own conflicts.
    pub fn log_refusal(&mut self, request: impl std::fmt::Debug, refusal: &Refusal) {
        if !matches!(refusal, Refusal::Conflict(_)) {
            self.log_failure(request, refusal);
        }
    }

    pub fn log_failure(&mut self, request: impl std::fmt::Debug, cause: &impl std::fmt::Display) {
        self.refusals.log(request, cause);
    }

    pub fn tick(&mut self) {
        self.refusals.tick();
        if !self.is_halted {
            self.tickets = HashMap::default();
        }
        if self.pending.is_empty() {
            self.pending = Slab::new();
        }
    }
}
