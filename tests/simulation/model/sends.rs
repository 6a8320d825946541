//! Sends, their repeats, and the messages in them.

use std::collections::BTreeSet;
use std::net::SocketAddr;
use std::ops::Range;

use halfpipe::model::{
    Compression, Envelope, Message, Millis, PartitionId, Placement, Refusal, TagHash, TxnId, Verdict, limits,
    properties,
};
use halfpipe::state::Sent;
use halfpipe::state::record::Once;

use super::{Model, Moment, Tick};
use crate::plan::MINUTE;

pub type SendId = usize;
pub type LetterId = usize;

/// A producer gives up a send when it has made this many later ones.
const OPEN_SENDS: u64 = 12;

pub fn key_name(key: u8) -> String {
    format!("key-{key}")
}

pub struct Draft {
    pub partition: Placement,
    pub key: Option<u8>,
    pub body: Vec<u8>,
    pub delay: Millis,
}

/// One message, which no other equals.
pub struct Letter {
    pub partition: Placement,
    pub envelope: Vec<u8>,
    pub(super) send: SendId,
    pub(super) key: Option<u8>,
    pub(super) body_bytes: usize,
    pub(super) delay: Millis,
    /// Whether it is known to have got an offset.
    pub(super) has_landed: bool,
    pub(super) offset: Option<u64>,
    /// When it was last read, and the time that the broker gives it.
    pub(super) seen: Option<(Tick, Millis)>,
}

pub struct Send {
    pub group: &'static str,
    pub is_half: bool,
    /// How its local transaction ends.
    pub intent: Verdict,
    pub once: Option<Once>,
    pub(super) letters: Range<LetterId>,
    /// The earliest tick and the earliest time at which a copy arrived.
    pub(super) arrived: Option<Moment>,
    pub(super) last_arrived: Tick,
    /// The copies that arrived and were not refused.
    pub(super) copies: u32,
    result: Option<Sent>,
    /// One for each twin.
    pub(super) halves: Vec<TxnId>,
    pub(super) first_commit: Option<Moment>,
    /// By this time, it was known that its messages are to be delivered.
    pub(super) certain_since: Option<Millis>,
}

impl Send {
    pub fn new(group: &'static str, is_half: bool, intent: Verdict) -> Self {
        let (once, letters, arrived, copies, result, halves, first_commit, certain_since) = Default::default();
        Self {
            group,
            is_half,
            intent,
            once,
            letters,
            arrived,
            last_arrived: 0,
            copies,
            result,
            halves,
            first_commit,
            certain_since,
        }
    }
}

#[derive(Default)]
pub struct Producer {
    next: u64,
    unanswered: BTreeSet<u64>,
    floor: u64,
}

impl Producer {
    fn number(&mut self, producer: u64) -> Once {
        let sequence = self.next;
        self.next += 1;
        self.unanswered.insert(sequence);
        self.unanswered.retain(|earlier| earlier + OPEN_SENDS > sequence);
        self.floor = self.unanswered.first().copied().unwrap_or(sequence);
        Once { producer, sequence, floor: self.floor }
    }
}

impl Model {
    /// A send with a `producer` can be repeated without doubling.
    pub fn compose(&mut self, mut send: Send, producer: Option<u64>, drafts: Vec<Draft>) -> SendId {
        send.once = producer.map(|producer| self.producers.entry(producer).or_default().number(producer));
        send.letters = self.letters.len()..self.letters.len() + drafts.len();
        for (id, draft) in send.letters.clone().zip(drafts) {
            let Draft { partition, key, delay, .. } = draft;
            self.letters.push(Letter {
                partition,
                envelope: self.encode(id, &draft, send.is_half),
                send: self.sends.len(),
                key,
                body_bytes: draft.body.len(),
                delay,
                has_landed: false,
                offset: None,
                seen: None,
            });
            self.partition_mut(partition.id).addressed.push(id);
        }
        self.sends.push(send);
        self.sends.len() - 1
    }

    fn encode(&self, id: LetterId, draft: &Draft, transactional: bool) -> Vec<u8> {
        let mut text = String::new();
        let key = draft.key.map(|key| (properties::KEYS, key_name(key)));
        for (name, value) in [(properties::MESSAGE_ID, id.to_string())].into_iter().chain(key) {
            properties::push(&mut text, name, &value).expect("it is legal");
        }
        let message = Message {
            body: &draft.body,
            compression: Compression::None,
            properties: &text,
            tag_hash: TagHash::of(None),
            transactional,
            user_flag: id as i32,
            redeliveries: 0,
            born_at: 0,
            born_host: SocketAddr::from(([127, 0, 0, 1], 1)),
        };
        let (topic, placement, mut bytes) = (self.topic_of(draft.partition), draft.partition, Vec::new());
        let partition = topic.number_of(placement.id).expect("it is of this topic");
        Envelope { topic: &topic.name, partition, placement, delay: draft.delay, message }.encode(&mut bytes);
        bytes
    }

