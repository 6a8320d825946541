//! `Fetch`. It waits until some partition has something, and then reads as many of those as one response takes.
//!
//! A reader of committed records is not sent the batches of aborted transactions, so it needs no list of them.

use std::collections::BTreeMap;
use std::ops::Range;

use bytes::BufMut;
use futures_util::FutureExt;
use futures_util::future::select_all;
use kafka_protocol::ResponseError as Error;
use uuid::Uuid;

use super::apis::Handler;
use super::codec::{Reader, Writer};
use super::errors::{Failure, fail};
use super::fetch_session::{Claim, Offsets, TopicKey, Wish};
use super::line::{Line, placement, replied};
use crate::broker::{self, Bounds, Delivery, Fetched, Peek, Reply};
use crate::model::batch::{BatchWriter, Codec};
use crate::model::{Action, Batch, Millis, Outcome, Payload, Placement, ProducerEpoch, Refusal, Resource, Topic};

/// What a response takes, whatever more the client would.
const RESPONSE_BYTES: usize = 4 << 20;
/// The least that is read of a partition, as what it has ready is only estimated.
const LEAST_READ_BYTES: usize = 16 << 10;
/// One batch is read however little was asked for.
const LIKELY_BATCH_BYTES: usize = 256 << 10;
/// Messages whose offsets are further apart go into separate batches.
const OFFSETS_PER_BATCH: u64 = 1 << 20;

struct Partition {
    number: i32,
    offset: u64,
    max_bytes: usize,
    is_compacted: bool,
    found: Result<(Placement, Bounds), Failure>,
    fetched: Option<Fetched>,
}

struct Fetch {
    line: Line,
    reader: broker::Reader,
    wait: Millis,
    min_bytes: u32,
    max_bytes: usize,
    /// Whether the response leaves out what its session has been told, or else why that cannot go on.
    is_incremental: Result<bool, Error>,
    /// Each with the places of its partitions.
    topics: Vec<(TopicKey, Range<usize>)>,
    partitions: Vec<Partition>,
    /// The place of the partition that gets its first batch whatever its size.
    first: usize,
}

pub fn handler(line: Line, reader: Reader<'_>) -> Option<Handler> {
    let mut fetch = Fetch::read(line, reader)?;
    let handler = async move {
        fetch.resolve().await;
        fetch.wait().await;
        fetch.read_batches().await;
        Box::new(move |out: &mut Vec<u8>| fetch.line.head.respond(out, |writer| fetch.write(writer))) as Box<_>
    };
    Some(handler.boxed_local())
}

fn read_key(reader: &mut Reader<'_>, version: i16) -> Option<TopicKey> {
    match version {
        13.. => reader.fixed().map(|id| TopicKey::Id(Uuid::from_bytes(id))),
        _ => reader.string().map(|name| TopicKey::Name(name.into())),
    }
}

fn read_wish(reader: &mut Reader<'_>, version: i16) -> Option<Wish> {
    let number = reader.i32()?;
    reader.skip_if(version >= 9, 4)?;
    let offset = reader.i64()?.cast_unsigned();
    reader.skip_if(version >= 12, 4).and(reader.skip_if(version >= 5, 8))?;
    let max_bytes = reader.i32()?.max(0) as usize;
    reader.skip_tags().map(|()| Wish { number, offset, max_bytes })
}

