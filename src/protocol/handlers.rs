//! The handlers of a connection's requests that take several steps.

use std::rc::Rc;

use super::tasks::Tasks;
use crate::broker::Client;
use crate::model::Refusal;

/// What any handler counts for.
const LEAST_BYTES: usize = 2048;

/// `R` says where an answer `A` goes.
pub struct Handlers<R, A> {
    tasks: Tasks<(R, usize, Result<A, Refusal>)>,
    bytes: usize,
}

impl<R, A> Default for Handlers<R, A> {
    fn default() -> Self {
        Self { tasks: Tasks::default(), bytes: 0 }
    }
}

impl<R: 'static, A: 'static> Handlers<R, A> {
    /// It holds about that many bytes, and first runs in [`Self::next_done`].
    pub fn start(
        &mut self,
        client: Rc<Client>,
        request: R,
        bytes: usize,
        handler: impl AsyncFnOnce(&Client) -> Result<A, Refusal> + 'static,
    ) {
        let bytes = bytes.max(LEAST_BYTES);
        self.bytes += bytes;
        self.tasks.spawner().spawn(async move { (request, bytes, handler(&client).await) });
    }

    /// None when all that are left have to wait.
    pub fn next_done(&mut self) -> Option<(R, Result<A, Refusal>)> {
        let (request, bytes, answer) = self.tasks.next_done()?;
        self.bytes -= bytes;
        Some((request, answer))
    }

    /// Of those that are under way.
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn is_empty(&self) -> bool {
        self.bytes == 0
    }
}
