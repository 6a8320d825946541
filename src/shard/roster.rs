//! What the connections of a group have said of themselves, for operators, and the group's other calls that are not logged.

use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;
use std::ops::Bound;
use std::sync::Arc;

use foldhash::HashMap;
use serde::{Deserialize, Serialize};

use super::{Output, Reply, Shard};
use crate::model::phrase::{self, Phrase};
use crate::model::{ClientId, FilterLanguage, PartitionId, Refusal, limits};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Role {
    Producer,
    Consumer,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Introduction {
    pub name: Arc<str>,
    pub address: SocketAddr,
    /// As RocketMQ spells it: `JAVA`, `GO`, `PYTHON`, `NODE_JS`.
    #[serde(deserialize_with = "phrase::keep")]
    pub language: Phrase,
    /// RocketMQ's number for the client's release.
    pub version: Option<u16>,
    /// None for a producer.
    pub consuming: Option<Consuming>,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Consuming {
    /// Its library calls the application, rather than being polled.
    pub is_pushed: bool,
    pub is_broadcast: bool,
    pub start: Start,
    pub subscriptions: Vec<Subscription>,
}

/// Where a consumer wants to start if its group has no offset.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Start {
    First,
    #[default]
    Last,
    Time,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Subscription {
    pub topic: Box<str>,
    pub language: FilterLanguage,
    pub expression: Box<str>,
}

/// An operator has moved a group's offsets.
#[derive(Debug, Serialize, Deserialize)]
pub struct Moved {
    pub group: Box<str>,
    pub offsets: Vec<(PartitionId, u64)>,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum RosterCall {
    Introduce(Arc<Introduction>),
    Connections(Role),
    /// The names of the members that share out the partitions among themselves.
    Peers,
    /// Replies with those that the holder has now.
    Lock {
        holder: Arc<str>,
        partitions: Vec<PartitionId>,
    },
    Unlock {
        holder: Arc<str>,
        partitions: Vec<PartitionId>,
    },
    HasLocks,
    /// Tells the peers.
    Announce(Arc<Moved>),
}

impl Introduction {
    pub fn role(&self) -> Role {
        if self.consuming.is_some() { Role::Consumer } else { Role::Producer }
    }
}

type Connections = BTreeMap<ClientId, Arc<Introduction>>;

#[derive(Default)]
pub(super) struct Roster {
    /// For each role.
    groups: [BTreeMap<Arc<str>, Connections>; 2],
    by_client: HashMap<ClientId, BTreeSet<(Role, Arc<str>)>>,
}

impl Roster {
    /// One that finds no room works all the same, and is only not listed.
    fn add(&mut self, group: Arc<str>, client: ClientId, introduction: Arc<Introduction>) {
        let (role, own) = (introduction.role(), self.by_client.entry(client).or_default());
        if own.len() < 2 * limits::GROUPS_PER_CONNECTION {
            let connections = self.groups[role as usize].entry(group.clone()).or_default();
            if connections.len() < limits::MEMBERS_PER_GROUP || connections.contains_key(&client) {
                connections.insert(client, introduction);
                own.insert((role, group));
            }
        }
    }

    pub fn remove(&mut self, role: Role, group: &Arc<str>, client: ClientId) {
        if let Some(own) = self.by_client.get_mut(&client) {
            own.remove(&(role, group.clone()));
        }
        if let Some(connections) = self.groups[role as usize].get_mut(group) {
            connections.remove(&client);
            if connections.is_empty() {
                self.groups[role as usize].remove(group);
            }
        }
    }

    pub fn disconnect(&mut self, client: ClientId) {
        for (role, group) in self.by_client.remove(&client).unwrap_or_default() {
            self.remove(role, &group, client);
        }
    }

    pub fn connections(&self, role: Role, group: &str) -> impl Iterator<Item = &Arc<Introduction>> {
        self.groups[role as usize].get(group).into_iter().flat_map(BTreeMap::values)
    }

    /// By name.
    pub fn consumer_groups_after(&self, name: &str) -> impl Iterator<Item = &Arc<str>> {
        let groups = &self.groups[Role::Consumer as usize];
        groups.range::<str, _>((Bound::Excluded(name), Bound::Unbounded)).map(|(group, _)| group)
    }
}

impl Shard {
    pub(super) fn call_roster(&mut self, client: ClientId, group: &str, call: RosterCall) -> Result<Reply, Refusal> {
        let group = Arc::<str>::from(group);
        self.locks.expire(self.now);
        match call {
            RosterCall::Introduce(introduction) => self.roster.add(group, client, introduction),
            RosterCall::Connections(role) => {
                return Ok(Reply::Connections(self.roster.connections(role, &group).cloned().collect()));
            }
            RosterCall::Peers => return Ok(Reply::Names(self.members.names(&group, None))),
            RosterCall::Lock { holder, partitions } => {
                let mut held = Vec::new();
                for partition in partitions {
                    held.extend(self.locks.lock(&group, &holder, partition, self.now)?.then_some(partition));
                }
                return Ok(Reply::Partitions(held));
            }
            RosterCall::Unlock { holder, partitions } => {
                // The heir has been refused, and would not ask again for 20 s.
                if partitions.into_iter().filter(|&it| self.locks.unlock(&group, &holder, it)).count() > 0 {
                    let others = self.members.peers(&group).filter(|&peer| peer != client);
                    self.outputs.extend(others.map(|peer| Output::Rebalance(peer, group.clone())));
                }
            }
            RosterCall::HasLocks => return Ok(Reply::HasLocks(self.locks.has_any(&group))),
            RosterCall::Announce(moved) => {
                self.outputs.extend(self.members.peers(&group).map(|peer| Output::Moved(peer, moved.clone())));
            }
        }
        Ok(Reply::Done)
    }

    /// Of any protocol: all of them, or those that are known to read `topic`.
    pub(super) fn member_names(&self, group: &str, topic: Option<&str>) -> Vec<Arc<str>> {
        let mut names = BTreeSet::from_iter(self.members.names(group, topic));
        // Native members that ask for a topic's readers share out its partitions among them.
        let introduced = self.roster.connections(Role::Consumer, group).filter(|_| topic.is_none());
        names.extend(introduced.map(|it| it.name.clone()));
        names.into_iter().chain(self.groups.names(group).cloned()).collect()
    }
}
