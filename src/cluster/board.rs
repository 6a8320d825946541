//! What all cores of a node know of the cluster: their own bulletin, and the latest of each node that they hear.
//!
//! Requests read only its version. The lock is taken a few times a second, and when a leader changes.

use std::collections::BTreeMap;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::Waker;

use super::Settings;
use super::bulletin::{Bulletin, Group, Reign, Report, Roster};
use super::raft::ReplicaId;
use crate::model::{Chart, CopyView, Endpoints, NodeId, NodeState, NodeView, ShardId, ShardView};

pub struct Board {
    pub(super) settings: Settings,
    /// Rises with each change that the cores must act on at once.
    version: AtomicU64,
    notes: Mutex<Notes>,
}

pub(super) struct Notes {
    own: NodeId,
    /// This node's, and of those that are being heard.
    bulletins: BTreeMap<NodeId, Bulletin>,
    last_endpoints: BTreeMap<NodeId, Endpoints>,
    pub reigns: Vec<Option<Reign>>,
    /// The entry of shard 0 that the users are of.
    users_index: Option<u64>,
    has_waited: bool,
    cores: BTreeMap<usize, Waker>,
}

impl Board {
    pub fn new(settings: Settings) -> Arc<Self> {
        let (own, shards, endpoints) = (settings.node, usize::from(settings.shards), settings.endpoints.clone());
        let bulletin =
            Bulletin { state: NodeState::Starting, endpoints, roster: Roster::default(), reports: vec![None; shards] };
        let (last_endpoints, users_index, has_waited, cores) = Default::default();
        let (bulletins, reigns) = ([(own, bulletin)].into(), vec![None; shards]);
        let notes = Mutex::new(Notes { own, bulletins, last_endpoints, reigns, users_index, has_waited, cores });
        Arc::new(Self { settings, version: AtomicU64::new(1), notes })
    }

    /// Whether to start taking clients: the users are known, and each shard has its leader and this node's vote where that is
    /// due. A node that knows the users waits for the rest only for a while.
    pub fn is_ready(&self) -> bool {
        let notes = self.notes();
        let has_own_vote = |shard| {
            let is_due = notes.roster().placement(shard, self.settings.replicas).contains(&notes.own);
            let own = notes.report(notes.own, shard).map(|report| report.id);
            notes
                .group(shard)
                .is_some_and(|it| !is_due || it.members.iter().any(|it| it.is_voter && Some(it.id) == own))
        };
        let is_whole = notes.reigns.iter().all(Option::is_some) && self.shards().all(has_own_vote);
        notes.users_index.is_some() && (is_whole || notes.has_waited)
    }

    pub fn set_state(&self, state: NodeState) {
        self.change(|notes| std::mem::replace(&mut notes.own_mut().state, state) != state);
    }

    /// Whether all shards are served by others, but for those that no other could take.
    pub fn has_handed_over(&self) -> bool {
        let notes = self.notes();
        let is_up = |bulletin: &&Bulletin| bulletin.state != NodeState::Stopping;
        let may_have_quorum = 2 * notes.bulletins.values().filter(is_up).count()
            > usize::from(self.settings.replicas).min(notes.roster().seats.len());
        self.shards().all(|shard| match notes.report(notes.own, shard).and_then(|report| report.group.as_ref()) {
            Some(group) => !group.has_heir,
            None => notes.reigns[usize::from(shard.0)].is_some() || !may_have_quorum,
        })
    }

    pub fn chart(&self) -> Chart {
        let notes = self.notes();
        let (roster, peers) = (notes.roster(), &self.settings.peers);
        let listed: Vec<_> = match roster.version {
            0 => peers.iter().map(|(&id, address)| (id, address, false)).collect(),
            _ => roster.seats.iter().map(|(&id, seat)| (id, &seat.address, seat.is_being_removed)).collect(),
        };
        let node = |(id, address, is_being_removed): (NodeId, &String, bool)| {
            let endpoints = notes.bulletins.get(&id).map(|it| &it.endpoints).or(notes.last_endpoints.get(&id)).cloned();
            NodeView { id, address: address.clone(), state: notes.state(id), is_being_removed, endpoints }
        };
        let shard = |shard: ShardId| {
            let copy = |group: &Group, member: &super::bulletin::Member| {
                let lag = member
                    .matched
                    .filter(|_| notes.hears(shard, member.id))
                    .map(|it| group.last_index.saturating_sub(it));
                CopyView { node: member.id.node(), is_voter: member.is_voter, lag }
            };
            let copies = notes.group(shard).map(|group| group.members.iter().map(|it| copy(group, it)).collect());
            let term = notes.reports(shard).map(|report| report.term).max().unwrap_or(0);
            ShardView {
                leader: notes.reigns[usize::from(shard.0)].map(|it| it.node),
                term,
                copies: copies.unwrap_or_default(),
            }
        };
        let (nodes, shards) = (listed.into_iter().map(node).collect(), self.shards().map(shard).collect());
        Chart { own: notes.own, replicas: self.settings.replicas, nodes, shards }
    }

