//! A copy's slow work: its reports, purging its log, and as the leader moving copies and the lead to where they belong.

use std::collections::BTreeSet;
use std::rc::Rc;

use openraft::ChangeMembers;
use openraft::async_runtime::WatchReceiver;

use super::board::Notes;
use super::bulletin::{Group, Member, Roster};
use super::copies::{Situation, Step};
use super::life::Life;
use super::raft::{CHANGE_LIMIT, Raft, ReplicaId};
use super::tasks;
use crate::model::{Millis, NodeId, NodeState, ShardId};

const LOOK_EVERY: Millis = 100;
/// How long a node must have been fit to lead before it is given the lead that is its due.
const SETTLED_AFTER: Millis = 1000;
/// How long a copy must have been left out of its group before its files are removed.
const UNWANTED_FOR: Millis = 5000;
const STALLED_AFTER: Millis = 3000;

struct Steward {
    life: Rc<Life>,
    raft: Raft,
    /// Since when.
    heir: Option<(ReplicaId, Millis)>,
    unwanted_since: Option<Millis>,
    /// The receipt of the oldest write under way, and since when it has been that.
    write: Option<(u64, Millis)>,
    step: Option<futures_channel::oneshot::Receiver<()>>,
}

pub(super) async fn run(life: Rc<Life>, raft: Raft) {
    let mut steward = Steward { life, raft, heir: None, unwanted_since: None, write: None, step: None };
    loop {
        steward.look().await;
        tasks::within(LOOK_EVERY, steward.life.steward.wait()).await;
    }
}

impl Steward {
    async fn look(&mut self) {
        let (life, mut group) = (self.life.clone(), self.group());
        let (board, shard) = (&life.ways.board, life.replica.shard_id);
        if shard == ShardId::CATALOG {
            board.note_roster(Roster::of(&life.replica.membership()));
        }
        let is_stopping = board.notes().own().state == NodeState::Stopping;
        let (is_stalled, damage) = (self.time_at_one_write() >= STALLED_AFTER, &life.replica.damage);
        damage.borrow_mut().take_if(|_| life.can_be_spared()).into_iter().for_each(|it| _ = life.replica.fail(it));
        life.is_unfit.set(is_stalled || damage.borrow().is_some());
        self.raft.runtime_config().elect(!is_stopping && !is_stalled);
        match &mut group {
            Some(group) => group.has_heir = self.govern(group, is_stopping || life.is_unfit.get()),
            None => self.heir = None,
        }
        life.set_group(group);
        self.give_up_if_unwanted();
        self.purge().await;
    }

    fn time_at_one_write(&mut self) -> Millis {
        let (oldest, now) = (self.life.replica.oldest_write(), tasks::now());
        self.write = oldest.map(|receipt| self.write.filter(|&(known, _)| known == receipt).unwrap_or((receipt, now)));
        self.write.map_or(0, |(_, since)| now - since)
    }

    fn group(&self) -> Option<Group> {
        let metrics = self.raft.metrics();
        let metrics = metrics.borrow_watched();
        let progress = metrics.replication.as_ref().filter(|_| metrics.state.is_leader())?;
        let (current, committed) = (&metrics.membership_config, &metrics.committed_membership_config);
        let member = |id| Member {
            id,
            is_voter: current.voter_ids().any(|voter| voter == id),
            matched: progress.get(&id).copied().flatten().map(|matched| matched.index),
        };
        let ids = BTreeSet::from_iter(current.nodes().chain(committed.nodes()).map(|(&id, _)| id));
        Some(Group {
            last_index: metrics.last_log_index?,
            members: ids.into_iter().map(member).collect(),
            has_heir: false,
        })
    }

    /// Hands over the lead if that is due, or else moves the copies on. Returns whether another voter could take over.
    fn govern(&mut self, group: &Group, must_leave: bool) -> bool {
        let life = self.life.clone();
        let (board, shard) = (&life.ways.board, life.replica.shard_id);
        let notes = board.notes();
        let roster = notes.roster();
        let placement = roster.placement(shard, board.settings.replicas);
        let running = roster.seats.keys().filter_map(|&node| Some((node, notes.report(node, shard)?.id)));
        let membership = self.raft.metrics().borrow_watched().membership_config.clone();
        let situation = Situation {
            leader: life.replica.id,
            group,
            is_joint: membership.get_joint_config().len() > 1,
            placement: &placement,
            holders: &self.holders(&notes, &placement),
            running: &running.collect(),
        };
        life.replica.with_shard(|it| it.set_followers_short(self.are_followers_short(&notes, &situation)));

        self.step.take_if(|step| step.try_recv().is_err());
        // The catalog's own list may be ahead of the board's, and a node that is in it must not be taken for a stranger.
        let knows_nodes = roster.version > 0 && (shard != ShardId::CATALOG || *roster == Roster::of(&membership));
        if let Some(heir) = self.choose_heir(&notes, &situation, must_leave) {
            life.heir.set(Some(heir));
        } else if self.step.is_none()
            && (knows_nodes || situation.is_joint)
            && let Some(step) = situation.next_step()
        {
            self.take(step, roster);
        }
        self.heir.is_some()
    }

