//! Whom a client speaks for. While there are no users everybody may do all; from the first on, nobody without a login.

use std::cell::{Cell, Ref, RefCell};
use std::net::{Ipv4Addr, SocketAddr};
use std::rc::Rc;
use std::sync::Arc;

use foldhash::HashMap;

use super::Client;
use super::gate::Gate;
use crate::model::names::{ANONYMOUS, excerpt};
use crate::model::{Action, Grant, Refusal, Resource, Secret};
use crate::state::User;

/// What a connection may send before its login without asking for room.
const FREE_BYTES: usize = 32 << 10;
/// RocketMQ's signature is behind the whole request, which may be a send.
const STRANGER_BYTES: usize = 6 << 20;
const STRANGER_TICKS: u32 = 3;

#[derive(Clone, Default)]
pub(super) struct Login {
    /// As it was at the login.
    proven: Option<Arc<User>>,
    /// As of the gate's `version`.
    rights: Rights,
    has_users: bool,
    /// Of the broker's own clients.
    is_trusted: bool,
    version: Option<u64>,
}

#[derive(Clone, Default)]
pub(super) enum Rights {
    #[default]
    None,
    Of(Arc<User>),
    All,
}

/// Where a connection comes from, and how much it has taken without a login.
pub struct Door {
    pub peer: Cell<SocketAddr>,
    pub is_encrypted: Cell<bool>,
    /// Whether secrets may cross it in the clear, although it is not encrypted.
    pub is_trusted: Cell<bool>,
    /// The gate's version when it opened, and when each of its users first logged in.
    opened: u64,
    users: RefCell<HashMap<Arc<str>, u64>>,
    /// Whether its latest login was wrong.
    has_failed: Cell<bool>,
    bytes: Cell<usize>,
    ticks: Cell<u32>,
    gate: Arc<Gate>,
}

impl Door {
    pub(super) fn new(gate: Arc<Gate>) -> Self {
        let (is_encrypted, is_trusted, users, has_failed, bytes, ticks) = Default::default();
        Self {
            peer: Cell::new((Ipv4Addr::LOCALHOST, 0).into()),
            is_encrypted,
            is_trusted,
            opened: gate.version(),
            users,
            has_failed,
            bytes,
            ticks,
            gate,
        }
    }

    pub fn keeps_secrets(&self) -> bool {
        self.is_encrypted.get() || self.is_trusted.get()
    }

    /// Such a connection may hold partitions, locks or leases that it can no longer use.
    pub fn has_lost_rights(&self) -> bool {
        let users = self.users.borrow();
        let mut users = users.iter().map(|(name, &since)| (&**name, since)).chain([(ANONYMOUS, self.opened)]);
        users.any(|(name, since)| self.gate.version() > since && self.gate.has_lost_since(name, since))
    }

    fn forget_bytes(&self) {
        self.gate.return_strangers_bytes(self.bytes.take().saturating_sub(FREE_BYTES));
    }
}

impl Drop for Door {
    fn drop(&mut self) {
        self.forget_bytes();
    }
}

impl Client {
    pub fn door(&self) -> &Door {
        &self.door
    }

    pub(super) fn with_login(&self, login: Login) -> Self {
        Self { link: self.link.clone(), login: RefCell::new(login) }
    }

    /// For a client that is a part of the broker.
    pub fn trusted(&self) -> Self {
        self.with_login(Login { is_trusted: true, ..Login::default() })
    }

    pub fn has_users(&self) -> bool {
        drop(self.rights());
        self.login.borrow().has_users
    }

    /// For a protocol in which each request says whose it is: this connection, as that user or as nobody.
    pub fn for_request(self: &Rc<Self>, proof: Option<(&str, impl Fn(&Secret) -> bool)>) -> Result<Rc<Self>, Refusal> {
        // Guesses have to pass the gate.
        let is_valid = self.check_login().is_ok() && !self.door.has_failed.get();
        let is_the_same = match (&self.login.borrow().proven, &proof) {
            (Some(user), Some((name, is_proven))) => is_valid && *user.name == **name && is_proven(&user.secret),
            (user, proof) => user.is_none() && proof.is_none(),
        };
        let client = if is_the_same { self.clone() } else { Rc::new(self.with_login(Login::default())) };
        match proof {
            Some((name, is_proven)) if !is_the_same => client.log_in(name, is_proven),
            _ => client.check_login(),
        }
        .map(|()| client)
    }

