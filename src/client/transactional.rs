//! Transactions of Kafka's kind: the requests that the manager asks for.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use flatbuffers::WIPOffset;
use tokio::sync::Notify;
use tokio::time::{Instant, timeout_at};

use super::connection::Frame;
use super::manager::{Ending, Manager, Round, Speaker};
use super::message::millis;
use super::{Client, Consumer, Error, Message, ProducerState, Sent};
use crate::model::{Outcome, ProducerEpoch};
use crate::wire::{self, Builder};

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(60);

/// Runs one transaction after another under a transactional id, as Kafka's producer does. Messages get their offsets as
/// they are sent, and readers of their partitions wait until the transaction has ended.
///
/// After [`Error::Abortable`], call [`Self::abort`] and go on. After [`Error::Fatal`], drop it. After any other error of
/// `init`, `commit` or `abort`, or if its future was dropped, repeat that call.
pub struct TransactionalProducer {
    shared: Arc<Shared>,
    timeout: Duration,
}

struct Shared {
    client: Client,
    manager: Mutex<Manager>,
    write_finished: Notify,
}

impl Shared {
    fn manager(&self) -> MutexGuard<'_, Manager> {
        self.manager.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl TransactionalProducer {
    pub(super) fn new(client: Client, id: &str) -> Self {
        let manager = Mutex::new(Manager::new(Some(id.into())));
        Self { shared: Arc::new(Shared { client, manager, write_finished: Notify::new() }), timeout: DEFAULT_TIMEOUT }
    }

    /// Sets how long after its first write the broker aborts a transaction, in place of a minute. `init` passes it on.
    pub fn with_timeout(mut self, timeout: Duration) -> Self {
        self.timeout = timeout;
        self
    }

    pub fn state(&self) -> ProducerState {
        self.shared.manager().state()
    }

    /// Fences the earlier producers of this id, and aborts the transaction that they left open.
    pub async fn init(&mut self) -> Result<(), Error> {
        let id = self.shared.manager().start_init()?;
        let reply = self.shared.client.connection.call(|builder| {
            let (transactional_id, timeout_ms) = (Some(builder.create_string(&id)), millis(self.timeout));
            wire::InitProducer::create(builder, &wire::InitProducerArgs { transactional_id, timeout_ms })
        });
        let reply = next_epoch(reply.await);
        self.shared.manager().finish_init(reply)
    }

    /// The broker hears of the transaction with its first write.
    pub fn begin(&mut self) -> Result<(), Error> {
        self.shared.manager().begin()
    }

    /// The message is a part of the transaction from this call on, and goes out when the future is first polled. Any
    /// number may be under way, in any tasks. If one fails or is dropped, the transaction cannot commit.
    pub fn send(&self, message: Message) -> impl Future<Output = Result<Sent, Error>> + Send + use<> {
        let started = self.start_write();
        async move {
            let (write, by) = started?;
            let sent = write.shared.client.send(&message, None, Some(&by)).await;
            write.finish(sent)
        }
    }

    /// Makes the consumer's offsets, up to the last message that it returned, a part of the transaction. It must be
    /// [transactional](super::ConsumerBuilder::transactional). This fails as abortable if it has lost a partition from
    /// which it had returned a message since the last time.
    pub async fn send_offsets(&self, consumer: &mut Consumer) -> Result<(), Error> {
        let (write, by) = self.start_write()?;
        write.finish(consumer.send_offsets(&by).await)
    }

    /// Waits for the sends that are under way, and returns when all that the transaction wrote can be read.
    pub async fn commit(&mut self) -> Result<(), Error> {
        self.end(Outcome::Committed).await
    }

    /// A consumer that has returned messages for this transaction needs [`Consumer::rewind`] too.
    pub async fn abort(&mut self) -> Result<(), Error> {
        self.end(Outcome::RolledBack).await
    }

    /// Aborts an open transaction, or repeats a commit that has no known outcome. A producer that is only dropped aborts
    /// in the background, if the runtime lasts that long.
    pub async fn close(mut self) -> Result<(), Error> {
        let outcome = self.shared.manager().outcome_at_shutdown();
        match outcome {
            Some(outcome) => self.end(outcome).await,
            None => Ok(()),
        }
    }

    fn start_write(&self) -> Result<(Write, Speaker), Error> {
        let (round, by) = self.shared.manager().start_write()?;
        Ok((Write { shared: self.shared.clone(), round: Some(round) }, by))
    }

    async fn end(&mut self, outcome: Outcome) -> Result<(), Error> {
        let shared = &*self.shared;
        // A send that nobody polls would keep a commit waiting for ever.
        let deadline = Instant::now() + shared.client.connection.shared.timeout;
        loop {
            let ending = shared.manager().start_end(outcome)?;
            match ending {
                Ending::Done => return Ok(()),
                Ending::Ask(by) => {
                    let reply = shared.client.end_transaction(&by, outcome).await;
                    return shared.manager().finish_end(reply);
                }
                Ending::Wait if Instant::now() >= deadline => return Err(shared.manager().give_up_writes()),
                Ending::Wait => drop(timeout_at(deadline, shared.write_finished.notified()).await),
            }
        }
    }
}

impl Drop for TransactionalProducer {
    fn drop(&mut self) {
        let ending = self.shared.manager().start_end(Outcome::RolledBack);
        if let (Ok(Ending::Ask(by)), Ok(runtime)) = (ending, tokio::runtime::Handle::try_current()) {
            let client = self.shared.client.clone();
            runtime.spawn(async move { drop(client.end_transaction(&by, Outcome::RolledBack).await) });
        }
    }
}

/// A write that the manager counts as under way.
struct Write {
    shared: Arc<Shared>,
    /// None once it has finished.
    round: Option<Round>,
}

impl Write {
    fn finish<T>(mut self, result: Result<T, Error>) -> Result<T, Error> {
        self.report(result)
    }

    fn report<T>(&mut self, result: Result<T, Error>) -> Result<T, Error> {
        let Some(round) = self.round.take() else { return result };
        let result = self.shared.manager().finish_write(round, result);
        self.shared.write_finished.notify_one();
        result
    }
}

impl Drop for Write {
    fn drop(&mut self) {
        self.report::<()>(Err(Error::UnfinishedSend)).ok();
    }
}

impl Speaker {
    pub(super) fn build(&self, builder: &mut Builder) -> WIPOffset<wire::Speaker<'static>> {
        let transactional_id = Some(builder.create_string(&self.id));
        wire::Speaker::create(builder, &wire::SpeakerArgs { transactional_id, producer: Some(&self.producer.into()) })
    }
}

impl Client {
    async fn end_transaction(&self, by: &Speaker, outcome: Outcome) -> Result<ProducerEpoch, Error> {
        let reply = self.connection.call(|builder| {
            let (by, commit) = (Some(by.build(builder)), outcome == Outcome::Committed);
            wire::EndTransaction::create(builder, &wire::EndTransactionArgs { by, commit })
        });
        next_epoch(reply.await)
    }
}

fn next_epoch(reply: Result<Frame, Error>) -> Result<ProducerEpoch, Error> {
    Ok(reply?.read::<wire::NextEpoch<'_>>()?.producer().into())
}
