//! The operator's calls: offsets, groups and transactions.

use std::collections::BTreeSet;
use std::time::{Duration, SystemTime};

use futures_util::future::try_join_all;

use super::connection::Frame;
use super::message::{millis, time};
use super::topics::topics;
use super::{Bounds, Client, Error, Message};
use crate::model::{Answer, Conflict, Decider, Outcome, TxnId, TxnState, Verdict, Waiting};
use crate::wire;

/// A place in a partition.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Position {
    Beginning,
    /// The next message to come, or the first of an open transaction of Kafka's kind.
    End,
    /// The first message of this time or later.
    Time(SystemTime),
}

#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct GroupOffset {
    pub topic: String,
    pub partition: u32,
    /// The next that the group will read, if it has committed one here.
    pub offset: Option<u64>,
    /// What lay below it has expired.
    pub start_offset: u64,
    pub end_offset: u64,
    pub bounds: Bounds,
}

impl GroupOffset {
    /// The offsets that are left up to the last committed message, with any markers and aborted messages among them.
    pub fn lag(&self) -> u64 {
        self.bounds.messages_end.saturating_sub(self.offset.unwrap_or(0).max(self.bounds.start))
    }
}

#[derive(Clone, Debug, Default)]
pub struct TxnFilter {
    /// None for all that are open: pending, parked or withdrawn.
    pub state: Option<TxnState>,
    /// A producer group, or a transactional id.
    pub group: Option<String>,
    pub topic: Option<String>,
    /// A key or a message id.
    pub label: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TxnKind {
    /// Its messages are held outside their partitions until it commits.
    Half,
    /// Its messages are in their partitions, whose readers wait for its end.
    Kafka,
}

/// Of a decided transaction, only the id, the state and the answers are known.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct TxnInfo {
    pub id: TxnId,
    pub state: TxnState,
    pub kind: Option<TxnKind>,
    /// The producer group, or for Kafka's kind the transactional id.
    pub group: Option<String>,
    /// The address of the connection that sent it.
    pub sender: Option<String>,
    pub sent_at: Option<SystemTime>,
    /// By the broker's clock.
    pub age: Option<Duration>,
    /// Those that were answered "unknown".
    pub checks: u16,
    pub waiting: Option<Waiting>,
    /// The time left, if it waits for a deadline.
    pub due_in: Option<Duration>,
    pub message_count: u32,
    /// A list has only the first, without its body.
    pub messages: Vec<Message>,
    /// The latest of checkers and operators. A list has none.
    pub answers: Vec<Answer>,
    /// For Kafka's kind, in place of `messages`: the first 256 that it has written to, by topic and number.
    pub partitions: Vec<(String, u32)>,
}

impl Client {
    pub async fn offset(&self, topic: &str, partition: u32, at: Position) -> Result<u64, Error> {
        let (position, time) = match at {
            Position::Beginning => (wire::Position::Start, 0),
            Position::End => (wire::Position::End, 0),
            Position::Time(time) => {
                (wire::Position::Time, millis(time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default()))
            }
        };
        only(self.get_offset(topic, partition, position, time, None).await?.0)
    }

    pub async fn committed_offset(&self, group: &str, topic: &str, partition: u32) -> Result<Option<u64>, Error> {
        Ok(self.get_offset(topic, partition, wire::Position::Committed, 0, Some(group)).await?.0)
    }

