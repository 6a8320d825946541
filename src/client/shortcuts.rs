//! In a cluster, a half message and its decision go straight to the node that leads its shard.
//!
//! That only saves a hop. Any node takes them and each connection fails over by itself, so nothing here has to be right.
//! Plain sends stay on the client's own connection, which keeps their order.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use foldhash::HashMap;
use tokio::sync::Notify;
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep, timeout};

use super::addresses::Addresses;
use super::admin::only;
use super::connection::Connection;
use super::{Client, Error, Message};
use crate::model::{ShardId, names};
use crate::wire;

/// While half messages are being sent.
const REFRESH_EVERY: Duration = Duration::from_secs(1);
const CONNECT_WITHIN: Duration = Duration::from_secs(1);
/// For a node that could not be reached, which may be so for good behind a load balancer.
const RETRY_AFTER: Duration = Duration::from_secs(10);
const TOPICS: usize = 1024;

pub(super) struct Shortcuts {
    shared: Arc<Shared>,
    task: JoinHandle<()>,
}

pub(super) struct Route {
    /// None for the client's own.
    pub connection: Option<Arc<Connection>>,
    pub shard: ShardId,
    pub spread: Option<u64>,
}

#[derive(Default)]
struct Shared {
    table: Mutex<Table>,
    is_wanted: Notify,
}

#[derive(Default)]
struct Table {
    /// The shard of each partition, or None until that has been looked up.
    topics: HashMap<Arc<str>, Option<Vec<u16>>>,
    /// By shard.
    connections: Vec<Option<Arc<Connection>>>,
    turn: u64,
    is_fresh: bool,
}

impl Shared {
    fn table(&self) -> MutexGuard<'_, Table> {
        self.table.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Shortcuts {
    pub fn new(own: Arc<Connection>) -> Self {
        let shared = Arc::<Shared>::default();
        shared.table().turn = own.shared.producer;
        let scout = Scout { client: Client::over(own), shared: shared.clone(), nodes: HashMap::default() };
        Self { shared, task: tokio::spawn(scout.run()) }
    }

    /// Of the transaction that this message is the first of, as the broker will place it.
    pub fn route(&self, first: &Message) -> Option<Route> {
        let table = &mut *self.shared.table();
        if !std::mem::replace(&mut table.is_fresh, true) {
            self.shared.is_wanted.notify_one();
        }
        let Some(shards) = table.topics.get(&first.topic) else {
            if table.topics.len() < TOPICS {
                table.topics.insert(first.topic.clone(), None);
            }
            return None;
        };
        let shards = shards.as_ref()?;
        let by_key =
            |key: &Option<String>| Some(names::bucket(key.as_ref().filter(|it| !it.is_empty())?, shards.len()));
        let fixed =
            by_key(&first.order_key).or(first.partition.map(|it| it as usize)).or_else(|| by_key(&first.message_id));
        table.turn = table.turn.wrapping_add(1);
        let shard = *shards.get(fixed.unwrap_or((table.turn % shards.len() as u64) as usize))?;
        let connection = table.connections.get(usize::from(shard)).cloned().flatten();
        Some(Route { connection, shard: ShardId(shard), spread: fixed.is_none().then_some(table.turn) })
    }

    /// It has been deleted and created again.
    pub fn forget(&self, topic: &str) {
        self.shared.table().topics.remove(topic);
    }
}

impl Drop for Shortcuts {
    fn drop(&mut self) {
        self.task.abort();
    }
}

/// Keeps the table up to date.
struct Scout {
    client: Client,
    shared: Arc<Shared>,
    /// By the addresses of the leaders: a connection, or when one could not be made.
    nodes: HashMap<String, Result<Arc<Connection>, Instant>>,
}

impl Scout {
    async fn run(mut self) {
        loop {
            self.shared.is_wanted.notified().await;
            // The callers' own requests report what is wrong.
            self.look_up_topics().await;
            self.follow_leaders().await.ok();
            sleep(REFRESH_EVERY).await;
            self.shared.table().is_fresh = false;
        }
    }

    async fn look_up_topics(&self) {
        let unknown = |(name, shards): (&Arc<str>, &Option<_>)| shards.is_none().then(|| name.clone());
        let names = Vec::from_iter(self.shared.table().topics.iter().filter_map(unknown));
        for name in names {
            match self.shards_of(&name).await {
                Ok(shards) if !shards.is_empty() => self.shared.table().topics.insert(name, Some(shards)),
                _ => self.shared.table().topics.remove(&name),
            };
        }
    }

    async fn shards_of(&self, topic: &str) -> Result<Vec<u16>, Error> {
        let reply = self.client.connection.call(|builder| {
            let name = Some(builder.create_string(topic));
            wire::GetTopic::create(builder, &wire::GetTopicArgs { name, ..Default::default() })
        });
        Ok(only(reply.await?.read::<wire::Topics<'_>>()?.topics())?.shards().into_iter().flatten().collect())
    }

    async fn follow_leaders(&mut self) -> Result<(), Error> {
        let chart = self.client.cluster().await?;
        let others = chart.listeners(|it| it.native).filter(|&(id, ..)| id != chart.own && chart.shards_led_by(id) > 0);
        let others = HashMap::from_iter(others.map(|(id, host, port)| (id, format!("{host}:{port}"))));
        // A connection that has failed over is at another node now. Its transactions keep it for as long as they need it.
        self.nodes.retain(|address, node| match node {
            _ if !others.values().any(|other| other == address) => false,
            Ok(connection) => connection.shared.requests().addresses.current == *address,
            Err(failed) => failed.elapsed() < RETRY_AFTER,
        });
        for address in others.values() {
            if !self.nodes.contains_key(address) {
                let opened =
                    timeout(CONNECT_WITHIN, self.client.connection.open_beside(Addresses::parse(address)?)).await;
                self.nodes.insert(address.clone(), opened.ok().and_then(Result::ok).ok_or_else(Instant::now));
            }
        }
        let connections = chart.shards.iter().map(|shard| self.nodes[others.get(&shard.leader?)?].clone().ok());
        self.shared.table().connections = connections.collect();
        Ok(())
    }
}
