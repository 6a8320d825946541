//! What clients ask for, and the request that the broker layer would make of it.

use halfpipe::model::{ClientId, Decider, Millis, PartitionId, Placement, Retention, ShardId, TxnId, Verdict};
use halfpipe::shard::{Backlog, Fetch, Lookup, Query, Reader, Request, Search, Seek};
use halfpipe::state::record::{Hold, Record};

use crate::model::{Model, SendId, key_name};
use crate::plan::{TOPIC_NAMES, TopicPlan};

const CATALOG: ShardId = ShardId(0);
const CONSUMER_GROUP: &str = "readers";

#[derive(Clone, Copy, Debug)]
pub enum Command {
    /// With an index into [`TOPIC_NAMES`].
    CreateTopic(usize),
    ConfigureTopic(PartitionId, Retention),
    DeleteTopic(PartitionId),
    ListTopics,
    Send(SendId),
    Decide {
        txn: TxnId,
        verdict: Verdict,
        by: Decider,
        client: ClientId,
    },
    Story(TxnId),
    ListOpen {
        shard: ShardId,
        from: u64,
    },
    Fetch {
        partition: Placement,
        offset: u64,
        max_messages: u32,
        wait: Millis,
    },
    Seek {
        partition: Placement,
        seek: Seek,
    },
    /// In the topic of that partition, on its shard.
    Find {
        partition: Placement,
        key: u8,
    },
    CommitOffset {
        shard: ShardId,
        partition: PartitionId,
        offset: u64,
        urgent: bool,
    },
    GroupOffset {
        shard: ShardId,
        partition: PartitionId,
    },
}

impl Command {
    /// The broker draws a new `nonce` each time that a request reaches it.
    pub fn request(self, model: &Model, nonce: u64) -> (ShardId, Request, Vec<u8>) {
        let shards = model.plan.settings.shards;
        let query = |shard, query| (shard, Request::Query(query), Vec::new());
        let write = |shard, record: Record<'_>, urgent| {
            let mut bytes = Vec::new();
            record.encode(&mut bytes);
            (shard, Request::Write { urgent }, bytes)
        };
        match self {
            Self::CreateTopic(name) => {
                let TopicPlan { partitions, retention } = model.plan.topics[name];
                write(
                    CATALOG,
                    Record::CreateTopic { name: TOPIC_NAMES[name], partitions, shards, retention, settings: "" },
                    true,
                )
            }
            Self::ConfigureTopic(id, retention) => {
                write(CATALOG, Record::ConfigureTopic { id, retention, settings: None }, true)
            }
            Self::DeleteTopic(id) => write(CATALOG, Record::DeleteTopic { id, shards }, true),
            Self::ListTopics => query(CATALOG, Query::Topics { after: "".into() }),
            Self::Send(id) => {
                let owner = model.letters_of(id)[0].partition.shard;
                (owner, Request::Write { urgent: true }, encode_send(model, id, nonce))
            }
            Self::Decide { txn, verdict, by, .. } => {
                let group = if by == Decider::Operator { "" } else { model.send_of(txn).group };
                (txn.shard, Request::Decide { txn, verdict, by }, group.into())
            }
            Self::Story(txn) => query(txn.shard, Query::Story(txn)),
            Self::ListOpen { shard, from } => {
                query(shard, Query::Stories(Box::new(Search { from, ..Search::default() })))
            }
            Self::Fetch { partition: Placement { id: partition, shard }, offset, max_messages, wait } => {
                let (max_bytes, filter, backlog) = (64 << 10, None, Backlog::default());
                let fetch = Fetch {
                    partition,
                    offset,
                    max_messages,
                    max_bytes,
                    wait,
                    reader: Reader::Messages,
                    filter,
                    backlog,
                };
                (shard, Request::Fetch(fetch), Vec::new())
            }
            Self::Seek { partition, seek } => query(partition.shard, Query::Offset { partition: partition.id, seek }),
            Self::Find { partition, key } => {
                let topic = Box::new(model.topic_of(partition).clone());
                query(partition.shard, Query::Find(Lookup::Label { topic, label: key_name(key).into() }))
            }
            Self::CommitOffset { shard, partition, offset, urgent } => {
                write(shard, Record::CommitOffset { group: CONSUMER_GROUP, partition, offset }, urgent)
            }
            Self::GroupOffset { shard, partition } => {
                query(shard, Query::GroupOffset { group: CONSUMER_GROUP.into(), partition })
            }
        }
    }
}

fn encode_send(model: &Model, id: SendId, nonce: u64) -> Vec<u8> {
    let (send, mut bytes) = (&model.sends[id], Vec::new());
    let (group, envelopes) = (send.group, &[][..]);
    send.once.into_iter().for_each(|once| Record::Once { once, inner: &[] }.encode(&mut bytes));
    let hold = Hold { group, nonce, fingerprint: id as u128 + 1, check_after: None };
    let head = if send.is_half { Record::Hold { hold, envelopes } } else { Record::Append { group, envelopes } };
    head.encode(&mut bytes);
    model.letters_of(id).iter().for_each(|letter| bytes.extend_from_slice(&letter.envelope));
    bytes
}
