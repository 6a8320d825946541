//! What this core's clients have told the shards that stands until they take it back. A new leader is told it again, as stock
//! clients would do that themselves only at their next heartbeat.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::letters::Letter;
use crate::model::{ClientId, ShardId};
use crate::shard::{Caller, Introduction, Member, Notice, Request, Role, RosterCall};

/// Of one client in one group.
#[derive(Default)]
struct Part {
    /// By the topic that each names.
    checker: BTreeMap<Option<Arc<str>>, Notice>,
    member: Option<Member>,
    introductions: BTreeMap<Role, Arc<Introduction>>,
}

#[derive(Default)]
pub(super) struct Registrations(BTreeMap<(ShardId, ClientId), BTreeMap<Arc<str>, Part>>);

impl Registrations {
    pub fn note(&mut self, shard: ShardId, letter: &Letter, bytes: &[u8]) {
        let named = || Arc::from(String::from_utf8_lossy(bytes));
        match letter {
            Letter::Notice(client, notice @ Notice::Checker { group, topic, .. }) => {
                self.change(shard, *client, group, |part| _ = part.checker.insert(topic.clone(), notice.clone()));
            }
            Letter::Notice(client, Notice::CheckerLeft { group }) => self.change(shard, *client, group, |part| {
                part.checker.clear();
                part.introductions.remove(&Role::Producer);
            }),
            Letter::Notice(client, Notice::MemberLeft { group }) => self.change(shard, *client, group, |part| {
                part.member = None;
                part.introductions.remove(&Role::Consumer);
            }),
            Letter::Notice(client, Notice::Disconnected) => _ = self.0.remove(&(shard, *client)),
            Letter::Request(caller, Request::Join(member)) => {
                self.change(shard, caller.client, &named(), |part| part.member = Some(member.clone()));
            }
            Letter::Request(caller, Request::Roster(call)) => {
                if let RosterCall::Introduce(it) = &**call {
                    self.change(shard, caller.client, &named(), |part| {
                        _ = part.introductions.insert(it.role(), it.clone())
                    });
                }
            }
            _ => {}
        }
    }

    fn change(&mut self, shard: ShardId, client: ClientId, group: &Arc<str>, change: impl FnOnce(&mut Part)) {
        let groups = self.0.entry((shard, client)).or_default();
        let part = groups.entry(group.clone()).or_default();
        change(part);
        if part.checker.is_empty() && part.member.is_none() && part.introductions.is_empty() {
            groups.remove(group);
        }
    }

    /// Each with its group.
    pub fn letters(&self, shard: ShardId) -> Vec<(Letter, Arc<str>)> {
        let mut letters = Vec::new();
        for (&(_, client), groups) in self.0.iter().filter(|((of, _), _)| *of == shard) {
            let request = |request| Letter::Request(Caller { client, token: 0, cost: 0 }, request);
            for (group, Part { checker, member, introductions }) in groups {
                let checker = checker.values().map(|notice| Letter::Notice(client, notice.clone()));
                let member = member.iter().map(|member| request(Request::Join(member.clone())));
                let introduce =
                    |it: &Arc<Introduction>| request(Request::Roster(Box::new(RosterCall::Introduce(it.clone()))));
                letters.extend(
                    checker.chain(member).chain(introductions.values().map(introduce)).map(|it| (it, group.clone())),
                );
            }
        }
        letters
    }

    /// Those whose claims on partitions are lost with the line. They have to start anew.
    pub fn take_claimants(&mut self, shard: ShardId) -> BTreeSet<ClientId> {
        let parts = self.0.iter_mut().filter(|((of, _), _)| *of == shard);
        let parts = parts.flat_map(|(&(_, client), groups)| groups.values_mut().map(move |part| (client, part)));
        parts.filter_map(|(client, part)| part.member.take_if(|member| member.claims).map(|_| client)).collect()
    }
}
