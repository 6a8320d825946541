//! The senders, their pacing, and the consumer.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use bytes::BytesMut;
use hdrhistogram::Histogram;
use indicatif::{ProgressBar, ProgressStyle};
use rustix::time::{
    Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, Timespec, timerfd_create, timerfd_settime,
};
use tokio::io::unix::AsyncFd;
use tokio::sync::Semaphore;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use super::Bench;
use super::tally::{Faults, Plan, Stamp, Tally};
use crate::client::{Client, Consumer, Error, Message, Position, Producer, TopicInfo, Verdict};

const CHECK_AFTER: Duration = Duration::from_millis(100);
/// At higher rates, sends go in bursts.
const FINEST_PACE: Duration = Duration::from_micros(100);
/// A message is lost if it has not come when nothing has for this long.
const PATIENCE: Duration = Duration::from_secs(10);
/// Long enough for a duplicate that is on its way.
const QUIET: Duration = Duration::from_millis(200);

pub(super) struct Report {
    pub measured: Duration,
    /// Microseconds, of the transactions that got so far in the measured time.
    pub delivery: Histogram<u64>,
    pub commit: Histogram<u64>,
    pub begun: u64,
    pub rolled_back: u64,
    pub checked: u64,
    pub faults: Faults,
}

struct Load {
    plan: Plan,
    rate: Option<u64>,
    partitions: u32,
    model: Message,
    began: Instant,
    /// Permits to begin a transaction, at a fixed rate.
    due: Semaphore,
    is_sending: AtomicBool,
    is_measuring: AtomicBool,
    begun: AtomicU64,
    rolled_back: AtomicU64,
    checked: AtomicU64,
    commit: Mutex<Histogram<u64>>,
}

fn histogram() -> Histogram<u64> {
    Histogram::new(3).expect("three digits are allowed")
}

pub(super) async fn run(
    bench: &Bench,
    client: &Client,
    topic: &TopicInfo,
    group: &str,
    interrupted: impl Future<Output = ()>,
) -> anyhow::Result<Report> {
    let plan = Plan {
        run: getrandom::u64()?,
        messages: bench.messages,
        rollback_percent: bench.rollbacks,
        check_back_percent: bench.check_backs,
    };
    let consumer = client.consumer([&topic.name]).start_at(Position::End).subscribe().await?;
    let (mut producers, mut checkers) = (Vec::new(), Vec::new());
    for _ in 0..bench.connections {
        let producer = client.connect_another().await?.producer(group);
        let checker = producer.check_with(move |check| {
            let stamp = plan.read(&check.messages[0].body);
            std::future::ready(if stamp.is_some_and(|stamp| !plan.rolls_back(stamp.number / plan.messages)) {
                Verdict::Commit
            } else {
                Verdict::Rollback
            })
        });
        checkers.push(checker.await?);
        producers.push(producer);
    }
    let mut body = vec![0; bench.size];
    getrandom::fill(&mut body)?;
    let (is_measuring, begun, rolled_back, checked) = Default::default();
    let load = Arc::new(Load {
        plan,
        rate: bench.rate,
        partitions: topic.partitions,
        model: Message::new(&*topic.name, body),
        began: Instant::now(),
        due: Semaphore::new(0),
        is_sending: AtomicBool::new(true),
        is_measuring,
        begun,
        rolled_back,
        checked,
        commit: Mutex::new(histogram()),
    });

    let mut senders = JoinSet::new();
    for producer in producers.iter().flat_map(|producer| std::iter::repeat_n(producer, bench.in_flight as usize)) {
        senders.spawn(load.clone().send(producer.clone()));
    }
    if let Some(rate) = bench.rate {
        senders.spawn(load.clone().pace(rate));
    }
    let has_sent = Arc::new(AtomicBool::new(false));
    let mut receiver = tokio::spawn(load.clone().receive(consumer, has_sent.clone()));

    let mut measured = Duration::ZERO;
    let outcome = tokio::select! {
        () = load.keep_time(bench, &mut measured) => Ok(()),
        () = interrupted => Ok(()),
        // Neither ends by itself, except with an error.
        Some(ended) = senders.join_next() => ended.unwrap_or_else(|panic| Err(panic.into())),
        ended = &mut receiver => ended.map_err(anyhow::Error::from).and_then(|ended| Ok(ended.map(drop)?)),
    };
    load.is_measuring.store(false, Relaxed);
    load.is_sending.store(false, Relaxed);
    load.due.close();
    outcome?;
    while let Some(ended) = senders.join_next().await {
        ended??;
    }
    has_sent.store(true, Relaxed);
    let (delivery, faults) = receiver.await??;
    let commit = load.commit.lock().unwrap_or_else(PoisonError::into_inner).clone();
    let [begun, rolled_back, checked] =
        [&load.begun, &load.rolled_back, &load.checked].map(|count| count.load(Relaxed));
    Ok(Report { measured, delivery, commit, begun, rolled_back, checked, faults })
}