    /// Says too whether an open transaction may change it.
    pub(super) async fn get_offset(
        &self,
        topic: &str,
        partition: u32,
        position: wire::Position,
        time: u64,
        group: Option<&str>,
    ) -> Result<(Option<u64>, bool), Error> {
        let reply = self.connection.call(|builder| {
            let (topic, group) = (Some(builder.create_string(topic)), group.map(|group| builder.create_string(group)));
            wire::GetOffset::create(builder, &wire::GetOffsetArgs { topic, partition, position, time, group })
        });
        reply.await?.read().map(|found: wire::Offset<'_>| (found.offset(), found.is_unstable()))
    }

    /// Sets the next offset that the group will read. A member that holds the partition will overwrite it.
    pub async fn commit_offset(&self, group: &str, topic: &str, partition: u32, offset: u64) -> Result<(), Error> {
        self.commit_with(group, topic, wire::CommitOffsetArgs { partition, offset, ..Default::default() }).await
    }

    /// The same as an operator's act, which needs the grant to administer the group and is kept in the audit trail.
    pub async fn reset_offset(&self, group: &str, topic: &str, partition: u32, offset: u64) -> Result<(), Error> {
        self.commit_with(
            group,
            topic,
            wire::CommitOffsetArgs { partition, offset, is_reset: true, ..Default::default() },
        )
        .await
    }

    pub(super) async fn commit_with(
        &self,
        group: &str,
        topic: &str,
        args: wire::CommitOffsetArgs<'static>,
    ) -> Result<(), Error> {
        let reply = self.connection.call(|builder| {
            let (group, topic) = (Some(builder.create_string(group)), Some(builder.create_string(topic)));
            wire::CommitOffset::create(builder, &wire::CommitOffsetArgs { group, topic, ..args })
        });
        reply.await?.done()
    }

    /// The consumer groups that have members or offsets, by name.
    pub async fn groups(&self) -> Result<Vec<String>, Error> {
        let mut all = BTreeSet::new();
        for shard in 0..self.connection.shards {
            let mut after = Some(String::new());
            while let Some(name) = after {
                let reply = self.connection.call(|builder| {
                    let after = Some(builder.create_string(&name));
                    wire::ListGroups::create(builder, &wire::ListGroupsArgs { shard, after })
                });
                let page = names(&reply.await?)?;
                after = page.last().cloned();
                all.extend(page);
            }
        }
        Ok(all.into_iter().collect())
    }

    /// The names of a group's members, or of those that read `topic`, sorted.
    pub async fn group_members(&self, group: &str, topic: Option<&str>) -> Result<Vec<String>, Error> {
        let reply = self.connection.call(|builder| {
            let (group, topic) = (Some(builder.create_string(group)), topic.map(|topic| builder.create_string(topic)));
            wire::GetMembers::create(builder, &wire::GetMembersArgs { group, topic })
        });
        names(&reply.await?)
    }

    /// For every partition of the topics in which the group has an offset.
    pub async fn group_offsets(&self, group: &str) -> Result<Vec<GroupOffset>, Error> {
        let reply = self.connection.call(|builder| {
            let group = Some(builder.create_string(group));
            wire::GetGroupTopics::create(builder, &wire::GetGroupTopicsArgs { group })
        });
        let topics = topics(&reply.await?)?;
        let partitions =
            topics.iter().flat_map(|topic| (0..topic.partitions).map(|partition| (topic.name.clone(), partition)));
        let offsets = partitions.map(async |(topic, partition)| {
            let offset = self.committed_offset(group, &topic, partition).await?;
            let bounds = self.bounds(&topic, partition).await?;
            Ok(GroupOffset { topic, partition, offset, start_offset: bounds.start, end_offset: bounds.end, bounds })
        });
        try_join_all(offsets.collect::<Vec<_>>()).await
    }

    pub async fn transaction(&self, id: TxnId) -> Result<TxnInfo, Error> {
        let reply = self
            .connection
            .call(|builder| wire::GetTransaction::create(builder, &wire::GetTransactionArgs { txn: Some(&id.into()) }));
        only(transactions(&reply.await?)?.0)
    }

    /// Oldest first. `progress` is told how many have been found after each page.
    pub async fn transactions(
        &self,
        filter: &TxnFilter,
        mut progress: impl FnMut(usize),
    ) -> Result<Vec<TxnInfo>, Error> {
        let mut all = Vec::new();
        for shard in 0..self.connection.shards {
            let mut next = Some(0);
            while let Some(from) = next {
                let reply = self.connection.call(|builder| {
                    let [group, topic, label] = [&filter.group, &filter.topic, &filter.label]
                        .map(|text| Some(builder.create_string(text.as_ref()?)));
                    let args = wire::ListTransactionsArgs {
                        shard,
                        from,
                        state: filter.state.map(Into::into),
                        group,
                        topic,
                        label,
                    };
                    wire::ListTransactions::create(builder, &args)
                });
                let page;
                (page, next) = transactions(&reply.await?)?;
                all.extend(page);
                progress(all.len());
            }
        }
        all.sort_by_key(|txn| (txn.sent_at, txn.id.number()));
        Ok(all)
    }

    /// Decides as an operator, which is recorded as such. An operator's rollback is final. One of Kafka's kind can
    /// only be rolled back.
    pub async fn settle(&self, id: TxnId, outcome: Outcome) -> Result<(), Error> {
        let verdict = if outcome == Outcome::Committed { Verdict::Commit } else { Verdict::Rollback };
        self.decide(id, verdict, Decider::Operator, None).await.map(drop)
    }

    /// Gives an open transaction all its checks anew, the first at once. It fails with [`Error::Conflict`] if it has
    /// been decided.
    pub async fn resume(&self, id: TxnId) -> Result<(), Error> {
        self.decide(id, Verdict::Unknown, Decider::Operator, None)
            .await?
            .map_or(Ok(()), |outcome| Err(Error::Conflict(outcome)))
    }

    /// How many conflicts there have been, and the latest of them, oldest first.
    pub async fn conflicts(&self) -> Result<(u64, Vec<Conflict>), Error> {
        let (mut total, mut latest) = (0, Vec::<Conflict>::new());
        for shard in 0..self.connection.shards {
            let reply = self
                .connection
                .call(|builder| wire::ListConflicts::create(builder, &wire::ListConflictsArgs { shard }))
                .await?;
            let conflicts: wire::Conflicts<'_> = reply.read()?;
            total = conflicts.total().saturating_add(total);
            for conflict in conflicts.latest() {
                latest.push(conflict.try_into().map_err(Error::senseless)?);
            }
        }
        latest.sort_by_key(|conflict| conflict.answer.time);
        Ok((total, latest))
    }
}

pub(super) fn only<T>(items: impl IntoIterator<Item = T>) -> Result<T, Error> {
    items.into_iter().next().ok_or_else(|| Error::Protocol("it is empty".to_owned()))
}

fn names(reply: &Frame) -> Result<Vec<String>, Error> {
    Ok(reply.read::<wire::Names<'_>>()?.names().into_iter().map(str::to_owned).collect())
}

fn transactions(reply: &Frame) -> Result<(Vec<TxnInfo>, Option<u64>), Error> {
    let page: wire::Transactions<'_> = reply.read()?;
    let read = |txn: wire::Transaction<'_>| {
        let sent_at = txn.group().map(|_| txn.sent_at());
        let kind = if txn.waiting() == Some(wire::Waiting::Producer) { TxnKind::Kafka } else { TxnKind::Half };
        let partitions = txn.partitions().into_iter().flatten();
        Ok(TxnInfo {
            kind: txn.group().map(|_| kind),
            partitions: partitions.map(|it| (it.topic().to_owned(), it.partition())).collect(),
            id: txn.txn().try_into()?,
            state: txn.state().try_into()?,
            group: txn.group().map(str::to_owned),
            sender: txn.sender().map(str::to_owned),
            sent_at: sent_at.map(time),
            age: sent_at.map(|sent_at| Duration::from_millis(txn.now().saturating_sub(sent_at))),
            checks: txn.checks(),
            waiting: txn.waiting().map(TryInto::try_into).transpose()?,
            due_in: txn.deadline().map(|deadline| Duration::from_millis(deadline.saturating_sub(txn.now()))),
            message_count: txn.message_count(),
            messages: Message::read_all(txn.messages().into_iter().flatten(), &reply.bytes),
            answers: txn.answers().into_iter().flatten().map(TryInto::try_into).collect::<Result<_, _>>()?,
        })
    };
    Ok((page.transactions().into_iter().map(read).collect::<Result<_, _>>().map_err(Error::senseless)?, page.next()))
}