    /// The nodes that are to have a copy. Every node has one of the catalog, until it has given up all its others.
    fn holders(&self, notes: &Notes, placement: &[NodeId]) -> BTreeSet<NodeId> {
        let is_in_use = |node| {
            let has_it = |group: &Group| group.members.iter().any(|member| member.id.node() == node);
            self.life.ways.board.shards().skip(1).any(|shard| notes.group(shard).is_none_or(has_it))
        };
        let seats = notes.roster().seats.iter().filter(|_| self.life.replica.shard_id == ShardId::CATALOG);
        let listed = seats.filter(|&(&node, seat)| !seat.is_being_removed || is_in_use(node));
        listed.map(|(node, _)| node).chain(placement).copied().collect()
    }

    /// Whether a follower is short of room, and the voters that have room are no majority.
    fn are_followers_short(&self, notes: &Notes, situation: &Situation<'_>) -> bool {
        let shard = self.life.replica.shard_id;
        let has_room = |id: &ReplicaId| notes.report(id.node(), shard).is_some_and(|it| !it.is_short_of_room);
        let is_short = |id: ReplicaId| id != situation.leader && notes.hears(shard, id) && !has_room(&id);
        situation.voters().any(is_short)
            && 2 * situation.voters().filter(has_room).count() <= situation.voters().count()
    }

    /// Notes the voter that would best take over, and returns it if it is to do so now.
    fn choose_heir(&mut self, notes: &Notes, situation: &Situation<'_>, must_leave: bool) -> Option<ReplicaId> {
        let (shard, own, now) = (self.life.replica.shard_id, situation.leader, tasks::now());
        let rank = |id: &ReplicaId| situation.placement.iter().position(|&it| it == id.node()).unwrap_or(usize::MAX);
        let is_able =
            |node| notes.state(node) == NodeState::Up && notes.report(node, shard).is_some_and(|it| !it.is_unfit);
        let is_fit = |id: &ReplicaId| *id != own && situation.has_caught_up(*id) && is_able(id.node());
        let best = situation.voters().filter(is_fit).min_by_key(rank);
        self.heir = best.map(|best| self.heir.filter(|(known, _)| *known == best).unwrap_or((best, now)));
        let (heir, since) = self.heir?;
        // Another leader would have to send its snapshot from the start.
        let is_sending = situation.group.members.iter().any(|it| notes.hears(shard, it.id) && it.matched.is_none());
        let is_due = rank(&heir) < rank(&own) && since + SETTLED_AFTER <= now && !is_sending && self.step.is_none();
        (must_leave || is_due).then_some(heir)
    }

    fn take(&mut self, step: Step, roster: &Roster) {
        let (shard, (done, doing)) = (self.life.replica.shard_id, futures_channel::oneshot::channel());
        let seat = |id: ReplicaId| {
            roster.seats.get(&id.node()).filter(|_| shard == ShardId::CATALOG).cloned().unwrap_or_default()
        };
        let (change, news) = match step {
            Step::AddLearner(id) => {
                (ChangeMembers::AddNodes([(id, seat(id))].into()), format!("node {} gets a copy", id.node()))
            }
            Step::RemoveLearner(id) => (ChangeMembers::RemoveNodes([id].into()), format!("copy {id} is given up")),
            Step::SetVoters(voters) => {
                let news = format!("the voters are nodes {:?}", Vec::from_iter(voters.iter().map(|id| id.node().0)));
                (ChangeMembers::ReplaceAllVoters(voters), news)
            }
        };
        let (raft, life) = (self.raft.clone(), self.life.clone());
        self.step = Some(doing);
        tasks::spawn(async move {
            if let Some(Ok(_)) = tasks::within(CHANGE_LIMIT, raft.change_membership(change, true)).await {
                tracing::info!(shard = shard.0, "{news}");
                life.steward.ring();
            }
            drop(done);
        });
    }

    /// A node that has been removed from the cluster keeps what it still has.
    fn give_up_if_unwanted(&mut self) {
        let (replica, board, now) = (&self.life.replica, &self.life.ways.board, tasks::now());
        let (notes, shard, node) = (board.notes(), replica.shard_id, board.settings.node);
        let is_left_out =
            notes.group(shard).is_some_and(|group| group.members.iter().all(|member| member.id != replica.id));
        let is_unplaced = notes.roster().seats.contains_key(&node)
            && !notes.roster().placement(shard, board.settings.replicas).contains(&node);
        let is_unwanted = is_left_out && is_unplaced && shard != ShardId::CATALOG && replica.has_files.get();
        self.unwanted_since = is_unwanted.then(|| self.unwanted_since.unwrap_or(now));
        self.life.is_unwanted.set(self.unwanted_since.is_some_and(|since| since + UNWANTED_FOR <= now));
    }

    /// Every copy keeps what the slowest needs, as any may be the next leader.
    async fn purge(&self) {
        let (replica, board) = (&self.life.replica, &self.life.ways.board);
        let slowest = |group: &Group| {
            let real = group.members.iter().filter(|member| member.id != ReplicaId::placeholder(member.id.node()));
            real.map(|member| member.matched).min().flatten()
        };
        let followed = board.notes().group(replica.shard_id).and_then(slowest).unwrap_or(0);
        replica.promised.borrow_mut().retain(|_, &mut (_, until)| tasks::now() < until);
        let promised = replica.promised.borrow().values().map(|&(index, _)| index).min();
        let last = replica.with_shard(|shard| shard.last_needless_entry(followed, promised)).unwrap_or(0);
        // It may fall, as under a new leader. What is not being purged must be sent.
        replica.last_needless.set(last);
        if last > replica.last_purged() {
            // The purge goes as far as the snapshot has come, and on from there at the next look.
            self.raft.trigger().snapshot().await.ok();
            self.raft.trigger().purge_log(last).await.ok();
        }
    }
}
