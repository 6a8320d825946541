//! What becomes of a lease: it is acknowledged, extended or given back, or it lapses.

use super::calls::LeaseMail;
use super::ledger::{Lease, Ledger};
use super::{Leases, Source};
use crate::model::{ClientId, Millis, Receipt, Refusal};
use crate::shard::{Caller, Reply, Shard, Timer};
use crate::timer::Wheel;

/// A consumer that has lost its connection may still be at work, and acknowledge on its next.
const GRACE: Millis = 10_000;

impl Lease {
    fn end_at(&mut self, time: Millis, (source, offset): (u32, u64), wheel: &mut Wheel<Timer>) {
        self.holder = None;
        self.timer.replace(wheel.set(time, Timer::Lease(source, offset))).into_iter().for_each(|it| wheel.cancel(it));
    }
}

impl Leases {
    /// The key of the source, and the running lease.
    fn find(&mut self, group: &str, receipt: Receipt) -> Result<(u32, &mut Lease), Refusal> {
        let key = self.source_key(group, receipt.partition).ok_or(Refusal::StaleReceipt)?;
        let lease = self.sources[key as usize].ledger.as_mut().and_then(|it| it.leases.get_mut(&receipt.offset));
        Ok((key, lease.filter(|it| it.nonce == receipt.nonce && it.timer.is_some()).ok_or(Refusal::StaleReceipt)?))
    }

    fn ledger(&mut self, key: u32) -> &mut Ledger {
        self.sources[key as usize].ledger.as_mut().expect("it has a lease")
    }
}

impl Shard {
    pub(super) fn acknowledge(&mut self, caller: Caller, group: &str, receipt: Receipt) -> Result<(), Refusal> {
        let (key, lease) = self.leases.find(group, receipt)?;
        lease.timer.into_iter().for_each(|timer| self.wheel.cancel(timer));
        let offsets = self.leases.ledger(key).settle(receipt.offset);
        // It may have held up a FIFO group.
        self.leases.mark_ready(key);
        let Source { feed, partition, .. } = self.leases.sources[key as usize];
        let feed = &mut self.leases.feeds[feed as usize];
        feed.leases -= 1;
        self.leases.count -= 1;
        let (home, group) = (feed.home, feed.group.clone());
        self.mail(home, group, LeaseMail::Settled { partition, offsets, caller: Some(caller) });
        Ok(())
    }

    pub(super) fn inspect(&mut self, group: &str, receipt: Receipt) -> Result<Reply, Refusal> {
        let (_, lease) = self.leases.find(group, receipt)?;
        Ok(Reply::Lease { attempts: lease.attempts, is_renewed: lease.holder.is_some() })
    }

    pub(super) fn extend(&mut self, group: &str, receipt: Receipt, term: Millis) -> Result<(), Refusal> {
        let (key, lease) = self.leases.find(group, receipt)?;
        lease.end_at(self.now + term + 1, (key, receipt.offset), &mut self.wheel);
        Ok(())
    }

    pub(super) fn give_back(&mut self, group: &str, receipt: Receipt) -> Result<(), Refusal> {
        let (key, lease) = self.leases.find(group, receipt)?;
        lease.attempts -= 1;
        lease.timer.into_iter().for_each(|timer| self.wheel.cancel(timer));
        self.lapse(key, receipt.offset);
        Ok(())
    }

    pub(in crate::shard) fn lapse(&mut self, key: u32, offset: u64) {
        let ledger = self.leases.ledger(key);
        let lease = ledger.leases.get_mut(&offset).expect("its timer ends with it");
        (lease.timer, lease.holder) = (None, None);
        ledger.lapsed.insert(offset);
        self.leases.mark_ready(key);
    }

    pub(super) fn stop_renewing(&mut self, key: u32, has_left: impl Fn((ClientId, u32)) -> bool) {
        let leases = self.leases.sources[key as usize].ledger.iter_mut().flat_map(|ledger| &mut ledger.leases);
        for (&offset, lease) in leases.filter(|(_, lease)| lease.holder.is_some_and(&has_left)) {
            lease.end_at(self.now + GRACE, (key, offset), &mut self.wheel);
        }
    }
}
