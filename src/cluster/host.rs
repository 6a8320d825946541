//! One shard on this node: its copy, its Raft group, and when it serves requests.
//!
//! A copy reigns from when Raft has made it leader and it has applied its whole log, for as long as a majority keeps
//! answering it. Before any of them would vote for another it is in doubt, and does nothing until it hears from them or gives up.

use std::rc::Rc;
use std::task::{Context, Poll};

use futures_util::FutureExt;
use futures_util::future::LocalBoxFuture;
use openraft::impls::ProgressResponder;

use super::bulletin::Reign;
use super::letters::{Answer, Letter};
use super::life::{Life, Origin};
use super::network::Ways;
use super::office::{self, Office};
use super::raft::{self, Ballot, CommittedLeaderId, LEASE, Proposal, Replica, ReplicaId};
use super::tasks::{self, Tasks};
use super::{Pipe, Purpose};
use crate::model::{Millis, ShardId};
use crate::shard::{self, Output, Shard};
use crate::state::Users;
use crate::storage::{Folder, Kind, StorageError};

/// A reign that is to end waits until nothing has come or gone for a moment, but not for long.
const QUIET_FOR: Millis = 15;
const ENDING_AT_MOST: Millis = 100;
/// A lease that has run out is most often renewed in a moment, as when a machine has stalled.
const DOUBT_FOR: Millis = 1500;
/// Followers whose disks hang or are full still answer heartbeats. Those who wait for a write must hear of it.
const COMMIT_LIMIT: Millis = 5000;
/// Before a new reign in the same term, after Raft has refused an entry.
const PAUSE: Millis = 20;

pub(super) struct Host {
    life: Rc<Life>,
    tasks: Tasks,
    /// The entry that Raft has been given and has not appended yet, by its count. It is ready if Raft refuses it.
    /// The next must wait: if it were appended after a refusal, a marker or a send would overtake the one before.
    proposal: Option<(u64, LocalBoxFuture<'static, ()>)>,
    reigns: u32,
    /// No reign begins in that term before that time.
    pause: (u64, Millis),
    /// When the reign began to end, and when it was last busy.
    ending: Option<(Millis, Millis)>,
    /// Whether a reign has begun that the station has not heard of.
    pub has_begun: bool,
}

impl Host {
    /// A copy that is damaged starts blank, if others can repair it.
    pub async fn open(
        ways: Ways,
        id: ShardId,
        folder: Folder,
        settings: shard::Settings,
        seed: u64,
    ) -> Result<Self, StorageError> {
        let opened = async {
            let ballot = Ballot::read(&folder).await?;
            let Some(generation) = ballot.generation else { return Ok::<_, StorageError>((ballot, None)) };
            Ok((ballot, Some(Shard::recover_replica(id, folder.generation(generation), settings).await?)))
        };
        let origin = match opened.await {
            Ok((ballot, mut shard)) => {
                shard.iter_mut().for_each(Shard::announce_users);
                let replica = Replica::new(id, folder, settings, ballot, shard);
                return Ok(Self::new(ways, replica, Origin::Kept, Tasks::new(seed)));
            }
            Err(error) if error.is_damage() && folder.generations(|kind| kind != Kind::Ballot)?.is_empty() => {
                Origin::Nothing
            }
            Err(error) => {
                let cluster = &ways.board.settings;
                Self::pass_over(error, cluster.peers.len().min(cluster.replicas.into()) > 2)?
            }
        };
        Ok(Self::blank(ways, (id, folder, settings), origin, seed))
    }

    fn pass_over(error: StorageError, can_be_spared: bool) -> Result<Origin, StorageError> {
        if !error.is_damage() || !can_be_spared {
            return Err(error);
        }
        tracing::error!("{error}. This copy no longer counts, and is replaced as soon as its shard has a leader");
        Ok(Origin::Damage)
    }

    /// With a new copy, which has an id of its own and no files.
    fn blank(
        ways: Ways,
        (id, folder, settings): (ShardId, Folder, shard::Settings),
        origin: Origin,
        seed: u64,
    ) -> Self {
        let tasks = Tasks::new(seed);
        let ballot = Ballot::blank(ReplicaId::new(ways.board.settings.node, tasks.enter(tasks::random)));
        Self::new(ways, Replica::new(id, folder, settings, ballot, None), origin, tasks)
    }

    fn new(ways: Ways, replica: Rc<Replica>, origin: Origin, tasks: Tasks) -> Self {
        let life = Life::new(ways, replica);
        tasks.spawn(life.clone().start(origin));
        Self { life, tasks, proposal: None, reigns: 0, pause: (0, 0), ending: None, has_begun: false }
    }

