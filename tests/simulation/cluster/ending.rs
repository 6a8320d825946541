//! The end of a cluster's run.

use halfpipe::model::Millis;

use super::Cluster;
use super::machine::Phase;
use crate::command::Command;
use crate::plan::{MINUTE, SECOND};
use crate::world::{Flow, START, World};

/// A longer time is skipped, as if all nodes were paused.
const LONGEST_WAIT: Millis = 3 * SECOND;

impl World<Cluster> {
    pub(super) fn end(&mut self) -> Flow {
        self.totals.add("simulated seconds under faults", (self.now - START) / SECOND);
        self.lift_faults();
        self.await_order()?;
        self.call(Command::CreateTopic(0))?.expect("there is room");
        self.finish_all_work()?;
        self.audit_other_copies()?;
        self.totals.count("seeds: of these, audited to the end");
        Ok(())
    }

    /// Only leaders are read, so one node is left without power for others to lead. A damaged one would be needed.
    fn audit_other_copies(&mut self) -> Flow {
        let harmed = self.broker.faults.harm.map(|harm| harm.node);
        let absent = harmed.or(self.random.choice(Vec::from_iter(self.broker.oversight.leaders())));
        self.black_out();
        self.broker.machine(absent.expect("each shard has a leader")).down_until = Millis::MAX;
        self.await_order()?;
        self.audit()
    }

    fn await_order(&mut self) -> Flow {
        self.broker.oversight.doubt();
        let is_in_order = |world: &Self| match world.broker.machines.values().any(|it| it.down_until == Millis::MAX) {
            true => {
                world.broker.processes().filter(|(_, it)| it.phase == Phase::Up).count() + 1
                    == world.broker.machines.len()
            }
            false => world.broker.oversight.is_in_order,
        };
        let has_come = self.wait_until(MINUTE, is_in_order)?;
        ensure!(has_come, CopiesAreWhereTheyBelong, "the nodes see {:?}", self.broker.charts());
        Ok(())
    }

    pub(super) fn skip(&mut self, span: Millis) -> Flow {
        if span > LONGEST_WAIT {
            self.pass_time(span + self.plan.skew());
            self.wait_until(SECOND / 4, |_| false)?;
        } else if span > 0 {
            self.wait_until(span + self.plan.skew(), |_| false)?;
        }
        self.await_order()?;
        self.wait_until(SECOND / 2, |_| false).map(drop)
    }
}
