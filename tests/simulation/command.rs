//! What clients ask for, and the request that the broker layer would make of it.

use halfpipe::model::{
    ClientId, Decider, GroupSettings, Millis, PartitionId, Placement, Retention, ShardId, Ticket, TxnId, Verdict,
};
use halfpipe::shard::{Backlog, Fetch, Lookup, Peek, Query, Reader, Request, Search, Seek};
use halfpipe::state::Committed;
use halfpipe::state::change::{Change, End, Enlist, Named, Speaker};
use halfpipe::state::record::{Hold, Record};

use crate::borrowers::{Forgery, Verb, Wish};
use crate::model::{
    GroupId, InstanceId, LEASE_GROUPS, LoanId, Model, Part, RoundId, SendId, TRANSACTIONAL_IDS, key_name,
};
use crate::plan::{TOPIC_NAMES, TopicPlan};

const CONSUMER_GROUP: &str = "readers";

#[derive(Clone, Copy, Debug)]
pub enum Command {
    /// With an index into [`TOPIC_NAMES`].
    CreateTopic(usize),
    ConfigureTopic(PartitionId, Retention),
    /// Up to that total.
    AddPartitions(PartitionId, u32),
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
        reader: Reader,
    },
    /// Both partitions are on one shard.
    Peek {
        from: [(Placement, u64); 2],
        wait: Millis,
        reader: Reader,
    },
    Trim {
        partition: Placement,
        to: Option<u64>,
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
    NewProducer(ShardId),
    Init(InstanceId),
    /// Adds all that the round will write to, as the first version does.
    Enlist(RoundId),
    AskTicket(RoundId, Part),
    /// Without a ticket, it goes to the coordinator's shard.
    Write(RoundId, Part, Option<Ticket>),
    End(RoundId),
    /// By an operator.
    Abort(RoundId),
    Receive(Wish),
    UseReceipt(LoanId, Verb, Option<Forgery>),
    ResetGroup(GroupId, PartitionId, u64),
    ConfigureGroup(GroupId, GroupSettings),
    DeleteGroup(GroupId),
    GroupProgress(GroupId, PartitionId),
    GroupSettings(GroupId),
}

impl Command {
    pub fn client(self) -> ClientId {
        match self {
            Self::Decide { client, .. } | Self::Receive(Wish { client, .. }) => client,
            _ => ClientId::new(0, 0),
        }
    }

    /// They get one answer between them. The broker draws a new `nonce` each time that a request reaches it.
    pub fn requests(self, model: &Model, nonce: u64) -> Vec<(ShardId, Request, Vec<u8>)> {
        let home = |group: GroupId| model.plan.groups[group].home;
        let shards = model.plan.settings.shards;
        let query = |shard, query| (shard, Request::Query(query), Vec::new());
        let write = |shard, record: Record<'_>, urgent| {
            let mut bytes = Vec::new();
            record.encode(&mut bytes);
            (shard, Request::Write { urgent }, bytes)
        };
        let change = |shard, change: Change<'_>| {
            let mut bytes = Vec::new();
            change.encode(&mut bytes);
            (shard, Request::Write { urgent: true }, bytes)
        };
        let coordinate = |id: RoundId, what| change(model.coordinator_of(model.rounds[id].instance), what);
        vec![match self {
            Self::CreateTopic(name) => {
                let TopicPlan { partitions, retention } = model.plan.topics[name];
                write(
                    ShardId::CATALOG,
                    Record::CreateTopic { name: TOPIC_NAMES[name], partitions, shards, retention, settings: "" },
                    true,
                )
            }
            Self::ConfigureTopic(id, retention) => {
                write(ShardId::CATALOG, Record::ConfigureTopic { id, retention, settings: None }, true)
            }
            Self::AddPartitions(topic, total) => {
                change(ShardId::CATALOG, Change::AddPartitions { topic, total, shards })
            }
            Self::DeleteTopic(id) => write(ShardId::CATALOG, Record::DeleteTopic { id, shards }, true),
            Self::ListTopics => query(ShardId::CATALOG, Query::Topics { after: "".into() }),
            Self::Send(id) => {
                let owner = model.letters_of(id)[0].partition.shard;
                (owner, Request::Write { urgent: true }, encode_send(model, id, nonce, &[]))
            }
            Self::Decide { txn, verdict, by, .. } => {
                let group = if by == Decider::Operator { "" } else { model.send_of(txn).group };
                (txn.shard, Request::Decide { txn, verdict, by }, group.into())
            }
            Self::Story(txn) => query(txn.shard, Query::Story(txn)),
            Self::ListOpen { shard, from } => {
                query(shard, Query::Stories(Box::new(Search { from, ..Search::default() })))
            }
            Self::Fetch { partition: Placement { id: partition, shard }, offset, max_messages, wait, reader } => {
                let (max_bytes, filter, backlog) = (64 << 10, None, Backlog::default());
                let fetch = Fetch { partition, offset, max_messages, max_bytes, wait, reader, filter, backlog };
                (shard, Request::Fetch(fetch), Vec::new())
            }
            Self::Peek { from, wait, reader } => {
                let peek = Peek { from: from.map(|(it, offset)| (it.id, offset)).into(), reader, min_bytes: 1, wait };
                (from[0].0.shard, Request::Peek(peek), Vec::new())
            }
            Self::Trim { partition, to } => {
                (partition.shard, Request::Trim { partition: partition.id, to }, Vec::new())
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
                query(shard, Query::GroupOffsets { group: CONSUMER_GROUP.into(), partitions: Some(vec![partition]) })
            }
            Self::NewProducer(shard) => change(shard, Change::NewProducer),
            Self::Init(id) => {
                let (profile, current) = (model.instances[id].profile, model.instances[id].predecessor.map(|it| it.1));
                let init = Change::Init { id: TRANSACTIONAL_IDS[profile.name], timeout: profile.timeout, current };
                change(model.coordinator_of(id), init)
            }
            Self::Enlist(id) => {
                coordinate(id, Change::Enlist(Enlist { adds: true, ..enlist(model, id, &model.rounds[id].parts) }))
            }
            Self::AskTicket(id, part) => coordinate(id, Change::Enlist(enlist(model, id, &[part]))),
            Self::Write(id, part, ticket) => {
                (model.shard_of(part), Request::Write { urgent: true }, encode_part(model, id, part, ticket))
            }
            Self::End(id) => {
                let outcome = model.rounds[id].end.expect("its producer has made up its mind");
                coordinate(id, Change::End(End { by: speaker(model, id), outcome }))
            }
            Self::Abort(id) => {
                let txn = model.rounds[id].txn.expect("an operator names only ids that were given out");
                (txn.shard, Request::Decide { txn, verdict: Verdict::Rollback, by: Decider::Operator }, Vec::new())
            }
            Self::Receive(wish) => return wish.requests(model, nonce),
            Self::UseReceipt(loan, verb, forgery) => verb.request(model, loan, forgery),
            Self::ResetGroup(group, partition, offset) => {
                write(home(group), Record::CommitOffset { group: LEASE_GROUPS[group], partition, offset }, true)
            }
            Self::ConfigureGroup(group, settings) => {
                change(home(group), Change::ConfigureGroup { group: LEASE_GROUPS[group], settings })
            }
            Self::DeleteGroup(group) => change(home(group), Change::DeleteGroup(LEASE_GROUPS[group])),
            Self::GroupProgress(group, partition) => {
                let partitions = Some(vec![partition]);
                query(home(group), Query::GroupOffsets { group: LEASE_GROUPS[group].into(), partitions })
            }
            Self::GroupSettings(group) => query(home(group), Query::GroupSettings(LEASE_GROUPS[group].into())),
        }]
    }
}

