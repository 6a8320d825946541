//! Requests whose reply is not yet their answer: an operator's, which waits for its entry in the audit trail, and a
//! user's list, which is cut down to what the user may see.

use std::sync::Arc;

use super::Client;
use super::login::{Login, Rights};
use crate::model::Action::{Administer, Describe};
use crate::model::{Decider, Grant, Outcome, Refusal, Resource, ShardId, Topic, TxnId, TxnState, Verdict};
use crate::shard::{Query, Reply, Request, Story};
use crate::state::change::Change;
use crate::state::{Deed, User};

pub(super) enum Sequel {
    /// Of an operator, once it is in the trail.
    Carry(ShardId, Request, Vec<u8>),
    /// Of a user who is no admin, once the transaction's story says whose it is.
    Decide(Login, TxnId, Verdict),
    Screen(Arc<User>, ShardId, List),
}

#[derive(Clone, Copy)]
pub(super) enum List {
    /// It ends with an empty page, so one that is cut down to nothing is followed by the next.
    Paged,
    One,
    Whole,
}

impl List {
    pub fn of(request: &Request) -> Option<Self> {
        match request {
            Request::Query(Query::Topics { .. } | Query::Groups { .. }) => Some(Self::Paged),
            Request::Query(Query::Story(_) | Query::StoryOfSequence(_) | Query::TopicOf(_)) => Some(Self::One),
            Request::Query(Query::TopicsOf(_) | Query::Sessions(None)) => Some(Self::Whole),
            _ => None,
        }
    }
}

impl Client {
    /// Submits an operator's request, after `action` is durable in the audit trail.
    pub(super) fn audited(&self, shard: ShardId, token: u32, request: Request, bytes: Vec<u8>, action: String) {
        if let Err(refusal) = self.permit(&request, &bytes) {
            return self.refuse(token, refusal);
        }
        self.sequels.borrow_mut().insert(token, Sequel::Carry(shard, request, bytes));
        self.add_to_trail(token, &action);
    }

    pub(super) fn audited_change(&self, shard: ShardId, token: u32, record: impl FnOnce(&mut Vec<u8>), action: String) {
        let mut bytes = Vec::new();
        record(&mut bytes);
        self.audited(shard, token, Request::Write { urgent: true }, bytes, action);
    }

    /// For an operator's work that consists of ordinary calls, which follow when this has returned.
    pub async fn audit(&self, needed: Grant, action: String) -> Result<(), Refusal> {
        match needed {
            Grant::On(action, resource, name) => self.check(action, resource, &name)?,
            role => self.check_role(role)?,
        }
        self.tell(|_, token| self.add_to_trail(token, &action)).await.map(drop)
    }

    fn add_to_trail(&self, token: u32, action: &str) {
        let (user, peer, mut record) = (self.user_name(), self.door.peer.get(), Vec::new());
        tracing::info!(?user, %peer, ?action, "audit");
        Change::Audit(Deed::new(&user, &peer.to_string(), action)).encode(&mut record);
        self.submit_permitted(ShardId::CATALOG, token, Request::Write { urgent: true }, &record);
    }

    pub(super) fn decide_as_operator(&self, token: u32, txn: TxnId, verdict: Verdict) {
        if !matches!(*self.rights(), Rights::Of(_)) {
            return self.audit_decision(token, txn, verdict);
        }
        self.sequels.borrow_mut().insert(token, Sequel::Decide(self.login.borrow().clone(), txn, verdict));
        self.submit_permitted(txn.shard, token, Request::Query(Query::Story(txn)), &[]);
    }

    fn audit_decision(&self, token: u32, txn: TxnId, verdict: Verdict) {
        let word = match verdict {
            Verdict::Commit => "commit",
            Verdict::Rollback => "roll back",
            Verdict::Unknown => "resume",
        };
        let request = Request::Decide { txn, verdict, by: Decider::Operator };
        self.audited(txn.shard, token, request, Vec::new(), format!("{word} transaction {txn}"));
    }

