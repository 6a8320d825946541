//! Transactions of Kafka's kind, always in the second version: a write begins one, and each has an epoch of its own.

use super::consume::{SUBSCRIPTIONS, legal_offset};
use super::session::{Native, Then};
use crate::broker::{Committed, Committer, Speaker};
use crate::model::{Outcome, Refusal, TxnVersion};
use crate::protocol::calls::Halt;
use crate::wire::{self, Header};

impl Native {
    pub(super) fn speaker<'a>(&self, by: wire::Speaker<'a>) -> Result<Speaker<'a>, Refusal> {
        self.calls.client.speaker(by.transactional_id(), by.producer().into(), TxnVersion::Two)
    }

    pub(super) fn init_producer(&mut self, request: Header, init: wire::InitProducer<'_>) -> Result<(), Halt> {
        self.ask(request, Then::Answer, |client, token| {
            client.init_producer(token, init.transactional_id(), init.timeout_ms(), None)
        })
    }

    pub(super) fn send_offsets(&mut self, request: Header, send: wire::SendOffsets<'_>) -> Result<(), Halt> {
        let (by, group) = (self.speaker(send.within())?, send.group());
        let shard = self.calls.client.shard_of_group(group)?;
        if !(1..=SUBSCRIPTIONS).contains(&send.offsets().len()) {
            return Err(Refusal::BadRequest(format!("a request has 1 to {SUBSCRIPTIONS} offsets")).into());
        }
        let mut offsets = Vec::new();
        for given in send.offsets() {
            let partition = self.placement(given.topic(), given.topic_id(), given.partition())?.id;
            offsets.push((partition, Some(Committed::at(legal_offset(given.offset())?))));
        }
        let within = self.calls.within(by, &[], Some(shard))?;
        let committer = send.needs_claim().then(|| Committer::Claimant {
            group: group.into(),
            partitions: offsets.iter().map(|&(partition, _)| partition).collect(),
        });
        self.ask(request, Then::Answer, |client, token| {
            client.commit_offsets(token, (group, committer), Some(within), offsets)
        })
    }

    pub(super) fn end_transaction(&mut self, request: Header, end: wire::EndTransaction<'_>) -> Result<(), Halt> {
        let (by, outcome) =
            (self.speaker(end.by())?, if end.commit() { Outcome::Committed } else { Outcome::RolledBack });
        self.ask(request, Then::Answer, |client, token| {
            client.end_transaction(token, by, outcome);
            Ok(())
        })
    }
}
