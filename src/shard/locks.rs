//! The partitions that orderly consumers have locked. This is not logged: holders renew their locks every 20 s.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use crate::model::{Millis, PartitionId, Refusal, limits};

/// A client trusts its lock for half as long, even without a connection. So a lock outlives its connection.
const LASTS: Millis = 60_000;

struct Lock {
    holder: Arc<str>,
    until: Millis,
}

#[derive(Default)]
pub(super) struct Locks {
    groups: BTreeMap<Arc<str>, BTreeMap<PartitionId, Lock>>,
    by_end: BTreeSet<(Millis, Arc<str>, PartitionId)>,
}

impl Locks {
    /// Takes or renews the lock, unless another holder has it.
    pub fn lock(
        &mut self,
        group: &Arc<str>,
        holder: &Arc<str>,
        partition: PartitionId,
        now: Millis,
    ) -> Result<bool, Refusal> {
        let locks = self.groups.get(group);
        match locks.and_then(|locks| locks.get(&partition)) {
            Some(lock) if lock.holder != *holder => return Ok(false),
            Some(lock) => drop(self.by_end.remove(&(lock.until, group.clone(), partition))),
            None => {
                Refusal::unless_room(locks.map_or(0, BTreeMap::len), limits::LOCKS_PER_GROUP, "locks of one group")?;
                Refusal::unless_room(self.by_end.len(), limits::LOCKS_PER_SHARD, "locks on one shard")?;
            }
        }
        let until = now + LASTS;
        self.groups.entry(group.clone()).or_default().insert(partition, Lock { holder: holder.clone(), until });
        self.by_end.insert((until, group.clone(), partition));
        Ok(true)
    }

    /// False if that holder did not have it.
    pub fn unlock(&mut self, group: &Arc<str>, holder: &str, partition: PartitionId) -> bool {
        let lock = self.groups.get(group).and_then(|locks| locks.get(&partition));
        let until = lock.filter(|lock| *lock.holder == *holder).map(|lock| lock.until);
        until.map(|until| self.remove((until, group.clone(), partition))).is_some()
    }

    pub fn has_any(&self, group: &str) -> bool {
        self.groups.contains_key(group)
    }

    /// Before each use.
    pub fn expire(&mut self, now: Millis) {
        while let Some(first) = self.by_end.first().filter(|(until, ..)| *until <= now) {
            self.remove(first.clone());
        }
    }

    fn remove(&mut self, key: (Millis, Arc<str>, PartitionId)) {
        self.by_end.remove(&key);
        let (_, group, partition) = key;
        let locks = self.groups.get_mut(&group).expect("the two hold the same locks");
        locks.remove(&partition);
        if locks.is_empty() {
            self.groups.remove(&group);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_lock_lasts_a_minute_from_its_last_renewal_and_leaves_nothing_behind() {
        let (mut locks, [group, first, second]) = (Locks::default(), ["g", "first", "second"].map(Arc::from));
        for (now, holder, has_it) in
            [(0, &first, true), (59_000, &first, true), (118_999, &second, false), (119_000, &second, true)]
        {
            locks.expire(now);
            assert_eq!(locks.lock(&group, holder, PartitionId(0), now), Ok(has_it), "at {now}");
        }
        locks.expire(179_000);
        assert!(locks.groups.is_empty() && locks.by_end.is_empty());
    }

    #[test]
    fn a_group_at_its_limit_can_renew_and_leaves_room_for_others() {
        let (mut locks, [group, other]) = (Locks::default(), ["g", "other"].map(Arc::from));
        let mut lock = |group, number: usize| locks.lock(group, group, PartitionId(number as u32), 0).is_ok();
        assert!((0..limits::LOCKS_PER_GROUP).all(|number| lock(&group, number)));
        assert!(!lock(&group, limits::LOCKS_PER_GROUP) && lock(&group, 0) && lock(&other, 0));
    }
}
