//! What all cores know of who may come in: the users, and the logins that have failed.

use std::net::IpAddr;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use foldhash::HashMap;

use crate::model::Millis;
use crate::model::names::ANONYMOUS;
use crate::state::{User, Users};

/// For one user from one address.
const FAILURES: u32 = 10;
const FAILURES_WITHIN: Millis = 60_000;
const WATCHED: usize = 65_536;
/// What connections that have not logged in may have sent, beyond a little each.
const STRANGERS_BYTES: usize = 64 << 20;

type Failures = HashMap<(IpAddr, Arc<str>), (Millis, u32)>;

/// Requests read only its version. The locks are for logins and for changes.
#[derive(Default)]
pub struct Gate {
    version: AtomicU64,
    users: Mutex<Users>,
    /// The version at which each user last lost a grant or its secret.
    losses: Mutex<HashMap<Arc<str>, u64>>,
    /// With the time of the first.
    failures: Mutex<Failures>,
    strangers_bytes: AtomicUsize,
}

impl Gate {
    pub fn publish(&self, users: Users) {
        let before = std::mem::replace(&mut *lock(&self.users), users.clone());
        let has_lost = |user: &&Arc<User>| {
            !users.get(&user.name).is_some_and(|now| now.secret == user.secret && now.grants.is_superset(&user.grants))
        };
        let losers = before.all().filter(has_lost).map(|user| user.name.clone());
        let strangers = (before.is_empty() && !users.is_empty()).then(|| ANONYMOUS.into());
        let version = self.version.fetch_add(1, Release) + 1;
        lock(&self.losses).extend(losers.chain(strangers).map(|name| (name, version)));
    }

    pub(super) fn has_lost_since(&self, name: &str, version: u64) -> bool {
        lock(&self.losses).get(name).is_some_and(|&lost_at| lost_at > version)
    }

    pub fn users(&self) -> Users {
        lock(&self.users).clone()
    }

    pub(super) fn version(&self) -> u64 {
        self.version.load(Acquire)
    }

    /// While there have been too many failures `is_proven` is not asked, so further guesses teach nothing.
    pub(super) fn admits(&self, user: &User, from: IpAddr, now: Millis, is_proven: impl FnOnce() -> bool) -> bool {
        let (key, is_recent) = ((network(from), user.name.clone()), |first: Millis| now < first + FAILURES_WITHIN);
        if lock(&self.failures).get(&key).is_some_and(|&(first, count)| is_recent(first) && count >= FAILURES) {
            return false;
        }
        if is_proven() {
            return true;
        }
        let mut failures = lock(&self.failures);
        if failures.len() >= WATCHED {
            failures.retain(|_, &mut (first, _)| now < first + FAILURES_WITHIN / 2);
            if failures.len() >= WATCHED / 2 {
                failures.clear();
            }
        }
        let (first, count) = failures.entry(key).or_insert((now, 0));
        (*first, *count) = if is_recent(*first) { (*first, *count + 1) } else { (now, 1) };
        false
    }

    /// They count until they are given back, whatever the answer.
    pub(super) fn take_strangers_bytes(&self, bytes: usize) -> bool {
        self.strangers_bytes.fetch_add(bytes, Relaxed) + bytes <= STRANGERS_BYTES
    }

    pub(super) fn return_strangers_bytes(&self, bytes: usize) {
        self.strangers_bytes.fetch_sub(bytes, Relaxed);
    }
}

/// One IPv6 host has 2^64 addresses.
fn network(address: IpAddr) -> IpAddr {
    match address {
        IpAddr::V4(_) => address,
        IpAddr::V6(address) => IpAddr::V6((address.to_bits() >> 64 << 64).into()),
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
