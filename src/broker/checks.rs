//! A connection as a checker of producer groups.

use std::sync::Arc;

use super::Client;
use crate::model::{Action, Refusal, Resource, limits, names};
use crate::shard::{Check, CheckerKind, Notice};

/// Past this a checker is still asked, but is not known to use any further topic.
const TOPICS_PER_CHECKER: usize = 1024;

impl Client {
    /// Before its first [`Self::offer_checks`].
    pub fn check_as(&self, kind: CheckerKind) {
        self.checker_kind.set(kind);
    }

    /// The connection could not get an answer. That frees the check's place in its window, and spends no check.
    pub fn give_up_check(&self, check: &Check) {
        self.metering.own().failed_checks.add(1);
        self.core.notify(check.txn.shard, self.id, Notice::CheckFailed { group: check.group.clone() });
    }

    pub fn is_checker(&self, group: &str) -> bool {
        self.producer_groups.borrow().contains_key(group)
    }

    /// Makes the connection a checker for a producer group, which has just used `topic`.
    pub fn offer_checks(&self, group: &str, topic: Option<&Arc<str>>) -> Result<(), Refusal> {
        self.check(Action::Produce, Resource::Group, group).and_then(|()| self.add_checker(group, topic))
    }

    fn add_checker(&self, group: &str, topic: Option<&Arc<str>>) -> Result<(), Refusal> {
        let mut groups = self.producer_groups.borrow_mut();
        match groups.get(group) {
            Some((_, known, _)) if topic.is_none_or(|new| known.contains(new) || known.len() >= TOPICS_PER_CHECKER) => {
                return Ok(());
            }
            Some(_) => {}
            None => {
                names::check_group(group)?;
                let what = "producer groups on one connection";
                Refusal::unless_room(groups.len(), limits::GROUPS_PER_CONNECTION, what)?;
            }
        }
        let group = Arc::<str>::from(group);
        let (pulse, topics, login) = groups.entry(group.clone()).or_default();
        *login = self.login.borrow().clone();
        topics.extend(topic.cloned());
        let pulse = pulse.clone();
        self.tell_all(&Notice::Checker {
            group,
            topic: topic.cloned(),
            backlog: self.backlog.clone(),
            pulse,
            kind: self.checker_kind.get(),
        });
        Ok(())
    }

    /// For a producer that may have no use for transactions. False if it lacks the grant.
    pub fn offer_checks_if_allowed(&self, group: &str, topic: Option<&Arc<str>>) -> Result<bool, Refusal> {
        let is_allowed = self.may(Action::Produce, Resource::Group, group);
        if is_allowed { self.add_checker(group, topic) } else { Ok(()) }.map(|()| is_allowed)
    }

    /// Whoever has lost the grant is asked no more.
    pub(super) fn may_still_check(&self, group: &str) -> bool {
        if !self.has_users() {
            return true;
        }
        let login = self.producer_groups.borrow().get(group).map(|(.., login)| login.clone());
        let may = login.is_some_and(|it| self.with_login(it).may(Action::Produce, Resource::Group, group));
        if !may {
            self.stop_checks(group);
        }
        may
    }

    pub fn stop_checks(&self, group: &str) {
        if let Some((group, _)) = self.producer_groups.borrow_mut().remove_entry(group) {
            self.tell_all(&Notice::CheckerLeft { group });
        }
    }
}
