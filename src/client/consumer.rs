//! Reading topics, alone or as a member of a group.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use tokio::sync::mpsc;
use tokio::time::{Instant, timeout_at};

use super::assignment::{Assignment, Settings};
use super::connection::{Frame, Push};
use super::manager::Speaker;
use super::{Client, Error, ErrorCode, Position, Received};
use crate::wire::{self, Kind};

const COMMIT_EVERY: Duration = Duration::from_secs(1);

#[must_use = "it reads nothing until `subscribe`"]
pub struct ConsumerBuilder {
    client: Client,
    settings: Settings,
}

impl ConsumerBuilder {
    pub(super) fn new(client: Client, topics: Vec<Arc<str>>) -> Self {
        let settings = Settings {
            topics,
            group: None,
            tags: None,
            sql: None,
            start: Position::Beginning,
            is_transactional: false,
        };
        Self { client, settings }
    }

    /// The members of a group share the partitions, and the broker keeps the group's offsets.
    pub fn group(mut self, group: impl Into<String>) -> Self {
        self.settings.group = Some(group.into());
        self
    }

    /// Only messages with one of these tags, joined by `||`.
    pub fn tags(mut self, tags: impl Into<String>) -> Self {
        self.settings.tags = Some(tags.into());
        self
    }

    /// Only messages whose properties meet this SQL92 condition, in place of [`Self::tags`].
    pub fn sql(mut self, condition: impl Into<String>) -> Self {
        self.settings.sql = Some(condition.into());
        self
    }

    /// Where to start in a partition for which the group has no offset. By default, at the beginning.
    pub fn start_at(mut self, position: Position) -> Self {
        self.settings.start = position;
        self
    }

    /// Turns the consumer's own commits off. It needs a group, whose offsets then move only by
    /// [`send_offsets`](super::TransactionalProducer::send_offsets).
    pub fn transactional(mut self) -> Self {
        self.settings.is_transactional = true;
        self
    }

    /// A consumer has a connection of its own, so that a slow one holds up nobody. It creates missing topics.
    pub async fn subscribe(self) -> Result<Consumer, Error> {
        if self.settings.is_transactional && self.settings.group.is_none() {
            return Err(Error::bad_request("a transactional consumer needs a group"));
        }
        let client = self.client.connect_another().await?;
        let pushes = client.connection.listen();
        let mut assignment = Assignment::new(client, self.settings);
        assignment.rebalance().await?;
        Ok(Consumer {
            assignment: Some(assignment),
            rebalancing: None,
            pushes,
            ready: VecDeque::new(),
            commit_at: Instant::now() + COMMIT_EVERY,
        })
    }
}

/// Each message comes at least once. Asking for the next one says that those before it are done with: from then on
/// their offsets may be committed, and their partitions handed to another member. Both happen only inside
/// [`Self::recv`], so call it often. If one of its topics is deleted, a consumer fails for good.
pub struct Consumer {
    /// None while `rebalancing` has it. That is kept here, so that a `recv` that is dropped does not start it anew.
    assignment: Option<Assignment>,
    rebalancing: Option<BoxFuture<'static, (Assignment, Result<(), Error>)>>,
    pushes: mpsc::UnboundedReceiver<Push>,
    /// Of one delivery, with its subscription and the offset to go on from after each.
    ready: VecDeque<(u64, u64, Received)>,
    commit_at: Instant,
}

impl Consumer {
    /// Waits for the next message. Dropping this future loses none.
    pub async fn recv(&mut self) -> Result<Received, Error> {
        Ok(self.next(false).await?.expect("it was to wait"))
    }

    /// Like [`Self::recv`], but returns None once each of this consumer's partitions has been read up to where it
    /// ended when the consumer took it.
    pub async fn recv_until_end(&mut self) -> Result<Option<Received>, Error> {
        self.next(true).await
    }

    /// How many messages can be had without waiting, and without anything being committed.
    pub fn ready(&self) -> usize {
        self.ready.len()
    }

    /// Makes the group's offsets durable, up to the last message that was returned. A transactional consumer refuses.
    pub async fn commit(&mut self) -> Result<(), Error> {
        self.commit_own().await?;
        if self.assignment().is_transactional() {
            return Err(Error::bad_request("a transactional consumer commits its offsets only in a transaction"));
        }
        Ok(())
    }

