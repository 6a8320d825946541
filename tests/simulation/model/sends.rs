//! Sends, their repeats, and the messages in them.

use std::collections::BTreeSet;
use std::net::{Ipv4Addr, SocketAddr};
use std::ops::Range;

use halfpipe::model::{
    Compression, Envelope, Message, Millis, PartitionId, Placement, ProducerFault, Refusal, ShardId, TagHash, TxnId,
    Verdict, limits, properties,
};
use halfpipe::state::Sent;
use halfpipe::state::record::Once;

use super::{Batching, Model, Moment, Tick};
use crate::borrowers::Taste;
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
    tag: Option<&'static str>,
    pub(super) body_bytes: usize,
    /// What it counts for in its partition. The last record of a batch has all of that.
    pub(super) stored_bytes: usize,
    pub(super) delay: Millis,
    /// Whether it is known to have got an offset.
    pub(super) has_landed: bool,
    pub(super) offset: Option<u64>,
    /// When it was last read, and the time that the broker gives it.
    pub(super) seen: Option<(Tick, Millis)>,
    /// When a reader of what is committed first got it.
    pub(super) delivered: Option<Tick>,
}

impl Letter {
    pub(super) fn passes(&self, taste: Taste) -> bool {
        match taste {
            Taste::All => true,
            Taste::Tagged => self.tag.is_some(),
            Taste::LowKeys => self.key.is_some_and(|key| key < 2),
        }
    }
}

pub struct Send {
    pub group: &'static str,
    pub is_half: bool,
    /// How its local transaction ends.
    pub intent: Verdict,
    pub once: Option<Once>,
    pub batch: Option<Batching>,
    pub batch_bytes: Vec<u8>,
    /// The batch that follows it in sequence.
    pub next: Option<SendId>,
    pub(super) letters: Range<LetterId>,
    /// The earliest tick and the earliest time at which a copy arrived.
    pub(super) arrived: Option<Moment>,
    pub(super) last_arrived: Tick,
    /// The copies that arrived and were not refused.
    pub(super) copies: u32,
    result: Option<Sent>,
    pub(super) acknowledged: Option<Tick>,
    /// One for each twin.
    pub(super) halves: Vec<TxnId>,
    pub(super) first_commit: Option<Moment>,
    /// By this time, it was known that its messages are to be delivered.
    pub(super) certain_since: Option<Millis>,
}

impl Send {
    pub fn new(group: &'static str, is_half: bool, intent: Verdict) -> Self {
        let (once, letters, arrived, copies, result, halves, first_commit, certain_since) = Default::default();
        let (batch, batch_bytes, next, acknowledged) = Default::default();
        Self {
            group,
            is_half,
            intent,
            once,
            batch,
            batch_bytes,
            next,
            letters,
            arrived,
            last_arrived: 0,
            copies,
            result,
            acknowledged,
            halves,
            first_commit,
            certain_since,
        }
    }

