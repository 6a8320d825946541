//! A value whose changes tasks of one thread wait for. tokio's wakes them in a random order, which no seed would replay.

use std::cell::{Cell, Ref, RefCell};
use std::future::poll_fn;
use std::rc::Rc;
use std::task::{Poll, Waker};

use openraft::async_runtime::watch::{self, RecvError, SendError, WatchReceiver, WatchSender};
use slab::Slab;

pub(super) struct Watch;

struct Shared<T> {
    value: RefCell<T>,
    version: Cell<u64>,
    senders: Cell<usize>,
    /// One for each receiver.
    wakers: RefCell<Slab<Option<Waker>>>,
}

impl<T> Shared<T> {
    fn wake_all(&self) {
        self.wakers.borrow_mut().iter_mut().filter_map(|(_, waker)| waker.take()).for_each(Waker::wake);
    }

    fn subscribe(self: &Rc<Self>, seen: u64) -> Receiver<T> {
        Receiver { shared: self.clone(), key: self.wakers.borrow_mut().insert(None), seen }
    }
}

pub(super) struct Sender<T>(Rc<Shared<T>>);

pub(super) struct Receiver<T> {
    shared: Rc<Shared<T>>,
    key: usize,
    seen: u64,
}

impl watch::Watch for Watch {
    type Sender<T> = Sender<T>;
    type Receiver<T> = Receiver<T>;
    type Ref<'a, T: 'a> = Ref<'a, T>;

    fn channel<T>(value: T) -> (Sender<T>, Receiver<T>) {
        let sender = Sender::new(value);
        let receiver = sender.subscribe();
        (sender, receiver)
    }
}

impl<T> Sender<T> {
    pub fn new(value: T) -> Self {
        let (version, wakers) = Default::default();
        Self(Rc::new(Shared { value: RefCell::new(value), version, senders: Cell::new(1), wakers }))
    }

    fn announce(&self) {
        self.0.version.update(|version| version + 1);
        self.0.wake_all();
    }
}

impl<T> WatchSender<Watch, T> for Sender<T> {
    fn send(&self, value: T) -> Result<(), SendError<T>> {
        if self.0.wakers.borrow().is_empty() {
            return Err(SendError(value));
        }
        self.0.value.replace(value);
        self.announce();
        Ok(())
    }

    fn send_if_modified<F: FnOnce(&mut T) -> bool>(&self, modify: F) -> bool {
        let is_modified = modify(&mut self.0.value.borrow_mut());
        is_modified.then(|| self.announce()).is_some()
    }

    fn borrow_watched(&self) -> Ref<'_, T> {
        self.0.value.borrow()
    }

    fn subscribe(&self) -> Receiver<T> {
        self.0.subscribe(self.0.version.get())
    }
}

impl<T> WatchReceiver<Watch, T> for Receiver<T> {
    async fn changed(&mut self) -> Result<(), RecvError> {
        let Self { shared, key, seen } = self;
        poll_fn(|cx| {
            if std::mem::replace(seen, shared.version.get()) != *seen {
                return Poll::Ready(Ok(()));
            }
            shared.wakers.borrow_mut()[*key] = Some(cx.waker().clone());
            if shared.senders.get() == 0 { Poll::Ready(Err(RecvError(()))) } else { Poll::Pending }
        })
        .await
    }

    fn borrow_watched(&self) -> Ref<'_, T> {
        self.shared.value.borrow()
    }

    fn borrow_and_update(&mut self) -> Ref<'_, T> {
        self.seen = self.shared.version.get();
        self.shared.value.borrow()
    }
}

impl<T> Clone for Sender<T> {
    fn clone(&self) -> Self {
        self.0.senders.update(|count| count + 1);
        Self(self.0.clone())
    }
}

impl<T> Drop for Sender<T> {
    fn drop(&mut self) {
        if self.0.senders.replace(self.0.senders.get() - 1) == 1 {
            self.0.wake_all();
        }
    }
}

impl<T> Clone for Receiver<T> {
    fn clone(&self) -> Self {
        self.shared.subscribe(self.seen)
    }
}

impl<T> Drop for Receiver<T> {
    fn drop(&mut self) {
        self.shared.wakers.borrow_mut().remove(self.key);
    }
}
