//! What strikes a cluster. Any number of nodes may be down or cut off, and one at a time may have lost data.

use halfpipe::model::{Millis, NodeId};
use halfpipe::runtime::fake_disk::FakeDisk;

use super::Cluster;
use super::clients::ANSWERED_WITHIN;
use super::machine::{Phase, new_disk};
use crate::disks::kind_of;
use crate::plan::SECOND;
use crate::world::World;

const LONGEST_STALL: Millis = 3 * SECOND;

#[derive(Clone, Copy, Debug)]
pub enum Fault {
    Reset,
    HoldUp,
    Isolate,
    Split,
    CutOneWay,
    Pause,
    Crash,
    /// At the next operation that changes names or flushes. Those are few, and their order matters most.
    CrashAtMilestone,
    Blackout,
    /// Of one shard, for longer than any request may wait.
    LoseMajority,
    Stop,
    Stall,
    FillDisk,
    DiskError,
    Wipe,
    Damage,
    ChangeNodes,
}

impl Fault {
    pub const WEIGHTS: [(u32, Self); 17] = [
        (4, Self::Reset),
        (2, Self::HoldUp),
        (3, Self::Isolate),
        (1, Self::Split),
        (3, Self::CutOneWay),
        (3, Self::Pause),
        (4, Self::Crash),
        (2, Self::CrashAtMilestone),
        (1, Self::Blackout),
        (1, Self::LoseMajority),
        (2, Self::Stop),
        (1, Self::Stall),
        (1, Self::FillDisk),
        (1, Self::DiskError),
        (3, Self::Wipe),
        (3, Self::Damage),
        (3, Self::ChangeNodes),
    ];
}

#[derive(Clone, Copy, PartialEq)]
pub enum Ending {
    Stop,
    Kill,
    PowerCut,
}

#[derive(Clone, Copy)]
pub struct Harm {
    pub node: NodeId,
    /// Damage may lie in a file that nobody reads, so it is never known to be repaired.
    pub may_be_hidden: bool,
}

#[derive(Default)]
pub struct Faults {
    /// None once they are lifted.
    pub next: Option<Millis>,
    /// What waits for an operation of that node's disks, or for its stop.
    armed: Option<(NodeId, Fault)>,
    pub harm: Option<Harm>,
}

impl World<Cluster> {
    pub(super) fn strike(&mut self) {
        // Often several come close together.
        let longest = self.broker.plan.lull >> self.random.pick(&[0, 0, 0, 3, 7]);
        self.broker.faults.next = Some(self.now + self.random.u64(..=longest));
        let Some(node) = self.any_victim() else { return };
        let (until, all) = (self.end_of_outage(), Vec::from_iter(self.broker.machines.keys().copied()));
        let fault = self.random.weighted(&self.broker.plan.faults).unwrap_or(Fault::Crash);
        self.note(format_args!("-- {fault:?} for node {node}, for {} ms", until - self.now));
        match fault {
            Fault::Reset | Fault::HoldUp => (0..self.random.u8(1..12)).for_each(|_| self.disturb_stream(fault, until)),
            Fault::Isolate => self.partition(&[node], &all, true, until),
            Fault::Split => {
                let side = Vec::from_iter(all.iter().copied().filter(|_| self.random.bool()));
                let others =
                    Vec::from_iter(all.iter().copied().filter(|it| !side.contains(it) && !self.random.one_in(4)));
                self.partition(&side, &others, true, until);
            }
            Fault::CutOneWay => {
                let others = if self.random.bool() { vec![self.random.pick(&all)] } else { all };
                let (from, to) = if self.random.bool() { (vec![node], others) } else { (others, vec![node]) };
                self.partition(&from, &to, false, until);
            }
            Fault::Pause => self.pause(node, until),
            Fault::Crash => self.crash(node),
            Fault::Blackout => self.black_out(),
            Fault::LoseMajority => self.lose_majority(),
            Fault::Stop => self.stop(node),
            Fault::Stall => {
                self.record("faults: stalled disk");
                let shard = self.random.usize(..usize::from(self.plan.settings.shards));
                self.broker.machine(node).drives[shard].busy_until = until.min(self.now + LONGEST_STALL);
            }
            Fault::FillDisk => self.fill_disk(node, until.min(self.now + LONGEST_STALL)),
            Fault::CrashAtMilestone | Fault::DiskError => self.broker.faults.armed = Some((node, fault)),
            Fault::Wipe | Fault::Damage => self.destroy_data(node, fault),
            Fault::ChangeNodes => self.change_nodes(node),
        }
    }

