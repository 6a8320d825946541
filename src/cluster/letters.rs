//! What passes between a core that has clients and a shard's leader, wherever that is.

use serde::{Deserialize, Serialize};

use crate::model::{ClientId, ShardId};
use crate::shard::{Caller, Notice, Output, PeerMessage, Request};
use crate::state::Users;

/// To a leader. A caller's token is the number that its core has given the letter.
#[derive(Debug, Serialize, Deserialize)]
pub(super) enum Letter {
    /// Its bytes go beside it.
    Request(Caller, Request),
    Notice(ClientId, Notice),
    Peer(PeerMessage),
    /// Another shard has answered that receive.
    Recall(Caller),
}

/// From a leader on another node.
#[derive(Serialize, Deserialize)]
pub(super) enum Answer {
    Output(Output),
    /// As of that entry of shard 0.
    Users(u64, Users),
}

/// Mail between the cores of one node.
pub struct Parcel(pub(super) Contents);

pub(super) enum Contents {
    /// It counts only in that reign.
    Letter {
        shard: ShardId,
        reign: (u64, u32),
        letter: Letter,
        bytes: Vec<u8>,
    },
    Output(Output),
}

/// So that serde copies them in one piece.
pub(super) struct Raw<'a>(pub &'a [u8]);

impl Serialize for Raw<'_> {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_bytes(self.0)
    }
}

/// The client that an output is for, if it is for one.
pub(super) fn addressee(output: &mut Output) -> Option<&mut ClientId> {
    match output {
        Output::Reply(Caller { client, .. }, _) => Some(client),
        Output::Check(client, _) | Output::Rebalance(client, _) | Output::Moved(client, _) => Some(client),
        Output::Peer(..) | Output::TopicChanged(_) | Output::Users(_) => None,
    }
}

/// Whoever is answered for an acknowledgement that goes on to its group's shard.
pub(super) fn passenger(message: &mut PeerMessage) -> Option<&mut Caller> {
    match message {
        PeerMessage::Lease(_, crate::shard::LeaseMail::Settled { caller, .. }) => caller.as_mut(),
        _ => None,
    }
}
