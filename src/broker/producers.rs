//! Producers with ids and epochs, and transactions of Kafka's kind.
//!
//! A write in a transaction needs the coordinator's word. On the coordinator's own shard it gets that in the same record.
//! For another shard the connection first asks for a ticket.

use super::meters::messages_in;
use super::{Client, Operation};
use crate::model::{
    Millis, Outcome, PartitionId, Placement, ProducerEpoch, Refusal, ShardId, Ticket, TxnVersion, names,
};
use crate::shard::{Committer, Query, Request};
use crate::state::Committed;
use crate::state::change::{Change, End, Enlist, Named, Speaker};
use crate::state::record::{Once, Record};

/// How a write shows that it is a part of a transaction.
#[derive(Clone, Copy)]
pub enum Within<'a> {
    /// It goes to the coordinator's shard.
    Local(Speaker<'a>),
    Remote(Ticket),
}

impl<'a> Enlist<'a> {
    /// What a write asks. In the first version it has to be in the transaction already.
    pub fn for_write(by: Speaker<'a>, partitions: &[Named<&'a str>], group: Option<ShardId>) -> Self {
        Self { by, adds: by.version == TxnVersion::Two, partitions: partitions.into(), group }
    }
}

impl Within<'_> {
    fn encode(self, partitions: &[Named<&str>], group: Option<ShardId>, out: &mut Vec<u8>) {
        match self {
            Self::Local(by) => Change::Enlist(Enlist::for_write(by, partitions, group)).encode(out),
            Self::Remote(ticket) => Change::Under(ticket).encode(out),
        }
    }
}

impl Client {
    pub fn speaker<'a>(
        &self,
        id: &'a str,
        producer: ProducerEpoch,
        version: TxnVersion,
    ) -> Result<Speaker<'a>, Refusal> {
        names::check_free("transactional id", id)?;
        Ok(Speaker { id, producer, version, connection: self.order })
    }

    pub fn is_local(&self, enlist: &Enlist<'_>) -> bool {
        let coordinator = self.shard_of_slot(enlist.by.id);
        enlist.partitions.iter().map(|it| it.placement.shard).chain(enlist.group).all(|shard| shard == coordinator)
    }

    /// Replies with a producer that is idempotent only.
    pub fn new_producer(&self, token: u32) {
        self.change(ShardId(self.id.core() as u16 % self.shards()), token, &Change::NewProducer);
    }

    /// Replies with the id's next producer, once an open transaction of an earlier one is aborted. `current` is given by a
    /// producer that raises its own epoch.
    pub fn init_producer(
        &self,
        token: u32,
        id: &str,
        timeout: Millis,
        current: Option<ProducerEpoch>,
    ) -> Result<(), Refusal> {
        names::check_free("transactional id", id)?;
        self.change(self.shard_of_slot(id), token, &Change::Init { id, timeout, current });
        Ok(())
    }

    /// Replies with a ticket.
    pub fn enlist(&self, token: u32, enlist: Enlist<'_>) {
        self.change(self.shard_of_slot(enlist.by.id), token, &Change::Enlist(enlist));
    }

    /// Replies with the producer as it goes on, once the markers are in all partitions.
    pub fn end_transaction(&self, token: u32, by: Speaker<'_>, outcome: Outcome) {
        self.end(token, End { by, outcome }, Request::Write { urgent: true });
    }

    /// The same, but the commit of a transaction that has written nothing is refused.
    pub fn end_opened_transaction(&self, token: u32, by: Speaker<'_>, outcome: Outcome) {
        self.end(token, End { by, outcome }, Request::EndIfOpened);
    }

    fn end(&self, token: u32, end: End<'_>, request: Request) {
        self.note_request(token, Operation::of(end.outcome));
        self.submit_with(self.shard_of_slot(end.by.id), token, request, |record| Change::End(end).encode(record));
    }

    /// `batch` appends one as it is stored.
    pub fn produce(
        &self,
        token: u32,
        to: Named<&str>,
        within: Option<Within<'_>>,
        once: Option<Once>,
        batch: impl FnOnce(&mut Vec<u8>),
    ) {
        self.submit_with(to.placement.shard, token, Request::Write { urgent: true }, |record| {
            once.into_iter().for_each(|once| Record::Once { once, inner: &[] }.encode(record));
            within.into_iter().for_each(|within| within.encode(&[to], None, record));
            Change::Produce(to.placement.id).encode(record);
            let start = record.len();
            batch(record);
            self.note_send(token, Operation::Send, messages_in(&record[start..]), record.len() - start);
        });
    }

    /// All of them or none. None forgets an offset. Without a `committer`, the group's members are not asked.
    pub fn commit_offsets(
        &self,
        token: u32,
        (group, committer): (&str, Option<Committer>),
        within: Option<Within<'_>>,
        offsets: Vec<(PartitionId, Option<Committed>)>,
    ) -> Result<(), Refusal> {
        let shard = self.shard_of_group(group)?;
        let request =
            committer.map_or(Request::Write { urgent: true }, |committer| Request::Commit(Box::new(committer)));
        self.submit_with(shard, token, request, |record| {
            within.into_iter().for_each(|within| within.encode(&[], Some(shard), record));
            Change::CommitOffsets { group, offsets }.encode(record);
        });
        Ok(())
    }

    pub fn session(&self, token: u32, id: &str) -> Result<(), Refusal> {
        names::check_free("transactional id", id)?;
        self.query(self.shard_of_slot(id), token, Query::Sessions(Some(id.into())));
        Ok(())
    }

    pub fn list_sessions(&self, token: u32, shard: u16) -> Result<(), Refusal> {
        self.query_shard(shard, token, Query::Sessions(None))
    }

    pub fn list_writers(&self, token: u32, partition: Placement) {
        self.query(partition.shard, token, Query::Writers(partition.id));
    }
}