    /// Goes back to the group's committed offsets. A transactional consumer needs this after each abort, or it would
    /// pass over the messages of that transaction.
    pub fn rewind(&mut self) {
        self.ready.clear();
        let Some(rebalancing) = self.rebalancing.take() else { return self.assignment().rewind() };
        self.rebalancing = Some(Box::pin(async move {
            let (mut assignment, _) = rebalancing.await;
            assignment.rewind();
            rebalanced(assignment).await
        }));
    }

    pub(super) async fn send_offsets(&mut self, within: &Speaker) -> Result<(), Error> {
        self.rebalance().await?;
        self.assignment().send_offsets(within).await
    }

    async fn commit_own(&mut self) -> Result<(), Error> {
        self.rebalance().await?;
        match self.assignment().commit().await {
            // The connection was lost. Whatever it gets back, it commits then.
            Err(error) if error.code() == Some(ErrorCode::NotMember) => {
                self.ready.clear();
                self.assignment().reconnected();
                self.rebalance().await
            }
            result => result,
        }
    }

    /// Commits, unless it is transactional, and leaves the group. A consumer that is only dropped leaves too, and what it
    /// read in its last second comes again.
    pub async fn close(mut self) -> Result<(), Error> {
        self.commit_own().await?;
        self.assignment().leave().await
    }

    async fn next(&mut self, until_end: bool) -> Result<Option<Received>, Error> {
        loop {
            if let Some((subscription, next_offset, received)) = self.ready.pop_front() {
                self.assignment().advance(subscription, next_offset);
                return Ok(Some(received));
            }
            self.rebalance().await?;
            if until_end && self.assignment().is_at_end() {
                return Ok(None);
            }
            if self.commit_at <= Instant::now() {
                self.commit_at = Instant::now() + COMMIT_EVERY;
                self.commit_own().await?;
            }
            let retry_at = self.assignment().retry_at();
            if retry_at.is_some_and(|retry_at| retry_at <= Instant::now()) {
                self.assignment().unsettle();
                continue;
            }
            let wake_at = retry_at.map_or(self.commit_at, |retry_at| retry_at.min(self.commit_at));
            match timeout_at(wake_at, self.pushes.recv()).await.ok().flatten() {
                Some(Push::Reconnected) => self.assignment().reconnected(),
                Some(Push::Frame(frame)) if frame.kind == Kind::Rebalance => self.assignment().unsettle(),
                Some(Push::Frame(frame)) => self.take_delivery(&frame).inspect_err(|_| {
                    self.ready.clear();
                    self.assignment().lose(frame.id);
                })?,
                None => {}
            }
        }
    }

    /// Does nothing unless something has changed.
    async fn rebalance(&mut self) -> Result<(), Error> {
        if let Some(assignment) = self.assignment.take_if(|assignment| !assignment.is_settled()) {
            self.rebalancing = Some(Box::pin(rebalanced(assignment)));
        }
        let Some(rebalancing) = &mut self.rebalancing else { return Ok(()) };
        let (assignment, result) = rebalancing.await;
        (self.assignment, self.rebalancing) = (Some(assignment), None);
        result
    }

    fn assignment(&mut self) -> &mut Assignment {
        self.assignment.as_mut().expect("no message is ready during a rebalance, and all else waits for it")
    }

    fn take_delivery(&mut self, frame: &Frame) -> Result<(), Error> {
        // It may be for a partition that has been handed over since.
        let Some((topic, partition)) = self.assignment().partition_of(frame.id) else { return Ok(()) };
        let delivery: wire::Delivery<'_> = frame.read()?;
        for message in delivery.messages() {
            let received = Received::read(&message, &frame.bytes, topic.clone(), partition)?;
            self.ready.push_back((frame.id, received.offset.saturating_add(1), received));
        }
        match self.ready.back_mut() {
            Some((_, next_offset, _)) => *next_offset = delivery.next_offset(),
            None => self.assignment().advance(frame.id, delivery.next_offset()),
        }
        self.assignment().return_credit(frame.id, frame.bytes.len());
        Ok(())
    }
}

async fn rebalanced(mut assignment: Assignment) -> (Assignment, Result<(), Error>) {
    let result = assignment.rebalance().await;
    (assignment, result)
}