    /// The letter with which these bytes begin.
    pub(super) fn recognise(&self, bytes: &[u8]) -> LetterId {
        let id = Envelope::split_from(bytes).map(|(envelope, _)| envelope.message.user_flag as LetterId);
        id.filter(|&id| self.letters.get(id).is_some_and(|letter| bytes.starts_with(&letter.envelope))).unwrap_or_else(
            || broken!(DamageIsNeverServed, "nobody sent these bytes, which claim to be message {id:?}"),
        )
    }

    pub fn letters_of(&self, id: SendId) -> &[Letter] {
        &self.letters[self.sends[id].letters.clone()]
    }

    pub(super) fn partitions_of(&self, id: SendId) -> impl Iterator<Item = PartitionId> {
        self.letters_of(id).iter().map(|letter| letter.partition.id)
    }

    /// False for a copy that would rightly be a second message: of a plain send, of a half message that may be
    /// committed already, or one that comes later than a producer may repeat.
    pub fn may_arrive(&self, id: SendId) -> bool {
        let send = &self.sends[id];
        send.arrived.is_none_or(|first| match send.once {
            Some(_) => self.latest_clock < first.time + 5 * MINUTE,
            None => send.is_half && send.first_commit.is_none(),
        })
    }

    /// The clock is not stepped past this, as a repeat that waits so long for the disk is rightly a second message.
    pub fn repeats_expire_at(&self) -> Millis {
        let repeated = self.waiting_copies.iter().map(|&id| &self.sends[id]).filter(|send| send.copies > 1);
        let earliest = repeated.filter_map(|send| Some(send.arrived?.time)).min();
        earliest.map_or(Millis::MAX, |time| time + limits::RESEND_WITHIN - 5 * MINUTE)
    }

    pub(super) fn send_arrived(&mut self, id: SendId) {
        let (now, send) = (self.moment(), &mut self.sends[id]);
        let first = send.arrived.get_or_insert(now);
        first.time = first.time.min(now.time);
        self.waiting_copies.extend(send.once.map(|_| id));
        send.copies += 1;
        send.last_arrived = now.tick;
    }

    fn send_answered(&mut self, id: SendId) {
        let Some(once) = self.sends[id].once else { return };
        self.producers.entry(once.producer).or_default().unanswered.remove(&once.sequence);
        if let Some(index) = self.waiting_copies.iter().position(|&other| other == id) {
            self.waiting_copies.swap_remove(index);
        }
    }

    pub(super) fn send_acknowledged(&mut self, id: SendId, sent: Sent, arrived: Tick) {
        self.send_answered(id);
        let send = &mut self.sends[id];
        let first = *send.result.get_or_insert(sent);
        ensure!(send.once.is_none() || first == sent, CommittedExactlyOnce, "send {id} got {first:?}, then {sent:?}");
        let (letters, is_half) = (send.letters.clone(), send.is_half);
        if send.arrived.is_some_and(|first| first.tick == arrived) {
            self.partitions_of(id).for_each(|partition| self.ensure_not_deleted(partition, arrived));
        }
        match sent {
            Sent::Held(txn) if is_half => self.learn_half(txn, id),
            Sent::Held(_) if self.letters[letters.start].delay > 0 => self.make_certain(id),
            Sent::Appended { first_offset } if !is_half => {
                letters.zip(first_offset..).for_each(|(letter, offset)| self.place(letter, offset));
            }
            _ => broken!(OnlyCommittedIsDelivered, "send {id} gets {sent:?}"),
        }
    }

    pub(super) fn send_refused(&mut self, id: SendId, refusal: &Refusal) {
        self.send_answered(id);
        let send = &self.sends[id];
        let is_given_up = send.once.is_some_and(|once| once.sequence < self.producers[&once.producer].floor);
        match refusal {
            Refusal::TopicDeleted => self.ensure_may_be_deleted(self.partitions_of(id)),
            Refusal::DiskFull if self.may_be_full => {}
            Refusal::BadRequest(_) if is_given_up => {}
            _ => broken!(RefusalsAreTrue, "send {id} gets {refusal:?}"),
        }
        let has_taken_effect = send.certain_since.is_some() || !send.halves.is_empty();
        let must_succeed = send.copies == 1 || (send.once.is_some() && !is_given_up);
        ensure!(!(has_taken_effect && must_succeed), RefusalsAreTrue, "send {id} took effect, and gets {refusal:?}");
        self.sends[id].copies -= 1;
    }

    pub(super) fn make_certain(&mut self, id: SendId) {
        self.sends[id].certain_since.get_or_insert(self.latest_clock);
    }

    /// When the send could first have been delivered, if it can be at all.
    pub(super) fn deliverable_since(&self, id: SendId) -> Option<Moment> {
        let send = &self.sends[id];
        match send.is_half {
            true => send.first_commit.filter(|_| send.halves.iter().any(|&txn| self.half(txn).may_be_committed())),
            false => send.arrived.filter(|_| send.copies > 0),
        }
    }

    /// The earliest time that the broker can give the letter.
    pub(super) fn earliest_time(&self, letter: &Letter) -> Millis {
        let sent_at = self.sends[letter.send].arrived.map_or(0, |arrived| arrived.time);
        letter.seen.map_or(sent_at + letter.delay, |(_, time)| time)
    }
}
