use std::io;
use std::time::Duration;

use glommio::{GlommioError, LocalExecutor, LocalExecutorBuilder, Placement, ReactorErrorKind};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use rustix::thread::{CpuSet, sched_getaffinity};

/// How long tasks may run before sockets and disk are looked at again. glommio's default is 100 ms.
const TURN: Duration = Duration::from_micros(500);
/// Buffers that are registered with the kernel, if the memlock limit allows it.
const IO_MEMORY: usize = 2 << 20;

#[derive(Debug, thiserror::Error)]
pub enum ExecutorError {
    #[error(
        "the memlock limit is {have} bytes, and io_uring needs {need}. Raise it with `ulimit -l 8192`, \
         systemd's LimitMEMLOCK=8M or Docker's --ulimit memlock=8388608"
    )]
    Memlock { have: u64, need: u64 },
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
        let builder = LocalExecutorBuilder::new(pin_to.map_or(Placement::Unbound, Placement::Fixed));
        builder.preempt_timer(TURN).io_memory(IO_MEMORY).make().map(Self).map_err(|error| match error {
            GlommioError::ReactorError(ReactorErrorKind::MemLockLimit(have, need)) => {
                ExecutorError::Memlock { have, need }
            }
            other => ExecutorError::IoUring(other.to_string()),
        })
    }

    pub fn run<T>(&self, main: impl Future<Output = T>) -> T {
        self.0.run(main)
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