    pub fn id(&self) -> ShardId {
        self.life.replica.shard_id
    }

    pub fn folder(&self) -> &Folder {
        &self.life.replica.folder
    }

    pub fn time(&self) -> Millis {
        self.life.replica.with_shard(|shard| shard.time()).unwrap_or(0)
    }

    pub fn admit(&self, purpose: Purpose, pipe: Box<dyn Pipe>) {
        let (life, Some(raft)) = (self.life.clone(), self.life.raft.get().cloned()) else { return };
        match purpose {
            Purpose::Requests(_) => self.tasks.spawn(office::serve(life, pipe).map(drop)),
            _ => self.tasks.spawn(raft::serve(life.replica.clone(), raft, pipe).map(drop)),
        }
    }

    /// From a core of this node. One for another reign is dropped, which that core learns from the board.
    pub fn take(&self, reign: (u64, u32), letter: Letter, bytes: &[u8]) {
        if self.life.reigns_in(reign) {
            self.tasks.enter(|| self.life.take(letter, bytes));
        }
    }

    /// The board has news.
    pub fn look_again(&self) {
        self.life.steward.ring();
    }

    pub fn greet(&self, other: ShardId) {
        if self.life.reign.get().is_some() {
            self.life.replica.with_shard(|shard| shard.greet(other));
        }
    }

    /// For what another shard has answered in this one's place.
    pub fn relay(&self, reply: Output) {
        self.life.replies.borrow_mut().push(reply);
    }

    /// Before anything else in a turn, as the process may have been frozen.
    pub fn check_lease(&mut self, now: Millis) {
        self.tasks.set_time(now);
        let Some(reign) = self.life.reign.get() else { return };
        match self.life.lease().filter(|&(term, until)| term == reign.term && now < until.saturating_add(DOUBT_FOR)) {
            Some((_, until)) => self.tasks.enter(|| self.life.set_in_doubt(until <= now)),
            None => self.resign(),
        }
    }

    pub fn poll(&mut self, cx: &mut Context<'_>, now: Millis) -> Result<(), StorageError> {
        self.tasks.poll(cx, now);
        if let Some((count, mut refused)) =
            self.proposal.take().filter(|(count, _)| self.life.replica.proposals.get() < *count)
        {
            match refused.poll_unpin(cx) {
                Poll::Pending => self.proposal = Some((count, refused)),
                Poll::Ready(()) => {
                    self.pause = (self.life.replica.term(), self.pause.1.max(now + PAUSE));
                    self.resign();
                }
            }
        }
        self.check_lease(now);
        let (life, lead) = (&self.life, self.time().saturating_sub(now));
        life.lead.update(|known| known.max(lead));
        match life.replica.poll(cx, now + life.lead.get()) {
            Ok(()) if !life.is_unwanted.get() => {}
            ended => return self.start_again(cx, ended),
        }
        if life.replica.with_shard(|shard| shard.longest_wait()) >= Some(COMMIT_LIMIT) {
            self.resign();
        }
        self.propose();
        if self.begin_reign(now) | self.hand_over(now) {
            cx.waker().wake_by_ref();
        }
        Ok(())
    }

    pub fn deadline(&self) -> Option<Millis> {
        let shard = self.life.replica.with_shard(|shard| shard.deadline()).flatten();
        let ending = self.ending.map(|_| self.tasks.time() + 1);
        [self.tasks.deadline(), shard.map(|it| it.saturating_sub(self.life.lead.get())), ending]
            .into_iter()
            .flatten()
            .min()
    }

    /// Sends the guests theirs, and gives out the others. Users come with the index that they are of.
    pub fn take_outputs(&self, outputs: &mut Vec<Output>, users: &mut Option<(u64, Users)>) {
        let (life, start) = (&self.life, outputs.len());
        life.replica.with_shard(|shard| outputs.extend(shard.outputs()));
        outputs.append(&mut life.replies.borrow_mut());
        let office = life.office.borrow();
        let is_for_others = |output: &mut Output| {
            if let Output::TopicChanged(name) = output {
                office.send_to_all(&Answer::Output(Output::TopicChanged(name.clone())));
            }
            matches!(output, Output::Users(_)) || Office::is_for_guest(output)
        };
        for output in outputs.extract_if(start.., is_for_others) {
            match output {
                Output::Users(_) => {
                    *users = life.users();
                    users.iter().for_each(|(index, users)| office.send_to_all(&Answer::Users(*index, users.clone())));
                }
                output => office.send(output),
            }
        }
    }

