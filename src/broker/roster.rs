//! The connections of a group, and the partitions that its orderly consumers lock.

use std::rc::Rc;
use std::sync::Arc;

use super::{Client, Fate, Introduction, Outgoing, Reply, Role, Sent, replied};
use crate::model::{PartitionId, Refusal, Topic, limits, names};
use crate::shard::{Request, RosterCall};

impl Client {
    /// Lists the connection for operators, until it closes, or as a consumer [leaves](Self::leave), or as a producer
    /// [stops its checks](Self::stop_checks). No member rebalances because of it. The caller bounds its subscriptions.
    pub fn introduce(&self, token: u32, group: &str, introduction: Arc<Introduction>) -> Result<(), Refusal> {
        names::check_client(&introduction.name).and(names::check_consumer_group(group))?;
        let mut groups = self.consumer_groups.borrow_mut();
        if introduction.role() == Role::Consumer && !groups.contains_key(group) {
            Refusal::unless_room(groups.len(), limits::GROUPS_PER_CONNECTION, "consumer groups on one connection")?;
            groups.insert(group.into(), 0);
        }
        self.call_roster(token, group, RosterCall::Introduce(introduction))
    }

    /// Those that have been introduced, oldest first on each core.
    pub async fn connections(&self, role: Role, group: &str) -> Result<Vec<Arc<Introduction>>, Refusal> {
        let reply = self.ask(|client, token| client.call_roster(token, group, RosterCall::Connections(role))).await;
        replied!(reply, Reply::Connections(connections) => connections)
    }

    /// Replies with the names of the members that have joined.
    pub fn peers(&self, token: u32, group: &str) -> Result<(), Refusal> {
        self.call_roster(token, group, RosterCall::Peers)
    }

    /// Takes or renews the locks that no other holder has, and replies with their partitions. Fetches do not check them.
    pub fn lock(&self, token: u32, group: &str, holder: &str, partitions: Vec<PartitionId>) -> Result<(), Refusal> {
        names::check_client(holder)?;
        self.call_roster(token, group, RosterCall::Lock { holder: holder.into(), partitions })
    }

    pub fn unlock(&self, token: u32, group: &str, holder: &str, partitions: Vec<PartitionId>) -> Result<(), Refusal> {
        names::check_client(holder)?;
        self.call_roster(token, group, RosterCall::Unlock { holder: holder.into(), partitions })
    }

    /// Replies with it. It is made even where other topics are not made by their use.
    pub fn use_retry_topic(&self, token: u32, group: &str) -> Result<(), Refusal> {
        self.create_for_use(token, &format!("{}{group}", names::RETRY_PREFIX), 1)
    }

    /// For a copy of a failed message that a consumer has made itself. It is a dead letter if it is past the limit, or if
    /// the group is orderly: a retry would come out of order, so its consumers hand a message on only when they give up.
    pub async fn send_retry(
        &self,
        group: &str,
        copy: Outgoing<'_>,
        max_retries: Option<u32>,
    ) -> Result<(Rc<Topic>, Sent), Refusal> {
        let has_locks = self.ask(|client, token| client.call_roster(token, group, RosterCall::HasLocks)).await;
        let is_dead = replied!(has_locks, Reply::HasLocks(has_locks) => has_locks)?
            || copy.message.redeliveries > self.max_retries(group, max_retries).await?;
        let fate = if is_dead { Fate::DeadLetter } else { Fate::RetryAfter(copy.delay) };
        self.send_to_group(group, copy.message, fate).await
    }

    /// The consumer's own limit, or else its group's.
    pub async fn max_retries(&self, group: &str, own: Option<u32>) -> Result<u32, Refusal> {
        match own {
            Some(own) => Ok(own),
            None => Ok(self.settings_of_group(group).await?.max_retries.into()),
        }
    }

    pub(super) fn call_roster(&self, token: u32, group: &str, call: RosterCall) -> Result<(), Refusal> {
        self.submit_to_group(token, group, Request::Roster(Box::new(call)))
    }
}