/// Each round is on a connection of its own, as only the requests of an earlier one can come late.
fn speaker(model: &Model, id: RoundId) -> Speaker<'static> {
    let (producer, profile) = (model.rounds[id].producer, model.instances[model.rounds[id].instance].profile);
    Speaker { id: TRANSACTIONAL_IDS[profile.name], producer, version: profile.version, connection: id as u64 }
}

fn enlist<'a>(model: &'a Model, id: RoundId, parts: &[Part]) -> Enlist<'a> {
    let name = |placement: Placement| Named {
        topic: &*model.topic_of(placement).name,
        number: model.number_of(placement),
        placement,
    };
    let partitions = Vec::from_iter(parts.iter().filter_map(|&part| model.partition_of(part)).map(name));
    let group = parts.iter().find(|part| matches!(part, Part::Offset { .. })).map(|&part| model.shard_of(part));
    Enlist::for_write(speaker(model, id), &partitions, group)
}

fn encode_part(model: &Model, id: RoundId, part: Part, ticket: Option<Ticket>) -> Vec<u8> {
    let mut bytes = Vec::new();
    ticket.map_or_else(|| Change::Enlist(enlist(model, id, &[part])), Change::Under).encode(&mut bytes);
    match part {
        Part::Batch(send) => encode_send(model, send, 0, &bytes),
        Part::Offset { partition, offset, .. } => {
            let offsets = vec![(partition, Some(Committed::at(offset)))];
            Change::CommitOffsets { group: CONSUMER_GROUP, offsets }.encode(&mut bytes);
            bytes
        }
    }
}

/// `within` says which transaction a batch is a part of.
fn encode_send(model: &Model, id: SendId, nonce: u64, within: &[u8]) -> Vec<u8> {
    let (send, mut bytes) = (&model.sends[id], Vec::new());
    let (group, envelopes) = (send.group, &[][..]);
    send.once.into_iter().for_each(|once| Record::Once { once, inner: &[] }.encode(&mut bytes));
    if send.batch.is_some() {
        bytes.extend_from_slice(within);
        Change::Produce(model.letters_of(id)[0].partition.id).encode(&mut bytes);
        bytes.extend_from_slice(&send.batch_bytes);
        return bytes;
    }
    let hold = Hold {
        group,
        nonce,
        fingerprint: halfpipe::state::Fingerprint::new(xxhash_rust::xxh3::xxh3_128(&id.to_le_bytes()), 0),
        check_after: None,
    };
    let head = if send.is_half { Record::Hold { hold, envelopes } } else { Record::Append { group, envelopes } };
    head.encode(&mut bytes);
    model.letters_of(id).iter().for_each(|letter| bytes.extend_from_slice(&letter.envelope));
    bytes
}