    /// `is_proven` checks the client's proof against the user's secret, in constant time.
    pub fn log_in(&self, name: &str, is_proven: impl FnOnce(&Secret) -> bool) -> Result<(), Refusal> {
        let (gate, from) = (&self.door.gate, self.door.peer.get().ip());
        let (version, user) = (gate.version(), gate.users().get(name).cloned());
        let user = user.filter(|user| gate.admits(user, from, self.now(), || is_proven(&user.secret)));
        self.door.has_failed.set(user.is_none());
        let user = user.ok_or(Refusal::WrongLogin)?;
        self.door.users.borrow_mut().entry(user.name.clone()).or_insert(version);
        self.login.replace(Login { proven: Some(user), ..Login::default() });
        self.door.forget_bytes();
        Ok(())
    }

    pub fn user_name(&self) -> Arc<str> {
        self.login.borrow().proven.as_ref().map_or_else(|| ANONYMOUS.into(), |user| user.name.clone())
    }

    /// Whether it may do anything at all.
    pub fn check_login(&self) -> Result<(), Refusal> {
        if let Rights::None = *self.rights() { Err(Refusal::NoLogin) } else { Ok(()) }
    }

    pub fn may(&self, action: Action, resource: Resource, name: &str) -> bool {
        match &*self.rights() {
            Rights::All => true,
            Rights::Of(user) => user.may(action, resource, name),
            Rights::None => false,
        }
    }

    pub fn check(&self, action: Action, resource: Resource, name: &str) -> Result<(), Refusal> {
        self.check_with(|user| user.may(action, resource, name), || Grant::On(action, resource, name.into()))
    }

    /// For [`Grant::Admin`] or [`Grant::Monitor`].
    pub fn check_role(&self, role: Grant) -> Result<(), Refusal> {
        self.check_with(|user| user.grants.contains(&role), || role.clone())
    }

    fn check_with(&self, may: impl FnOnce(&User) -> bool, needed: impl FnOnce() -> Grant) -> Result<(), Refusal> {
        match &*self.rights() {
            Rights::All => Ok(()),
            Rights::Of(user) if may(user) => Ok(()),
            Rights::Of(user) => {
                let needed = needed();
                let resource = if let Grant::On(_, resource, _) = needed { Some(resource) } else { None };
                Err(Refusal::Denied { user: excerpt(&user.name), needed: excerpt(&needed.to_string()), resource })
            }
            Rights::None => Err(Refusal::NoLogin),
        }
    }

    /// A change of the users holds from the next request on.
    pub(super) fn rights(&self) -> Ref<'_, Rights> {
        let version = Some(self.door.gate.version());
        // Rights that are being looked at stay as they are.
        if self.login.borrow().version != version
            && let Ok(mut login) = self.login.try_borrow_mut()
        {
            let users = self.door.gate.users();
            let user = match &login.proven {
                Some(proven) => users.get(&proven.name).filter(|user| user.secret == proven.secret),
                None => users.get(ANONYMOUS),
            };
            login.has_users = !users.is_empty();
            login.rights = match user {
                _ if login.is_trusted => Rights::All,
                Some(user) if !user.is_admin() => Rights::Of(user.clone()),
                None if !users.is_empty() => Rights::None,
                _ => Rights::All,
            };
            login.version = version;
        }
        Ref::map(self.login.borrow(), |login| &login.rights)
    }

    /// Counts what a connection has sent, and a tick. False if that is too much for one that has not logged in.
    pub fn tolerates(&self, bytes: usize, is_tick: bool) -> bool {
        let door = &self.door;
        if !door.users.borrow().is_empty() || self.check_login().is_ok() {
            return true;
        }
        let beyond = |total: usize| total.saturating_sub(FREE_BYTES);
        let before = door.bytes.replace(door.bytes.get() + bytes);
        door.ticks.update(|ticks| ticks + u32::from(is_tick));
        let more = beyond(door.bytes.get()) - beyond(before);
        (more == 0 || door.gate.take_strangers_bytes(more))
            && door.bytes.get() <= STRANGER_BYTES
            && door.ticks.get() < STRANGER_TICKS
    }
}