    /// For a clean stop. True once all that it has written is durable and witnessed.
    pub fn poll_stop(&mut self, cx: &mut Context<'_>, now: Millis) -> Result<bool, StorageError> {
        self.resign();
        self.tasks = Tasks::new(0);
        // What a full disk has kept a copy from writing was never counted on.
        let stop = |shard: &mut Shard| Ok(shard.poll_stop(cx, now + self.life.lead.get())? || shard.is_short_of_room());
        self.life.replica.with_shard(stop).unwrap_or(Ok(true))
    }

    fn start_again(&mut self, cx: &Context<'_>, ended: Result<(), StorageError>) -> Result<(), StorageError> {
        let (ways, replica) = (self.life.ways.clone(), self.life.replica.clone());
        let origin =
            ended.err().map_or(Ok(Origin::Nothing), |error| Self::pass_over(error, self.life.may_be_spared()))?;
        ways.board.report(replica.shard_id, None);
        let seed = self.tasks.enter(tasks::random);
        *self = Self::blank(ways, (replica.shard_id, replica.folder.clone(), replica.settings), origin, seed);
        cx.waker().wake_by_ref();
        Ok(())
    }

    fn begin_reign(&mut self, now: Millis) -> bool {
        let life = &self.life;
        let may_begin = life.reign.get().is_none() && self.proposal.is_none() && life.replica.is_chosen();
        let Some((term, _)) = may_begin.then(|| life.lease()).flatten().filter(|&(_, until)| now < until) else {
            return false;
        };
        let is_current = |shard: &mut Shard| shard.entries().is_all_applied() && shard.raft_state().term == term;
        if (term == self.pause.0 && now < self.pause.1) || life.replica.with_shard(is_current) != Some(true) {
            return false;
        }
        life.replica.with_shard(|shard| shard.lead(now + life.lead.get()));
        (self.reigns, self.has_begun) = (self.reigns + 1, true);
        life.heir.set(None);
        life.reign.set(Some(Reign { node: life.replica.id.node(), term, number: self.reigns, is_ending: false }));
        life.report();
        life.steward.ring();
        tracing::info!(shard = self.id().0, term, "leading a shard");
        true
    }

    fn resign(&mut self) {
        let (life, Some(reign)) = (&self.life, self.life.reign.take()) else { return };
        life.replica.shard.replace_with(|shard| shard.take().map(Shard::resign));
        life.set_in_doubt(false);
        life.office.borrow_mut().close();
        (_, _, self.ending) = (life.replies.take(), life.barred.take(), None);
        life.report();
        life.steward.ring();
        tracing::info!(shard = self.id().0, term = reign.term, "no longer leading a shard");
    }

    fn propose(&mut self) {
        let (life, Some(reign), None) = (&self.life, self.life.reign.get(), &self.proposal) else { return };
        let take = |shard: &mut Shard| if life.is_in_doubt() { None } else { shard.take_proposal() };
        let Some((time, records)) = life.replica.with_shard(take).flatten() else { return };
        let (responder, result) = ProgressResponder::complete_only();
        let write = life.raft().write(Proposal { time, records }).with_leader(CommittedLeaderId::new(reign.term));
        // Raft's queue is far longer than all that is ever put into it. If it were full, the responder would be dropped.
        self.tasks.enter(|| write.responder(responder).into_future().now_or_never());
        self.proposal = Some((life.replica.proposals.get() + 1, Box::pin(result.map(drop))));
    }

    /// First the cores are told to hold their requests back, so that none is caught by the change.
    fn hand_over(&mut self, now: Millis) -> bool {
        let (life, Some(heir)) = (self.life.clone(), self.life.heir.get()) else { return false };
        if let Some(reign) = life.reign.get() {
            if self.ending.is_none() {
                life.reign.set(Some(Reign { is_ending: true, ..reign }));
                life.report();
            }
            let is_idle =
                life.replica.with_shard(|shard| shard.is_idle()) == Some(true) && life.barred.borrow().is_empty();
            let (since, busy_at) = self.ending.get_or_insert((now, now));
            *busy_at = if is_idle { *busy_at } else { now };
            if now < (*busy_at + QUIET_FOR).min(*since + ENDING_AT_MOST) {
                return false;
            }
        }
        life.heir.set(None);
        self.resign();
        if self.pause.0 != life.replica.term() || self.pause.1 <= now {
            self.pause = (life.replica.term(), now + 2 * LEASE);
            self.tasks.spawn(async move { _ = life.raft().trigger().transfer_leader(heir).await });
        }
        true
    }
}
