//! One shard on this node: its copy, its Raft group, and when it serves requests.
//!
//! A copy reigns from when Raft has made it leader and it has applied its whole log, for as long as a majority keeps
//! answering it. That ends before any of them would vote for another.

use std::cell::{Cell, OnceCell, RefCell};
use std::rc::Rc;
use std::task::{Context, Poll};

use futures_util::FutureExt;
use futures_util::future::LocalBoxFuture;
use openraft::ReadPolicy;
use openraft::async_runtime::WatchReceiver;
use openraft::impls::ProgressResponder;

use super::bulletin::{Group, Reign, Report};
use super::letters::{Answer, Letter};
use super::office::{self, Office};
use super::raft::{self, Ballot, CommittedLeaderId, Dialer, LEASE, Proposal, Raft, Replica, ReplicaId, Storage};
use super::station::Ways;
use super::tasks::{self, Bell, Tasks};
use super::{Pipe, Purpose, steward};
use crate::model::{Millis, Refusal, ShardId};
use crate::shard::{self, Caller, Output, Query, Reply, Request, Shard};
use crate::state::Users;
use crate::storage::{Folder, StorageError};

/// Of the lease, for clocks that run at different rates.
const MARGIN: Millis = 50;
/// A reign that is to end waits at least for the requests that are on their way to it, and at most this long for their answers.
const ENDING_AT_LEAST: Millis = 15;
const ENDING_AT_MOST: Millis = 100;
/// Before a new reign in the same term, after Raft has refused an entry.
const PAUSE: Millis = 20;

/// What a copy's tasks share with its host.
pub(super) struct Life {
    pub ways: Ways,
    pub replica: Rc<Replica>,
    raft: OnceCell<Raft>,
    reign: Cell<Option<Reign>>,
    group: RefCell<Option<Group>>,
    /// How far the shard's time is ahead of the node's, since a leader with a faster clock wrote to it.
    lead: Cell<Millis>,
    pub office: RefCell<Office>,
    /// Those of the requests that are answered beside the shard.
    replies: RefCell<Vec<Output>>,
    /// Queries that wait for a majority to confirm the leader.
    barred: RefCell<Vec<(Caller, Query)>>,
    barrier: Bell,
    pub steward: Bell,
    /// Who is to be given the lead.
    pub heir: Cell<Option<ReplicaId>>,
    pub is_unwanted: Cell<bool>,
}

impl Life {
    pub fn reigns_in(&self, id: (u64, u32)) -> bool {
        self.reign.get().is_some_and(|reign| reign.id() == id && reign.term == self.replica.term())
    }

    /// With the index of the last entry that was applied.
    pub fn users(&self) -> Option<(u64, Users)> {
        self.replica.with_shard(|shard| (shard.entries().last_applied().index, shard.users().clone()))
    }