    /// Of those that run, and most often a leader.
    fn any_victim(&mut self) -> Option<NodeId> {
        let running = Vec::from_iter(self.broker.processes().map(|(node, _)| node));
        let leaders = self.broker.oversight.leaders().filter(|node| running.contains(node));
        self.random.choice(Vec::from_iter(leaders.chain(running.iter().copied())))
    }

    fn end_of_outage(&mut self) -> Millis {
        let longest = self.broker.plan.outage >> self.random.pick(&[0, 0, 1, 2, 6]);
        self.now + self.random.u64(..=longest)
    }

    fn disturb_stream(&mut self, fault: Fault, until: Millis) {
        let wires = self.broker.wires.clone();
        let Some(stream) = wires.borrow_mut().any_stream() else { return };
        if let Fault::Reset = fault {
            self.record("faults: connection reset");
            wires.borrow_mut().reset(stream);
        } else {
            self.record("faults: connection held up");
            wires.borrow_mut().hold_up(stream, until);
        }
    }

    fn partition(&mut self, senders: &[NodeId], receivers: &[NodeId], is_mutual: bool, until: Millis) {
        self.record(if is_mutual { "faults: partition" } else { "faults: one-way partition" });
        let mut wires = self.broker.wires.borrow_mut();
        for (&from, &to) in senders.iter().flat_map(|from| receivers.iter().map(move |to| (from, to))) {
            wires.cut(from, to, until);
            wires.cut(to, from, if is_mutual { until } else { 0 });
        }
    }

    fn pause(&mut self, node: NodeId, until: Millis) {
        self.record("faults: pause");
        self.broker.seating.excuse(node, until);
        let cores = &mut self.broker.process(node).cores;
        let only = self.random.one_in(4).then(|| self.random.usize(..cores.len()));
        for (_, core) in cores.iter_mut().enumerate().filter(|(index, _)| only.is_none_or(|only| only == *index)) {
            core.paused_until = core.paused_until.max(until);
        }
    }

    fn fill_disk(&mut self, node: NodeId, until: Millis) {
        self.record("faults: full disk");
        let drive = self.random.choice(&mut self.broker.machine(node).drives).expect("there is a shard");
        drive.disk.set_capacity(drive.disk.used() + self.random.pick(&[0, 16 << 10, 128 << 10]));
        (drive.full_until, self.model.may_be_full) = (Some(until), true);
    }

    pub(super) fn free_disks(&mut self) {
        for drive in self.broker.machines.values_mut().flat_map(|machine| &mut machine.drives) {
            if drive.full_until.take_if(|until| *until <= self.now).is_some() {
                drive.disk.set_capacity(self.broker.plan.capacity(&self.plan.settings));
            }
        }
    }

    fn crash(&mut self, node: NodeId) {
        let ending = self.random.pick(&[Ending::Kill, Ending::PowerCut]);
        self.end_process(node, ending);
    }

    pub(super) fn black_out(&mut self) {
        self.record("faults: all nodes lose power");
        Vec::from_iter(self.broker.machines.keys().copied())
            .into_iter()
            .for_each(|node| self.end_process(node, Ending::PowerCut));
    }

    fn lose_majority(&mut self) {
        let mut voters = self.broker.placement(self.random.usize(..usize::from(self.plan.settings.shards)));
        // Otherwise all shards would be down, and the seed would be spent on waiting.
        if voters.len() < self.broker.machines.len() && self.broker.plan.span > ANSWERED_WITHIN {
            self.record("faults: a shard loses its majority for long");
            self.random.shuffle(&mut voters);
            for &node in &voters[..=voters.len() / 2] {
                self.crash(node);
                self.broker.machine(node).down_until = self.now + ANSWERED_WITHIN + 2 * SECOND;
            }
        }
    }

    fn stop(&mut self, node: NodeId) {
        let process = self.broker.process(node);
        if process.phase == Phase::Up {
            process.begin_stop(self.now);
        }
    }

