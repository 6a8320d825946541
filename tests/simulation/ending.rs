//! The end of a run: all faults are lifted, all work must finish, and everything is read and accounted for.

use halfpipe::model::{ClientId, Decider, Millis, PartitionId, Placement, TxnId, TxnState, Verdict};
use halfpipe::shard::{Reader, Reply};

use crate::command::Command;
use crate::model::LEASE_GROUPS;
use crate::plan::MINUTE;
use crate::workload::PRODUCER_GROUPS;
use crate::world::{Broker, Flow, World};

impl<B: Broker> World<B> {
    /// Once the faults are lifted.
    pub fn finish_all_work(&mut self) -> Flow {
        self.plan.network_fault = 0;
        self.clients.transactors.clear();
        while self.disconnect_checker() {}
        self.rest(MINUTE)?;
        self.ensure_sends_work()?;
        self.audit()?;
        self.outlast_rounds()?;
        self.decide_everything()?;
        self.rest(self.model.latest_clock() - self.now + self.plan.longest_delay)?;
        self.audit()?;
        self.borrow_everything()
    }

    fn ensure_sends_work(&mut self) -> Flow {
        self.model.may_be_full = false;
        let partitions = self.model.topics(false).next().expect("one topic stands").partitions.clone();
        for &partition in partitions.iter() {
            let id = self.compose(partition, false);
            let answer = self.call(Command::Send(id))?;
            ensure!(answer.is_ok(), WorkFinishes, "a send gets {answer:?}");
        }
        Ok(())
    }

    /// Empties the network, steps the clock, and gives the broker time to catch up.
    pub fn rest(&mut self, span: Millis) -> Flow {
        self.drain_network()?;
        B::skip(self, span)?;
        self.drain_network()
    }

    pub fn drain_network(&mut self) -> Flow {
        loop {
            let is_answered = self.wait_until(MINUTE, |world| world.calls.is_empty())?;
            ensure!(is_answered, WorkFinishes, "{:?} get no answer", self.calls.values());
            if self.network.is_empty() {
                return Ok(());
            }
            self.deliver_one();
        }
    }

    /// From then on, the model takes any sign of an open round for one that hangs.
    fn outlast_rounds(&mut self) -> Flow {
        if !self.model.rounds.is_empty() {
            self.rest(self.model.latest_clock() - self.now + self.plan.settings.transactions.longest_timeout)?;
            self.model.close_rounds(|_| true);
        }
        Ok(())
    }

    fn decide_everything(&mut self) -> Flow {
        let settings = self.plan.settings;
        self.clients.are_reliable = true;
        PRODUCER_GROUPS.into_iter().for_each(|group| self.connect_checker(group));
        self.rest(settings.check_after + settings.check_interval)?;
        for (txn, state) in self.list_open()? {
            ensure!(state != TxnState::Pending, NoHalfMessageIsGivenUp, "{txn:?} is pending, and is not checked");
            let decide = |verdict| Command::Decide { txn, verdict, by: Decider::Operator, client: ClientId::NOBODY };
            if state == TxnState::Parked && self.call(decide(self.model.send_of(txn).intent))?.is_err() {
                self.call(decide(Verdict::Rollback))?.ok();
            }
        }
        self.rest(settings.late_commit_window)?;
        let open = self.list_open()?;
        ensure!(open.is_empty(), WorkFinishes, "{open:?} are still open");
        Ok(())
    }

    fn list_open(&mut self) -> Flow<Vec<(TxnId, TxnState)>> {
        let mut open = Vec::new();
        for shard in self.shard_ids() {
            let mut page = Some(0);
            while let Some(from) = page {
                let Ok(Reply::Stories { stories, next }) = self.call(Command::ListOpen { shard, from })? else {
                    unreachable!("the model takes no other answer")
                };
                open.extend(stories.iter().map(|story| (story.txn, story.state)));
                page = next;
            }
        }
        Ok(open)
    }

    /// Asks about all that the model knows of.
    pub fn audit(&mut self) -> Flow {
        self.rest(0)?;
        if let Ok(Reply::Topics(topics)) = self.call(Command::ListTopics)? {
            self.model.settle_deletions(&topics);
        }
        for txn in self.model.transactions.clone() {
            self.call(Command::Story(txn))?.ok();
        }
        let offsets: Vec<(_, PartitionId)> = self.model.group_offsets.keys().copied().collect();
        for (shard, partition) in offsets {
            self.call(Command::GroupOffset { shard, partition })?.ok();
        }
        for group in 0..LEASE_GROUPS.len() {
            self.call(Command::GroupSettings(group))?.ok();
        }
        let partitions = self.model.all_partitions();
        for &partition in &partitions {
            self.call(Command::Peek { from: [(partition, 0); 2], wait: 0, reader: Reader::Committed })?.ok();
            // This places the records whose batches got no answer, so that others cannot pass over them unnoticed.
            if self.model.has_rounds(partition) {
                self.read_as(partition, Reader::Uncommitted)?;
            }
        }
        let since = self.model.moment();
        partitions.iter().try_for_each(|&partition| self.read_all(partition))?;
        partitions.iter().for_each(|&partition| self.model.audit(partition, since));
        Ok(())
    }

    pub fn read_all(&mut self, partition: Placement) -> Flow {
        let reader = self.random.pick(&[Reader::Messages, Reader::Committed]);
        self.read_as(partition, reader)
    }

    fn read_as(&mut self, partition: Placement, reader: Reader) -> Flow {
        let mut offset = 0;
        while let Ok(Reply::Fetched(read)) =
            self.call(Command::Fetch { partition, offset, max_messages: 99, wait: 0, reader })?
            && read.next_offset < read.end_offset
        {
            ensure!(read.next_offset > offset, WorkFinishes, "a reader of {partition:?} is stuck at offset {offset}");
            offset = read.next_offset;
        }
        Ok(())
    }
}
