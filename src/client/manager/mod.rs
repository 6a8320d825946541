//! The transaction manager: which calls a producer may make, and what each failure means for it. It does no I/O.
//!
//! A step that needs the broker has a `start_` and a `finish_`, and the caller makes the request in between. If the
//! second never comes, or brings no answer, the same step can be started again, and no other.

#[cfg(test)]
mod tests;

use std::sync::Arc;

use super::{Error, ErrorCode};
use crate::model::{Outcome, ProducerEpoch};

/// Where a [`super::TransactionalProducer`] stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ProducerState {
    Uninitialized,
    Initializing,
    Ready,
    InTransaction,
    /// Also after a commit whose outcome is unknown, when only `commit` may be called.
    Committing,
    /// Also after an abort whose outcome is unknown, when only `abort` may be called.
    Aborting,
    /// The transaction cannot commit. After `abort` the producer goes on.
    AbortableError,
    /// There is no way out.
    FatalError,
}

use ProducerState::*;

impl ProducerState {
    /// All legal transitions. They are those of Kafka's producer, which also passes through `Initializing` to raise its
    /// epoch. Here the end of a transaction does that.
    fn may_follow(self, earlier: Self) -> bool {
        match self {
            Uninitialized => matches!(earlier, Ready | AbortableError),
            Initializing => matches!(earlier, Uninitialized | Committing | Aborting),
            Ready => matches!(earlier, Initializing | Committing | Aborting),
            InTransaction => earlier == Ready,
            Committing => earlier == InTransaction,
            Aborting => matches!(earlier, InTransaction | AbortableError),
            AbortableError => matches!(earlier, Initializing | InTransaction | Committing | AbortableError),
            FatalError => true,
        }
    }
}

/// Names a transaction to the broker.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Speaker {
    pub id: Arc<str>,
    pub producer: ProducerEpoch,
}

/// Counts a producer's transactions, so that a write that outlives its own cannot spoil the next.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Round(u64);

/// What the end of a transaction needs next.
#[derive(Debug, PartialEq, Eq)]
pub(super) enum Ending {
    /// To be started again when a write has finished.
    Wait,
    Ask(Speaker),
    /// Nothing was written, so the broker knows of no transaction.
    Done,
}

pub(super) struct Manager {
    /// Without one it is idempotent only.
    id: Option<Arc<str>>,
    state: ProducerState,
    producer: ProducerEpoch,
    round: Round,
    has_written: bool,
    writes_under_way: usize,
    /// Of the error state that it is in.
    cause: Option<Arc<Error>>,
}

impl Manager {
    /// An idempotent one is ready for good: its connection numbers the sends, and a failed one spoils no other.
    pub const fn new(id: Option<Arc<str>>) -> Self {
        Self {
            state: if id.is_some() { Uninitialized } else { Ready },
            id,
            producer: ProducerEpoch::NONE,
            round: Round(0),
            has_written: false,
            writes_under_way: 0,
            cause: None,
        }
    }

    pub fn state(&self) -> ProducerState {
        self.state
    }

    /// Returns the transactional id.
    pub fn start_init(&mut self) -> Result<Arc<str>, Error> {
        let id = self.id.clone().filter(|_| matches!(self.state, Uninitialized | Initializing));
        let id = id.ok_or_else(|| self.refusal("init"))?;
        self.start("init", Initializing).map(|()| id)
    }

    pub fn finish_init(&mut self, reply: Result<ProducerEpoch, Error>) -> Result<(), Error> {
        let result = self.finish(reply);
        if self.state == Initializing {
            // There is no transaction to abort.
            self.enter(AbortableError);
            self.enter(Uninitialized);
        }
        result
    }

    pub fn begin(&mut self) -> Result<(), Error> {
        if self.id.is_none() || !InTransaction.may_follow(self.state) {
            return Err(self.refusal("begin"));
        }
        self.enter(InTransaction);
        (self.round.0, self.has_written, self.writes_under_way) = (self.round.0 + 1, false, 0);
        Ok(())
    }

    /// Whether a write may go out now, and in which transaction if in any.
    #[inline]
    pub fn admit(&self) -> Result<Option<Speaker>, Error> {
        match self.id.is_none() || self.state == InTransaction {
            true => Ok(self.speaker()),
            false => Err(self.refusal("send")),
        }
    }