    pub(super) fn shards(&self) -> impl Iterator<Item = ShardId> + use<> {
        (0..self.settings.shards).map(ShardId)
    }

    pub(super) fn version(&self) -> u64 {
        self.version.load(Acquire)
    }

    pub(super) fn notes(&self) -> MutexGuard<'_, Notes> {
        self.notes.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Has that core woken when the version rises.
    pub(super) fn listen(&self, core: usize, waker: &Waker) {
        self.notes().cores.insert(core, waker.clone());
    }

    pub(super) fn report(&self, shard: ShardId, report: Option<Report>) {
        self.change(|notes| {
            let known = &mut notes.own_mut().reports[usize::from(shard.0)];
            let gist = |report: &Option<Report>| report.as_ref().map(|it| (it.id, it.group.is_some()));
            gist(&std::mem::replace(known, report)) != gist(known)
        });
    }

    pub(super) fn note_roster(&self, roster: Roster) {
        self.change(|notes| notes.take_roster(roster));
    }

    /// None if it is no longer heard.
    pub(super) fn hear(&self, node: NodeId, bulletin: Option<Bulletin>) {
        self.change(|notes| {
            let before = notes.state(node);
            let has_news = bulletin.as_ref().is_some_and(|it| notes.take_roster(it.roster.clone()));
            let last = match bulletin {
                Some(bulletin) => notes.bulletins.insert(node, bulletin),
                None => notes.bulletins.remove(&node),
            };
            notes.last_endpoints.extend(last.map(|last| (node, last.endpoints)));
            has_news || before != notes.state(node)
        });
    }

    pub(super) fn stop_waiting(&self) {
        self.notes().has_waited = true;
    }

    /// Calls `publish` unless later users have been. They come from the leader and from this node's own copy.
    pub(super) fn publish_users(&self, index: u64, publish: impl FnOnce()) {
        let mut notes = self.notes();
        if notes.users_index < Some(index) {
            notes.users_index = Some(index);
            publish();
        }
    }

    /// False if its node says that it has another copy, or if it only holds a place.
    pub(super) fn may_be_there(&self, shard: ShardId, id: ReplicaId) -> bool {
        id != ReplicaId::placeholder(id.node())
            && self.notes().report(id.node(), shard).is_none_or(|report| report.id == id)
    }

    /// The one in `--peers` first.
    pub(super) fn addresses(&self, node: NodeId) -> Vec<String> {
        let listed = self.notes().roster().seats.get(&node).map(|seat| seat.address.clone());
        let mut addresses = Vec::from_iter(self.settings.peers.get(&node).cloned().into_iter().chain(listed));
        addresses.dedup();
        addresses
    }

    /// `change` says whether the cores must hear of it. They do anyway if a reign has changed.
    fn change(&self, change: impl FnOnce(&mut Notes) -> bool) {
        let mut notes = self.notes();
        let is_urgent = change(&mut notes);
        let latest = |shard| notes.reports(shard).filter_map(|report| report.reign).max_by_key(|reign| reign.id());
        let reigns = Vec::from_iter(self.shards().map(latest));
        if is_urgent || reigns != notes.reigns {
            notes.reigns = reigns;
            self.version.fetch_add(1, Release);
            notes.cores.values().for_each(Waker::wake_by_ref);
        }
    }
}

impl Notes {
    pub fn own(&self) -> &Bulletin {
        &self.bulletins[&self.own]
    }

    fn own_mut(&mut self) -> &mut Bulletin {
        self.bulletins.get_mut(&self.own).expect("it is never removed")
    }

    pub fn roster(&self) -> &Roster {
        &self.own().roster
    }

    fn take_roster(&mut self, roster: Roster) -> bool {
        let is_later = roster.version > self.roster().version;
        if is_later {
            self.own_mut().roster = roster;
        }
        is_later
    }

    pub fn state(&self, node: NodeId) -> NodeState {
        self.bulletins.get(&node).map_or(NodeState::Down, |bulletin| bulletin.state)
    }

    pub fn report(&self, node: NodeId, shard: ShardId) -> Option<&Report> {
        self.bulletins.get(&node)?.reports.get(usize::from(shard.0))?.as_ref()
    }

    pub fn hears(&self, shard: ShardId, id: ReplicaId) -> bool {
        self.report(id.node(), shard).is_some_and(|report| report.id == id)
    }

    fn reports(&self, shard: ShardId) -> impl Iterator<Item = &Report> {
        self.bulletins.keys().filter_map(move |&node| self.report(node, shard))
    }

    /// As its leader of the latest term sees it.
    pub fn group(&self, shard: ShardId) -> Option<&Group> {
        let latest = self.reports(shard).max_by_key(|report| (report.term, report.group.is_some()));
        latest?.group.as_ref()
    }
}
