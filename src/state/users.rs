//! The users, and the trail of what operators have asked for. Only shard 0 has any.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::model::names::excerpt;
use crate::model::{Action, Grant, Millis, Refusal, Resource, Secret, limits, names};

/// Records depend on it.
const AUDIT_ENTRIES: usize = 50_000;

#[derive(Debug, Serialize, Deserialize)]
pub struct User {
    pub name: Arc<str>,
    /// As it was given, because RocketMQ's clients sign with it.
    pub secret: Secret,
    pub grants: BTreeSet<Grant>,
}

impl User {
    pub fn is_admin(&self) -> bool {
        self.grants.first() == Some(&Grant::Admin)
    }

    /// A group's consumers may use its topics for retries and dead letters.
    pub fn may(&self, action: Action, resource: Resource, name: &str) -> bool {
        let is_groups_own = |prefix| {
            let needed = if let Action::Produce = action { Action::Consume } else { action };
            name.strip_prefix(prefix).is_some_and(|group| self.may(needed, Resource::Group, group))
        };
        self.grants.iter().any(|grant| grant.allows(action, resource, name))
            || (resource == Resource::Topic
                && [names::RETRY_PREFIX, names::DEAD_LETTER_PREFIX].into_iter().any(is_groups_own))
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum UserEdit {
    Add { secret: Secret, grants: Vec<Grant> },
    SetSecret(Secret),
    Allow(Vec<Grant>),
    Revoke(Vec<Grant>),
    Delete,
}

/// All cores share one picture of them.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Users(Arc<BTreeMap<Arc<str>, Arc<User>>>);

impl Users {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn get(&self, name: &str) -> Option<&Arc<User>> {
        self.0.get(name)
    }

    /// By name.
    pub fn all(&self) -> impl Iterator<Item = &Arc<User>> + Clone {
        self.0.values()
    }

    /// Once there are users there is always an admin, so the broker neither locks everybody out nor lets everybody in.
    pub(super) fn edit(&mut self, name: &str, edit: UserEdit) -> Result<(), Refusal> {
        let refuse = |cause: &str| Refusal::BadRequest(format!("user {} {cause}", excerpt(name)));
        let known = self.get(name).map(|user| (user.secret.clone(), user.grants.clone()));
        let edited = match (edit, known) {
            (UserEdit::Add { secret, grants }, None) => Some((secret, grants.into_iter().collect())),
            (UserEdit::Add { .. }, Some(_)) => return Err(refuse("exists already")),
            (_, None) => return Err(refuse("does not exist")),
            (UserEdit::SetSecret(secret), Some((_, grants))) => Some((secret, grants)),
            (UserEdit::Allow(more), Some((secret, grants))) => Some((secret, grants.into_iter().chain(more).collect())),
            (UserEdit::Revoke(fewer), Some((secret, mut grants))) => match fewer.iter().find(|it| !grants.contains(it))
            {
                Some(missing) => return Err(refuse(&format!("has no grant {missing}"))),
                None => {
                    grants.retain(|grant| !fewer.contains(grant));
                    Some((secret, grants))
                }
            },
            (UserEdit::Delete, Some(_)) => None,
        };
        let user = edited.map(|(secret, grants)| Arc::new(User { name: name.into(), secret, grants }));
        let others = self.all().filter(|other| *other.name != *name);
        if !others.clone().chain(&user).any(|user| user.is_admin() && *user.name != *names::ANONYMOUS) {
            return Err(refuse("has to be an admin, as no other user is"));
        }
        Refusal::unless_room(others.count(), limits::USERS, "users")?;
        Refusal::unless_room(user.as_ref().map_or(0, |it| it.grants.len()), limits::GRANTS + 1, "grants of one user")?;
        let all = Arc::make_mut(&mut self.0);
        match user {
            Some(user) => all.insert(user.name.clone(), user),
            None => all.remove(name),
        };
        Ok(())
    }
}

/// What an operator was allowed to ask for. It is durable before that is carried out, so it may have failed.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Deed {
    pub user: Box<str>,
    /// The address that it came from.
    pub peer: Box<str>,
    pub action: Box<str>,
}

impl Deed {
    pub fn new(user: &str, peer: &str, action: &str) -> Self {
        Self { user: user.into(), peer: peer.into(), action: action[..action.floor_char_boundary(1024)].into() }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct AuditEntry {
    /// From 1.
    pub number: u64,
    pub time: Millis,
    pub deed: Arc<Deed>,
}

/// The latest entries, oldest first.
#[derive(Default)]
pub struct Audit(VecDeque<AuditEntry>);

impl Audit {
    pub fn after(&self, number: u64) -> impl Iterator<Item = &AuditEntry> {
        self.0.range(self.0.partition_point(|entry| entry.number <= number)..)
    }

    pub(super) fn add(&mut self, deed: Deed, time: Millis) {
        self.push(AuditEntry { number: self.0.back().map_or(1, |last| last.number + 1), time, deed: Arc::new(deed) });
    }

    pub(super) fn push(&mut self, entry: AuditEntry) {
        if self.0.len() == AUDIT_ENTRIES {
            self.0.pop_front();
        }
        self.0.push_back(entry);
    }
}
