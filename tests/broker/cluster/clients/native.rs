use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use futures_util::{FutureExt, StreamExt, stream};
use halfpipe::client::{Client, Error, Message, Options, Verdict};
use rustix::process::Signal;
use tokio::task::block_in_place;

use super::*;
use crate::http::Api;
use crate::support::PATIENCE;

/// A restart replays all that was sent, slowly in a debug build.
const PACE: Duration = Duration::from_millis(5);

#[derive(Default)]
struct Progress {
    committed: AtomicU64,
    longest_gap_ms: AtomicU64,
    is_over: AtomicBool,
}

impl Progress {
    /// Waits for some more transactions, and prints the longest pause since the last time.
    fn goes_on_after(&self, fault: &str) {
        let goal = self.committed.load(Relaxed) + 20;
        wait_for("transactions", || (self.committed.load(Relaxed) >= goal).then_some(()));
        println!("{fault}: a pause of {} ms", self.longest_gap_ms.swap(0, Relaxed));
    }
}

/// Transactions over all shards, and pipelined sends to each, run through `faults`. None may fail, be lost, be doubled or
/// be out of order. The client is given only node 1.
async fn run_through(faults: impl FnOnce(&mut Cluster, &Progress)) {
    let (mut cluster, progress) = (Cluster::start(3, ""), Arc::<Progress>::default());
    settled(&cluster);
    let client = cluster.node(1).connect().await;
    let numbered = |topic, number: u64| Message::new(topic, number.to_string()).with_partition(number as u32 % 3);
    client.create_topic("halves", 3).await.and(client.create_topic("plain", 3).await).unwrap();
    let mut consumer = client.consumer(["halves", "plain"]).group("readers").subscribe().await.unwrap();
    let (shop, shared) = (client.producer("shop"), progress.clone());
    let load = tokio::spawn(async move {
        let transact = async {
            while !shared.is_over.load(Relaxed) {
                let (number, began) = (shared.committed.load(Relaxed), Instant::now());
                let pair = [2 * number, 2 * number + 1].map(|number| numbered("halves", number));
                shop.begin(&pair).await.unwrap().commit().await.unwrap();
                shared.longest_gap_ms.fetch_max(began.elapsed().as_millis() as u64, Relaxed);
                shared.committed.store(number + 1, Relaxed);
                tokio::time::sleep(PACE).await;
            }
        };
        let numbers = stream::iter((0..).take_while(|_| !shared.is_over.load(Relaxed)));
        let paced = numbers.then(async |number| tokio::time::sleep(PACE).map(|()| number).await);
        let sends = paced.map(async |number| shop.send(&numbered("plain", number)).await.unwrap());
        tokio::join!(transact, sends.buffered(12).count()).1 as u64
    });
    let (totals, mut known_totals) = tokio::sync::watch::channel(None);
    let reader = tokio::spawn(async move {
        let mut next = [[0, 1, 2]; 2];
        let is_done =
            |next: &[[u64; 3]; 2], totals: [u64; 2]| (0..2).all(|at| next[at].iter().all(|&it| it >= totals[at]));
        while !known_totals.borrow().is_some_and(|totals| is_done(&next, totals)) {
            tokio::select! {
                _ = known_totals.changed() => {}
                received = consumer.recv() => {
                    let received = received.unwrap();
                    let next = &mut next[usize::from(&*received.message.topic == "plain")][received.partition as usize];
                    assert_eq!((&received.message.body[..], received.offset), (next.to_string().as_bytes(), *next / 3));
                    *next += 3;
                }
            }
        }
    });
    block_in_place(|| {
        progress.goes_on_after("no fault");
        faults(&mut cluster, &progress);
    });
    progress.is_over.store(true, Relaxed);
    let sent = load.await.unwrap();
    totals.send_replace(Some([2 * progress.committed.load(Relaxed), sent]));
    tokio::time::timeout(PATIENCE, reader).await.unwrap().unwrap();
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn a_rolling_restart_and_a_kill_of_each_node_fail_no_request() {
    run_through(|cluster, progress| {
        for (signal, id) in [Signal::TERM, Signal::KILL].into_iter().flat_map(|signal| [1, 2, 3].map(|id| (signal, id)))
        {
            cluster.node_mut(id).stop(signal);
            progress.goes_on_after(&format!("{signal:?} to node {id}"));
            cluster.node_mut(id).restart();
            settled(cluster);
            progress.goes_on_after("its return");
        }
    })
    .await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn a_frozen_node_is_left() {
    run_through(|cluster, progress| {
        for id in [1, 2] {
            cluster.node_mut(id).signal(Signal::STOP);
            progress.goes_on_after(&format!("freezing node {id}"));
            cluster.node_mut(id).signal(Signal::CONT);
            settled(cluster);
        }
    })
    .await;
}

#[tokio::test]
async fn a_checker_follows_its_client_to_another_node() {
    let mut cluster = Cluster::start(3, "--check-after 1h");
    settled(&cluster);
    let (client, operator) = (cluster.node(1).connect().await, cluster.node(3).connect().await);
    let shop = client.producer("shop");
    let _checker = shop.check_with(async |_| Verdict::Commit).await.unwrap();
    let mut consumer = client.consumer(["orders"]).subscribe().await.unwrap();
    let id = shop.begin(&[Message::new("orders", "in doubt")]).await.unwrap().id();
    cluster.node_mut(1).kill();
    operator.resume(id).await.unwrap();
    let received = tokio::time::timeout(PATIENCE, consumer.recv()).await.unwrap().unwrap();
    assert_eq!(received.message.body, "in doubt");
}

#[tokio::test]
async fn half_messages_find_their_way_to_each_leader() {
    let cluster = Cluster::start(3, "");
    let shop = cluster.node(1).connect().await.producer("shop");
    let counts = || {
        let count = |node: &Node| {
            Api::at(node.address_of("http")).metric("requests_total{protocol=\"native\",operation=\"half\"}")
        };
        Vec::from_iter(cluster.nodes.iter().map(|node| count(node).unwrap_or(0.0)))
    };
    let kinds = |number: u32| {
        let [keyed, named, placed, free] = [(); 4].map(|()| Message::new("t", ""));
        let key = number.to_string();
        [keyed.with_order_key(&key), named.with_message_id(key), placed.with_partition(number), free]
    };
    // It takes the client a moment to learn the way.
    let deadline = Instant::now() + PATIENCE;
    loop {
        let (leaders, mut expected) = (leaders(&settled(&cluster)), counts());
        for message in (0..4).flat_map(kinds) {
            let transaction = shop.begin(&[message]).await.unwrap();
            expected[usize::from(leaders[usize::from(transaction.id().shard.0)]) - 1] += 1.0;
            transaction.commit().await.unwrap();
        }
        if counts() == expected {
            return;
        }
        assert!(Instant::now() < deadline, "{:?} should be {expected:?}", counts());
    }
}

#[tokio::test]
async fn without_a_quorum_a_send_ends_as_unknown() {
    let (mut cluster, mut options) = (Cluster::start(3, ""), Options::default());
    cluster.node(1).connect().await.create_topic("t", 1).await.unwrap();
    lose_quorum(&mut cluster);
    options.timeout = Duration::from_secs(4);
    let client = Client::connect_with(cluster.addresses("native"), options).await.unwrap();
    let error = client.producer("shop").send(&Message::new("t", "")).await.unwrap_err();
    assert!(matches!(error, Error::Unknown { .. }), "{error}");
}