impl Fetch {
    fn read(line: Line, mut reader: Reader<'_>) -> Option<Self> {
        let version = line.version();
        reader.skip_if(version <= 14, 4)?;
        let [wait, min_bytes, max_bytes] = [reader.i32()?, reader.i32()?, reader.i32()?].map(|it| it.max(0) as u32);
        let isolation = if reader.fixed()? == [0] { broker::Reader::Uncommitted } else { broker::Reader::Committed };
        let (id, epoch) = if version >= 7 { (reader.i32()?, reader.i32()?) } else { (0, -1) };
        let (mut named, mut forgotten, mut count) = (Vec::new(), Vec::new(), 0);
        reader.list(|reader| {
            let (key, mut wishes) = (read_key(reader, version)?, Vec::new());
            count += reader.list(|reader| read_wish(reader, version).map(|wish| wishes.push(wish)))?;
            named.push((key, wishes));
            reader.skip_tags().filter(|()| count <= Reader::LIST_ITEMS)
        })?;
        if epoch > 0 {
            count = 0;
            reader.list(|reader| {
                let (key, mut numbers) = (read_key(reader, version)?, Vec::new());
                count += reader.list(|reader| reader.i32().map(|number| numbers.push(number)))?;
                forgotten.push((key, numbers));
                reader.skip_tags().filter(|()| count <= Reader::LIST_ITEMS)
            })?;
        }
        let wanted = line
            .shared
            .fetch_session
            .borrow_mut()
            .follow(Claim { id, epoch, uses_ids: version >= 13, forgotten }, named);
        let is_incremental = wanted.as_ref().map(|_| epoch > 0).map_err(|&error| error);
        let (mut topics, mut partitions) = (Vec::new(), Vec::new());
        for (key, wishes) in wanted.into_iter().flatten() {
            topics.push((key, partitions.len()..partitions.len() + wishes.len()));
            partitions.extend(wishes.into_iter().map(|Wish { number, offset, max_bytes }| {
                let found = Err(Refusal::TopicDeleted.into());
                Partition { number, offset, max_bytes, is_compacted: false, found, fetched: None }
            }));
        }
        let (wait, max_bytes) = (if min_bytes == 0 { 0 } else { wait.into() }, RESPONSE_BYTES.min(max_bytes as usize));
        Some(Self { line, reader: isolation, wait, min_bytes, max_bytes, is_incremental, topics, partitions, first: 0 })
    }

    async fn resolve(&mut self) {
        for (key, places) in &self.topics {
            let topic = match key {
                TopicKey::Name(name) => self.line.topic(name).await,
                TopicKey::Id(id) => self.line.topic_by_id(*id).await,
            };
            let may_read = |topic: &Topic| self.line.client().check(Action::Consume, Resource::Topic, &topic.name);
            let topic = topic.and_then(|topic| Ok(may_read(&topic).map(|()| topic)?));
            for partition in &mut self.partitions[places.clone()] {
                partition.is_compacted = topic.as_ref().is_ok_and(|topic| topic.retention.compact);
                // One that is held for want of a leader would hold up the others too.
                partition.found = placement(&topic, partition.number).and_then(|placement| {
                    let has_leader = self.line.client().has_leader(placement.shard);
                    if has_leader { Ok((placement, Bounds::default())) } else { Err(Refusal::NoLeader.into()) }
                });
            }
        }
    }

    /// Learns the bounds of each partition, as soon as one shard has enough.
    async fn wait(&mut self) {
        let (mut by_shard, mut wait) = (BTreeMap::<_, (Vec<_>, Vec<_>)>::new(), self.wait);
        for (place, partition) in self.partitions.iter().enumerate() {
            match partition.found {
                Ok((Placement { id, shard }, _)) => {
                    by_shard.entry(shard).or_default().extend([(place, (id, partition.offset))])
                }
                Err(_) => wait = 0,
            }
        }
        let (line, reader, min_bytes) = (&self.line, self.reader, self.min_bytes);
        let ask = |(shard, (places, from))| {
            let asked = line.tell(|client, token| client.peek(token, shard, Peek { from, reader, min_bytes, wait }));
            ((shard, places), asked)
        };
        let (mut shards, asked): (Vec<_>, Vec<_>) = by_shard.into_iter().map(ask).unzip();
        if asked.is_empty() {
            return;
        }
        let (reply, index, others) = select_all(asked).await;
        let mut replies = vec![(shards.swap_remove(index).1, reply)];
        shards.iter().for_each(|&(shard, _)| line.client().stop_waiting(shard));
        for ((_, places), asked) in shards.into_iter().zip(others) {
            replies.push((places, asked.await));
        }
        for (places, reply) in replies {
            let all = match replied!(reply, Reply::Bounds(all) => all) {
                Ok(all) => all.into_iter().map(|bounds| Ok(bounds?)).collect(),
                Err(failure) => vec![Err(failure); places.len()],
            };
            for (place, bounds) in places.into_iter().zip(all) {
                let Partition { offset, found, .. } = &mut self.partitions[place];
                let bounds = bounds
                    .and_then(|it| it.bytes_from(*offset, reader).map(|_| it).ok_or(Refusal::OffsetOutOfRange.into()));
                *found = found.clone().and_then(|(placement, _)| Ok((placement, bounds?)));
            }
        }
    }

