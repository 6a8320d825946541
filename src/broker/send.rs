//! Sending and deciding: which partition a message goes to, and which record it becomes.

use std::rc::Rc;

use xxhash_rust::xxh3::{xxh3_64, xxh3_128, xxh3_128_with_seed};
use zerocopy::IntoBytes;

use super::{Client, Labels, Named, Operation, Within};
use crate::model::batch::BatchWriter;
use crate::model::{
    Batch, Decider, Envelope, Message, Millis, Refusal, ShardId, Topic, TxnId, Verdict, limits, names, properties,
};
use crate::shard::Request;
use crate::state::Fingerprint;
use crate::state::record::{Hold, Once, Record};

#[derive(Clone, Copy)]
pub struct Outgoing<'a> {
    pub message: Message<'a>,
    pub labels: Labels<'a>,
    /// The client's choice, which an order key overrides.
    pub partition: Option<u32>,
    pub delay: Millis,
}

/// One send: a transaction over any partitions, or plain messages for a single one.
#[derive(Clone, Copy)]
pub struct Shipment<'a> {
    pub group: &'a str,
    pub messages: &'a [Outgoing<'a>],
    pub is_half: bool,
    /// For a half message, if not the broker's setting.
    pub check_after: Option<Millis>,
    /// For a send that its producer may repeat.
    pub once: Option<Once>,
    /// Picks the partition where nothing else does, for a producer that wants to know the shard beforehand.
    pub spread: Option<u64>,
    /// The client does not say when it made this attempt, so any twin of a recent commit may be a late one.
    pub is_undated: bool,
}

impl<'a> Shipment<'a> {
    pub fn plain(group: &'a str, messages: &'a [Outgoing<'a>]) -> Self {
        Self { group, messages, is_half: false, check_after: None, once: None, spread: None, is_undated: false }
    }

    /// What can be refused before the topics are known, so that a bad send creates none.
    pub fn check(&self) -> Result<(), Refusal> {
        names::check_group(self.group).and_then(|()| self.check_content())
    }

    /// The same for a send in a transaction of Kafka's kind, which has no group and gets its offset at once.
    pub fn check_within(&self) -> Result<(), Refusal> {
        if self.is_half {
            return Err(Refusal::Unsupported("a half message in a producer's transaction".to_owned()));
        }
        if self.messages.iter().any(|outgoing| outgoing.delay > 0) {
            return Err(Refusal::Unsupported("a delay in a producer's transaction".to_owned()));
        }
        if self.messages.iter().any(|outgoing| outgoing.message.properties.len() > Batch::PROPERTY_BYTES) {
            let what = "the properties of a message in a producer's transaction";
            return Err(Refusal::TooLarge { what, limit: Batch::PROPERTY_BYTES });
        }
        self.check_content()
    }

    /// Where all its messages go, for one that is not half and may be repeated.
    pub fn destination<'t>(&self, topic: &'t Topic) -> Result<Named<&'t str>, Refusal> {
        let number = self.partition(self.messages, topic, self.spread().unwrap_or(0))?;
        Ok(Named { topic: &topic.name, number, placement: topic.partition(number)? })
    }

    /// A repeat has to reach the shard that remembers the first.
    fn spread(&self) -> Option<u64> {
        self.spread.or_else(|| self.once.map(|once| xxh3_64([once.producer, once.sequence].as_bytes())))
    }

    fn check_content(&self) -> Result<(), Refusal> {
        let illegal = |cause: String| Err(Refusal::IllegalMessage(cause));
        if !(1..=limits::BATCH_MESSAGES).contains(&self.messages.len()) {
            return illegal(format!("a batch or a transaction has 1 to {} messages", limits::BATCH_MESSAGES));
        }
        let mut bytes = 0;
        for Outgoing { message, delay, .. } in self.messages {
            message.check_size()?;
            if *delay > limits::DELAY {
                return illegal(format!("a delay of {delay} ms is over the limit of {}", limits::DELAY));
            }
            bytes += message.body.len() + message.properties.len();
        }
        if self.messages.len() > 1 && bytes > limits::BODY_BYTES {
            return illegal(format!(
                "{bytes} bytes in one batch or transaction are over the limit of {}",
                limits::BODY_BYTES
            ));
        }
        if self.once.is_some_and(|once| once.sequence.wrapping_sub(once.floor) >= limits::REPEATABLE_SENDS_PER_PRODUCER)
        {
            let limit = limits::REPEATABLE_SENDS_PER_PRODUCER;
            return Err(Refusal::BadRequest(format!(
                "the id of a send must be at its floor, or less than {limit} above"
            )));
        }
        Ok(())
    }

    /// Twins differ in nothing that a retry keeps. Properties count too, because an application that reuses one message
    /// object sends new content under the old id. Without an id there are no twins.
    fn fingerprint(&self, topics: &[Rc<Topic>]) -> Fingerprint {
        if self.messages[0].labels.message_id.is_none() {
            return Fingerprint::NONE;
        }
        let digest = |earlier, (outgoing, topic): (&Outgoing<'_>, &Rc<Topic>)| {
            let Message { body, properties, user_flag, .. } = outgoing.message;
            let kept = properties::pairs(properties).filter(|(name, _)| !properties::may_change_on_retry(name));
            // A sum, because Go's client lists them in another order each time.
            let hashes = kept.map(|(name, value)| xxh3_128_with_seed(value.as_bytes(), xxh3_64(name.as_bytes())));
            let properties = hashes.fold(user_flag as u128, u128::wrapping_add);
            let [group, topic, body] = [self.group.as_bytes(), topic.name.as_bytes(), body].map(xxh3_128);
            // RocketMQ's clients name another queue when they retry, and a delay may count down between attempts.
            let place = self.once.map_or(0, |_| {
                u128::from(outgoing.delay) << 64 | outgoing.partition.map_or(u64::MAX.into(), u128::from)
            });
            xxh3_128([earlier, group, topic, properties, body, place].as_bytes())
        };
        let born_at = if self.is_undated { 0 } else { self.messages[0].message.born_at };
        Fingerprint::new(self.messages.iter().zip(topics).fold(0, digest), born_at)
    }

    /// The partition for some of the messages, which go to one together. `spread` decides if nothing else does.
    fn partition(&self, messages: &[Outgoing<'_>], topic: &Topic, spread: u64) -> Result<u32, Refusal> {
        let partition_of = |key| names::bucket(key, topic.first_partitions as usize) as u32;
        let mut ordered = messages.iter().filter_map(|outgoing| outgoing.labels.order_key).map(partition_of);
        let by_order = ordered.next();
        if ordered.any(|other| Some(other) != by_order) {
            return Err(Refusal::IllegalMessage(
                "the order keys of this batch belong to different partitions".to_owned(),
            ));
        }
        // Twins must meet on one shard.
        let by_id = || messages[0].labels.message_id.filter(|_| self.is_half).map(partition_of);
        let any = || (spread % u64::from(topic.first_partitions)) as u32;
        Ok(by_order.or(messages[0].partition).or_else(by_id).unwrap_or_else(any))
    }
}

