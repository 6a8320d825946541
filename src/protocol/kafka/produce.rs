//! `Produce`. Each batch is checked where it lies, and copied once into its record.

use std::collections::VecDeque;
use std::rc::Rc;

use bytes::BufMut;
use kafka_protocol::ResponseError as Error;
use smallvec::SmallVec;

use super::codec::{Reader, Writer};
use super::configs::Rules;
use super::errors::{Failure, fail};
use super::line::{Line, named, replied};
use super::session::Fault;
use crate::broker::{Reply, Sent, Within};
use crate::model::batch::Codec;
use crate::model::{Batch, Millis, ProducerFault, Refusal, Topic, TxnVersion, limits};
use crate::protocol::calls::Halt;

/// Requests with up to this many topics and partitions need no allocation for them.
type Few<T> = SmallVec<T, 4>;

struct Request<'a> {
    transactional_id: &'a str,
    acks: i16,
    /// Each with how many of the partitions are its own.
    topics: Few<(&'a str, usize)>,
    partitions: Few<(i32, &'a [u8])>,
}

impl<'a> Request<'a> {
    fn read(mut reader: Reader<'a>, version: i16) -> Option<Self> {
        let transactional_id = if version >= 3 { reader.string()? } else { "" };
        let (acks, _timeout, mut topics, mut partitions) = (reader.i16()?, reader.i32()?, Few::new(), Few::new());
        reader.list(|reader| {
            let name = reader.string()?;
            let count = reader.list(|reader| {
                partitions.push((reader.i32()?, reader.bytes()?));
                reader.skip_tags().filter(|()| partitions.len() <= Reader::LIST_ITEMS)
            })?;
            topics.push((name, count));
            reader.skip_tags()
        })?;
        Some(Self { transactional_id, acks, topics, partitions })
    }

    /// Each partition with the place of its topic.
    fn batches(&self) -> impl Iterator<Item = (usize, i32, &'a [u8])> {
        let places = self.topics.iter().enumerate().flat_map(|(place, &(_, count))| std::iter::repeat_n(place, count));
        places.zip(&self.partitions).map(|(place, &(number, bytes))| (place, number, bytes))
    }
}

struct Outcome {
    partition: i32,
    offset: Result<u64, Failure>,
    append_time: Option<Millis>,
}

struct Response {
    line: Line,
    is_wanted: bool,
    topics: Few<(Box<str>, usize)>,
    outcomes: Few<Outcome>,
    unanswered: usize,
}

/// The requests that are under way, oldest first.
#[derive(Default)]
pub struct Producing {
    responses: VecDeque<Response>,
    finished: u64,
}

impl Producing {
    pub fn is_empty(&self) -> bool {
        self.responses.is_empty()
    }

    /// False if it is to be offered again, and None if it is malformed.
    pub fn take(&mut self, line: Line, reader: Reader<'_>, out: &mut Vec<u8>) -> Option<bool> {
        let request = Request::read(reader, line.version())?;
        let ready = prepare(&line, &request);
        line.shared.calls.borrow_mut().conclude(if ready.is_some() { Ok(()) } else { Err(Halt::Waits) });
        let Some((topics, within)) = ready else { return Some(false) };
        let (number, mut outcomes) = (self.finished + self.responses.len() as u64, Few::new());
        let mut budget = limits::INFLATED_BYTES_PER_REQUEST;
        for (place, partition, bytes) in request.batches() {
            let waiter = (number, outcomes.len());
            let sent = check_request(&line, &request)
                .and_then(|()| send(&line, (&topics[place], partition), &within, (bytes, &mut budget), waiter));
            sent.as_ref().err().into_iter().for_each(|failure| stop_behind_lost_leader(&line, failure));
            outcomes.push(Outcome { partition, append_time: sent.clone().ok().flatten(), offset: sent.map(|_| 0) });
        }
        let topics = request.topics.iter().map(|&(name, count)| (name.into(), count)).collect();
        let unanswered = outcomes.iter().filter(|outcome| outcome.offset.is_ok()).count();
        self.responses.push_back(Response { line, is_wanted: request.acks != 0, topics, outcomes, unanswered });
        self.respond(out);
        Some(true)
    }

    pub fn answered(&mut self, request: u64, place: usize, reply: Result<Reply, Refusal>, out: &mut Vec<u8>) {
        let response = &mut self.responses[(request - self.finished) as usize];
        response.outcomes[place].offset =
            replied!(reply, Reply::Sent(Sent::Appended { first_offset }) => first_offset).map_err(Failure::from);
        if let Err(failure) = &response.outcomes[place].offset {
            stop_behind_lost_leader(&response.line, failure);
        }
        response.unanswered -= 1;
        self.respond(out);
    }

    fn respond(&mut self, out: &mut Vec<u8>) {
        while let Some(response) = self.responses.pop_front_if(|response| response.unanswered == 0) {
            self.finished += 1;
            if response.is_wanted {
                response.line.head.respond(out, |writer| response.write(writer));
            } else if let Some(failure) = response.outcomes.iter().find_map(|outcome| outcome.offset.as_ref().err()) {
                response.line.shared.fault.set(Some(Fault::Refused(format!("a send without acks failed: {failure}"))));
            }
        }
    }
}

/// A later batch must not reach the next leader ahead of this one's repeat. The client sends all again, in their order.
fn stop_behind_lost_leader(line: &Line, failure: &Failure) {
    if failure.is_leader_lost() {
        line.shared.fault.set(Some(Fault::Refused(failure.to_string())));
    }
}

type Prepared<'a> = (Few<Result<Rc<Topic>, Failure>>, Result<Within<'a>, Failure>);