    async fn read_batches(&mut self) {
        let (count, mut planned, mut asked) = (self.partitions.len(), 0, Vec::new());
        let mut seen = foldhash::HashSet::default();
        let start = self.line.shared.fetches.get().checked_rem(count).unwrap_or(0);
        for place in (start..count).chain(0..start) {
            let Partition { offset, max_bytes, found: Ok((placement, bounds)), .. } = self.partitions[place] else {
                continue;
            };
            let ready = bounds.bytes_from(offset, self.reader).unwrap_or(0) as usize;
            if ready > 0 && (asked.is_empty() || planned < self.max_bytes) && seen.insert(placement.id) {
                let bytes =
                    (2 * ready).max(LEAST_READ_BYTES).min(max_bytes).min(self.max_bytes.saturating_sub(planned));
                planned += bytes.max(LIKELY_BATCH_BYTES).min(ready);
                let read = self
                    .line
                    .tell(|client, token| client.fetch_stored(token, placement, offset, self.reader, bytes as u32));
                asked.push((place, read));
            }
        }
        self.first = asked.first().map_or(0, |&(place, _)| place);
        self.line.shared.fetches.set(self.first + 1);
        for (place, read) in asked {
            let fetched = replied!(read.await, Reply::Fetched(fetched) => fetched);
            let partition = &mut self.partitions[place];
            match fetched.and_then(|fetched| partition.check(fetched, self.line.version())) {
                Ok(fetched) => partition.fetched = Some(fetched),
                Err(failure) => partition.found = Err(failure),
            }
        }
    }

    fn write(&self, writer: &mut Writer<'_>) {
        let (version, mut room) = (self.line.version(), self.max_bytes);
        writer.out.put_i32(0);
        if version >= 7 {
            writer.out.put_i16(self.is_incremental.err().map_or(0, |error| error.code()));
            writer.out.put_i32(self.line.shared.fetch_session.borrow().id());
        }
        let topics = self.news();
        writer.len(Some(topics.len()));
        for (key, places) in topics {
            match key {
                TopicKey::Name(name) => writer.string(Some(name)),
                TopicKey::Id(id) => writer.out.put_slice(id.as_bytes()),
            }
            writer.len(Some(places.len()));
            for place in places {
                let partition = &self.partitions[place];
                self.write_head(partition, writer);
                let limit = room.min(partition.max_bytes);
                room = room
                    .saturating_sub(writer.bytes_with(|out| partition.write_batches(limit, place == self.first, out)));
                writer.no_tags();
            }
            writer.no_tags();
        }
        writer.no_tags();
    }

    /// The places of the partitions that the response names.
    fn news(&self) -> Vec<(&TopicKey, Vec<usize>)> {
        let (mut session, is_whole) = (self.line.shared.fetch_session.borrow_mut(), self.is_incremental != Ok(true));
        let topics = self.topics.iter().map(|(key, places)| {
            let is_named = |&place: &usize| {
                let partition = &self.partitions[place];
                let has_moved = session.is_news(key, partition.number, partition.offsets(self.reader));
                is_whole || has_moved || partition.fetched.is_some()
            };
            (key, Vec::from_iter(places.clone().filter(is_named)))
        });
        topics.filter(|(_, places)| is_whole || !places.is_empty()).collect()
    }