    /// For a message or offsets in a transaction. [`Self::finish_write`] must follow, also if the write is given up.
    pub fn start_write(&mut self) -> Result<(Round, Speaker), Error> {
        let speaker = self.admit()?.ok_or_else(|| self.refusal("send"))?;
        (self.has_written, self.writes_under_way) = (true, self.writes_under_way + 1);
        Ok((self.round, speaker))
    }

    pub fn finish_write<T>(&mut self, round: Round, result: Result<T, Error>) -> Result<T, Error> {
        if round != self.round || !matches!(self.state, InTransaction | Committing | AbortableError) {
            return result;
        }
        self.writes_under_way -= 1;
        // Even `Fenced` is abortable here: the transaction may only have timed out, which the abort will show.
        result.map_err(|cause| match cause.code() {
            Some(ErrorCode::UnknownProducer) => self.fail(FatalError, cause),
            _ => self.fail(AbortableError, cause),
        })
    }

    /// For a commit that has been told to wait, and will wait no longer.
    pub fn give_up_writes(&mut self) -> Error {
        match self.state {
            Committing => self.fail(AbortableError, Error::UnfinishedSend),
            _ => self.refusal("commit"),
        }
    }

    /// An abort waits for no write: the next epoch makes the broker refuse those that come late.
    pub fn start_end(&mut self, outcome: Outcome) -> Result<Ending, Error> {
        match outcome {
            Outcome::Committed => self.start("commit", Committing)?,
            Outcome::RolledBack => self.start("abort", Aborting)?,
        }
        if self.state == Committing && self.writes_under_way > 0 {
            return Ok(Ending::Wait);
        }
        match self.speaker().filter(|_| self.has_written) {
            Some(speaker) => Ok(Ending::Ask(speaker)),
            None => self.finish(Ok(self.producer)).map(|()| Ending::Done),
        }
    }

    pub fn finish_end(&mut self, reply: Result<ProducerEpoch, Error>) -> Result<(), Error> {
        self.finish(reply)
    }

    /// How to end what is open, so that nothing is left for the timeout.
    pub fn outcome_at_shutdown(&self) -> Option<Outcome> {
        match self.state {
            Committing => Some(Outcome::Committed),
            state => (state == Aborting || Aborting.may_follow(state)).then_some(Outcome::RolledBack),
        }
    }

    fn speaker(&self) -> Option<Speaker> {
        Some(Speaker { id: self.id.clone()?, producer: self.producer })
    }

    /// Enters the state of a step, or repeats that step.
    fn start(&mut self, call: &'static str, state: ProducerState) -> Result<(), Error> {
        match self.state == state {
            true => {}
            false if state.may_follow(self.state) => self.enter(state),
            false => return Err(self.refusal(call)),
        }
        Ok(())
    }

    /// Takes the coordinator's reply.
    fn finish(&mut self, reply: Result<ProducerEpoch, Error>) -> Result<(), Error> {
        match reply {
            Ok(producer) => {
                self.enter(Ready);
                (self.producer, self.cause) = (producer, None);
                Ok(())
            }
            Err(
                cause @ (Error::Unknown { .. } | Error::Refused { code: ErrorCode::TryAgain | ErrorCode::Full, .. }),
            ) => Err(cause),
            Err(cause) => Err(self.fail(FatalError, cause)),
        }
    }

    /// The first cause is kept, since the later ones may only follow from it.
    fn fail(&mut self, state: ProducerState, cause: Error) -> Error {
        let cause = Arc::new(cause);
        if self.state != state {
            self.cause = Some(cause.clone());
        }
        self.enter(state);
        if state == FatalError { Error::Fatal(cause) } else { Error::Abortable(cause) }
    }

    fn refusal(&self, call: &'static str) -> Error {
        match (self.state, self.cause.clone()) {
            (AbortableError, Some(cause)) => Error::Abortable(cause),
            (FatalError, Some(cause)) => Error::Fatal(cause),
            (state, _) => Error::IllegalCall { call, state },
        }
    }

    fn enter(&mut self, state: ProducerState) {
        assert!(state.may_follow(self.state), "{state:?} cannot follow {:?}", self.state);
        self.state = state;
    }
}
