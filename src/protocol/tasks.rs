//! A connection's futures. They wait for nothing but the broker's replies, the client's bytes and one another, so the
//! session runs them after each of those, and they need no executor.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll, Wake, Waker};

use futures_util::StreamExt;
use futures_util::future::LocalBoxFuture;
use futures_util::stream::FuturesUnordered;

pub struct Tasks<T> {
    running: FuturesUnordered<LocalBoxFuture<'static, T>>,
    spawner: Spawner<T>,
    is_woken: Arc<Flag>,
    waker: Waker,
}

pub struct Spawner<T>(Rc<RefCell<Vec<LocalBoxFuture<'static, T>>>>);

#[derive(Default)]
struct Flag(AtomicBool);

impl Wake for Flag {
    fn wake(self: Arc<Self>) {
        self.0.store(true, Relaxed);
    }
}

impl<T> Default for Tasks<T> {
    fn default() -> Self {
        let is_woken = Arc::<Flag>::default();
        Self {
            running: FuturesUnordered::new(),
            spawner: Spawner(Rc::default()),
            waker: is_woken.clone().into(),
            is_woken,
        }
    }
}

impl<T> Tasks<T> {
    pub fn spawner(&self) -> &Spawner<T> {
        &self.spawner
    }

    /// None when all that are left have to wait.
    pub fn next_done(&mut self) -> Option<T> {
        loop {
            self.running.extend(self.spawner.0.borrow_mut().drain(..));
            if self.running.is_empty() {
                return None;
            }
            self.is_woken.0.store(false, Relaxed);
            match self.running.poll_next_unpin(&mut Context::from_waker(&self.waker)) {
                Poll::Ready(done) => return done,
                Poll::Pending if self.is_woken.0.load(Relaxed) || !self.spawner.0.borrow().is_empty() => {}
                Poll::Pending => return None,
            }
        }
    }
}

/// A future that has not been started may hold a spawner, and would keep itself alive.
impl<T> Drop for Tasks<T> {
    fn drop(&mut self) {
        self.running.clear();
        drop(self.spawner.0.take());
    }
}

impl<T> Spawner<T> {
    pub fn spawn(&self, task: impl Future<Output = T> + 'static) {
        self.0.borrow_mut().push(Box::pin(task));
    }
}

impl<T> Clone for Spawner<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}
