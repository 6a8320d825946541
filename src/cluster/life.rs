//! What a copy's tasks share with its host, and the way of a request into its shard.

use std::cell::{Cell, OnceCell, RefCell};
use std::collections::BTreeSet;
use std::rc::Rc;

use openraft::ReadPolicy;
use openraft::async_runtime::WatchReceiver;

use super::bulletin::{Group, Reign, Report};
use super::letters::Letter;
use super::network::Ways;
use super::office::Office;
use super::raft::{self, Dialer, LEASE, Raft, Replica, ReplicaId, Storage};
use super::{Settings, seats, steward, tasks};
use crate::model::Millis;
use crate::runtime::Bell;
use crate::shard::{Caller, Output, Query, Reply, Request};
use crate::state::Users;

/// Of the lease, for clocks that run at different rates.
const MARGIN: Millis = 50;
const ASK_AGAIN_AFTER: Millis = 20;

/// Each with its bytes.
type Letters = Vec<(Letter, Vec<u8>)>;

/// What a life starts from.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Origin {
    Kept,
    /// The old ballot stays until a leader has taken the new copy in, so a restart can still go back to it.
    Damage,
    Nothing,
}

pub(super) struct Life {
    pub ways: Ways,
    pub replica: Rc<Replica>,
    pub raft: OnceCell<Raft>,
    pub reign: Cell<Option<Reign>>,
    group: RefCell<Option<Group>>,
    /// How far the shard's time is ahead of the node's, since a leader with a faster clock wrote to it.
    pub lead: Cell<Millis>,
    pub office: RefCell<Office>,
    /// Those of the requests that are answered beside the shard.
    pub replies: RefCell<Vec<Output>>,
    /// Queries that wait for a majority to confirm the leader.
    pub barred: RefCell<Vec<(Caller, Query)>>,
    barrier: Bell,
    /// What has come since the lease ran out.
    in_doubt: RefCell<Option<Letters>>,
    pub steward: Bell,
    /// Who is to be given the lead.
    pub heir: Cell<Option<ReplicaId>>,
    pub is_unfit: Cell<bool>,
    pub is_unwanted: Cell<bool>,
}

impl Life {
    pub fn new(ways: Ways, replica: Rc<Replica>) -> Rc<Self> {
        let (raft, reign, group, lead, office, replies, barred, barrier) = Default::default();
        let (in_doubt, steward, heir, is_unfit, is_unwanted) = Default::default();
        Rc::new(Self {
            ways,
            replica,
            raft,
            reign,
            group,
            lead,
            office,
            replies,
            barred,
            barrier,
            in_doubt,
            steward,
            heir,
            is_unfit,
            is_unwanted,
        })
    }

    pub fn reigns_in(&self, id: (u64, u32)) -> bool {
        self.reign.get().is_some_and(|reign| reign.id() == id && reign.term == self.replica.term())
    }

    /// With the index of the last entry that was applied.
    pub fn users(&self) -> Option<(u64, Users)> {
        self.replica.with_shard(|shard| (shard.entries().last_applied().index, shard.users().clone()))
    }

    /// In a task, and in a reign.
    pub fn take(self: &Rc<Self>, letter: Letter, bytes: &[u8]) {
        if let Some(waiting) = &mut *self.in_doubt.borrow_mut() {
            return waiting.push((letter, bytes.to_vec()));
        }
        let now = tasks::now() + self.lead.get();
        match letter {
            Letter::Request(caller, Request::Query(query)) if query.is_of_offsets() => {
                self.barred.borrow_mut().push((caller, query));
                self.barrier.ring();
            }
            Letter::Request(caller, Request::Nodes(change)) => {
                let life = self.clone();
                tasks::spawn(async move {
                    let changed = seats::change_nodes(&life, life.raft(), change).await;
                    life.replies.borrow_mut().push(Output::Reply(caller, changed.map(|()| Reply::Done)));
                });
            }
            Letter::Request(caller, request) => {
                _ = self.replica.with_shard(|it| it.request(caller, request, bytes, now))
            }
            Letter::Notice(client, notice) => _ = self.replica.with_shard(|it| it.notice(client, notice, now)),
            Letter::Peer(message) => _ = self.replica.with_shard(|it| it.receive(message)),
            Letter::Recall(_) => unreachable!("a core of this node takes the baton itself"),
        }
    }

    pub fn is_in_doubt(&self) -> bool {
        self.in_doubt.borrow().is_some()
    }

