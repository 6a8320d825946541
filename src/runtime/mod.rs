//! Threads, disk, sockets and time. No other module names glommio.
//!
//! Three rules keep clear of glommio's faults:
//!
//! - No task is cancelled, as that leaks it. A task is told to stop, and returns.
//! - No glommio timer is used, as each slows every turn of the reactor. [`Alarm`] is a kernel timer.
//! - Nothing preempts a task, so a task with long work must not wake itself. It does a slice, and then waits for
//!   something that comes through the reactor: its socket, the disk, or an alarm for the present time.

mod bell;
mod clock;
mod direct_disk;
mod disk;
mod executor;
#[cfg(feature = "fake-disk")]
pub mod fake_disk;
mod meters;
mod socket;

pub use bell::Bell;
pub use clock::{Alarm, Clock, wall_time};
pub use direct_disk::DirectDisk;
pub use disk::{Access, BLOCK, Disk, File, Io, Space, UNFINISHED};
pub use executor::{Executor, ExecutorError, allowed_cpus, raise_open_file_limit, spawn};
pub use meters::{BUCKETS, Counter, Histogram, Times, WRITE_TIMES};
pub use socket::Socket;