impl Client {
    /// Sends what has passed [`Shipment::check`], and returns the partition of its first message. `topics` has the
    /// topic of each message of a transaction, or the one topic of plain messages.
    pub fn send(&self, token: u32, shipment: &Shipment<'_>, topics: &[Rc<Topic>]) -> Result<u32, Refusal> {
        let Shipment { group, messages, is_half, check_after, once, .. } = *shipment;
        let nonce = self.core.nonce();
        let spread = shipment.spread().unwrap_or(nonce);
        let mut record = self.core.record.borrow_mut();
        record.clear();
        once.into_iter().for_each(|once| Record::Once { once, inner: &[] }.encode(&mut record));
        let head = match is_half {
            true => Record::Hold {
                hold: Hold { group, nonce, fingerprint: shipment.fingerprint(topics), check_after },
                envelopes: &[],
            },
            false => Record::Append { group, envelopes: &[] },
        };
        head.encode(&mut record);
        let mut first: Option<(u32, ShardId)> = None;
        for (together, topic) in messages.chunks(if is_half { 1 } else { messages.len() }).zip(topics) {
            let partition = shipment.partition(together, topic, spread)?;
            let placement = topic.partition(partition)?;
            first.get_or_insert((partition, placement.shard));
            for &Outgoing { message, delay, .. } in together {
                Envelope { topic: &topic.name, partition, placement, delay, message }.encode(&mut record);
            }
        }
        let (partition, owner) = first.expect("a shipment has a message");
        self.note_send(token, if is_half { Operation::Half } else { Operation::Send }, messages.len(), record.len());
        self.submit(owner, token, Request::Write { urgent: true }, &record);
        Ok(partition)
    }

    /// Sends what has passed [`Shipment::check_within`] as one batch. That has no sequence, as `once` finds its repeats.
    pub fn send_within(
        &self,
        token: u32,
        shipment: &Shipment<'_>,
        (topic, to): (&Topic, Named<&str>),
        within: Within<'_>,
    ) {
        let producer = match within {
            Within::Local(by) => by.producer,
            Within::Remote(ticket) => ticket.producer,
        };
        let now = self.now().cast_signed();
        self.produce(token, to, Some(within), shipment.once, |record| {
            let mut batch = BatchWriter::new(record, now).in_transaction(producer);
            for (delta, outgoing) in (0..).zip(shipment.messages) {
                batch.push_message(delta, now, &outgoing.message, topic.retention.compact);
            }
            batch.store(to.number);
        });
    }

    /// An operator needs no `group`.
    pub fn decide(&self, token: u32, group: &str, txn: TxnId, verdict: Verdict, by: Decider) -> Result<(), Refusal> {
        match (self.owner_of(txn)?, by) {
            (_, Decider::Operator) => self.decide_as_operator(token, txn, verdict),
            (owner, _) => self.submit(owner, token, Request::Decide { txn, verdict, by }, group.as_bytes()),
        }
        match verdict {
            Verdict::Commit => self.note_request(token, Operation::Commit),
            Verdict::Rollback => self.note_request(token, Operation::Rollback),
            Verdict::Unknown => {}
        }
        Ok(())
    }

    pub(super) fn owner_of(&self, txn: TxnId) -> Result<ShardId, Refusal> {
        Some(txn.shard).filter(|shard| shard.0 < self.shards()).ok_or(Refusal::UnknownTransaction)
    }
}