impl Load {
    async fn keep_time(&self, bench: &Bench, measured: &mut Duration) {
        let style = ProgressStyle::with_template("{bar:30} {percent:>3}%  {msg}").expect("the template is well-formed");
        let progress = ProgressBar::new(bench.duration.as_millis() as u64).with_style(style).with_message("warming up");
        progress.tick();
        sleep(bench.warm_up).await;
        let (began, before) = (Instant::now(), self.begun.load(Relaxed));
        self.is_measuring.store(true, Relaxed);
        while *measured < bench.duration {
            sleep((bench.duration - *measured).min(Duration::from_millis(100))).await;
            *measured = began.elapsed();
            progress.set_position(measured.as_millis() as u64);
            progress.set_message(format!(
                "{:.0} a second",
                (self.begun.load(Relaxed) - before) as f64 / measured.as_secs_f64()
            ));
        }
    }

    fn nanos(&self) -> u64 {
        self.began.elapsed().as_nanos() as u64
    }

    fn due_nanos(transaction: u64, rate: u64) -> u64 {
        (u128::from(transaction) * 1_000_000_000 / u128::from(rate)) as u64
    }

    /// tokio's timers are a millisecond coarse, which would count as latency. The kernel's are not.
    async fn pace(self: Arc<Self>, rate: u64) -> anyhow::Result<()> {
        let timer = timerfd_create(TimerfdClockId::Monotonic, TimerfdFlags::NONBLOCK | TimerfdFlags::CLOEXEC)?;
        // SAFETY: it is given the descriptor's only owner, which keeps it open and never replaces it.
        #[allow(unsafe_code)]
        let timer = unsafe { AsyncFd::register(timer) }.map_err(std::io::Error::from)?;
        let mut allowed = 0;
        while self.is_sending.load(Relaxed) {
            let now = self.nanos();
            let due = (u128::from(now) * u128::from(rate) / 1_000_000_000) as u64 + 1;
            self.due.add_permits((due - std::mem::replace(&mut allowed, due)) as usize);
            let it_value =
                Duration::from_nanos(Self::due_nanos(due, rate).saturating_sub(now)).max(FINEST_PACE).try_into()?;
            timerfd_settime(
                &timer,
                TimerfdTimerFlags::empty(),
                &Itimerspec { it_interval: Timespec::default(), it_value },
            )?;
            timer.readable().await?.clear_ready();
        }
        Ok(())
    }

    async fn send(self: Arc<Self>, producer: Producer) -> anyhow::Result<()> {
        let forgetful = producer.clone().with_check_after(CHECK_AFTER);
        let mut messages = vec![self.model.clone(); self.plan.messages as usize];
        while self.is_sending.load(Relaxed) {
            if self.rate.is_some() && self.due.acquire().await.map(|permit| permit.forget()).is_err() {
                break;
            }
            let number = self.begun.fetch_add(1, Relaxed);
            let due_nanos = self.rate.map_or_else(|| self.nanos(), |rate| Self::due_nanos(number, rate));
            for (number, message) in (number * self.plan.messages..).zip(&mut messages) {
                let mut body = BytesMut::from(std::mem::take(&mut message.body));
                self.plan.write(Stamp { number, due_nanos }, &mut body);
                (message.body, message.partition) = (body.freeze(), Some((number % u64::from(self.partitions)) as u32));
            }
            let rolls_back = self.plan.rolls_back(number);
            if rolls_back {
                self.rolled_back.fetch_add(1, Relaxed);
            }
            if self.plan.is_left_to_check(number) {
                self.checked.fetch_add(1, Relaxed);
                drop(forgetful.begin(&messages).await?);
            } else if rolls_back {
                producer.begin(&messages).await?.rollback().await?;
            } else {
                producer.begin(&messages).await?.commit().await?;
                if self.is_measuring.load(Relaxed) {
                    *self.commit.lock().unwrap_or_else(PoisonError::into_inner) +=
                        self.nanos().saturating_sub(due_nanos) / 1000;
                }
            }
        }
        Ok(())
    }

    async fn receive(
        self: Arc<Self>,
        mut consumer: Consumer,
        has_sent: Arc<AtomicBool>,
    ) -> Result<(Histogram<u64>, Faults), Error> {
        let (mut tally, mut micros, mut now, mut quiet_since) = (Tally::new(self.plan), histogram(), 0, None);
        loop {
            // The messages of one delivery arrive together, so they share a look at the clock.
            let received = if consumer.ready() > 0 {
                Some(consumer.recv().await?)
            } else {
                if has_sent.load(Relaxed) {
                    let faults = tally.faults(self.begun.load(Relaxed) - self.rolled_back.load(Relaxed));
                    let quiet = quiet_since.get_or_insert_with(Instant::now).elapsed();
                    if quiet >= if faults.lost == 0 { QUIET } else { PATIENCE } {
                        return Ok((micros, faults));
                    }
                }
                let received = timeout(QUIET, consumer.recv()).await.ok().transpose()?;
                now = self.nanos();
                received
            };
            let Some(stamp) = received.and_then(|received| self.plan.read(&received.message.body)) else { continue };
            if stamp.number / self.plan.messages < self.begun.load(Relaxed) {
                quiet_since = None;
                if tally.arrive(stamp.number) && self.is_measuring.load(Relaxed) {
                    micros += now.saturating_sub(stamp.due_nanos) / 1000;
                }
            }
        }
    }
}
