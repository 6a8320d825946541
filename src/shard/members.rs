//! Who is in each consumer group. This is not logged: clients announce themselves again after a restart.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use foldhash::HashMap;

use super::Output;
use crate::model::{ClientId, Refusal, limits};

#[derive(Default)]
pub(super) struct Members {
    /// The name that each connection goes by. A client that reconnects has two connections for a while.
    groups: HashMap<Arc<str>, BTreeMap<ClientId, Arc<str>>>,
    by_client: HashMap<ClientId, BTreeSet<Arc<str>>>,
}

impl Members {
    pub fn join(
        &mut self,
        group: &str,
        client: ClientId,
        name: Arc<str>,
        out: &mut Vec<Output>,
    ) -> Result<(), Refusal> {
        let group = Arc::<str>::from(group);
        let members = self.groups.entry(group.clone()).or_default();
        match members.get(&client) {
            Some(known) if *known == name => return Ok(()),
            Some(_) => {}
            None => Refusal::unless_room(members.len(), limits::MEMBERS_PER_GROUP, "members of a consumer group")?,
        }
        members.insert(client, name);
        self.by_client.entry(client).or_default().insert(group.clone());
        self.tell(&group, out);
        Ok(())
    }

    pub fn leave(&mut self, group: &Arc<str>, client: ClientId, out: &mut Vec<Output>) {
        if let Some(groups) = self.by_client.get_mut(&client) {
            groups.remove(group);
        }
        let Some(members) = self.groups.get_mut(group) else { return };
        if members.remove(&client).is_some() {
            if members.is_empty() {
                self.groups.remove(group);
            }
            self.tell(group, out);
        }
    }

    pub fn disconnect(&mut self, client: ClientId, out: &mut Vec<Output>) {
        for group in self.by_client.remove(&client).unwrap_or_default() {
            self.leave(&group, client, out);
        }
    }

    pub fn names(&self, group: &str) -> Vec<Arc<str>> {
        let names: BTreeSet<_> = self.groups.get(group).into_iter().flat_map(BTreeMap::values).cloned().collect();
        names.into_iter().collect()
    }

    fn tell(&self, group: &Arc<str>, out: &mut Vec<Output>) {
        let clients = self.groups.get(group).into_iter().flat_map(BTreeMap::keys);
        out.extend(clients.map(|&client| Output::Rebalance(client, group.clone())));
    }
}
