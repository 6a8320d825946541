//! An operator's changes to topics and groups that take several calls. Each can be repeated.

use super::{Client, Reply, replied};
use crate::model::{GroupFault, GroupSettings, Refusal, Retention};

impl Client {
    /// Creates the topic, or adds the partitions that it lacks.
    pub async fn provide_topic(&self, name: &str, partitions: u32) -> Result<(), Refusal> {
        let topic = self.ask(|client, token| client.create_topic(token, name, partitions, Retention::default()));
        let topic = topic.topic().await?;
        match topic.partitions.len() as u32 {
            count if count > partitions => {
                Err(Refusal::BadRequest(format!("topic {name} has {count} partitions, and none can be taken away")))
            }
            count if count == partitions => Ok(()),
            _ => self.ask(|client, token| client.add_partitions(token, topic.id(), partitions)).await.map(drop),
        }
    }

    /// If there is one of that name.
    pub async fn remove_topic(&self, name: &str) -> Result<(), Refusal> {
        let deleted = async {
            let id = self.current_topic(name, false).await?.id();
            self.tell(|client, token| client.delete_topic(token, id)).await
        };
        match deleted.await {
            Ok(_) | Err(Refusal::UnknownTopic(_) | Refusal::TopicDeleted) => Ok(()),
            Err(refusal) => Err(refusal),
        }
    }

    pub async fn settings_of_group(&self, group: &str) -> Result<GroupSettings, Refusal> {
        replied!(self.ask(|client, token| client.group_settings(token, group)).await, Reply::GroupSettings(it) => it)
    }

    /// Sets those that are given, and returns all.
    pub async fn adjust_group(
        &self,
        group: &str,
        is_fifo: Option<bool>,
        max_retries: Option<u16>,
    ) -> Result<GroupSettings, Refusal> {
        let old = self.settings_of_group(group).await?;
        let new = GroupSettings {
            is_fifo: is_fifo.unwrap_or(old.is_fifo),
            max_retries: max_retries.unwrap_or(old.max_retries),
        };
        if is_fifo.is_some() || max_retries.is_some() {
            self.ask(|client, token| client.configure_group(token, group, new)).await?;
        }
        Ok(new)
    }

    /// With its settings and offsets, if it has any. It must have no members.
    pub async fn remove_group(&self, group: &str) -> Result<(), Refusal> {
        match self.ask(|client, token| client.delete_group(token, group)).await {
            Ok(_) | Err(Refusal::Group(GroupFault::NotFound)) => Ok(()),
            Err(refusal) => Err(refusal),
        }
    }

    /// A group that has no offsets goes with them.
    pub async fn remove_group_settings(&self, group: &str) -> Result<(), Refusal> {
        let read = self.ask(|client, token| client.group_partitions(token, group)).await;
        if replied!(read, Reply::Partitions(read) => read.is_empty())? {
            return self.remove_group(group).await;
        }
        self.ask(|client, token| client.configure_group(token, group, GroupSettings::default())).await.map(drop)
    }
}
