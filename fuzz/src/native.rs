//! A native client's side: requests that are mostly valid, and a strict reading of what comes back.

use flatbuffers::WIPOffset;
use halfpipe::model::{ProducerEpoch, TxnId};
use halfpipe::wire::{self, Builder, Header, Kind};

use crate::draw::Draw;

/// Builds the frame of a table. The fields that are not given keep their defaults.
macro_rules! frame_of {
    ($builder:expr, $id:expr, $table:ident, $args:ident { $($field:ident: $value:expr),* $(,)? }) => {{
        #[allow(clippy::needless_update)]
        let args = wire::$args { $($field: $value,)* ..Default::default() };
        let root = wire::$table::create($builder, &args);
        $builder.finish_minimal(root);
        $crate::native::frame(wire::Kind::$table, $id, $builder.finished_data())
    }};
}
pub(crate) use frame_of;

pub fn frame(kind: Kind, id: u64, table: &[u8]) -> Vec<u8> {
    [&Header::new(table.len() as u32, kind, id).0, table].concat()
}

pub fn hello(producer: u64) -> Vec<u8> {
    let builder = &mut Builder::new();
    frame_of!(builder, 0, Hello, HelloArgs { version: wire::VERSION, producer: producer })
}

/// `txn` is the transaction to decide or ask about, or the producer to speak as, if it comes to that.
#[rustfmt::skip]
pub fn request(draw: &mut Draw<'_>, id: u64, txn: TxnId) -> Vec<u8> {
    let (b, producer, txn) = (&mut Builder::new(), producer_of(txn), &txn.into());
    let choice = draw.below(30);
    let [group, topic, label] = [draw.group(), draw.topic(), draw.label()].map(|text| Some(b.create_string(&text)));
    let (id, small) = (if draw.rarely() { draw.number() } else { id }, |draw: &mut Draw<'_>| draw.number() as u32);
    let mut frame = match choice {
        0..3 => {
            let messages = draw.few(|draw| message(draw, b));
            frame_of!(b, id, Send, SendArgs {
                floor: draw.number(), group: group, half: draw.flag(), check_after_ms: draw.maybe(Draw::number),
                messages: Some(b.create_vector(&messages)),
            })
        }
        3..5 => frame_of!(b, id, Decide, DecideArgs {
            txn: Some(txn), verdict: wire::Verdict(small(draw) as u8), by: wire::Decider(small(draw) as u8), group: group,
        }),
        5 => frame_of!(b, id, OfferChecks, OfferChecksArgs { group: group, stop: draw.rarely() }),
        6 => frame_of!(b, id, Subscribe, SubscribeArgs {
            subscription: !draw.number(), topic: topic, partition: small(draw), offset: draw.number(),
            tags: label.filter(|_| draw.flag()), credit: small(draw), topic_id: draw.maybe(small),
        }),
        7 => frame_of!(b, id, Credit, CreditArgs { subscription: !draw.number(), bytes: small(draw), cancel: draw.flag() }),
        8 => frame_of!(b, id, Join, JoinArgs {
            group: group, member: label, topics: Some(wire::strings(b, draw.few(Draw::topic))), leave: draw.rarely(),
        }),
        9 => frame_of!(b, id, GetMembers, GetMembersArgs { group: group, topic: topic.filter(|_| draw.flag()) }),
        10 => frame_of!(b, id, Claim, ClaimArgs {
            group: group, topic: topic, partitions: Some(b.create_vector(&draw.few(small))),
        }),
        11 => frame_of!(b, id, GetOffset, GetOffsetArgs {
            topic: topic, partition: small(draw), position: wire::Position(small(draw) as u8), time: draw.number(),
            group: group,
        }),
        12 => frame_of!(b, id, CommitOffset, CommitOffsetArgs {
            group: group, topic: topic, partition: small(draw), offset: draw.number(), topic_id: draw.maybe(small),
            needs_claim: draw.flag(),
        }),
        13 => frame_of!(b, id, GetTopic, GetTopicArgs {
            name: topic, is_use: draw.flag(), create_partitions: draw.maybe(small),
            retention: draw.maybe(|draw| retention(draw, b)),
        }),
        14 => frame_of!(b, id, DeleteTopic, DeleteTopicArgs { topic_id: Some(small(draw)) }),
        15 => frame_of!(b, id, ListTopics, ListTopicsArgs { after: topic.filter(|_| draw.flag()) }),
        16 => frame_of!(b, id, ListGroups, ListGroupsArgs { shard: small(draw) as u16, after: label }),
        17 => frame_of!(b, id, GetGroupTopics, GetGroupTopicsArgs { group: group }),
        18 => frame_of!(b, id, GetTransaction, GetTransactionArgs { txn: Some(txn) }),
        19 => frame_of!(b, id, ListTransactions, ListTransactionsArgs {
            shard: small(draw) as u16, from: draw.number(), state: draw.maybe(|draw| wire::TxnState(draw.byte() % 7)),
            group: group.filter(|_| draw.flag()), topic: topic.filter(|_| draw.flag()), label: label.filter(|_| draw.flag()),
        }),
        20 => frame_of!(b, id, ListConflicts, ListConflictsArgs { shard: small(draw) as u16 }),
        21 => frame_of!(b, id, SetRetention, SetRetentionArgs {
            topic_id: Some(small(draw)), retention: Some(retention(draw, b)),
        }),
        22 => frame_of!(b, id, FindMessages, FindMessagesArgs { shard: small(draw) as u16, topic: topic, label: label }),
        23 => frame_of!(b, id, InitProducer, InitProducerArgs {
            transactional_id: group, timeout_ms: draw.maybe(Draw::number).unwrap_or(60_000),
        }),
        24..26 => {
            let messages = draw.few(|draw| message(draw, b));
            frame_of!(b, id, Send, SendArgs {
                floor: draw.number(), half: draw.rarely(), within: Some(speaker(draw, b, producer)),
                messages: Some(b.create_vector(&messages)),
            })
        }
        26 => {
            let offsets = draw.few(|draw| {
                let (topic_id, partition, offset) = (draw.maybe(small), small(draw), draw.number());
                wire::PartitionOffset::create(b, &wire::PartitionOffsetArgs { topic, topic_id, partition, offset })
            });
            frame_of!(b, id, SendOffsets, SendOffsetsArgs {
                within: Some(speaker(draw, b, producer)), group: group, offsets: Some(b.create_vector(&offsets)),
                needs_claim: draw.flag(),
            })
        }
        27 => frame_of!(b, id, EndTransaction, EndTransactionArgs { by: Some(speaker(draw, b, producer)), commit: draw.flag() }),
        28 => frame_of!(b, id, GetBounds, GetBoundsArgs { topic: topic, partition: small(draw) }),
        _ => frame_of!(b, id, Ping, PingArgs {}),
    };
    draw.mangle(&mut frame[wire::HEADER_BYTES..]);
    frame
}

/// A producer cannot be guessed either, so it is remembered among the transactions, with its epoch as the sequence.
fn txn_of(producer: ProducerEpoch) -> TxnId {
    TxnId::of_producer(producer, producer.epoch as u64)
}

fn producer_of(txn: TxnId) -> ProducerEpoch {
    ProducerEpoch { id: txn.nonce.cast_signed(), epoch: txn.sequence as i16 }
}

fn speaker(draw: &mut Draw<'_>, builder: &mut Builder, producer: ProducerEpoch) -> WIPOffset<wire::Speaker<'static>> {
    let transactional_id = Some(builder.create_string(&draw.group()));
    wire::Speaker::create(builder, &wire::SpeakerArgs { transactional_id, producer: Some(&producer.into()) })
}

fn retention(draw: &mut Draw<'_>, builder: &mut Builder) -> WIPOffset<wire::Retention<'static>> {
    let (time_ms, bytes) = (draw.maybe(Draw::number), draw.maybe(Draw::number));
    wire::Retention::create(builder, &wire::RetentionArgs { time_ms, bytes, compact: draw.flag() })
}

fn message(draw: &mut Draw<'_>, builder: &mut Builder) -> WIPOffset<wire::Message<'static>> {
    let [key, tag, message_id, order_key] = [(); 4].map(|()| draw.maybe(|draw| builder.create_string(&draw.label())));
    let property = |draw: &mut Draw<'_>| {
        let [name, value] = [(); 2].map(|()| Some(builder.create_string(&draw.label())));
        wire::Property::create(builder, &wire::PropertyArgs { name, value })
    };
    let properties = draw.maybe(|draw| draw.few(property));
    let args = wire::MessageArgs {
        topic: Some(builder.create_string(&draw.topic())),
        body: draw.maybe(|draw| builder.create_vector(draw.bytes())),
        key,
        tag,
        message_id,
        order_key,
        delay_ms: draw.maybe(Draw::number).unwrap_or(0),
        partition: draw.maybe(|draw| draw.number() as u32),
        properties: properties.map(|properties| builder.create_vector(&properties)),
        ..Default::default()
    };
    wire::Message::create(builder, &args)
}

pub(crate) fn tables(mut bytes: &[u8]) -> impl Iterator<Item = (Kind, &[u8])> {
    std::iter::from_fn(move || {
        let header = (!bytes.is_empty()).then(|| wire::header(bytes, wire::REPLY_BYTES).unwrap().unwrap())?;
        Some((header.kind(), &bytes.split_off(..header.frame_len()).unwrap()[wire::HEADER_BYTES..]))
    })
}

/// Panics unless the broker wrote whole frames that pass the client's checks. Returns the transactions that they name.
pub fn read_replies(bytes: &[u8]) -> Vec<TxnId> {
    let mut txns = Vec::new();
    for (kind, table) in tables(bytes) {
        macro_rules! verify {
            ($($table:ident)*) => {
                match kind {
                    Kind::Prepared => txns.push(wire::read::<wire::Prepared<'_>>(kind, table).unwrap().txn().try_into().unwrap()),
                    Kind::NextEpoch => txns.push(txn_of(wire::read::<wire::NextEpoch<'_>>(kind, table).unwrap().producer().into())),
                    Kind::Bounds => txns.extend(wire::read::<wire::Bounds<'_>>(kind, table).unwrap().blocked_by().map(|txn| TxnId::try_from(txn).unwrap())),
                    $(Kind::$table => _ = wire::read::<wire::$table<'_>>(kind, table).unwrap(),)*
                    _ => panic!("{kind:?} is no reply"),
                }
            };
        }
        verify!(Welcome Failure Done Sent Decided Check Delivery Claimed Rebalance Offset Topics Names Transactions Conflicts Found);
    }
    txns
}
