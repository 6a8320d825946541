//! All that a cluster asks of a network.

use std::io;
use std::rc::Rc;
use std::sync::Arc;
use std::task::{Context, Poll};

use futures_util::future::LocalBoxFuture;
use serde::{Deserialize, Serialize};

use super::Board;
use super::link::Link;
use crate::model::{NodeId, ShardId};

/// What a connection is for. It is made between the cores that have to do with that.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Purpose {
    Bulletins,
    Raft(ShardId),
    Requests(ShardId),
}

impl Purpose {
    /// The shard whose core takes the connection.
    pub fn shard(self) -> ShardId {
        match self {
            Self::Bulletins => ShardId::CATALOG,
            Self::Raft(shard) | Self::Requests(shard) => shard,
        }
    }
}

pub trait Network {
    /// Succeeds only if the other end has proved to be that node of this cluster. It fails within a few seconds.
    fn dial(&self, node: NodeId, address: &str, purpose: Purpose)
    -> LocalBoxFuture<'static, io::Result<Box<dyn Pipe>>>;
}

/// The bytes of a connection. Dropping it closes it.
pub trait Pipe {
    /// Zero at the end.
    fn poll_read(&mut self, cx: &mut Context<'_>, buffer: &mut [u8]) -> Poll<io::Result<usize>>;

    fn poll_write(&mut self, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>>;

    /// Ready when all that was written is on its way, or has failed.
    fn poll_flush(&mut self, cx: &mut Context<'_>) -> Poll<()>;
}

/// The ways to the other nodes.
#[derive(Clone)]
pub(super) struct Ways {
    pub board: Arc<Board>,
    pub network: Rc<dyn Network>,
}

impl Ways {
    pub async fn dial(&self, node: NodeId, purpose: Purpose) -> io::Result<Link> {
        let mut failure = io::ErrorKind::NotFound.into();
        for address in self.board.addresses(node) {
            match self.network.dial(node, &address, purpose).await {
                Ok(pipe) => return Ok(Link::new(pipe)),
                Err(error) => failure = error,
            }
        }
        Err(failure)
    }
}
