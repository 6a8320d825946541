//! Consumers: pulls and offsets.

use std::net::SocketAddr;
use std::rc::Rc;

use super::codes::{response, system_flag};
use super::fields::Field;
use super::groups::parse_filter;
use super::record::Record;
use super::session::{Origin, Pending, Request, RocketMq};
use crate::broker::{FetchLimits, Fetched, Seek};
use crate::model::{Envelope, Handle, Millis, Placement, Refusal, Topic};
use crate::protocol::calls::Halt;

// The bits of a pull's `sysFlag`.
const CARRIES_OFFSET: u32 = 1;
const MAY_WAIT: u32 = 2;
const CARRIES_SUBSCRIPTION: u32 = 4;

pub(super) struct Queue {
    topic: Rc<Topic>,
    number: u32,
    placement: Placement,
}

pub(super) struct PendingPull {
    queue: Queue,
    offset: i64,
}

impl RocketMq {
    pub(super) fn pull(&mut self, request: &Request<'_>) -> Result<(), Halt> {
        let (fields, queue) = (request.fields, self.queue(request)?);
        let (group, offset) = (fields.text(Field::ConsumerGroup)?, fields.required::<i64>(Field::QueueOffset)?);
        let flags: u32 = fields.optional(Field::SysFlag)?.unwrap_or(0);
        let language = fields.optional_text(Field::ExpressionType);
        let filter = if flags & CARRIES_SUBSCRIPTION != 0 {
            parse_filter(&self.calls.client, language, fields.optional_text(Field::Subscription))?
        } else {
            let version = fields.optional(Field::SubVersion)?.unwrap_or(0);
            match self.consumers.filter(group, &queue.topic.name, version) {
                Some(filter) => filter?,
                // Java's client names its kind of filter and checks tags itself, so it need not wait for its heartbeat.
                None if version > 0 && matches!(language, None | Some("TAG")) => None,
                // Go's names no version, and calls every filter one of tags. No client checks an SQL92 filter itself.
                None => return Err(Refusal::NotMember.into()),
            }
        };
        let wait: i64 = fields.optional(Field::SuspendTimeoutMillis)?.filter(|_| flags & MAY_WAIT != 0).unwrap_or(0);
        let bytes = fields.optional::<i32>(Field::MaxMsgBytes)?.and_then(|bytes| u32::try_from(bytes).ok());
        let limits = FetchLimits {
            messages: fields.required(Field::MaxMsgNums)?,
            bytes: bytes.filter(|&bytes| bytes > 0).unwrap_or(u32::MAX),
            wait: wait.max(0) as Millis,
        };
        let carried = fields.optional::<i64>(Field::CommitOffset)?.filter(|_| flags & CARRIES_OFFSET != 0);
        if let Some(consumed) = carried.and_then(|offset| u64::try_from(offset).ok()) {
            self.call(request.origin.silent(), |client, token| {
                client.commit_offset(token, group, queue.placement.id, consumed, false).map(|()| Pending::Acknowledge)
            })?;
        }
        Ok(self.call(request.origin, |client, token| {
            // A negative offset becomes one far past the end, which reads nothing and does not wait.
            client.fetch(token, queue.placement, offset.cast_unsigned(), filter, limits)?;
            Ok(Pending::Pull(PendingPull { queue, offset }))
        })?)
    }

    pub(super) fn query_offset(&mut self, request: &Request<'_>) -> Result<(), Halt> {
        let (queue, group) = (self.queue(request)?, request.fields.text(Field::ConsumerGroup)?);
        // As on a young topic of the stock broker, a new group reads from the start, and so misses nothing.
        let or_else = (request.fields.optional(Field::SetZeroIfNotFound)? != Some(false)).then_some(0);
        Ok(self.call(request.origin, |client, token| {
            client.committed_offset(token, group, queue.placement.id).map(|()| Pending::Offset { or_else })
        })?)
    }

    pub(super) fn update_offset(&mut self, request: &Request<'_>) -> Result<(), Halt> {
        let (queue, group) = (self.queue(request)?, request.fields.text(Field::ConsumerGroup)?);
        let offset = request.fields.required(Field::CommitOffset)?;
        Ok(self.call(request.origin, |client, token| {
            client.commit_offset(token, group, queue.placement.id, offset, true).map(|()| Pending::Acknowledge)
        })?)
    }

    pub(super) fn seek(&mut self, request: &Request<'_>, seek: Seek) -> Result<(), Halt> {
        let queue = self.queue(request)?;
        Ok(self.call(request.origin, |client, token| {
            client.seek(token, queue.placement, seek);
            Ok(Pending::Offset { or_else: None })
        })?)
    }

    pub(super) fn seek_time(&mut self, request: &Request<'_>) -> Result<(), Halt> {
        if request.fields.optional_text(Field::BoundaryType).is_some_and(|side| side.eq_ignore_ascii_case("upper")) {
            return Err(Refusal::Unsupported("searching for the upper boundary of a time".to_owned()).into());
        }
        self.seek(request, Seek::Time(request.fields.required::<i64>(Field::Timestamp)?.max(0) as Millis))
    }

    fn queue(&mut self, request: &Request<'_>) -> Result<Queue, Halt> {
        let number = request.fields.required(Field::QueueId)?;
        let topic = self.topic(request.fields.text(Field::Topic)?, false)?;
        Ok(Queue { placement: topic.partition(number)?, number, topic })
    }
}

impl PendingPull {
    pub fn answer(&self, origin: Origin, fetched: &Fetched, store_host: SocketAddr, out: &mut Vec<u8>) {
        let (code, next_offset) = match u64::try_from(self.offset) {
            Err(_) => (response::OFFSET_MOVED, 0),
            Ok(asked) if asked > fetched.next_offset => (response::OFFSET_MOVED, fetched.next_offset),
            Ok(asked) if asked == fetched.next_offset => (response::NOTHING_TO_PULL, asked),
            Ok(_) if fetched.messages.is_empty() => (response::PULL_AGAIN, fetched.next_offset),
            Ok(_) => (response::SUCCESS, fetched.next_offset),
        };
        let write_records = |body: &mut Vec<u8>| {
            for delivery in &fetched.messages {
                let record = Record {
                    message: Envelope::stored(&delivery.bytes).message,
                    topic: &self.queue.topic.name,
                    queue: self.queue.number,
                    queue_offset: delivery.offset,
                    physical_offset: Handle::new(self.queue.placement.id, delivery.offset).0,
                    stage: system_flag::COMMIT,
                    stored_at: delivery.time,
                    store_host,
                };
                record.encode(body);
            }
        };
        origin.answer(out, code, |frame| {
            frame
                .number("nextBeginOffset", next_offset)
                .number("minOffset", fetched.start_offset)
                .number("maxOffset", fetched.end_offset)
                .number("suggestWhichBrokerId", 0)
                .finish_with(write_records);
        });
    }
}
