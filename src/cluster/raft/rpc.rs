//! Raft's calls between nodes. Each of openraft's clients has a connection of its own, so no heartbeat waits behind entries.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::io;
use std::pin::pin;
use std::rc::Rc;
use std::task::{Context, Poll};

use futures_util::future::{Either, LocalBoxFuture, select};
use futures_util::stream::{self, FuturesOrdered, LocalBoxStream};
use futures_util::{FutureExt, Stream, StreamExt};
use openraft::errors::{RPCError, ReplicationClosed, StreamingError, Unreachable};
use openraft::network::{Backoff, NetBackoff, NetSnapshot, NetStreamAppend, NetTransferLeader, NetVote, RPCOption};
use openraft::raft::{
    AppendEntriesRequest, AppendResult, SnapshotResponse, StreamAppendResult, TransferLeaderRequest,
    TransferLeaderResponse, VoteRequest, VoteResponse,
};
use openraft::type_config::alias::SnapshotOf;
use openraft::{EntryPayload, RaftNetworkFactory};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::storage::SnapshotData;
use super::{Raft, Replica, ReplicaId, Seat, Types, Vote, transfer};
use crate::cluster::link::{Link, SILENCE};
use crate::cluster::network::Ways;
use crate::cluster::tasks::{self, Sleep};
use crate::cluster::{Pipe, Purpose};
use crate::model::Millis;

/// What a follower may have been sent and not have answered.
const WINDOW_BYTES: usize = 8 << 20;
const WINDOW_REQUESTS: usize = 32;
/// A request that only tells of a commit waits this long for one with entries to take its place.
const COMMIT_RIDES_WITHIN: Millis = 5;
const CALL_LIMIT: Millis = 3000;

/// A connection starts with the id of the copy that it is for.
#[derive(Serialize, Deserialize)]
enum Call {
    Append(AppendEntriesRequest<Types>),
    Vote(VoteRequest<Types>),
    PreVote(VoteRequest<Types>),
    TakeOver(TransferLeaderRequest<Types>),
    /// With about its size.
    Snapshot(Vote, u64),
}

pub(in crate::cluster) struct Dialer {
    pub ways: Ways,
    pub replica: Rc<Replica>,
}

impl RaftNetworkFactory<Types> for Dialer {
    type Network = Caller;

    async fn new_client(&mut self, target: ReplicaId, _: &Seat) -> Caller {
        Caller { ways: self.ways.clone(), replica: self.replica.clone(), target, link: None }
    }
}

pub(in crate::cluster) struct Caller {
    ways: Ways,
    replica: Rc<Replica>,
    target: ReplicaId,
    /// Only one that has no call under way is put back here.
    link: Option<Link>,
}

fn unreachable(error: io::Error) -> Unreachable<Types> {
    Unreachable::new(&error)
}

impl Caller {
    async fn take_link(&mut self) -> io::Result<Link> {
        if let Some(link) = self.link.take().filter(|link| tasks::now() < link.sent_at + SILENCE / 2) {
            return Ok(link);
        }
        if !self.ways.board.may_be_there(self.replica.shard_id, self.target) {
            return Err(io::ErrorKind::NotFound.into());
        }
        let mut link = self.ways.dial(self.target.node(), Purpose::Raft(self.replica.shard_id)).await?;
        link.out.push(&self.target);
        Ok(link)
    }

    async fn call<T: DeserializeOwned>(&mut self, call: Call) -> Result<T, RPCError<Types>> {
        let answered = tasks::within(CALL_LIMIT, async {
            let mut link = self.take_link().await?;
            link.out.push(&call);
            let answer = link.receive().await?;
            self.link = Some(link);
            Ok(answer)
        });
        Ok(answered.await.unwrap_or(Err(io::ErrorKind::TimedOut.into())).map_err(unreachable)?)
    }
}

impl NetBackoff<Types> for Caller {
    fn backoff(&self) -> Option<Backoff> {
        None
    }
}

impl NetVote<Types> for Caller {
    async fn vote(
        &mut self,
        request: VoteRequest<Types>,
        _: RPCOption,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        self.call(Call::Vote(request)).await
    }

    async fn pre_vote(
        &mut self,
        request: VoteRequest<Types>,
        _: RPCOption,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        self.call(Call::PreVote(request)).await
    }
}

impl NetTransferLeader<Types> for Caller {
    async fn transfer_leader(
        &mut self,
        request: TransferLeaderRequest<Types>,
        _: RPCOption,
    ) -> Result<TransferLeaderResponse<Types>, RPCError<Types>> {
        self.call(Call::TakeOver(request)).await
    }
}

impl NetSnapshot<Types> for Caller {
    type SnapshotData = SnapshotData;

    async fn full_snapshot(
        &mut self,
        vote: Vote,
        snapshot: SnapshotOf<Types, SnapshotData>,
        cancel: impl Future<Output = ReplicationClosed> + 'static,
        _: RPCOption,
    ) -> Result<SnapshotResponse<Types>, StreamingError<Types>> {
        let sending = async {
            let mut link = self.take_link().await?;
            link.out.push(&Call::Snapshot(vote, self.replica.with_shard(|shard| shard.snapshot_size()).unwrap_or(0)));
            transfer::send(
                &self.replica,
                &mut link,
                self.target,
                snapshot.meta.last_log_id.map_or(0, |last| last.index),
            )
            .await
        };
        match select(pin!(sending), pin!(cancel)).await {
            Either::Left((sent, _)) => Ok(sent.map_err(unreachable)?),
            Either::Right((closed, _)) => Err(closed.into()),
        }
    }
}

type Appended = Result<AppendResult<Types>, RPCError<Types>>;

