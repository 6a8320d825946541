//! A leader's stream of entries, to a follower that lives and answers nothing.

use std::io;
use std::rc::Rc;
use std::task::{Context, Poll, Waker};

use futures_util::future::LocalBoxFuture;
use futures_util::{FutureExt, StreamExt, stream};
use openraft::RaftNetworkFactory;
use openraft::network::{NetStreamAppend, RPCOption};
use openraft::raft::AppendEntriesRequest;

use super::*;
use crate::cluster::link::SILENCE;
use crate::cluster::network::Ways;
use crate::cluster::tasks::{self, Tasks};
use crate::cluster::{Board, Network, Pipe, Purpose, Settings};
use crate::model::{Endpoints, ShardId};
use crate::runtime::fake_disk::FakeDisk;
use crate::shard::tests::{SETTINGS, START};
use crate::storage::Folder;

/// As one whose disk hangs: it takes all bytes, and sends only the empty messages that keep a link open.
#[derive(Default)]
struct Hanging {
    pinged_at: Millis,
}

impl Network for Hanging {
    fn dial(&self, _: NodeId, _: &str, _: Purpose) -> LocalBoxFuture<'static, io::Result<Box<dyn Pipe>>> {
        async { Ok(Box::new(Self::default()) as Box<dyn Pipe>) }.boxed_local()
    }
}

impl Pipe for Hanging {
    fn poll_read(&mut self, _: &mut Context<'_>, buffer: &mut [u8]) -> Poll<io::Result<usize>> {
        if std::mem::replace(&mut self.pinged_at, tasks::now()) == tasks::now() {
            return Poll::Pending;
        }
        buffer[..4].fill(0);
        Poll::Ready(Ok(4))
    }

    fn poll_write(&mut self, _: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        Poll::Ready(Ok(bytes.len()))
    }

    fn poll_flush(&mut self, _: &mut Context<'_>) -> Poll<()> {
        Poll::Ready(())
    }
}

#[test]
fn a_stalled_stream_ends_when_its_entries_are_to_be_purged_and_no_sooner() {
    const SENT: u64 = 7;
    let [own, follower] = [1, 2].map(|node| ReplicaId::new(NodeId(node), 0));
    let (peers, endpoints) = ([(follower.node(), "hanging".to_owned())].into(), Endpoints::default());
    let board = Board::new(Settings { node: own.node(), peers, replicas: 2, shards: 1, endpoints });
    let folder = Folder::new(Rc::new(FakeDisk::default()), 7);
    let replica = Replica::new(ShardId(0), folder, SETTINGS, Ballot::blank(own), None);
    let mut dialer = Dialer { ways: Ways { board, network: Rc::new(Hanging::default()) }, replica: replica.clone() };

    let (mut tasks, (ended, mut ending)) = (Tasks::new(0), futures_channel::oneshot::channel());
    tasks.spawn(async move {
        let entries = vec![Entry { log_id: log_id(1, SENT), payload: EntryPayload::Blank }];
        let vote = Vote::new_committed(1, own);
        let request = AppendEntriesRequest { vote, prev_log_id: None, entries, leader_commit: None };
        let mut caller = dialer.new_client(follower, &Seat::default()).await;
        let requests = stream::iter([request]).chain(stream::pending());
        let mut answers = caller.stream_append(requests, RPCOption::new(Default::default())).await.unwrap();
        ended.send(answers.next().await.unwrap().unwrap_err().to_string()).unwrap();
    });
    let mut times = (START..).step_by(100);
    let mut run_for = |span| {
        times
            .by_ref()
            .take(span as usize / 100)
            .for_each(|now| tasks.poll(&mut Context::from_waker(Waker::noop()), now));
        ending.try_recv().unwrap()
    };
    replica.last_needless.set(SENT - 1);
    assert_eq!(run_for(5 * SILENCE), None);
    replica.last_needless.set(SENT);
    assert!(run_for(SILENCE).unwrap().contains("too far behind"));
}