    fn tag_of(&self, letter: LetterId) -> Option<&'static str> {
        (self.batch.is_none() && letter.is_multiple_of(3)).then_some("marked")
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
        if let Some(batch) = send.batch {
            send.batch_bytes = batch.encode(send.letters.start, &drafts, self.number_of(drafts[0].partition));
            batch.previous.into_iter().for_each(|previous| self.sends[previous].next = Some(self.sends.len()));
        }
        for (id, draft) in send.letters.clone().zip(drafts) {
            let (&Draft { partition, key, delay, .. }, envelope) = (&draft, self.encode(id, &draft, &send));
            let share_of_batch = if id + 1 == send.letters.end { send.batch_bytes.len() } else { 0 };
            self.letters.push(Letter {
                partition,
                stored_bytes: send.batch.map_or(envelope.len(), |_| share_of_batch),
                envelope,
                send: self.sends.len(),
                key,
                tag: send.tag_of(id),
                body_bytes: draft.body.len(),
                delay,
                has_landed: false,
                offset: None,
                seen: None,
                delivered: None,
            });
            self.partition_mut(partition.id).addressed.push(id);
        }
        self.sends.push(send);
        self.sends.len() - 1
    }

    /// As a reader of messages gets it.
    fn encode(&self, id: LetterId, draft: &Draft, send: &Send) -> Vec<u8> {
        let mut text = String::new();
        let key = draft.key.map(|key| (properties::KEYS, key_name(key)));
        let tag = send.tag_of(id).map(|tag| (properties::TAG, tag.to_owned()));
        for (name, value) in key.into_iter().chain(tag).chain([(properties::MESSAGE_ID, id.to_string())]) {
            properties::push(&mut text, name, &value).expect("it is legal");
        }
        let message = Message {
            body: &draft.body,
            compression: Compression::None,
            properties: &text,
            tag_hash: TagHash::of(send.tag_of(id)),
            transactional: send.is_half,
            user_flag: 0,
            redeliveries: 0,
            born_at: 0,
            born_host: SocketAddr::from((Ipv4Addr::UNSPECIFIED, 0)),
        };
        let (topic, placement) = match send.batch {
            Some(_) => ("", Placement { id: PartitionId(0), shard: ShardId(0) }),
            None => (&*self.topic_of(draft.partition).name, draft.partition),
        };
        let (partition, mut bytes) = (self.number_of(draft.partition), Vec::new());
        Envelope { topic, partition, placement, delay: draft.delay, message }.encode(&mut bytes);
        bytes
    }

    /// The letter with which these bytes begin.
    pub(super) fn recognise(&self, bytes: &[u8]) -> LetterId {
        let id = Envelope::split_from(bytes)
            .and_then(|(it, _)| properties::get(it.message.properties, properties::MESSAGE_ID));
        let id = id.and_then(|id| id.parse::<LetterId>().ok());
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
    pub(super) fn may_be_sent(&self, id: SendId) -> bool {
        let send = &self.sends[id];
        if send.batch.is_some_and(|batch| batch.sequence.is_some()) {
            return self.may_arrive_in_sequence(id);
        }
        send.arrived.is_none_or(|first| match send.once {
            Some(_) => self.latest_clock < first.time + 5 * MINUTE,
            None => send.is_half && send.first_commit.is_none() && !self.is_of_cluster(),
        })
    }

    /// The clock is not stepped past this, as a repeat that waits so long for the disk is rightly a second message.
    pub fn repeats_expire_at(&self) -> Millis {
        let repeated = self.waiting_copies.iter().map(|&id| &self.sends[id]).filter(|send| send.copies > 1);
        let earliest = repeated.filter_map(|send| Some(send.arrived?.time)).min();
        earliest.map_or(Millis::MAX, |time| time + limits::RESEND_WITHIN - 5 * MINUTE)
    }

    pub(super) fn send_arrived(&mut self, id: SendId) {
        let last_arrived = if self.is_of_cluster() { Tick::MAX } else { self.tick };
        let (now, send) = (self.moment(), &mut self.sends[id]);
        let first = send.arrived.get_or_insert(now);
        first.time = first.time.min(now.time);
        self.waiting_copies.extend(send.once.map(|_| id));
        send.copies += 1;
        send.last_arrived = last_arrived;
    }

    fn send_answered(&mut self, id: SendId) {
        let Some(once) = self.sends[id].once else { return };
        self.producers.entry(once.producer).or_default().unanswered.remove(&once.sequence);
        self.copy_ended(id);
    }

    pub(super) fn copy_ended(&mut self, id: SendId) {
        if let Some(index) = self.waiting_copies.iter().position(|&other| other == id) {
            self.waiting_copies.swap_remove(index);
        }
    }

    pub(super) fn send_acknowledged(&mut self, id: SendId, sent: Sent, arrived: Tick) {
        self.send_answered(id);
        let send = &mut self.sends[id];
        send.acknowledged.get_or_insert(self.tick);
        let first = *send.result.get_or_insert(sent);
        ensure!(send.once.is_none() || first == sent, CommittedExactlyOnce, "send {id} got {first:?}, then {sent:?}");
        let (letters, is_half) = (send.letters.clone(), send.is_half);
        if send.arrived.is_some_and(|first| first.tick == arrived) {
            self.partitions_of(id).for_each(|partition| self.ensure_not_deleted(partition, arrived));
        }
        match sent {
            Sent::Held(txn) if is_half => self.learn_half(txn, id),
            Sent::Held(_) if self.letters[letters.start].delay > 0 => self.make_certain(id),
            Sent::Appended { first_offset } if !is_half => self.place_all(id, first_offset),
            _ => broken!(OnlyCommittedIsDelivered, "send {id} gets {sent:?}"),
        }
    }

    pub(super) fn send_refused(&mut self, id: SendId, refusal: &Refusal, arrived: Tick) {
        let send = &self.sends[id];
        let is_given_up = send.once.is_some_and(|once| once.sequence < self.producers[&once.producer].floor);
        match refusal {
            Refusal::TopicDeleted => self.ensure_may_be_deleted(self.partitions_of(id)),
            Refusal::DiskFull if self.may_be_full => {}
            Refusal::Producer(ProducerFault::OutOfOrder) if self.may_be_out_of_order(id, arrived) => {}
            Refusal::BadRequest(_) if is_given_up => {}
            _ => broken!(RefusalsAreTrue, "send {id} gets {refusal:?}"),
        }
        let has_taken_effect = send.certain_since.is_some() || !send.halves.is_empty();
        let must_succeed = send.copies == 1 || (send.once.is_some() && !is_given_up);
        ensure!(!(has_taken_effect && must_succeed), RefusalsAreTrue, "send {id} took effect, and gets {refusal:?}");
        self.copy_refused(id);
    }

    pub(super) fn copy_refused(&mut self, id: SendId) {
        self.send_answered(id);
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
