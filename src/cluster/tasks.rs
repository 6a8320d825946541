//! The tasks of openraft and of this module. They run only while their owner polls them, on the time that it gives, and
//! their timers are on a wheel. Dropping them ends them all.

use std::cell::{Cell, RefCell};
use std::ops::{Add, AddAssign, Sub, SubAssign};
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use futures_channel::oneshot;
use futures_util::future::LocalBoxFuture;
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use openraft_rt_tokio::{TokioMpsc, TokioMutex, TokioOneshot};
use rand::rngs::Xoshiro256PlusPlus as Random;
use rand::{Rng, SeedableRng};

use crate::model::Millis;
use crate::timer::{TimerKey, Wheel};

const NANOS_PER_MILLI: u64 = 1_000_000;

thread_local! {
    /// openraft asks for the time and starts tasks without saying whose.
    static CURRENT: RefCell<Option<Rc<Scene>>> = const { RefCell::new(None) };
}

struct Scene {
    now: Cell<Millis>,
    /// No two are equal, as openraft orders its requests by them.
    last_instant: Cell<u64>,
    wheel: RefCell<Wheel<Waker>>,
    spawned: RefCell<Vec<LocalBoxFuture<'static, ()>>>,
    random: RefCell<Random>,
}

fn with_scene<T>(act: impl FnOnce(&Rc<Scene>) -> T) -> T {
    CURRENT.with_borrow(|scene| act(scene.as_ref().expect("this runs in a task")))
}

pub(super) struct Tasks {
    scene: Rc<Scene>,
    running: FuturesUnordered<LocalBoxFuture<'static, ()>>,
}

impl Tasks {
    pub fn new(seed: u64) -> Self {
        let (now, last_instant, wheel, spawned) = Default::default();
        let random = RefCell::new(Random::seed_from_u64(seed));
        Self { scene: Rc::new(Scene { now, last_instant, wheel, spawned, random }), running: FuturesUnordered::new() }
    }

    /// The owner must poll soon after.
    pub fn spawn(&self, task: impl Future<Output = ()> + 'static) {
        self.scene.spawned.borrow_mut().push(Box::pin(task));
    }

    /// Calls `act` as if from one of the tasks.
    pub fn enter<T>(&self, act: impl FnOnce() -> T) -> T {
        enter(&self.scene, act)
    }

    pub fn time(&self) -> Millis {
        self.scene.now.get()
    }

    pub fn set_time(&self, now: Millis) {
        self.scene.now.update(|known| known.max(now));
    }

    pub fn poll(&mut self, cx: &mut Context<'_>, now: Millis) {
        self.set_time(now);
        let Self { scene, running } = self;
        let mut unlimited = usize::MAX;
        let mut pop_due = || scene.wheel.borrow_mut().pop_due(now, &mut unlimited);
        std::iter::from_fn(&mut pop_due).for_each(Waker::wake);
        enter(scene, || {
            loop {
                running.extend(scene.spawned.borrow_mut().drain(..));
                if running.poll_next_unpin(cx) != Poll::Ready(Some(())) && scene.spawned.borrow().is_empty() {
                    break;
                }
            }
        });
    }

    pub fn deadline(&self) -> Option<Millis> {
        self.scene.wheel.borrow().next_deadline()
    }
}

impl Drop for Tasks {
    fn drop(&mut self) {
        enter(&self.scene, || drop((std::mem::take(&mut self.running), self.scene.spawned.take())));
    }
}

fn enter<T>(scene: &Rc<Scene>, act: impl FnOnce() -> T) -> T {
    let outer = CURRENT.replace(Some(scene.clone()));
    let result = act();
    CURRENT.set(outer);
    result
}

pub(super) fn now() -> Millis {
    with_scene(|scene| scene.now.get())
}

pub(super) fn random() -> u64 {
    with_scene(|scene| scene.random.borrow_mut().next_u64())
}

pub(super) fn spawn(task: impl Future<Output = ()> + 'static) {
    with_scene(|scene| scene.spawned.borrow_mut().push(Box::pin(task)));
}

pub(super) fn sleep(span: Millis) -> Sleep {
    sleep_until(now() + span)
}

fn sleep_until(deadline: Millis) -> Sleep {
    Sleep { scene: with_scene(Rc::clone), deadline, timer: None }
}

/// For what is seldom waited for.
pub(super) async fn until<T>(mut look: impl FnMut() -> Option<T>) -> T {
    loop {
        match look() {
            Some(found) => return found,
            None => sleep(2).await,
        }
    }
}

/// None if the time is up first.
pub(super) async fn within<T>(span: Millis, work: impl Future<Output = T>) -> Option<T> {
    Timeout { work, sleep: sleep(span) }.await.ok()
}

pub(super) struct Sleep {
    scene: Rc<Scene>,
    deadline: Millis,
    timer: Option<(TimerKey, Waker)>,
}

impl Sleep {
    fn cancel(&mut self) {
        self.timer.take().into_iter().for_each(|(timer, _)| self.scene.wheel.borrow_mut().cancel(timer));
    }
}