impl NetStreamAppend<Types> for Caller {
    fn stream_append<'a, S>(
        &'a mut self,
        requests: S,
        _: RPCOption,
    ) -> LocalBoxFuture<'a, Result<LocalBoxStream<'a, Appended>, RPCError<Types>>>
    where
        S: Stream<Item = AppendEntriesRequest<Types>> + Unpin + 'static,
    {
        Box::pin(async move {
            let link = Some(self.take_link().await.map_err(unreachable)?);
            let (requests, unanswered) = (Some(requests), VecDeque::new());
            let mut pipeline =
                Pipeline { caller: self, link, requests, unanswered, commit: None, has_sent_entries: false };
            let answers = stream::poll_fn(move |cx| pipeline.poll(cx).map(Result::transpose));
            Ok(answers.map(|answer| Ok(answer.map_err(unreachable)?.map_err(Into::into))).boxed_local())
        })
    }
}

struct Pipeline<'a, S> {
    caller: &'a mut Caller,
    /// None once it has ended.
    link: Option<Link>,
    requests: Option<S>,
    /// The size of each request, and the index of its first entry.
    unanswered: VecDeque<(usize, Option<u64>)>,
    commit: Option<(AppendEntriesRequest<Types>, Sleep)>,
    has_sent_entries: bool,
}

impl<S: Stream<Item = AppendEntriesRequest<Types>> + Unpin> Pipeline<'_, S> {
    fn poll(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<Option<StreamAppendResult<Types>>>> {
        let Some(mut link) = self.link.take() else { return Poll::Ready(Ok(None)) };
        while let Some(request) = self.next_request(cx) {
            let (before, first) = (link.out.len(), request.entries.first().map(|entry| entry.log_id.index));
            link.out.push(&Call::Append(request));
            self.unanswered.push_back((link.out.len() - before, first));
        }
        // Raft purges nothing while a follower is being sent entries that are to go.
        let oldest = self.unanswered.iter().find_map(|&(_, first)| first);
        if oldest.is_some_and(|first| first <= self.caller.replica.last_needless.get()) {
            return Poll::Ready(Err(io::Error::other("the follower is too far behind")));
        }
        if self.requests.is_none() && self.unanswered.is_empty() {
            self.caller.link = Some(link);
            return Poll::Ready(Ok(None));
        }
        link.write(cx)?;
        let answer = link.poll_receive(cx)?.map(|answer| Ok(self.unanswered.pop_front().map(|_| answer)));
        self.link = Some(link);
        answer
    }

    fn next_request(&mut self, cx: &mut Context<'_>) -> Option<AppendEntriesRequest<Types>> {
        while self.unanswered.len() < WINDOW_REQUESTS
            && self.unanswered.iter().map(|(size, _)| size).sum::<usize>() < WINDOW_BYTES
        {
            match self.requests.as_mut()?.poll_next_unpin(cx) {
                Poll::Ready(Some(request)) if request.entries.is_empty() && self.has_sent_entries => {
                    let timer =
                        self.commit.take().map_or_else(|| tasks::sleep(COMMIT_RIDES_WITHIN), |(_, timer)| timer);
                    self.commit = Some((request, timer));
                }
                Poll::Ready(Some(request)) => {
                    let has_records = request.entries.iter().any(|it| matches!(it.payload, EntryPayload::Normal(_)));
                    (self.commit, self.has_sent_entries) = (None, has_records);
                    return Some(request);
                }
                Poll::Ready(None) => {
                    self.requests = None;
                    return self.commit.take().map(|(request, _)| request);
                }
                Poll::Pending => {
                    return self
                        .commit
                        .take_if(|(_, timer)| timer.poll_unpin(cx).is_ready())
                        .map(|(request, _)| request);
                }
            }
        }
        None
    }
}

/// Answers one connection's calls, in their order.
pub(in crate::cluster) async fn serve(replica: Rc<Replica>, raft: Raft, pipe: Box<dyn Pipe>) -> io::Result<()> {
    let mut link = Link::new(pipe);
    if link.receive::<ReplicaId>().await? != replica.id {
        return Ok(());
    }
    loop {
        match append_until_other_call(&raft, &mut link).await? {
            Call::Append(_) => unreachable!("those have been answered"),
            Call::Vote(request) => answer(&mut link, raft.vote(request)).await?,
            Call::PreVote(request) => answer(&mut link, raft.pre_vote(request)).await?,
            Call::TakeOver(request) => answer(&mut link, raft.handle_transfer_leader(request)).await?,
            Call::Snapshot(vote, size) => transfer::receive(&replica, &raft, &mut link, vote, size).await?,
        }
    }
}

async fn answer<T: Serialize, E>(link: &mut Link, call: impl Future<Output = Result<T, E>>) -> io::Result<()> {
    let answer = link.during(call).await.map_err(|_| io::ErrorKind::Interrupted)?;
    link.out.push(&answer);
    Ok(())
}

async fn append_until_other_call(raft: &Raft, link: &mut Link) -> io::Result<Call> {
    let mut appending = FuturesOrdered::new();
    poll_fn(|cx| {
        loop {
            while let Poll::Ready(Some(appended)) = appending.poll_next_unpin(cx) {
                let appended: AppendResult<Types> = Result::map_err(appended, |_| io::ErrorKind::Interrupted)?;
                link.out.push::<StreamAppendResult<Types>>(&appended.map_err(Into::into));
            }
            match link.poll_receive(cx)? {
                Poll::Ready(Call::Append(request)) => appending.push_back(raft.append_entries(request)),
                Poll::Ready(other) => return Poll::Ready(Ok(other)),
                Poll::Pending => {
                    link.write(cx)?;
                    return Poll::Pending;
                }
            }
        }
    })
    .await
}
