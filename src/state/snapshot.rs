//! The state as the pieces of a checkpoint, each in postcard's encoding behind its kind.
//!
//! These bytes are stored. They follow from the fields of the types that are named here, so a test holds them.

use std::rc::Rc;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::held::SavedHeld;
use super::shelves::Shelf;
use super::{History, State};
use crate::storage::Snapshot;

#[derive(Serialize, Deserialize)]
enum Kind {
    /// All that is not in one of the others.
    Core,
    Held,
    Shelf,
    Outcomes,
    /// The coordinator and the writers.
    Kafka,
    /// What groups have besides their offsets. It is left out if none has any.
    Leasing,
    /// Left out if there are none, as is the next.
    Users,
    Audit,
    /// Left out by a shard that has never been in a cluster.
    Raft,
    /// Left out if there are none.
    Latecomers,
    Commits,
}

fn piece(kind: Kind, contents: impl Serialize) -> Vec<u8> {
    postcard::to_vec(&(kind, contents)).expect("it is plain data")
}

fn whole<T: DeserializeOwned>(bytes: &[u8]) -> Option<T> {
    postcard::from_bytes_exact(bytes).ok()
}

impl State {
    /// Takes a short time however many messages are held. The index of what is not sealed is no part of it.
    pub fn snapshot(&self) -> Snapshot {
        let Self {
            shard: _,
            catalog,
            partitions,
            transactions,
            markers,
            producers,
            offsets,
            coordinator,
            writers,
            users,
            audit,
            raft,
        } = self;
        let own = (transactions.next_sequence, &transactions.history);
        let core = piece(Kind::Core, (catalog, partitions, markers, producers, offsets, own));
        let kafka = piece(Kind::Kafka, (coordinator, writers));
        let leasing = Some(offsets.leasings()).filter(|all| !all.is_empty()).map(|all| piece(Kind::Leasing, all));
        let users = (!users.is_empty()).then(|| piece(Kind::Users, users));
        let raft = (!raft.replicas.is_empty()).then(|| piece(Kind::Raft, raft));
        let mut audit = Vec::from_iter(audit.after(0).cloned()).into_iter();
        let audit = std::iter::from_fn(move || {
            Some(Vec::from_iter(audit.by_ref().take(512)))
                .filter(|some| !some.is_empty())
                .map(|some| piece(Kind::Audit, some))
        });
        let (parts, shelves) = (transactions.parts.clone(), transactions.shelves.all().clone());
        let held = transactions.held.snapshot().map(move |saved| {
            let with_parts: Vec<_> = saved.into_iter().map(|it| (parts.get(&it.sequence()).cloned(), it)).collect();
            piece(Kind::Held, with_parts)
        });
        let shelves = shelves.into_iter().map(|shelf| piece(Kind::Shelf, shelf));
        let outcomes = transactions.outcomes.snapshot().map(|(number, page)| {
            let mut piece = piece(Kind::Outcomes, (number, page.last_decision));
            piece.extend_from_slice(page.as_bytes());
            piece
        });
        let latecomers = Some(&transactions.latecomers.held).filter(|all| !all.is_empty());
        let latecomers = latecomers.map(|all| piece(Kind::Latecomers, all));
        let commits = transactions.latecomers.snapshot().map(|commits| [piece(Kind::Commits, ()), commits].concat());
        Snapshot {
            vital: Box::new(
                [core, kafka]
                    .into_iter()
                    .chain(leasing)
                    .chain(users)
                    .chain(raft)
                    .chain(audit)
                    .chain(held)
                    .chain(shelves),
            ),
            forgettable: Box::new(outcomes.chain(latecomers).chain(commits)),
        }
    }

    /// Takes in one piece. None if it is malformed.
    pub fn restore(&mut self, piece: &[u8]) -> Option<()> {
        let ((kind, bytes), transactions) = (postcard::take_from_bytes(piece).ok()?, &mut self.transactions);
        match kind {
            Kind::Core => {
                let own: (u64, History);
                (self.catalog, self.partitions, self.markers, self.producers, self.offsets, own) = whole(bytes)?;
                (transactions.next_sequence, transactions.history) = own;
            }
            Kind::Kafka => (self.coordinator, self.writers) = whole(bytes)?,
            Kind::Leasing => {
                for (group, leasing) in whole::<Vec<(String, _)>>(bytes)? {
                    self.offsets.restore_leasing(&group, leasing);
                }
            }
            Kind::Users => self.users = whole(bytes)?,
            Kind::Raft => self.raft = whole(bytes)?,
            Kind::Audit => whole::<Vec<_>>(bytes)?.into_iter().for_each(|entry| self.audit.push(entry)),
            Kind::Held => {
                for (parts, saved) in whole::<Vec<(Option<Rc<[_]>>, SavedHeld)>>(bytes)? {
                    let key = transactions.held.restore(saved);
                    transactions.add_parts(key, parts.unwrap_or_default());
                }
            }
            Kind::Shelf => {
                let (name, shelf): (u64, Shelf) = whole(bytes)?;
                let sleepers: Vec<_> = shelf.sleepers().collect();
                sleepers.iter().for_each(|sleeper| transactions.others.add(&sleeper.group, 1));
                transactions.shelves.put(name, &sleepers);
            }
            Kind::Latecomers => transactions.latecomers.held = whole(bytes)?,
            Kind::Commits => transactions.latecomers.restore(bytes)?,
            Kind::Outcomes => {
                let ((number, last_decision), outcomes) = postcard::take_from_bytes(bytes).ok()?;
                transactions.outcomes.restore(number, last_decision, outcomes)?;
            }
        }
        Some(())
    }
}