    fn write_head(&self, partition: &Partition, writer: &mut Writer<'_>) {
        let (version, [end, stable_end, start]) =
            (self.line.version(), partition.offsets(self.reader).unwrap_or([-1; 3]));
        writer.out.put_i32(partition.number);
        writer.out.put_i16(self.line.code(&partition.found));
        writer.out.put_i64(end);
        writer.out.put_i64(stable_end);
        if version >= 5 {
            writer.out.put_i64(start);
        }
        writer.len((self.reader == broker::Reader::Committed).then_some(0));
        if version >= 11 {
            writer.out.put_i32(-1);
        }
    }
}

impl Partition {
    /// None if it has failed.
    fn offsets(&self, reader: broker::Reader) -> Option<Offsets> {
        // The read may have come further than the bounds that were learnt before it.
        let reached = self.fetched.as_ref().map_or(0, |fetched| fetched.end_offset);
        let (stable, (_, bounds)) =
            (if reader == broker::Reader::Committed { reached } else { 0 }, self.found.as_ref().ok()?);
        Some([bounds.end.max(reached), bounds.stable_end.max(stable), bounds.start].map(u64::cast_signed))
    }

    fn check(&self, fetched: Fetched, version: i16) -> Result<Fetched, Failure> {
        let is_zstd = |it: &Delivery| Batch::stored(&it.bytes).is_some_and(|batch| batch.codec() == Some(Codec::Zstd));
        if version < 10 && fetched.messages.iter().any(is_zstd) {
            return fail(Error::UnsupportedCompressionType, "zstd needs version 10 of Fetch");
        }
        if fetched.start_offset > self.offset { Err(Refusal::OffsetOutOfRange.into()) } else { Ok(fetched) }
    }

    fn write_batches(&self, limit: usize, is_first: bool, out: &mut Vec<u8>) {
        let Some(fetched) = &self.fetched else { return };
        let (start, mut end, mut rest) = (out.len(), self.offset, fetched.messages.iter().peekable());
        let fits = |written: usize, next: &Delivery| (is_first && written == 0) || written + next.bytes.len() <= limit;
        while let Some(first) = rest.next_if(|next| fits(out.len() - start, next)) {
            let envelope = match Payload::stored(&first.bytes) {
                Payload::Message(envelope) => envelope,
                Payload::Batch(batch) => {
                    batch.serve(first.offset, out);
                    end = first.offset + u64::from(batch.offsets());
                    continue;
                }
            };
            let (before, mut next) = (out.len() - start, Some((first, envelope)));
            let mut batch = BatchWriter::new(out, first.time as i64);
            while let Some((delivery, envelope)) = next.take() {
                batch.push_message(
                    (delivery.offset - first.offset) as u32,
                    delivery.time as i64,
                    &envelope.message,
                    self.is_compacted,
                );
                end = delivery.offset + 1;
                let is_near =
                    |it: &&&Delivery| it.offset - first.offset < OFFSETS_PER_BATCH && fits(before + batch.size(), it);
                if let Some(Payload::Message(envelope)) =
                    rest.peek().filter(is_near).map(|it| Payload::stored(&it.bytes))
                {
                    next = rest.next().map(|delivery| (delivery, envelope));
                }
            }
            batch.serve(first.offset);
        }
        // What was aborted or compacted away leaves a gap, and only a batch moves a client on. This one ends nothing.
        if rest.peek().is_none() && end < fetched.next_offset {
            let mut marker = Vec::new();
            Batch::write_marker(&mut marker, ProducerEpoch::NONE, Outcome::RolledBack, 0, 0);
            Batch::stored(&marker).expect("it was written so").serve(fetched.next_offset - 1, out);
        }
    }
}
