//! Answering the broker's checks.

use std::sync::Arc;
use std::time::SystemTime;

use flatbuffers::WIPOffset;
use tokio::sync::mpsc;
use tokio::task::{JoinHandle, JoinSet};

use super::connection::{Frame, Push};
use super::message::time;
use super::{Error, Message, Producer};
use crate::model::{Decider, TxnId, Verdict};
use crate::wire::{self, Builder, Kind};

/// Each is likely to need a database connection.
const CHECKS_AT_ONCE: usize = 16;

/// The question whether a transaction's local part committed.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Check {
    pub id: TxnId,
    /// Counts from 1, and rises with each answer of [`Verdict::Unknown`].
    pub attempt: u32,
    pub sent_at: SystemTime,
    pub messages: Vec<Message>,
}

/// Checks are answered for as long as this is kept.
#[must_use = "dropping it stops the checker"]
pub struct Checker {
    producer: Producer,
    task: JoinHandle<()>,
}

impl Drop for Checker {
    fn drop(&mut self) {
        let (producer, connection) = (&self.producer, &self.producer.client.connection);
        self.task.abort();
        connection.post(|builder| producer.offer(builder, true));
        connection.shared.requests().checker_groups.remove(&producer.group);
    }
}

impl Producer {
    /// Has `answer` asked about this group's transactions that got no decision, up to 16 at once, in tasks of their
    /// own. One that panics leaves its check unanswered, to be asked again. A client has one checker for a group.
    pub async fn check_with<F, A>(&self, answer: F) -> Result<Checker, Error>
    where
        F: Fn(Check) -> A + Send + Sync + 'static,
        A: Future<Output = Verdict> + Send + 'static,
    {
        if !self.client.connection.shared.requests().checker_groups.insert(self.group.clone()) {
            return Err(Error::bad_request(format!("this client has a checker for {}", self.group)));
        }
        let task = tokio::spawn(self.clone().answer_checks(self.client.connection.listen(), Arc::new(answer)));
        let checker = Checker { producer: self.clone(), task };
        self.client.connection.call(|builder| self.offer(builder, false)).await?.done()?;
        Ok(checker)
    }

    async fn answer_checks<F, A>(self, mut pushes: mpsc::UnboundedReceiver<Push>, answer: Arc<F>)
    where
        F: Fn(Check) -> A + Send + Sync + 'static,
        A: Future<Output = Verdict> + Send + 'static,
    {
        let (mut answering, mut replying) = (JoinSet::new(), JoinSet::new());
        loop {
            // A request that is lost here costs nothing: the broker asks again, and a reconnection offers again.
            tokio::select! {
                Some(_) = replying.join_next() => {}
                Some(answered) = answering.join_next() => if let Ok((id, verdict)) = answered {
                    let producer = self.clone();
                    replying.spawn(async move { drop(producer.client.decide(id, verdict, Decider::Checker, Some(&producer.group)).await) });
                },
                Some(push) = pushes.recv(), if answering.len() < CHECKS_AT_ONCE => match push {
                    Push::Reconnected => self.client.connection.post(|builder| self.offer(builder, false)),
                    Push::Frame(frame) => if let Some(check) = self.own_check(&frame) {
                        let answer = answer.clone();
                        answering.spawn(async move { (check.id, answer(check).await) });
                    },
                },
            }
        }
    }

    fn own_check(&self, frame: &Frame) -> Option<Check> {
        let check: wire::Check<'_> = Some(frame).filter(|frame| frame.kind == Kind::Check)?.read().ok()?;
        let id = check.txn().try_into().ok().filter(|_| *check.group() == *self.group)?;
        let messages = Message::read_all(check.messages(), &frame.bytes);
        Some(Check { id, attempt: check.attempt(), sent_at: time(check.sent_at()), messages })
    }

    fn offer(&self, builder: &mut Builder, stop: bool) -> WIPOffset<wire::OfferChecks<'static>> {
        let group = Some(builder.create_string(&self.group));
        wire::OfferChecks::create(builder, &wire::OfferChecksArgs { group, stop })
    }
}
