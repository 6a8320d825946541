//! A backup of the running broker, which then takes the place of its disks.
//!
//! Clients hear nothing from when it begins. So to the model it is a crash like any other, which must lose nothing that
//! had been acknowledged, and leave no transaction half done.

use std::cell::Cell;
use std::future::poll_fn;
use std::rc::Rc;
use std::task::{Context, Poll, Waker};

use futures_util::FutureExt;
use futures_util::future::LocalBoxFuture;
use halfpipe::model::Millis;
use halfpipe::offline;
use halfpipe::runtime::fake_disk::FakeDisk;
use halfpipe::storage::StorageError;

use super::Lone;
use crate::disks::folders;
use crate::world::World;

pub struct Backup {
    job: LocalBoxFuture<'static, Result<Millis, StorageError>>,
    copies: Vec<FakeDisk>,
    clock: Rc<Cell<Millis>>,
}

impl World<Lone> {
    pub fn begin_backup(&mut self) {
        self.record("backups");
        let disks = self.broker.disks();
        disks.iter().for_each(|disk| disk.set_being_copied(true));
        let copies: Vec<_> = disks.iter().map(|_| FakeDisk::default()).collect();
        let (from, to, clock) = (folders(&disks), folders(&copies), Rc::new(Cell::new(self.now)));
        let (watched, mut since) = (clock.clone(), None);
        let let_time_pass = poll_fn(move |_| match *since.get_or_insert(watched.get()) < watched.get() {
            true => Poll::Ready(()),
            false => Poll::Pending,
        });
        let job = async move { offline::backup(&from, &to, let_time_pass, &|_| ()).await }.boxed_local();
        self.broker.backup = Some(Backup { job, copies, clock });
    }

    pub fn continue_backup(&mut self) {
        let Some(Backup { job, copies, clock }) = &mut self.broker.backup else { return };
        clock.set(self.now);
        match job.poll_unpin(&mut Context::from_waker(Waker::noop())) {
            Poll::Pending => {}
            Poll::Ready(Ok(_)) => {
                let disks = copies.iter().map(|copy| copy.after_power_cut(|| false)).collect();
                self.record("backups: of these, restored");
                self.broker.full_disk = None;
                self.restart(disks);
            }
            Poll::Ready(Err(StorageError::Io { .. })) if self.broker.has_disk_error => self.abandon_backup(),
            Poll::Ready(Err(error)) => broken!(OnlyAFaultStopsTheBroker, "a backup fails: {error}"),
        }
    }

    pub fn abandon_backup(&mut self) {
        self.broker.backup = None;
        self.broker.nodes.iter().for_each(|node| node.disk.set_being_copied(false));
    }
}
