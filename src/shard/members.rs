//! Who is in each consumer group, and who has claimed which partition. This is not logged: clients announce themselves
//! again after a restart.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound;
use std::sync::Arc;

use foldhash::HashMap;

use super::{Member, Output};
use crate::model::{ClientId, PartitionId, Refusal, Topic, limits};

#[derive(Default)]
struct Group {
    /// A client that reconnects has two connections for a while, under one name.
    members: BTreeMap<ClientId, Member>,
    /// A partition changes hands only when its holder lets go, so the next one starts where that one stopped.
    claims: HashMap<PartitionId, ClientId>,
}

#[derive(Default)]
pub(super) struct Members {
    groups: BTreeMap<Arc<str>, Group>,
    by_client: HashMap<ClientId, BTreeSet<Arc<str>>>,
}

impl Members {
    pub fn join(
        &mut self,
        group: &str,
        client: ClientId,
        member: Member,
        out: &mut Vec<Output>,
    ) -> Result<(), Refusal> {
        let group = Arc::<str>::from(group);
        let members = &mut self.groups.entry(group.clone()).or_default().members;
        if members.values().next().is_some_and(|other| other.claims != member.claims) {
            let cause = "native and RocketMQ consumers cannot share a group: some partitions would go unread";
            return Err(Refusal::BadRequest(cause.to_owned()));
        }
        match members.get(&client) {
            Some(known) if *known == member => return Ok(()),
            Some(_) => {}
            None => Refusal::unless_room(members.len(), limits::MEMBERS_PER_GROUP, "members of a consumer group")?,
        }
        members.insert(client, member);
        self.by_client.entry(client).or_default().insert(group.clone());
        self.tell(&group, out);
        Ok(())
    }

    pub fn leave(&mut self, name: &str, client: ClientId, out: &mut Vec<Output>) {
        if let Some(groups) = self.by_client.get_mut(&client) {
            groups.remove(name);
        }
        let Some(group) = self.groups.get_mut(name) else { return };
        if group.members.remove(&client).is_some() {
            group.claims.retain(|_, holder| *holder != client);
            if group.members.is_empty() {
                self.groups.remove(name);
            }
            self.tell(name, out);
        }
    }

    pub fn disconnect(&mut self, client: ClientId, out: &mut Vec<Output>) {
        for group in self.by_client.remove(&client).unwrap_or_default() {
            self.leave(&group, client, out);
        }
    }

    /// Lets go of the client's other partitions of the topic, and returns those of the `wanted` that it now holds.
    pub fn claim(
        &mut self,
        name: &str,
        client: ClientId,
        topic: &Topic,
        wanted: &BTreeSet<u32>,
        out: &mut Vec<Output>,
    ) -> Result<Vec<u32>, Refusal> {
        let group = self.groups.get_mut(name).filter(|group| group.members.contains_key(&client));
        let claims = &mut group.ok_or(Refusal::NotMember)?.claims;
        let (mut held, mut has_let_go) = (Vec::new(), false);
        for (number, placement) in (0..).zip(topic.partitions.iter()) {
            if wanted.contains(&number) && *claims.entry(placement.id).or_insert(client) == client {
                held.push(number);
            } else if claims.get(&placement.id) == Some(&client) {
                claims.remove(&placement.id);
                has_let_go = true;
            }
        }
        if has_let_go {
            self.tell(name, out);
        }
        Ok(held)
    }

    pub fn has_group(&self, group: &str) -> bool {
        self.groups.contains_key(group)
    }

    /// The connections of the members that share out the partitions by RocketMQ's rule.
    pub fn peers(&self, group: &str) -> impl Iterator<Item = ClientId> {
        let members = self.groups.get(group).into_iter().flat_map(|group| &group.members);
        members.filter(|(_, member)| !member.claims).map(|(&client, _)| client)
    }

    pub fn holds(&self, group: &str, client: ClientId, partition: PartitionId) -> bool {
        self.groups.get(group).is_some_and(|group| group.claims.get(&partition) == Some(&client))
    }

    /// The sorted names of the members, or of those that read `topic`.
    pub fn names(&self, group: &str, topic: Option<&str>) -> Vec<Arc<str>> {
        let members = self.groups.get(group).into_iter().flat_map(|group| group.members.values());
        let readers = members.filter(|member| topic.is_none_or(|topic| member.topics.contains(topic)));
        readers.map(|member| member.name.clone()).collect::<BTreeSet<_>>().into_iter().collect()
    }

    /// By name.
    pub fn groups_after(&self, name: &str) -> impl Iterator<Item = &Arc<str>> {
        self.groups.range::<str, _>((Bound::Excluded(name), Bound::Unbounded)).map(|(group, _)| group)
    }

    fn tell(&self, name: &str, out: &mut Vec<Output>) {
        if let Some((name, group)) = self.groups.get_key_value(name) {
            out.extend(group.members.keys().map(|&client| Output::Rebalance(client, name.clone())));
        }
    }
}
