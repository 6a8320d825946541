//! Threads, disk, sockets and time. No other module names glommio.
//!
//! Two rules keep clear of glommio's faults. No task is cancelled, as that leaks it: a task is told to stop, and
//! returns. No glommio timer is used, as each slows every turn of the reactor: [`Alarm`] is a kernel timer.

mod clock;
mod direct_disk;
mod disk;
mod executor;
#[cfg(test)]
pub mod fake_disk;
mod socket;

pub use clock::{Alarm, Clock, wall_time};
pub use direct_disk::DirectDisk;
pub use disk::{Access, BLOCK, Disk, File, Io};
pub use executor::{Executor, ExecutorError, allowed_cpus, raise_open_file_limit, spawn};
pub use socket::Socket;