    pub(super) fn end_process(&mut self, node: NodeId, ending: Ending) {
        self.note(format_args!("node {node} ends"));
        self.record(match ending {
            Ending::Stop => "clean stops",
            Ending::Kill => "crashes: process killed",
            Ending::PowerCut => "crashes: power cut",
        });
        self.totals.add("crashes", (ending != Ending::Stop).into());
        let before = self.broker.machine(node).disks();
        let disks = if ending == Ending::PowerCut {
            self.broker.wires.borrow_mut().cut_power(node);
            self.after_power_cut(&before)
        } else {
            before.iter().map(|disk| disk.after_kill(|| self.random.bool())).collect()
        };
        let armed = self.broker.faults.armed.take_if(|(victim, _)| *victim == node);
        if let (Ending::Stop, Some((_, Fault::Damage))) = (ending, armed) {
            self.damage(node, &disks, true);
        }
        let down_until = if self.broker.faults.next.is_some() { self.end_of_outage() } else { self.now };
        let machine = self.broker.machine(node);
        machine.drives.iter_mut().zip(disks).for_each(|(drive, disk)| drive.disk = disk);
        (machine.process, machine.down_until, machine.has_power) = (None, down_until, ending != Ending::PowerCut);
        self.broker.oversight.doubt();
        self.broker.staffing.disconnect_at(node);
        self.disconnect_all_at(node);
    }

    pub(super) fn end_operation(&mut self, node: NodeId, shard: usize) {
        let drive = &mut self.broker.machines.get_mut(&node).expect("it is running").drives[shard];
        let (disk, nth) = (drive.disk.clone(), self.random.usize(..drive.disk.in_flight()));
        if self.random.one_in(3) {
            let longest = self.broker.plan.disk_latency >> self.random.u32(..4);
            drive.busy_until = self.now + self.random.u64(..=longest);
        }
        match self.broker.faults.armed.filter(|&(victim, _)| victim == node && self.random.one_in(4)) {
            Some((_, Fault::DiskError)) => {
                self.record("faults: disk error");
                (self.broker.faults.armed, self.broker.process(node).has_disk_error) = (None, true);
                disk.fail(nth, || self.random.bool());
            }
            Some((_, Fault::CrashAtMilestone)) if !matches!(disk.describe(nth).0, "read" | "write" | "open") => {
                self.crash(node);
            }
            _ => self.complete_operation(format_args!("{node}/{shard}"), &disk, nth),
        }
    }

    /// Only where all the other copies are known to be sound.
    fn may_lose_data(&self, node: NodeId) -> bool {
        self.broker.faults.harm.map_or(self.broker.oversight.has_been_whole, |harm| harm.node == node)
    }

    fn destroy_data(&mut self, node: NodeId, fault: Fault) {
        let node = self.broker.faults.harm.map_or(node, |harm| harm.node);
        if !self.may_lose_data(node) || self.broker.processes().all(|(running, _)| running != node) {
            return;
        }
        match fault {
            Fault::Wipe => self.wipe(node),
            _ if self.random.bool() => self.damage(node, &self.broker.machines[&node].disks(), false),
            _ => {
                self.broker.faults.armed = Some((node, fault));
                self.stop(node);
            }
        }
    }

    fn wipe(&mut self, node: NodeId) {
        self.record("damage: wiped node");
        self.crash(node);
        self.broker.machine(node).drives.iter_mut().for_each(|drive| drive.disk = new_disk(&self.plan));
        self.broker.faults.harm = Some(Harm { node, may_be_hidden: false });
    }

    /// The last frames of a running node's log have no witness yet, and damage to them would look like a torn write.
    fn damage(&mut self, node: NodeId, disks: &[FakeDisk], is_stopped: bool) {
        if self.may_lose_data(node) {
            let disk = &disks[self.random.usize(..disks.len())];
            self.harm(disk, is_stopped, |name| is_stopped || kind_of(name) != "log");
            self.broker.faults.harm = Some(Harm { node, may_be_hidden: true });
        }
    }

    pub(super) fn lift_faults(&mut self) {
        self.note(format_args!("all faults are lifted"));
        (self.broker.faults.next, self.broker.faults.armed, self.broker.next_act) = (None, None, None);
        self.broker.wires.borrow_mut().mend();
        for machine in self.broker.machines.values_mut() {
            machine.down_until = 0;
            machine.process.iter_mut().flat_map(|process| &mut process.cores).for_each(|core| core.paused_until = 0);
        }
    }
}
