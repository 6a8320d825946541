//! The Rust client, on tokio. `docs/rust-client.md` is its guide.
//!
//! ```no_run
//! use halfpipe::client::{Client, Message, Verdict};
//!
//! # async fn run() -> Result<(), halfpipe::client::Error> {
//! let client = Client::connect("127.0.0.1:7400").await?;
//! let shop = client.producer("shop");
//! let _checker = shop.check_with(|check| async move { /* look up check.id */ Verdict::Unknown }).await?;
//!
//! let transaction = shop.begin(&[Message::new("orders", "order 7"), Message::new("mails", "thank you")]).await?;
//! // Run the local transaction here.
//! transaction.commit().await?;
//!
//! let mut consumer = client.consumer(["orders"]).group("warehouse").subscribe().await?;
//! println!("{:?}", consumer.recv().await?.message.body);
//! consumer.close().await
//! # }
//! ```

mod addresses;
mod admin;
mod assignment;
#[cfg(any(feature = "mysql", feature = "postgres", feature = "sqlite"))]
pub mod barrier;
mod checker;
mod cluster;
mod connection;
mod consumer;
mod error;
mod greeting;
mod groups;
mod link;
mod manager;
mod message;
mod producer;
mod security;
mod shortcuts;
mod topics;
mod transactional;
mod users;

use std::sync::Arc;
use std::time::Duration;

pub use admin::{GroupOffset, Position, TxnFilter, TxnInfo, TxnKind};
pub use checker::{Check, Checker};
pub use consumer::{Consumer, ConsumerBuilder};
pub use error::{Error, ErrorCode};
pub use manager::ProducerState;
pub use message::{Message, Received};
pub use producer::{Producer, Sent, Transaction};
pub use security::Security;
pub use topics::{Bounds, Found, Retention, TopicInfo};
pub use transactional::TransactionalProducer;
pub use users::{AuditEntry, UserInfo};

pub use crate::model::{
    Action, Answer, Chart, Compression, Conflict, CopyView, Decider, Endpoints, Grant, GroupSettings, NodeId,
    NodeState, NodeView, Outcome, Resource, Secret, ShardView, TxnId, TxnState, Verdict, Waiting,
};
use addresses::Addresses;
use connection::Connection;
use shortcuts::Shortcuts;

#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Options {
    /// How long a call may take, through any reconnections, before its outcome is reported as unknown. It is 30 s by
    /// default, and at most 10 minutes: the broker forgets a producer's sends not long after that.
    pub timeout: Duration,
}

impl Default for Options {
    fn default() -> Self {
        Self { timeout: Duration::from_secs(30) }
    }
}

/// One connection to a broker, which its clones and any number of tasks share. It reconnects by itself, in a cluster
/// to another node, and repeats what had no answer.
#[derive(Clone)]
pub struct Client {
    connection: Arc<Connection>,
    /// Only in a cluster.
    shortcuts: Option<Arc<Shortcuts>>,
}

impl Client {
    /// `address` is the broker's native port, as `HOST:PORT`, or those of several nodes with commas between. For this
    /// first connection each is tried once.
    pub async fn connect(address: impl Into<String>) -> Result<Self, Error> {
        Self::connect_with(address, Options::default()).await
    }

    pub async fn connect_with(address: impl Into<String>, options: Options) -> Result<Self, Error> {
        Self::connect_securely(address, options, Security::default()).await
    }

    /// With a login, TLS, or both.
    pub async fn connect_securely(
        address: impl Into<String>,
        options: Options,
        security: Security,
    ) -> Result<Self, Error> {
        let connection = Connection::open(Addresses::parse(&address.into())?, options, security).await?;
        Ok(Self::with_shortcuts(Arc::new(connection)))
    }

    fn over(connection: Arc<Connection>) -> Self {
        Self { connection, shortcuts: None }
    }

    fn with_shortcuts(connection: Arc<Connection>) -> Self {
        Self { shortcuts: connection.is_in_cluster.then(|| Arc::new(Shortcuts::new(connection.clone()))), connection }
    }

    /// A connection of its own to the same broker or cluster, with the same options and login.
    pub async fn connect_another(&self) -> Result<Self, Error> {
        let addresses = self.connection.shared.requests().addresses.clone();
        self.connection.open_beside(addresses).await.map(Self::with_shortcuts)
    }

    /// Any producer of a `group` can be asked about the transactions of the others.
    pub fn producer(&self, group: &str) -> Producer {
        Producer::new(self.clone(), group)
    }

    /// Only one producer of a `transactional_id` can work at a time: the last to call `init`.
    pub fn transactional_producer(&self, transactional_id: &str) -> TransactionalProducer {
        TransactionalProducer::new(self.clone(), transactional_id)
    }

    pub fn consumer(&self, topics: impl IntoIterator<Item = impl AsRef<str>>) -> ConsumerBuilder {
        ConsumerBuilder::new(self.clone(), topics.into_iter().map(|topic| topic.as_ref().into()).collect())
    }
}
