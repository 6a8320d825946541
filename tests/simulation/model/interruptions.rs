//! Requests that a change of leader has cut short. One that found no leader has done nothing, and never will.

use super::{Model, Part, SendId, Tick};
use crate::command::Command;

impl Model {
    pub fn interrupted(&mut self, command: Command, arrived: Tick, did_nothing: bool) {
        ensure!(self.is_of_cluster(), RefusalsAreTrue, "a lone broker has no leader for {command:?}");
        self.tick += 1;
        match command {
            Command::Write(id, ..) if self.rounds[id].was_closed(arrived) => {}
            Command::Send(id) | Command::Write(_, Part::Batch(id), _) => self.copy_interrupted(id, did_nothing),
            Command::Receive(_) => _ = self.receives.remove(&arrived),
            _ if !did_nothing => {}
            Command::Decide { txn, verdict, .. } => self.forget_verdict(txn, verdict),
            Command::CommitOffset { shard, partition, .. }
            | Command::Write(_, Part::Offset { shard, partition, .. }, _) => {
                self.forget_offset(shard, partition, arrived)
            }
            Command::Init(_) => self.forget_init(arrived),
            Command::End(id) => self.forget_end(id, arrived),
            Command::UseReceipt(id, ..) => self.loans[id].acknowledgements.retain(|&(tick, _)| tick != arrived),
            Command::ResetGroup(..) | Command::ConfigureGroup(..) | Command::DeleteGroup(_) => {
                self.forget_order(arrived)
            }
            _ => {}
        }
    }

    fn copy_interrupted(&mut self, id: SendId, did_nothing: bool) {
        self.copy_ended(id);
        let send = &mut self.sends[id];
        send.copies -= u32::from(did_nothing);
        let has_taken_effect = send.certain_since.is_some() || !send.halves.is_empty();
        ensure!(send.copies > 0 || !has_taken_effect, RefusalsAreTrue, "send {id} took effect, and found no leader");
    }
}
