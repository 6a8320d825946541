use std::sync::Arc;
use std::time::Duration;

use smallvec::SmallVec;

use super::connection::Frame;
use super::manager::{Manager, Speaker};
use super::message::millis;
use super::{Client, Error, Message};
use crate::model::{Decider, Outcome, TxnId, Verdict};
use crate::wire;

/// It never changes, so all producers share it without a lock.
static IDEMPOTENT: Manager = Manager::new(None);

/// Sends for one producer group. It is cheap to clone.
#[derive(Clone)]
pub struct Producer {
    pub(super) client: Client,
    pub(super) group: Arc<str>,
    check_after: Option<Duration>,
}

/// Where a message went.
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
        let within = IDEMPOTENT.admit()?;
        self.client.send(message, Some(&self.group), within.as_ref()).await
    }

    /// Sends half messages, to any topics and partitions, and returns when they are durable. All of them will be
    /// delivered, or none. On an error, do not run the local transaction: the checker will then find nothing.
    pub async fn begin(&self, messages: &[Message]) -> Result<Transaction, Error> {
        let shortcut = self.client.shortcuts.as_ref().zip(messages.first());
        let route = shortcut.and_then(|(shortcuts, first)| shortcuts.route(first));
        let (connection, shard, spread) =
            route.map_or((None, None, None), |it| (it.connection, Some(it.shard), it.spread));
        let client = connection.map_or_else(|| self.client.clone(), Client::over);
        let reply = client.ship(messages, |builder| wire::SendArgs {
            spread,
            group: Some(builder.create_string(&self.group)),
            half: true,
            check_after_ms: self.check_after.map(millis),
            ..Default::default()
        });
        let reply = reply.await?;
        let id: TxnId = reply.read::<wire::Prepared<'_>>()?.txn().try_into().map_err(Error::senseless)?;
        if let Some((shortcuts, first)) = shortcut.filter(|_| shard.is_some_and(|shard| shard != id.shard)) {
            shortcuts.forget(&first.topic);
        }
        Ok(Transaction { client, group: self.group.clone(), id })
    }
}

/// Half messages that wait for their decision. If this is dropped, the broker checks back.
#[must_use = "without a commit or a rollback, the transaction is left to check-back"]
pub struct Transaction {
    /// Over the connection that its messages took.
    client: Client,
    group: Arc<str>,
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
        self.client.decide(self.id, verdict, Decider::Sender, Some(&self.group)).await.map(drop)
    }
}

impl Client {
    pub(super) async fn send(
        &self,
        message: &Message,
        group: Option<&str>,
        within: Option<&Speaker>,
    ) -> Result<Sent, Error> {
        let reply = self.ship(std::slice::from_ref(message), |builder| wire::SendArgs {
            group: group.map(|group| builder.create_string(group)),
            within: within.map(|by| by.build(builder)),
            ..Default::default()
        });
        let reply = reply.await?;
        let sent: wire::Sent<'_> = reply.read()?;
        Ok(Sent { partition: sent.partition(), offset: sent.offset() })
    }

    /// `rest` gives all fields but the messages and the floor.
    fn ship(
        &self,
        messages: &[Message],
        rest: impl FnOnce(&mut wire::Builder) -> wire::SendArgs<'static>,
    ) -> impl Future<Output = Result<Frame, Error>> {
        self.connection.call_with(messages.iter().map(Message::size).sum(), move |builder, floor| {
            let messages: SmallVec<_, 4> = messages.iter().map(|message| message.build(builder)).collect();
            let args = wire::SendArgs { floor, messages: Some(builder.create_vector(&messages)), ..rest(builder) };
            wire::Send::create(builder, &args)
        })
    }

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
