use std::io;
use std::time::Duration;

use glommio::{LocalExecutor, LocalExecutorBuilder, Placement};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use rustix::thread::{CpuSet, sched_getaffinity};

/// Preemption is off. If its timer expires just before glommio looks at its tasks, as it does when the thread loses the
/// CPU there, glommio goes to sleep although tasks are ready.
const NEVER: Duration = Duration::from_secs(365 * 24 * 3600);
/// Buffers that are registered with the kernel, if the memlock limit allows it.
const IO_MEMORY: usize = 2 << 20;
/// Below this glommio does not start.
const MEMLOCK_BYTES: u64 = 512 << 10;

#[derive(Debug, thiserror::Error)]
pub enum ExecutorError {
    #[error(
        "the memlock limit is {0} bytes, and io_uring needs {MEMLOCK_BYTES}. Raise it with `ulimit -l 8192`, \
         systemd's LimitMEMLOCK=8M or Docker's --ulimit memlock=8388608"
    )]
    Memlock(u64),
    #[error(
        "cannot start io_uring: {0}. Halfpipe needs Linux 5.8 or later, the sysctl kernel.io_uring_disabled at 0 and, \
         in a container, a seccomp profile that allows io_uring_setup, io_uring_enter and io_uring_register"
    )]
    IoUring(String),
}

/// Runs tasks on the thread that made it.
pub struct Executor(LocalExecutor);

impl Executor {
    pub fn new(pin_to: Option<usize>) -> Result<Self, ExecutorError> {
        if let Some(have) = getrlimit(Resource::Memlock).current.filter(|&have| have < MEMLOCK_BYTES) {
            return Err(ExecutorError::Memlock(have));
        }
        let builder = LocalExecutorBuilder::new(pin_to.map_or(Placement::Unbound, Placement::Fixed));
        let executor = builder.preempt_timer(NEVER).io_memory(IO_MEMORY).make();
        executor.map(Self).map_err(|error| ExecutorError::IoUring(error.to_string()))
    }

    pub fn run<T>(&self, main: impl Future<Output = T>) -> T {
        self.0.run(main)
    }

    /// For a core, whose other tasks may be at any point when `main` returns. The executor is never dropped, as its helper
    /// thread would panic if it were still at work.
    pub fn run_for_good<T>(self, main: impl Future<Output = T>) -> T {
        std::mem::ManuallyDrop::new(self).run(main)
    }

    /// For work on files that are opened again afterwards. Otherwise those that were dropped in the last turn would stay
    /// open, and so locked.
    pub fn run_and_clean_up<T>(self, main: impl Future<Output = T>) -> io::Result<T> {
        self.run(async {
            let result = main.await;
            // The helper and the ring each take their work in order.
            glommio::executor().spawn_blocking(|| ()).await;
            glommio::io::Directory::open("/").await?.close().await?;
            Ok(result)
        })
    }
}

/// Starts a task on this thread's executor.
pub fn spawn(task: impl Future<Output = ()> + 'static) {
    glommio::spawn_local(task).detach();
}

pub fn allowed_cpus() -> io::Result<Vec<usize>> {
    let allowed = sched_getaffinity(None)?;
    Ok((0..CpuSet::MAX_CPU).filter(|&cpu| allowed.is_set(cpu)).collect())
}

/// Raises the soft limit of open files to the hard one, and returns the limit that is then in force.
pub fn raise_open_file_limit() -> usize {
    let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
    let raised = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum }).is_ok();
    if raised { maximum } else { current }.map_or(usize::MAX, |limit| limit as usize)
}
