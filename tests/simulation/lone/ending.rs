//! The end of a lone broker's run.

use halfpipe::model::Retention;
use halfpipe::runtime::{BLOCK, Disk};

use super::Lone;
use crate::command::Command;
use crate::disks::kind_of;
use crate::plan::{MINUTE, SECOND};
use crate::world::{Broker, Flow, World};

/// The current one, its spares, and a few to use again.
const IDLE_LOG_FILES: usize = 8;

impl World<Lone> {
    pub fn end(&mut self) -> Flow {
        self.lift_faults()?;
        self.finish_all_work()?;
        // What the broker knew only in memory has now been checked. This checks what it has on its disks.
        let disks = self.cut_power();
        self.restart(disks);
        self.audit()?;
        self.borrow_everything()?;
        self.clear_out()?;
        self.totals.count("seeds: of these, audited to the end");
        Ok(())
    }

    fn lift_faults(&mut self) -> Flow {
        self.note(format_args!("all faults are lifted"));
        self.clients.transactors.clear();
        if self.broker.has_disk_error || self.broker.backup.is_some() {
            self.crash()?;
        }
        self.free_the_disks();
        Lone::settle(self)
    }

    /// Once every message is deleted or has expired, the disks must hold no more than those of an idle broker.
    fn clear_out(&mut self) -> Flow {
        for topic in self.model.topics(false).cloned().collect::<Vec<_>>() {
            let expire = Command::ConfigureTopic(topic.id(), Retention { time: Some(SECOND), ..topic.retention });
            let command = if self.random.bool() { expire } else { Command::DeleteTopic(topic.id()) };
            self.call(command)?.ok();
        }
        // Quiet shards seal and save, and then clean up behind that.
        (0..4).try_for_each(|_| self.rest(11 * MINUTE))?;
        for node in &self.broker.nodes {
            let names = node.disk.list().expect("it lists");
            let (logs, others): (Vec<_>, Vec<_>) =
                names.iter().map(|name| kind_of(name)).partition(|kind| *kind == "log");
            let is_idle = logs.len() <= IDLE_LOG_FILES && others == ["checkpoint", "copy", "manifest", "reserve"];
            ensure!(is_idle, DiskUseIsBounded, "an empty shard has {names:?}");
            let named: usize = names.iter().map(|name| node.disk.bytes_of(name).len().next_multiple_of(BLOCK)).sum();
            ensure!(node.disk.used() == named as u64, DiskUseIsBounded, "a removed file is still open");
        }
        Ok(())
    }
}
