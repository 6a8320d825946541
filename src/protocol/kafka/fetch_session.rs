//! What a reader has asked for so far, so that its next `Fetch` and the response name only the partitions that change.
//!
//! A connection has at most one. A client that comes back on another is told that its session is unknown, and starts anew.

use std::collections::BTreeMap;

use kafka_protocol::ResponseError as Error;
use uuid::Uuid;

use super::codec::Reader;

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum TopicKey {
    Name(Box<str>),
    Id(Uuid),
}

/// What is wanted of one partition.
#[derive(Clone, Copy)]
pub struct Wish {
    pub number: i32,
    pub offset: u64,
    pub max_bytes: usize,
}

pub type Wishes = Vec<(TopicKey, Vec<Wish>)>;

/// A partition's end, stable end and start.
pub type Offsets = [i64; 3];

/// What a request says of its session.
pub struct Claim {
    pub id: i32,
    /// -1 does without a session, 0 starts one, and the later requests count on from there.
    pub epoch: i32,
    /// Whether the request names topics by their ids.
    pub uses_ids: bool,
    pub forgotten: Vec<(TopicKey, Vec<i32>)>,
}

#[derive(Default)]
pub struct FetchSession {
    /// Of the latest that was started.
    id: i32,
    /// None if there is no session.
    next_epoch: Option<i32>,
    uses_ids: bool,
    /// Each with what the reader was last told, unless that was an error.
    topics: BTreeMap<TopicKey, BTreeMap<i32, (Wish, Option<Offsets>)>>,
}

impl FetchSession {
    /// For the response.
    pub fn id(&self) -> i32 {
        self.next_epoch.map_or(0, |_| self.id)
    }

    /// Takes in a request, and returns all that is wanted now.
    pub fn follow(&mut self, claim: Claim, named: Wishes) -> Result<Wishes, Error> {
        if claim.epoch <= 0 {
            self.end();
            if claim.epoch == 0 {
                (self.id, self.next_epoch, self.uses_ids) = (self.id % i32::MAX + 1, Some(1), claim.uses_ids);
                self.add(&named);
            }
            return Ok(named);
        }
        self.change(claim, &named).inspect_err(|_| self.end())?;
        let wishes = |partitions: &BTreeMap<_, (Wish, _)>| partitions.values().map(|&(wish, _)| wish).collect();
        Ok(self.topics.iter().map(|(key, partitions)| (key.clone(), wishes(partitions))).collect())
    }

    /// Notes what a partition's response would say, and returns whether the reader has to hear that.
    pub fn is_news(&mut self, key: &TopicKey, number: i32, offsets: Option<Offsets>) -> bool {
        let known = self.topics.get_mut(key).and_then(|partitions| partitions.get_mut(&number));
        known.is_none_or(|(_, told)| std::mem::replace(told, offsets) != offsets || offsets.is_none())
    }

    fn change(&mut self, Claim { id, epoch, uses_ids, forgotten }: Claim, named: &Wishes) -> Result<(), Error> {
        let expected = self.next_epoch.filter(|_| id == self.id).ok_or(Error::FetchSessionIdNotFound)?;
        (epoch == expected).ok_or(Error::InvalidFetchSessionEpoch)?;
        (uses_ids == self.uses_ids).ok_or(Error::FetchSessionTopicIdError)?;
        self.next_epoch = Some(epoch % i32::MAX + 1);
        self.add(named);
        for (key, numbers) in forgotten {
            if let Some(partitions) = self.topics.get_mut(&key) {
                numbers.iter().for_each(|number| _ = partitions.remove(number));
            }
        }
        self.topics.retain(|_, partitions| !partitions.is_empty());
        let size = |(key, partitions): (&TopicKey, &BTreeMap<_, _>)| match key {
            TopicKey::Name(name) => partitions.len() + name.len() / size_of::<Wish>(),
            TopicKey::Id(_) => partitions.len(),
        };
        // It grows no larger than one request could make it.
        (self.topics.iter().map(size).sum::<usize>() <= Reader::LIST_ITEMS).ok_or(Error::FetchSessionIdNotFound)
    }

    fn add(&mut self, named: &Wishes) {
        for (key, wishes) in named {
            let partitions = self.topics.entry(key.clone()).or_default();
            wishes.iter().for_each(|&wish| partitions.entry(wish.number).or_insert((wish, None)).0 = wish);
        }
    }

    fn end(&mut self) {
        (self.next_epoch, self.topics) = Default::default();
    }
}