/// The topics, and the word of the coordinator. None while one of them is being asked for.
fn prepare<'a>(line: &Line, request: &Request<'a>) -> Option<Prepared<'a>> {
    fn settled<T>(result: Result<T, Halt>) -> Option<Result<T, Failure>> {
        match result {
            Ok(value) => Some(Ok(value)),
            Err(Halt::Refused(refusal)) => Some(Err(refusal.into())),
            Err(Halt::Waits) => None,
        }
    }
    let calls = &mut *line.shared.calls.borrow_mut();
    let topics: Few<_> = request.topics.iter().filter_map(|(name, _)| settled(calls.topic(name, false))).collect();
    if topics.len() < request.topics.len() {
        return None;
    }
    let (mut producer, mut partitions) = (None, Few::new());
    for (place, number, bytes) in request.batches() {
        if let Some((claimed, partition)) = Batch::claimed_transaction(bytes).zip(named(&topics[place], number).ok()) {
            producer.get_or_insert(claimed);
            partitions.push(partition);
        }
    }
    let version = if line.version() >= 12 { TxnVersion::Two } else { TxnVersion::One };
    let by = producer.ok_or(ProducerFault::IllegalState.into());
    let within = match by.and_then(|producer| calls.client.speaker(request.transactional_id, producer, version)) {
        Ok(by) => settled(calls.within(by, &partitions, None))?,
        Err(refusal) => Err(refusal.into()),
    };
    drop(partitions);
    Some((topics, within))
}

fn check_request(line: &Line, request: &Request<'_>) -> Result<(), Failure> {
    match (line.version(), request.acks) {
        (..3, _) => fail(Error::UnsupportedVersion, "Produce needs version 3 or later, and record batches"),
        (_, -1..=1) => Ok(()),
        _ => fail(Error::InvalidRequiredAcks, "acks is -1, 0 or 1"),
    }
}

/// Returns the time that replaces those of the records, if the topic asks for that.
fn send(
    line: &Line,
    (topic, partition): (&Result<Rc<Topic>, Failure>, i32),
    within: &Result<Within<'_>, Failure>,
    (bytes, budget): (&[u8], &mut usize),
    waiter: (u64, usize),
) -> Result<Option<Millis>, Failure> {
    let (to, topic) = (named(topic, partition)?, topic.as_ref().map_err(Clone::clone)?);
    let rules = Rules::of(topic);
    if bytes.len() > rules.batch_bytes {
        return Err(Refusal::TooLarge { what: "a batch of this topic", limit: rules.batch_bytes }.into());
    }
    let checked = Batch::check_within(bytes, budget)?;
    if checked.lacks_a_key && topic.retention.compact {
        return fail(Error::InvalidRecord, "a record for a compacted topic needs a key");
    }
    if checked.batch.codec() == Some(Codec::Zstd) && line.version() < 7 {
        return fail(Error::UnsupportedCompressionType, "zstd needs version 7 of Produce");
    }
    let within = checked.batch.is_transactional().then(|| within.clone()).transpose()?;
    let append_time = rules.stamps_append_time.then(|| line.client().now());
    line.shared.calls.borrow_mut().call(|client, token| {
        client.produce(token, to, within, None, |record| checked.store(to.number, append_time, record));
        Ok(waiter)
    })?;
    Ok(append_time)
}

impl Response {
    fn write(&self, writer: &mut Writer<'_>) {
        let (version, mut outcomes) = (self.line.version(), self.outcomes.iter());
        writer.len(Some(self.topics.len()));
        for (name, count) in &self.topics {
            writer.string(Some(name));
            writer.len(Some(*count));
            for Outcome { partition, offset, append_time } in outcomes.by_ref().take(*count) {
                writer.out.put_i32(*partition);
                writer.out.put_i16(self.line.code(offset));
                writer.out.put_i64(offset.as_ref().map_or(-1, |&offset| offset as i64));
                if version >= 2 {
                    writer.out.put_i64(append_time.filter(|_| offset.is_ok()).map_or(-1, |time| time as i64));
                }
                if version >= 5 {
                    // The partition's start, which clients need only with an error that this broker does not give.
                    writer.out.put_i64(-1);
                }
                if version >= 8 {
                    writer.len(Some(0));
                    writer.string(offset.as_ref().err().map(Failure::to_string).as_deref());
                }
                writer.no_tags();
            }
            writer.no_tags();
        }
        if version >= 1 {
            writer.out.put_i32(0);
        }
        writer.no_tags();
    }
}
