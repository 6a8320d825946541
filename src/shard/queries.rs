//! Answering questions from the applied state: offsets, the catalog, groups and producers.

use std::collections::BTreeSet;

use super::reads::{Purpose, Read, seek};
use super::{Bounds, Caller, GroupOffset, Output, Query, Reply, Seek, Shard, WriterView};
use crate::model::names::excerpt;
use crate::model::{PartitionId, ProducerEpoch, Refusal};
use crate::storage::Mark;

/// The most names in one reply.
const PAGE: usize = 1000;

impl Shard {
    /// The frames that have been applied must be in the cache or on the disk.
    pub(super) fn answer(&mut self, caller: Caller, query: Query) {
        let (catalog, offsets) = (&self.state.catalog, &self.state.offsets);
        let reply = match query {
            Query::Topic(name) => {
                catalog.topic(&name).cloned().map(Reply::Topic).ok_or_else(|| Refusal::UnknownTopic(excerpt(&name)))
            }
            Query::TopicOf(partition) => {
                catalog.topic_of(partition).cloned().map(Reply::Topic).ok_or(Refusal::UnknownMessage)
            }
            Query::TopicsOf(partitions) => {
                let mut topics: Vec<_> = partitions.into_iter().filter_map(|id| catalog.topic_of(id)).collect();
                topics.dedup_by_key(|topic| topic.id());
                // The ids of a topic that has grown are not consecutive.
                topics.sort_by_key(|topic| &topic.name);
                topics.dedup_by_key(|topic| topic.id());
                Ok(Reply::Topics(topics.into_iter().cloned().collect()))
            }
            Query::Topics { after } => Ok(Reply::Topics(catalog.topics_after(&after).take(PAGE).cloned().collect())),
            Query::Offset { partition, seek } => match self.seek(caller, partition, seek).transpose() {
                Some(offset) => offset.map(|offset| Reply::Offset(Some(offset))),
                None => return,
            },
            Query::Find(lookup) => return self.lookups.add(caller, lookup),
            Query::GroupOffset { group, partition } => {
                Ok(Reply::Offset(offsets.get(&group, partition).map(|it| it.offset)))
            }
            Query::GroupOffsets { group, partitions } => {
                let of = |partition| {
                    let (committed, is_unstable) =
                        (offsets.get(&group, partition).cloned(), offsets.is_unstable(&group, partition));
                    GroupOffset { partition, committed, is_unstable }
                };
                let partitions = partitions.unwrap_or_else(|| offsets.partitions_of(&group).collect());
                Ok(Reply::GroupOffsets(partitions.into_iter().map(of).collect()))
            }
            Query::Bounds(partition) => {
                Ok(Reply::Bounds(vec![self.state.partitions.get(partition).map(|it| Bounds::of(it, &self.state))]))
            }
            Query::Sessions(Some(id)) => {
                let found = self.state.coordinator.sessions().get_key_value(&*id);
                Ok(Reply::Sessions(found.map(|(id, session)| (id.clone(), session.clone())).into_iter().collect()))
            }
            Query::Sessions(None) => {
                Ok(Reply::Sessions(self.state.coordinator.sessions().clone().into_iter().collect()))
            }
            Query::Writers(partition) => {
                self.state.partitions.get(partition).map(|_| Reply::Writers(self.writers(partition)))
            }
            Query::GroupPartitions(group) => Ok(Reply::Partitions(offsets.partitions_of(&group).collect())),
            Query::GroupSettings(group) => Ok(Reply::GroupSettings(offsets.settings(&group))),
            Query::Acknowledged { group, partition } => {
                let mut all = offsets.acknowledged(&group, partition).cloned().unwrap_or_default();
                all.insert(0..offsets.get(&group, partition).map_or(0, |it| it.offset));
                Ok(Reply::Acknowledged(all))
            }
            Query::Audit { after } => Ok(Reply::Audit(self.state.audit.after(after).take(PAGE).cloned().collect())),
            Query::Groups { after } => {
                let with_members =
                    self.members.groups_after(&after).take(PAGE).chain(self.groups.after(&after).take(PAGE));
                let all = offsets.groups_after(&after).take(PAGE).chain(with_members);
                let all = all.chain(self.roster.consumer_groups_after(&after).take(PAGE));
                Ok(Reply::Names(all.collect::<BTreeSet<_>>().into_iter().take(PAGE).cloned().collect()))
            }
            Query::Conflicts => {
                let (total, latest) = self.state.transactions.history().conflicts();
                Ok(Reply::Conflicts { total, latest: latest.iter().copied().collect() })
            }
            Query::Vitals => Ok(Reply::Vitals(Box::new(self.vitals()))),
            Query::Stories(search) => return self.read(Purpose::Listing(self.search(caller, *search))),
            Query::StoryOfSequence(sequence) => match self.state.transactions.held().find(sequence) {
                Some(key) => return self.tell_story(caller, self.state.transactions.id(key)),
                None => Err(Refusal::UnknownMessage),
            },
            Query::Story(txn) => return self.tell_story(caller, txn),
        };
        self.reply(caller, reply);
    }

    fn writers(&self, partition: PartitionId) -> Vec<WriterView> {
        let state = &self.state;
        let views = state.writers.of(partition).map(|(id, writer)| {
            let producer = ProducerEpoch { id, epoch: writer.epoch };
            let is_own = producer.coordinator() == state.shard;
            WriterView {
                producer,
                last_sequence: writer.last_sequence(),
                last_used: writer.last_used,
                coordinator_epoch: if is_own {
                    state.coordinator.epoch()
                } else {
                    state.markers.epoch_of(producer.coordinator())
                },
                open: state.writers.open_txn(id).zip(writer.open_from),
            }
        });
        views.collect()
    }

    /// None if the reply comes later.
    fn seek(&mut self, caller: Caller, id: PartitionId, to: Seek) -> Result<Option<u64>, Refusal> {
        let partition = self.state.partitions.get(id)?;
        let (start, end) = (partition.start.offset, partition.stable_end());
        Ok(Some(match to {
            Seek::Start => start,
            Seek::End => end,
            Seek::Handle(handle) => {
                handle.offset_below(end).filter(|&it| it >= start).ok_or(Refusal::UnknownMessage)?
            }
            Seek::Time(time) => {
                let found = seek(&self.store, id, partition, Mark { time, ..Mark::default() });
                let reply = move |found: Mark| Output::Reply(caller, Ok(Reply::Offset(Some(found.offset.min(end)))));
                self.reads.add(async move { Ok(Read::Answered(reply(found.await?))) });
                return Ok(None);
            }
        }))
    }
}