    /// In a task. Requests wait while it is, and are dropped if the reign ends.
    pub fn set_in_doubt(self: &Rc<Self>, is_in_doubt: bool) {
        if is_in_doubt != self.is_in_doubt() {
            self.replica.with_shard(|shard| shard.set_in_doubt(is_in_doubt));
            let waiting = self.in_doubt.replace(is_in_doubt.then(Vec::new)).filter(|_| self.reign.get().is_some());
            waiting.into_iter().flatten().for_each(|(letter, bytes)| self.take(letter, &bytes));
        }
    }

    pub fn set_group(&self, group: Option<Group>) {
        self.group.replace(group);
        self.report();
    }

    pub fn report(&self) {
        let (Self { replica, .. }, reign, group) = (self, self.reign.get(), self.group.borrow().clone());
        self.ways.board.report(
            replica.shard_id,
            Some(Report {
                id: replica.id,
                is_unfit: self.is_unfit.get(),
                is_short_of_room: replica.with_shard(|shard| shard.is_short_of_room()) == Some(true),
                term: replica.term(),
                reign,
                group,
            }),
        );
    }

    pub fn raft(&self) -> &Raft {
        self.raft.get().expect("it has been made leader")
    }

    /// If this copy is the leader as far as it knows: the term, and until when no other can be.
    pub fn lease(&self) -> Option<(u64, Millis)> {
        let metrics = self.raft.get()?.metrics();
        let metrics = metrics.borrow_watched();
        let memberships = [&metrics.committed_membership_config, &metrics.membership_config];
        let is_alone = memberships.iter().all(|membership| membership.voter_ids().eq([self.replica.id]));
        let acknowledged = metrics.last_quorum_acked.map(|at| at.into_inner().millis() + LEASE - MARGIN);
        // The first node of a new cluster is its only voter at first, and that is no majority of what it is to be.
        let Settings { replicas, peers, .. } = &self.ways.board.settings;
        let is_placed_alone =
            || self.ways.board.notes().roster().placement(self.replica.shard_id, *replicas).len() == 1;
        let is_enough = !is_alone || *replicas == 1 || peers.len() == 1 || is_placed_alone();
        let is_leader = metrics.state.is_leader() && metrics.current_term == self.replica.term();
        (is_leader && is_enough).then_some((metrics.current_term, if is_alone { Millis::MAX } else { acknowledged? }))
    }

    /// Whether the voters that are heard, without this one, are a majority.
    pub fn can_be_spared(&self) -> bool {
        self.are_others_a_majority(|id| self.ways.board.notes().hears(self.replica.shard_id, id))
    }

    /// With those that may come back. A node that has just started has heard nobody yet.
    pub fn may_be_spared(&self) -> bool {
        self.are_others_a_majority(|id| self.ways.board.may_be_there(self.replica.shard_id, id))
    }

    fn are_others_a_majority(&self, counts: impl Fn(ReplicaId) -> bool) -> bool {
        let replica = &self.replica;
        let is_there = |id: &&ReplicaId| **id != replica.id && counts(**id);
        let has_majority = |voters: &BTreeSet<ReplicaId>| 2 * voters.iter().filter(is_there).count() > voters.len();
        replica.membership().get_joint_config().iter().all(has_majority)
    }

    pub async fn start(self: Rc<Self>, origin: Origin) {
        let (replica, ways) = (self.replica.clone(), self.ways.clone());
        let saved = match origin {
            Origin::Kept => replica.open_ballot().await,
            Origin::Damage => Ok(()),
            Origin::Nothing => replica.save_ballot(|_| {}).await,
        };
        if saved.is_err() {
            return;
        }
        replica.remove_old_files(origin == Origin::Nothing).await;
        let (storage, dialer) = (Storage(replica.clone()), Dialer { ways, replica: replica.clone() });
        let raft = match Raft::new(replica.id, raft::config(), dialer, storage.clone(), storage).await {
            Ok(raft) => self.raft.get_or_init(|| raft).clone(),
            Err(error) => return drop(replica.fail(replica.folder.stopped(error))),
        };
        if replica.membership().voter_ids().eq([replica.id]) {
            raft.trigger().elect(false).await.ok();
        }
        tasks::spawn(steward::run(self.clone(), raft));
        self.confirm_queries().await;
    }

    async fn confirm_queries(&self) {
        loop {
            self.barrier.wait().await;
            let (queries, Some(reign)) = (self.barred.take(), self.reign.get()) else { continue };
            while self.reigns_in(reign.id()) && self.raft().get_read_linearizer(ReadPolicy::ReadIndex).await.is_err() {
                tasks::sleep(ASK_AGAIN_AFTER).await;
            }
            let now = tasks::now() + self.lead.get();
            for (caller, query) in queries.into_iter().filter(|_| self.reigns_in(reign.id())) {
                self.replica.with_shard(|shard| shard.request(caller, Request::Query(query), &[], now));
            }
        }
    }
}
