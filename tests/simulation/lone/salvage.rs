//! Verifying disks at rest, and going on from what salvage makes of damaged ones.

use halfpipe::offline::{self, Loss, Report};
use halfpipe::runtime::fake_disk::{FakeDisk, finish};

use super::Lone;
use crate::command::Command;
use crate::disks::folders;
use crate::world::{Flow, Halted, World};

pub fn verify(disks: &[FakeDisk]) -> Report {
    finish(offline::verify(&folders(disks), &|_| ())).expect("the disks work")
}

impl World<Lone> {
    pub fn ensure_sound(&mut self, disks: &[FakeDisk]) {
        self.totals.count("undamaged disks verified");
        let findings = verify(disks).findings;
        ensure!(findings.is_empty(), OnlyAFaultStopsTheBroker, "there is no damage, and verify finds {findings:?}");
    }

    pub fn salvage(&mut self, disks: &[FakeDisk]) -> Flow {
        self.record("salvages");
        let new: Vec<_> = disks.iter().map(|_| FakeDisk::default()).collect();
        let report = finish(offline::salvage(&folders(disks), &folders(&new), &|_| ()))
            .unwrap_or_else(|error| broken!(WorkFinishes, "one piece of damage defeats salvage: {error}"));
        let losses: Vec<_> = report.findings.iter().flat_map(|finding| &finding.losses).collect();
        for loss in losses.iter().filter(|loss| !matches!(loss, Loss::Logged { .. })) {
            self.note(format_args!("lost: {loss:?}"));
            self.model.lose(loss);
        }
        let new: Vec<_> = new.iter().map(|disk| disk.after_power_cut(|| false)).collect();
        self.ensure_sound(&new);
        self.free_the_disks();
        self.restart(new);
        if losses.iter().all(|loss| matches!(loss, Loss::Messages { .. } | Loss::Outcomes(_))) {
            return Ok(());
        }
        // With decisions or held bodies lost, all that can be asked is that nothing wrong is served, and that no offset
        // is given out again.
        self.record("salvages: of these, with a log or held bodies lost");
        self.network.clear();
        for partition in self.model.all_partitions() {
            let id = self.compose(partition, false);
            self.call(Command::Send(id))?.ok();
            self.read_all(partition)?;
        }
        Err(Halted)
    }
}
