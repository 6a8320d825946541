//! Getting bulletins from each node to all others. A node counts as down while its bulletins do not come.

use std::collections::BTreeSet;
use std::io;
use std::sync::Arc;

use openraft::async_runtime::WatchReceiver;

use super::link::Link;
use super::network::Ways;
use super::{Board, Pipe, Purpose, tasks, watch};
use crate::model::{Millis, NodeId};

const BULLETIN_EVERY: Millis = 200;
const REDIAL_AFTER: Millis = 100;
/// For the leaders, before a starting node takes clients without them.
const PATIENCE: Millis = 5000;

fn others(board: &Board) -> BTreeSet<NodeId> {
    let listed = Vec::from_iter(board.notes().roster().seats.keys().copied());
    board.settings.peers.keys().copied().chain(listed).filter(|&node| node != board.settings.node).collect()
}

/// `changes` comes with each version of the board.
pub(super) async fn listen_to_all(ways: Ways, mut changes: watch::Receiver<()>) {
    let (board, mut heard) = (ways.board.clone(), BTreeSet::new());
    tasks::spawn(async move {
        tasks::sleep(PATIENCE).await;
        board.stop_waiting();
    });
    loop {
        for node in others(&ways.board).into_iter().filter(|&node| heard.insert(node)) {
            tasks::spawn(listen(ways.clone(), node));
        }
        if changes.changed().await.is_err() {
            return;
        }
    }
}

async fn listen(ways: Ways, node: NodeId) {
    loop {
        if others(&ways.board).contains(&node)
            && let Ok(mut link) = ways.dial(node, Purpose::Bulletins).await
            && let Ok(first) = link.receive().await
        {
            tracing::info!(%node, "a node is in touch");
            ways.board.hear(node, Some(first));
            while let Ok(bulletin) = link.receive().await {
                ways.board.hear(node, Some(bulletin));
            }
            tracing::warn!(%node, "lost touch with a node");
            ways.board.hear(node, None);
        }
        tasks::sleep(REDIAL_AFTER).await;
    }
}

pub(super) async fn tell(board: Arc<Board>, pipe: Box<dyn Pipe>, mut changes: watch::Receiver<()>) -> io::Result<()> {
    let mut link = Link::new(pipe);
    loop {
        link.out.push(board.notes().own());
        link.drain(0).await?;
        link.during(tasks::within(BULLETIN_EVERY, changes.changed())).await;
    }
}
