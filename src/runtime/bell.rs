use std::cell::Cell;
use std::future::poll_fn;
use std::task::{Poll, Waker};

/// Wakes one task of this thread, once for each time that it listens.
#[derive(Default)]
pub struct Bell {
    has_rung: Cell<bool>,
    waker: Cell<Option<Waker>>,
}

impl Bell {
    pub fn ring(&self) {
        self.has_rung.set(true);
        self.waker.take().into_iter().for_each(Waker::wake);
    }

    pub fn listen(&self, waker: &Waker) {
        let known = self.waker.take().filter(|known| known.will_wake(waker));
        self.waker.set(known.or_else(|| Some(waker.clone())));
    }

    /// Returns at once if it has rung since the last wait.
    pub async fn wait(&self) {
        poll_fn(|cx| {
            self.listen(cx.waker());
            if self.has_rung.take() { Poll::Ready(()) } else { Poll::Pending }
        })
        .await;
    }
}
