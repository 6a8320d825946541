use std::io;
use std::os::fd::OwnedFd;
use std::task::{Context, Poll};
use std::time::{Duration, Instant, SystemTime};

use glommio::io::{PollState, PollableFd};
use rustix::time::{
    Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, Timespec, timerfd_create, timerfd_settime,
};

use crate::model::Millis;

/// The system's time, which may jump.
pub fn wall_time() -> Millis {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as Millis
}

/// Starts at the system's time and then runs steadily, so that setting the system's clock moves no timer.
#[derive(Clone, Copy)]
pub struct Clock {
    started: Instant,
    time_at_start: Duration,
}

impl Clock {
    /// If the system's time is not behind `latest`, it has been set back, and this clock goes on from there instead.
    pub fn start_after(latest: Millis) -> Self {
        let system = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        Self { started: Instant::now(), time_at_start: system.max(Duration::from_millis(latest + 1)) }
    }

    pub fn now(&self) -> Millis {
        self.exact().as_millis() as Millis
    }

    pub fn micros(&self) -> u64 {
        let exact = self.exact();
        exact.as_secs() * 1_000_000 + u64::from(exact.subsec_micros())
    }

    fn exact(&self) -> Duration {
        self.time_at_start + self.started.elapsed()
    }
}

/// Wakes a task at a time of a [`Clock`].
pub struct Alarm {
    clock: Clock,
    timer: PollableFd<OwnedFd>,
    waiting: PollState,
    set_for: Option<Millis>,
}

impl Alarm {
    pub fn new(clock: Clock) -> io::Result<Self> {
        let timer = timerfd_create(TimerfdClockId::Monotonic, TimerfdFlags::NONBLOCK | TimerfdFlags::CLOEXEC)?;
        Ok(Self { clock, timer: PollableFd::new(timer)?, waiting: PollState::default(), set_for: None })
    }

    /// Wakes the task at `deadline` or earlier. A deadline that only moves later costs no system call.
    pub fn wake_by(&mut self, cx: &mut Context<'_>, deadline: Millis) -> io::Result<()> {
        while let Poll::Ready(rang) = self.timer.poll_readable(cx, &mut self.waiting) {
            rang?;
            self.set_for = None;
        }
        if self.set_for.is_none_or(|set_for| deadline < set_for) {
            // Zero would disarm the timer. Setting it also clears its last ring.
            let span = Duration::from_millis(deadline).saturating_sub(self.clock.exact()).max(Duration::from_nanos(1));
            let it_value = Timespec::try_from(span).map_err(io::Error::other)?;
            let once = Itimerspec { it_interval: Timespec::default(), it_value };
            timerfd_settime(self.timer.get_ref(), TimerfdTimerFlags::empty(), &once)?;
            self.set_for = Some(deadline);
        }
        Ok(())
    }
}
