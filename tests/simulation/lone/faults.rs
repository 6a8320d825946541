//! The faults that the broker must come through with nothing lost: crashes, disk errors and stalls.

use halfpipe::model::{Millis, ShardId};
use halfpipe::runtime::fake_disk::FakeDisk;
use halfpipe::storage::StorageError;

use super::Lone;
use super::node::Node;
use crate::plan::{HOUR, any_cache};
use crate::world::{Flow, World};

impl World<Lone> {
    /// The faults that can come between any two events.
    pub fn strike(&mut self) -> Flow {
        if !self.broker.is_serving {
            return if self.random.one_in(self.plan.crash_in_recovery) { self.crash() } else { Ok(()) };
        }
        if self.broker.backup.is_some() && self.random.one_in(4) {
            self.continue_backup();
            return Ok(());
        }
        if self.may_suffer_damage() && self.random.one_in(self.plan.backup) {
            self.begin_backup();
        }
        let node = self.random.usize(..self.broker.nodes.len());
        if self.broker.nodes[node].is_stalled {
            self.broker.nodes[node].is_stalled = !self.random.one_in(50);
        } else if self.random.one_in(self.plan.stall) {
            self.record("faults: stalled disk");
            self.broker.nodes[node].is_stalled = true;
        }
        if self.random.one_in(self.plan.full_disk) {
            return self.fill_or_free(node);
        }
        if self.may_suffer_damage() && self.random.one_in(self.plan.damage) {
            return self.do_damage(node);
        }
        self.broker.fuse = self.broker.fuse.and_then(|events| events.checked_sub(1));
        let is_busy = self.broker.nodes[node].disk.in_flight() > 1 && !self.broker.nodes[node].is_stalled;
        if self.broker.fuse == Some(0) || (is_busy && self.random.one_in(self.plan.crash_between_writes)) {
            return self.crash();
        }
        match self.random.one_in(self.plan.crash) {
            true if self.random.one_in(10) => self.stop_cleanly().map(|disks| self.restart(disks)),
            true => self.crash(),
            false => Ok(()),
        }
    }

    pub fn end_operation_under_faults(&mut self, node: usize) -> Flow {
        let disk = self.broker.nodes[node].disk.clone();
        let nth = self.random.usize(..disk.in_flight());
        let (operation, name) = disk.describe(nth);
        if self.random.one_in(self.plan.disk_error) {
            self.note(format_args!("disk {node}: {operation} {name} fails"));
            self.record("faults: disk error");
            self.broker.has_disk_error = true;
            disk.fail(nth, || self.random.bool());
            return Ok(());
        }
        if disk.is_write(nth) && self.may_suffer_damage() && self.random.one_in(self.plan.damage / 4) {
            return self.miswrite(node, nth);
        }
        let is_milestone = self.broker.is_serving && !matches!(operation, "read" | "write" | "open");
        if is_milestone && self.random.one_in(self.plan.crash_at_milestone) {
            return self.crash();
        }
        self.complete(node, nth);
        Ok(())
    }

    pub fn crash(&mut self) -> Flow {
        let disks = if self.random.one_in(3) { self.kill() } else { self.cut_power() };
        self.restart(disks);
        Ok(())
    }

    fn count_crash(&mut self, kind: &'static str) {
        self.record(kind);
        self.totals.count("crashes");
        self.totals.add("crashes: of these, during recovery", u64::from(!self.broker.is_serving));
    }

    pub fn kill(&mut self) -> Vec<FakeDisk> {
        self.count_crash("crashes: process killed");
        self.broker.nodes.iter().map(|node| node.disk.after_kill(|| self.random.bool())).collect()
    }

    pub fn cut_power(&mut self) -> Vec<FakeDisk> {
        self.count_crash("crashes: power cut");
        self.after_power_cut(&self.broker.disks())
    }

    /// Background work may be under way still, as the process does not wait for that.
    pub fn stop_cleanly(&mut self) -> Flow<Vec<FakeDisk>> {
        self.record("clean stops");
        if self.may_wait_for_room() {
            self.free_the_disks();
        }
        self.broker.is_stopping = true;
        self.broker.nodes.iter_mut().for_each(|node| _ = node.wake());
        // A disk error ends the process meanwhile, and then this one is the next.
        let has_ended =
            |world: &Self| !world.broker.is_stopping || world.broker.nodes.iter().all(|node| node.has_stopped);
        ensure!(self.wait_until(HOUR, has_ended)?, WorkFinishes, "a clean stop hangs");
        match self.broker.is_stopping {
            true => Ok(self.broker.nodes.iter().map(|node| node.disk.after_kill(|| self.random.bool())).collect()),
            false => self.stop_cleanly(),
        }
    }

    /// A shard has failed, which ends the process.
    pub fn stop_for(&mut self, node: usize, error: StorageError) -> Flow {
        self.note(format_args!("shard {node} stops: {error}"));
        if !(self.broker.has_disk_error && matches!(error, StorageError::Io { .. })) {
            return self.judge_report(node, &error);
        }
        let disks = self.kill();
        self.restart(disks);
        Ok(())
    }

    pub fn restart(&mut self, disks: Vec<FakeDisk>) {
        (self.broker.is_serving, self.broker.is_stopping, self.broker.has_disk_error) = (false, false, false);
        self.abandon_backup();
        if self.broker.damage.is_none() && self.random.one_in(20) {
            self.ensure_sound(&disks);
        }
        self.calls.clear();
        self.clients.checkers.clear();
        self.drop_tickets();
        self.model.restarted();
        let step = self.clock_step();
        if self.random.one_in(8) {
            self.record("faults: clock set back");
            self.set_clock(self.now - step);
        } else if self.random.one_in(8) {
            self.pass_time(step);
        }
        // A restart may bring other flags, and must replay to the same state.
        self.plan.settings.sizes.cache = any_cache(&mut self.random);
        let recover = |(id, disk): (ShardId, _)| Node::recover(id, disk, self.plan.settings);
        self.broker.nodes = self.shard_ids().zip(disks).map(recover).collect();
    }

    pub fn start_serving(&mut self) {
        self.broker.is_serving = true;
        let logs = self.broker.nodes.iter().filter_map(Node::shard).map(|shard| shard.time() + 1);
        self.set_clock(logs.fold(self.now, Millis::max));
        self.broker.nodes.iter_mut().for_each(|node| node.wake().load_coordinator(self.now));
        self.broker.fuse = self.random.one_in(self.plan.crash_soon_again).then(|| self.random.u32(1..40));
        self.note(format_args!("serving"));
        self.broker.damage.iter_mut().for_each(|damage| damage.undamaged = None);
    }
}
