use std::sync::Arc;
use std::time::Duration;

use smallvec::SmallVec;

use super::connection::Frame;
use super::message::millis;
use super::{Client, Error, Message};
use crate::model::{Decider, Outcome, TxnId, Verdict};
use crate::wire;

/// Sends for one producer group. It is cheap to clone.
#[derive(Clone)]
pub struct Producer {
    pub(super) client: Client,
    pub(super) group: Arc<str>,
    check_after: Option<Duration>,
}

/// Where a plain message went.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Sent {
    pub partition: u32,
    /// None for a delayed message, which gets its offset later.
    pub offset: Option<u64>,
}

impl Producer {
    pub(super) fn new(client: Client, group: &str) -> Self {
        Self { client, group: group.into(), check_after: None }
    }

    /// Sets the age of this producer's transactions at their first check, in place of the broker's `--check-after`.
    pub fn with_check_after(self, age: Duration) -> Self {
        Self { check_after: Some(age), ..self }
    }

    /// Returns when the message is durable. However often the connection is lost on the way, it is stored once.
    pub async fn send(&self, message: &Message) -> Result<Sent, Error> {
        let reply = self.ship(std::slice::from_ref(message), false).await?;
        let sent: wire::Sent<'_> = reply.read()?;
        Ok(Sent { partition: sent.partition(), offset: sent.offset() })
    }

    /// Sends half messages, to any topics and partitions, and returns when they are durable. All of them will be
    /// delivered, or none. On an error, do not run the local transaction: the checker will then find nothing.
    pub async fn begin(&self, messages: &[Message]) -> Result<Transaction, Error> {
        let reply = self.ship(messages, true).await?;
        let id = reply.read::<wire::Prepared<'_>>()?.txn().try_into().map_err(Error::senseless)?;
        Ok(Transaction { producer: self.clone(), id })
    }

    async fn ship(&self, messages: &[Message], half: bool) -> Result<Frame, Error> {
        let size = messages.iter().map(Message::size).sum();
        let request = self.client.connection.call_with(size, |builder, floor| {
            let messages: SmallVec<[_; 4]> = messages.iter().map(|message| message.build(builder)).collect();
            let (messages, group) = (Some(builder.create_vector(&messages)), Some(builder.create_string(&self.group)));
            let check_after_ms = self.check_after.map(millis);
            wire::Send::create(builder, &wire::SendArgs { floor, group, half, check_after_ms, messages })
        });
        request.await
    }
}

/// Half messages that wait for their decision. If this is dropped, the broker checks back.
#[must_use = "without a commit or a rollback, the transaction is left to check-back"]
pub struct Transaction {
    producer: Producer,
    id: TxnId,
}

impl Transaction {
    /// The checker will be given this id. Store it in the local transaction.
    pub fn id(&self) -> TxnId {
        self.id
    }

    /// Returns when the decision is durable and every message that is not delayed is in its partition.
    /// It fails with [`Error::Conflict`] if the transaction was rolled back.
    pub async fn commit(self) -> Result<(), Error> {
        self.decide(Verdict::Commit).await
    }

    /// It fails with [`Error::Conflict`] if the transaction was committed.
    pub async fn rollback(self) -> Result<(), Error> {
        self.decide(Verdict::Rollback).await
    }

    async fn decide(self, verdict: Verdict) -> Result<(), Error> {
        self.producer.client.decide(self.id, verdict, Decider::Sender, Some(&self.producer.group)).await.map(drop)
    }
}

impl Client {
    pub(super) async fn decide(
        &self,
        id: TxnId,
        verdict: Verdict,
        by: Decider,
        group: Option<&str>,
    ) -> Result<Option<Outcome>, Error> {
        let reply = self.connection.call(|builder| {
            let group = group.map(|group| builder.create_string(group));
            wire::Decide::create(
                builder,
                &wire::DecideArgs { txn: Some(&id.into()), verdict: verdict.into(), by: by.into(), group },
            )
        });
        reply.await?.read::<wire::Decided<'_>>()?.outcome().map(TryInto::try_into).transpose().map_err(Error::senseless)
    }
}
