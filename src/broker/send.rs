//! Sending and deciding: which partition a message goes to, and which record it becomes.

use xxhash_rust::xxh3::xxh3_128;
use zerocopy::IntoBytes;

use super::Client;
use crate::model::{Decider, Message, Millis, Refusal, Topic, TxnId, Verdict, limits, names};
use crate::shard::Request;
use crate::state::record::{Hold, Record};

/// What a producer calls a message.
#[derive(Clone, Copy, Default)]
pub struct Labels<'a> {
    /// Made by the client, and kept when it retries a send.
    pub message_id: Option<&'a str>,
    pub keys: Option<&'a str>,
    pub tag: Option<&'a str>,
    /// One key, one partition.
    pub order_key: Option<&'a str>,
}

/// When a message may be delivered.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Timing {
    pub after_commit: bool,
    /// For a half message, if not the broker's setting.
    pub check_after: Option<Millis>,
    pub delay: Millis,
}

#[derive(Clone, Copy)]
pub struct Outgoing<'a> {
    pub message: Message<'a>,
    pub labels: Labels<'a>,
    pub timing: Timing,
}

impl Outgoing<'_> {
    /// What can be refused before the topic is known, so that a bad message creates none.
    pub fn check(messages: &[Self]) -> Result<(), Refusal> {
        let illegal = |cause: String| Err(Refusal::IllegalMessage(cause));
        if !(1..=limits::BATCH_MESSAGES).contains(&messages.len()) {
            return illegal(format!("a batch has 1 to {} messages", limits::BATCH_MESSAGES));
        }
        for Outgoing { message, timing, .. } in messages {
            message.check_size()?;
            if timing.delay > limits::DELAY {
                return illegal(format!("a delay of {} ms is over the limit of {}", timing.delay, limits::DELAY));
            }
            if timing.is_held() && messages.len() > 1 {
                return illegal("a batch cannot hold a half message or a delayed one".to_owned());
            }
        }
        let bytes: usize = messages.iter().map(|each| each.message.body.len() + each.message.properties.len()).sum();
        if messages.len() > 1 && bytes > limits::BODY_BYTES {
            return illegal(format!("a batch of {bytes} bytes is over the limit of {}", limits::BODY_BYTES));
        }
        Ok(())
    }

    /// Twins differ in nothing that a retry keeps. Keys and tag count too, because an application that reuses one
    /// message object sends new content under the old id.
    fn fingerprint(&self, group: &str, topic: &str) -> Option<u128> {
        let Labels { message_id, keys, tag, order_key } = self.labels;
        let labels = [group, topic, message_id?, keys.unwrap_or(""), tag.unwrap_or(""), order_key.unwrap_or("")];
        let parts = labels.map(str::as_bytes).into_iter().chain([self.message.body]);
        Some(parts.fold(0, |digest, part| xxh3_128([digest, xxh3_128(part)].as_bytes())))
    }
}

impl Timing {
    pub fn is_held(&self) -> bool {
        self.after_commit || self.delay > 0
    }
}

impl Client {
    /// Sends messages that passed [`Outgoing::check`] to one partition, and returns its number. `wanted` is the
    /// client's choice, which an order key overrides. The reply is `Held` for a half or delayed message.
    pub fn send(
        &self,
        token: u32,
        group: &str,
        topic: &Topic,
        wanted: Option<u32>,
        messages: &[Outgoing<'_>],
    ) -> Result<u32, Refusal> {
        names::check_group(group)?;
        let (first, nonce) = (&messages[0], self.core.nonce());
        let number =
            choose_partition(topic, wanted, messages)?.unwrap_or((nonce % topic.partitions.len() as u64) as u32);
        let placement = topic.partition(number)?;
        let record = match first.timing {
            timing if !timing.is_held() => Record::Append { partition: placement.id, messages: &[] },
            Timing { after_commit, check_after, delay } => {
                let unique = || u128::from(nonce) << 64 | u128::from(self.core.nonce());
                let hold = Hold {
                    group,
                    topic: &topic.name,
                    partition: placement.id,
                    undecided: after_commit,
                    nonce,
                    fingerprint: first.fingerprint(group, &topic.name).unwrap_or_else(unique),
                    check_after,
                    delay,
                };
                Record::Hold { hold, message: &[] }
            }
        };
        self.write(placement.shard, token, true, |bytes| {
            record.encode(bytes);
            messages.iter().for_each(|outgoing| outgoing.message.encode(bytes));
        });
        Ok(number)
    }

    pub fn decide(&self, token: u32, group: &str, txn: TxnId, verdict: Verdict, by: Decider) -> Result<(), Refusal> {
        if txn.shard.0 >= self.core.settings.shards {
            return Err(Refusal::UnknownTransaction);
        }
        self.submit(txn.shard, token, Request::Decide { txn, verdict, by }, group.as_bytes());
        Ok(())
    }
}

/// None if any will do.
fn choose_partition(topic: &Topic, wanted: Option<u32>, messages: &[Outgoing<'_>]) -> Result<Option<u32>, Refusal> {
    let partition_of = |key| names::bucket(key, topic.partitions.len()) as u32;
    let mut ordered = messages.iter().filter_map(|outgoing| outgoing.labels.order_key).map(partition_of);
    match ordered.next() {
        Some(first) if ordered.all(|other| other == first) => Ok(Some(first)),
        Some(_) => {
            Err(Refusal::IllegalMessage("the order keys of this batch belong to different partitions".to_owned()))
        }
        // A client may name another queue when it retries, and twins must meet on one shard.
        None if messages[0].timing.after_commit => Ok(messages[0].labels.message_id.map(partition_of)),
        None => Ok(wanted),
    }
}