impl Future for Sleep {
    type Output = ();

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<()> {
        if self.deadline <= self.scene.now.get() {
            return Poll::Ready(());
        }
        if !self.timer.as_ref().is_some_and(|(_, waker)| waker.will_wake(cx.waker())) {
            self.cancel();
            let timer = self.scene.wheel.borrow_mut().set(self.deadline, cx.waker().clone());
            self.timer = Some((timer, cx.waker().clone()));
        }
        Poll::Pending
    }
}

impl Drop for Sleep {
    fn drop(&mut self) {
        self.cancel();
    }
}

/// In nanoseconds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Instant(u64);

impl Instant {
    pub fn millis(self) -> Millis {
        self.0 / NANOS_PER_MILLI
    }
}

impl openraft::Instant for Instant {
    fn now() -> Self {
        with_scene(|scene| {
            scene.last_instant.update(|last| (last + 1).max(scene.now.get() * NANOS_PER_MILLI));
            Self(scene.last_instant.get())
        })
    }

    fn checked_add(&self, span: Duration) -> Option<Self> {
        self.0.checked_add(span.as_nanos().try_into().ok()?).map(Self)
    }

    fn checked_sub(&self, span: Duration) -> Option<Self> {
        self.0.checked_sub(span.as_nanos().try_into().ok()?).map(Self)
    }
}

impl Add<Duration> for Instant {
    type Output = Self;

    fn add(self, span: Duration) -> Self {
        openraft::Instant::checked_add(&self, span).unwrap_or(Self(u64::MAX))
    }
}

impl Sub<Duration> for Instant {
    type Output = Self;

    fn sub(self, span: Duration) -> Self {
        openraft::Instant::checked_sub(&self, span).unwrap_or(Self(0))
    }
}

impl Sub for Instant {
    type Output = Duration;

    fn sub(self, earlier: Self) -> Duration {
        Duration::from_nanos(self.0.saturating_sub(earlier.0))
    }
}

impl AddAssign<Duration> for Instant {
    fn add_assign(&mut self, span: Duration) {
        *self = *self + span;
    }
}

impl SubAssign<Duration> for Instant {
    fn sub_assign(&mut self, span: Duration) {
        *self = *self - span;
    }
}

#[derive(Debug, thiserror::Error)]
#[error("the time is up")]
pub(super) struct TimeIsUp;

pin_project_lite::pin_project! {
    pub(super) struct Timeout<T> {
        #[pin]
        work: T,
        sleep: Sleep,
    }
}

impl<T: Future> Future for Timeout<T> {
    type Output = Result<T::Output, TimeIsUp>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let this = self.project();
        match this.work.poll(cx) {
            Poll::Ready(done) => Poll::Ready(Ok(done)),
            Poll::Pending => this.sleep.poll_unpin(cx).map(|()| Err(TimeIsUp)),
        }
    }
}

/// All this, as openraft wants it.
#[derive(Debug)]
pub(super) struct Runtime;

impl openraft::AsyncRuntime for Runtime {
    type JoinError = oneshot::Canceled;
    type JoinHandle<T: 'static> = oneshot::Receiver<T>;
    type Sleep = Sleep;
    type Instant = Instant;
    type TimeoutError = TimeIsUp;
    type Timeout<R, T: Future<Output = R>> = Timeout<T>;
    type ThreadLocalRng = Random;
    type Mpsc = TokioMpsc;
    type Watch = super::watch::Watch;
    type Oneshot = TokioOneshot;
    type Mutex<T: 'static> = TokioMutex<T>;

    fn spawn<T: Future<Output: 'static> + 'static>(task: T) -> Self::JoinHandle<T::Output> {
        let (sender, receiver) = oneshot::channel();
        spawn(task.map(|output| drop(sender.send(output))));
        receiver
    }

    fn sleep(span: Duration) -> Sleep {
        Self::sleep_until(<Instant as openraft::Instant>::now() + span)
    }

    /// Rounded up, as openraft looks at the time again when it wakes.
    fn sleep_until(deadline: Instant) -> Sleep {
        let has_passed = deadline.0 <= with_scene(|scene| scene.last_instant.get());
        sleep_until(if has_passed { 0 } else { deadline.0.div_ceil(NANOS_PER_MILLI) })
    }

    fn timeout<R, F: Future<Output = R>>(span: Duration, work: F) -> Timeout<F> {
        Timeout { work, sleep: Self::sleep(span) }
    }

    fn timeout_at<R, F: Future<Output = R>>(deadline: Instant, work: F) -> Timeout<F> {
        Timeout { work, sleep: Self::sleep_until(deadline) }
    }

    /// A panic ends the process.
    fn is_panic(_: &Self::JoinError) -> bool {
        false
    }

    fn thread_rng() -> Random {
        Random::seed_from_u64(random())
    }

    fn new(_threads: usize) -> Self {
        Self
    }

    fn block_on<F: Future<Output = T>, T>(&mut self, _: F) -> T {
        unreachable!("a core polls its tasks itself")
    }
}
