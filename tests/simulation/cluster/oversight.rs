//! What an operator sees of the cluster, in the nodes' charts and on their disks.

use std::collections::BTreeMap;

use halfpipe::model::{Chart, Millis, NodeId, ShardView};
use halfpipe::runtime::Disk;

use super::Cluster;
use super::machine::Phase;
use crate::disks::kind_of;
use crate::world::World;

const LOOK_EVERY: Millis = 100;
/// So that a change of voters which shows as done has been committed.
const WHOLE_FOR_LOOKS: u32 = 5;
/// Beside those for followers: what is not sealed or saved yet, spares, and files that wait to be used again.
const OTHER_LOG_FILES: u64 = 24;

#[derive(Default)]
pub struct Oversight {
    pub next_look: Millis,
    /// By shard: the latest to have led it, with its term.
    leaders: BTreeMap<usize, (u64, NodeId)>,
    /// How many looks in a row have found each shard's voters where they belong, and its leader too.
    whole_looks: u32,
    pub is_in_order: bool,
    /// Since its nodes last changed.
    pub has_been_whole: bool,
    /// By node and shard: that of the latest snapshot.
    generations: BTreeMap<(NodeId, usize), u32>,
}

impl Oversight {
    pub fn leaders(&self) -> impl Iterator<Item = NodeId> {
        self.leaders.values().map(|&(_, node)| node)
    }

    pub fn doubt(&mut self) {
        (self.whole_looks, self.is_in_order) = (0, false);
    }
}

impl Cluster {
    /// The nodes that are to vote on a shard. The first is to lead it.
    pub(super) fn placement(&self, shard: usize) -> Vec<NodeId> {
        let count = self.machines.len();
        self.machines.keys().cycle().skip(shard % count).take(count.min(self.plan.replicas.into())).copied().collect()
    }

    /// Every node has a copy of shard 0.
    fn is_whole(&self, shard: usize, view: &ShardView) -> bool {
        let placement = self.placement(shard);
        let holders = self.machines.keys().filter(|node| shard == 0 || placement.contains(node));
        let copies = view.copies.iter().map(|copy| (copy.node, copy.is_voter, copy.lag.is_some()));
        copies.eq(holders.map(|&node| (node, placement.contains(&node), true)))
    }

    pub(super) fn charts(&self) -> Vec<Chart> {
        self.processes().map(|(_, process)| process.board.chart()).collect()
    }
}

impl World<Cluster> {
    pub(super) fn look(&mut self) {
        self.broker.oversight.next_look = self.now + LOOK_EVERY;
        self.ensure_answers_in_time();
        self.pursue_change();
        self.free_disks();
        Vec::from_iter(self.broker.machines.keys().copied()).into_iter().for_each(|node| self.advance(node));
        let charts = self.broker.charts();
        self.note_leaders(&charts);
        self.look_at_disks();

        let cluster = &self.broker;
        let views = || charts.iter().flat_map(|chart| chart.shards.iter().enumerate());
        let is_whole = cluster.staffing.is_idle()
            && charts.len() == cluster.machines.len()
            && cluster.processes().all(|(_, process)| process.phase == Phase::Up)
            && views().all(|(shard, view)| view.leader.is_some() && cluster.is_whole(shard, view));
        let is_led = is_whole && views().all(|(shard, view)| view.leader == Some(cluster.placement(shard)[0]));
        let oversight = &mut self.broker.oversight;
        oversight.whole_looks = if is_whole { oversight.whole_looks + 1 } else { 0 };
        oversight.is_in_order = is_led;
        if oversight.whole_looks >= WHOLE_FOR_LOOKS {
            oversight.has_been_whole = true;
            self.broker.faults.harm.take_if(|harm| !harm.may_be_hidden);
        }
    }

    fn look_at_disks(&mut self) {
        let Cluster { machines, oversight, plan, .. } = &mut self.broker;
        for (&node, machine) in machines.iter() {
            for (shard, drive) in machine.drives.iter().enumerate() {
                let names = drive.disk.list().expect("it lists");
                let generation = names.iter().filter_map(|name| name.strip_suffix("-manifest")?.parse().ok()).max();
                let known = oversight.generations.insert((node, shard), generation.unwrap_or(0));
                self.totals.add("snapshots received", (generation > known.or(Some(0))).into());
                let logs = names.iter().filter(|name| kind_of(name) == "log").count() as u64;
                let is_leader = oversight.leaders.get(&shard).is_some_and(|&(_, leader)| leader == node);
                let is_bounded = !is_leader || logs <= 2 * plan.files_for_followers + OTHER_LOG_FILES;
                ensure!(is_bounded, DiskUseIsBounded, "node {node} has {logs} files of shard {shard}'s log");
            }
        }
    }

    fn note_leaders(&mut self, charts: &[Chart]) {
        for Chart { own, shards, .. } in charts {
            for (shard, view) in shards.iter().enumerate().filter(|(_, view)| view.leader == Some(*own)) {
                if self.broker.oversight.leaders.get(&shard).is_none_or(|&(latest, _)| latest < view.term) {
                    self.note(format_args!("node {own} leads shard {shard} in term {}", view.term));
                    self.totals.count("changes of leader");
                    self.broker.oversight.leaders.insert(shard, (view.term, *own));
                }
            }
        }
    }
}