    /// In a task, and in a reign.
    pub fn take(self: &Rc<Self>, letter: Letter, bytes: &[u8]) {
        let now = tasks::now() + self.lead.get();
        match letter {
            Letter::Request(caller, Request::Query(query)) if query.is_of_offsets() => {
                self.barred.borrow_mut().push((caller, query));
                self.barrier.ring();
            }
            Letter::Request(caller, Request::Nodes(change)) => {
                let life = self.clone();
                tasks::spawn(async move {
                    let changed = steward::change_nodes(&life, life.raft(), change).await;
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

    pub fn set_group(&self, group: Option<Group>) {
        self.group.replace(group);
        self.report();
    }

    fn report(&self) {
        let (Self { replica, .. }, reign, group) = (self, self.reign.get(), self.group.borrow().clone());
        let is_blank = replica.ballot.get().generation.is_none();
        self.ways
            .board
            .report(replica.shard_id, Some(Report { id: replica.id, is_blank, term: replica.term(), reign, group }));
    }

    fn raft(&self) -> &Raft {
        self.raft.get().expect("it has been made leader")
    }

    /// The term, if this copy may serve requests at that time.
    fn term_in_office(&self, now: Millis) -> Option<u64> {
        let metrics = self.raft.get()?.metrics();
        let metrics = metrics.borrow_watched();
        let voters = metrics.committed_membership_config.voter_ids().count();
        let is_alone = voters == 1 && metrics.membership_config.voter_ids().count() == 1;
        let has_lease =
            is_alone || metrics.last_quorum_acked.is_some_and(|at| now + MARGIN < at.into_inner().millis() + LEASE);
        // The first node of a new cluster is its only voter at first, and that is no majority of what it is to be.
        let is_enough = !is_alone
            || self.ways.board.settings.replicas == 1
            || self.ways.board.notes().roster().placement(self.replica.shard_id, 2).len() == 1;
        let is_leader = metrics.state.is_leader() && metrics.current_term == self.replica.term();
        (is_leader && has_lease && is_enough).then_some(metrics.current_term)
    }

    async fn start(self: Rc<Self>, is_new: bool, has_given_up: bool) {
        let (replica, ways) = (self.replica.clone(), self.ways.clone());
        if is_new && replica.save_ballot(|_| {}).await.is_err() {
            return;
        }
        replica.remove_old_files(has_given_up).await;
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
            let confirmed = self.raft().get_read_linearizer(ReadPolicy::ReadIndex).await;
            let now = tasks::now() + self.lead.get();
            for (caller, query) in queries.into_iter().filter(|_| self.reigns_in(reign.id())) {
                match confirmed {
                    Ok(_) => _ = self.replica.with_shard(|it| it.request(caller, Request::Query(query), &[], now)),
                    Err(_) => self.replies.borrow_mut().push(Output::Reply(caller, Err(Refusal::NoLeader))),
                }
            }
        }
    }
}

pub(super) struct Host {
    life: Rc<Life>,
    tasks: Tasks,
    /// The entry that Raft has been given and has not appended yet, by its count. It is ready if Raft refuses it.
    /// The next must wait: if it were appended after a refusal, a marker or a send would overtake the one before.
    proposal: Option<(u64, LocalBoxFuture<'static, ()>)>,
    reigns: u32,
    /// No reign begins in that term before that time.
    pause: (u64, Millis),
    ending_since: Option<Millis>,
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
            let Some(generation) = ballot.generation else { return Ok((ballot, None)) };
            Ok((ballot, Some(Shard::recover_replica(id, folder.generation(generation), settings).await?)))
        };
        let kept = match opened.await {
            Ok(kept) => Some(kept),
            Err(StorageError::Missing { .. }) if folder.generations(|_| true)?.is_empty() => None,
            Err(error) => Self::pass_over(&ways, error).map(|()| None)?,
        };
        Ok(Self::new(ways, (id, folder, settings), kept, seed, false))
    }

    fn pass_over(ways: &Ways, error: StorageError) -> Result<(), StorageError> {
        if !error.is_damage() || ways.board.settings.replicas == 1 {
            return Err(error);
        }
        tracing::error!("{error}. This copy no longer counts, and is replaced as soon as its shard has a leader");
        Ok(())
    }

    fn new(
        ways: Ways,
        (id, folder, settings): (ShardId, Folder, shard::Settings),
        kept: Option<(Ballot, Option<Shard>)>,
        seed: u64,
        has_given_up: bool,
    ) -> Self {
        let (tasks, is_new) = (Tasks::new(seed), kept.is_none());
        let blank = || (Ballot::blank(ReplicaId::new(ways.board.settings.node, tasks.enter(tasks::random))), None);
        let (ballot, mut shard) = kept.unwrap_or_else(blank);
        shard.iter_mut().for_each(Shard::announce_users);
        let (raft, reign, group, lead, office, replies, barred, barrier, steward, heir, is_unwanted) =
            Default::default();
        let replica = Replica::new(id, folder, settings, ballot, shard);
        let life = Rc::new(Life {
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
            steward,
            heir,
            is_unwanted,
        });
        tasks.spawn(life.clone().start(is_new, has_given_up));
        Self { life, tasks, proposal: None, reigns: 0, pause: (0, 0), ending_since: None, has_begun: false }
    }

    pub fn id(&self) -> ShardId {
        self.life.replica.shard_id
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
        if self.life.reign.get().is_some_and(|reign| self.life.term_in_office(now) != Some(reign.term)) {
            self.resign();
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
        self.propose();
        if self.begin_reign(now) | self.hand_over(now) {
            cx.waker().wake_by_ref();
        }
        Ok(())
    }

    pub fn deadline(&self) -> Option<Millis> {
        let shard = self.life.replica.with_shard(|shard| shard.deadline()).flatten();
        let ending = self.ending_since.map(|_| self.tasks.time() + 1);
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
        self.life.replica.with_shard(|shard| shard.poll_stop(cx, now + self.life.lead.get())).unwrap_or(Ok(true))
    }

    fn start_again(&mut self, cx: &Context<'_>, ended: Result<(), StorageError>) -> Result<(), StorageError> {
        let (ways, replica, has_given_up) = (self.life.ways.clone(), self.life.replica.clone(), ended.is_ok());
        ended.or_else(|error| Self::pass_over(&ways, error))?;
        ways.board.report(replica.shard_id, None);
        let seed = self.tasks.enter(tasks::random);
        *self = Self::new(ways, (replica.shard_id, replica.folder.clone(), replica.settings), None, seed, has_given_up);
        cx.waker().wake_by_ref();
        Ok(())
    }

    fn begin_reign(&mut self, now: Millis) -> bool {
        let life = &self.life;
        let may_begin = life.reign.get().is_none() && self.proposal.is_none() && life.replica.is_chosen();
        let Some(term) = may_begin.then(|| life.term_in_office(now)).flatten() else { return false };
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
        life.office.borrow_mut().close();
        (_, _, self.ending_since) = (life.replies.take(), life.barred.take(), None);
        life.report();
        life.steward.ring();
        tracing::info!(shard = self.id().0, term = reign.term, "no longer leading a shard");
    }

    fn propose(&mut self) {
        let (life, Some(reign), None) = (&self.life, self.life.reign.get(), &self.proposal) else { return };
        let Some((time, records)) = life.replica.with_shard(Shard::take_proposal).flatten() else { return };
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
            if self.ending_since.is_none() {
                life.reign.set(Some(Reign { is_ending: true, ..reign }));
                life.report();
            }
            let waited = now - *self.ending_since.get_or_insert(now);
            let is_quiet =
                life.replica.with_shard(|shard| shard.is_idle()) == Some(true) && life.barred.borrow().is_empty();
            if waited < if is_quiet { ENDING_AT_LEAST } else { ENDING_AT_MOST } {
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