    /// None if the answer comes later.
    pub(super) fn go_on(
        &self,
        token: u32,
        sequel: Sequel,
        reply: Result<Reply, Refusal>,
    ) -> Option<Result<Reply, Refusal>> {
        match (sequel, reply) {
            (_, Err(refusal)) => return Some(Err(refusal)),
            (Sequel::Carry(shard, request, bytes), _) => self.submit_permitted(shard, token, request, &bytes),
            (Sequel::Decide(login, txn, verdict), Ok(Reply::Stories { stories, .. })) => {
                let (user, story) = (self.with_login(login), &stories[0]);
                let Some(owner) = story.group.as_deref() else { return Some(as_decided(story.state, verdict)) };
                if !user.may(Describe, kind(story), owner) {
                    return Some(user.check_login().and(Err(Refusal::UnknownTransaction)));
                }
                match user.check(Administer, kind(story), owner) {
                    Ok(()) => user.audit_decision(token, txn, verdict),
                    Err(refusal) => return Some(Err(refusal)),
                }
            }
            (Sequel::Decide(..), Ok(other)) => unreachable!("a story cannot be {other:?}"),
            (Sequel::Screen(user, shard, list), Ok(mut reply)) => {
                let next_page = next_page(&reply);
                if let Reply::Topics(topics) = &reply {
                    topics.iter().for_each(|topic| self.core.note_partitions(topic));
                }
                match (screen(&user, &mut reply), list, next_page) {
                    (0, List::Paged, Some(query)) => {
                        self.sequels.borrow_mut().insert(token, Sequel::Screen(user, shard, list));
                        self.submit_permitted(shard, token, Request::Query(query), &[]);
                    }
                    (0, List::One, _) if matches!(reply, Reply::Topic(_)) => return Some(Err(Refusal::UnknownMessage)),
                    (0, List::One, _) => return Some(Err(Refusal::UnknownTransaction)),
                    _ => return Some(Ok(reply)),
                }
            }
        }
        None
    }
}

/// Nobody knows any more whose it was, so this answer goes neither into the trail nor among the conflicts.
fn as_decided(state: TxnState, verdict: Verdict) -> Result<Reply, Refusal> {
    let outcome = if state == TxnState::Committed { Outcome::Committed } else { Outcome::RolledBack };
    if outcome.is_contradicted_by(verdict) {
        Err(Refusal::Conflict(outcome))
    } else {
        Ok(Reply::Decided(Some(outcome)))
    }
}

fn kind(story: &Story) -> Resource {
    if story.envelopes.is_empty() { Resource::TransactionalId } else { Resource::Group }
}

fn next_page(reply: &Reply) -> Option<Query> {
    match reply {
        Reply::Topics(page) => page.last().map(|last| Query::Topics { after: last.name.clone() }),
        Reply::Names(page) => page.last().map(|last| Query::Groups { after: last.clone() }),
        _ => None,
    }
}

/// Returns how many are left.
fn screen(user: &User, reply: &mut Reply) -> usize {
    fn keep<T>(all: &mut Vec<T>, may_see: impl Fn(&T) -> bool) -> usize {
        all.retain(may_see);
        all.len()
    }
    let may_see = |topic: &Topic| user.may(Describe, Resource::Topic, &topic.name);
    // A story has the messages themselves.
    let may_read = |story: &Story| story.group.as_deref().is_none_or(|name| user.may(Administer, kind(story), name));
    match reply {
        Reply::Topic(topic) => may_see(topic).into(),
        Reply::Topics(topics) => keep(topics, may_see),
        Reply::Names(groups) => keep(groups, |group| user.may(Describe, Resource::Group, group)),
        Reply::Sessions(all) => keep(all, |(id, _)| user.may(Describe, Resource::TransactionalId, id)),
        Reply::Stories { stories, .. } => keep(stories, may_read),
        other => unreachable!("{other:?} is no list"),
    }
}
