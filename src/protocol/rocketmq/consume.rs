//! Pulls.

use std::net::SocketAddr;
use std::ops::Range;
use std::rc::Rc;

use super::codes::response;
use super::fields::Field;
use super::groups::parse_filter;
use super::record::{Id, Record};
use super::session::{Origin, Pending, Request, RocketMq};
use super::writer::FrameWriter;
use crate::broker::{FetchLimits, Fetched, Moved};
use crate::model::{Envelope, Millis, Placement, Refusal, Topic};
use crate::protocol::calls::Halt;

// The bits of a pull's `sysFlag`.
const CARRIES_OFFSET: u32 = 1;
const MAY_WAIT: u32 = 2;
const CARRIES_SUBSCRIPTION: u32 = 4;

pub(super) struct Queue {
    pub topic: Rc<Topic>,
    pub number: u32,
    pub placement: Placement,
}

pub(super) struct PendingPull {
    group: Id,
    queue: Queue,
    offset: i64,
}

impl RocketMq {
    pub(super) fn pull(&mut self, request: &Request<'_>, out: &mut Vec<u8>) -> Result<(), Halt> {
        let (fields, queue) = (request.fields, self.queue(request)?);
        let (group, offset) = (fields.text(Field::ConsumerGroup)?, fields.required::<i64>(Field::QueueOffset)?);
        if let Some(moved) = self.consumers.take_move(group, queue.placement.id) {
            answer_moved(request.origin, moved, out);
            return Ok(());
        }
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
            Ok(Pending::Pull(PendingPull { group: group.into(), queue, offset }))
        })?)
    }

    /// Answers the pulls that wait in those queues now, and the others when they come.
    pub(super) fn move_consumer(&mut self, moved: &Moved, out: &mut Vec<u8>) {
        self.consumers.note_move(moved);
        for (origin, pending) in self.calls.kept() {
            if let Pending::Pull(pull) = pending
                && *pull.group == *moved.group
                && let Some(offset) = self.consumers.take_move(&moved.group, pull.queue.placement.id)
            {
                answer_moved(std::mem::replace(origin, origin.silent()), offset, out);
            }
        }
    }

    pub(super) fn queue(&mut self, request: &Request<'_>) -> Result<Queue, Halt> {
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
                let (message, queue) =
                    (Envelope::stored(&delivery.bytes).message, (&*self.queue.topic, self.queue.number));
                Record::delivered(message, queue, (delivery.offset, delivery.time), store_host).encode(body);
            }
        };
        origin.answer(out, code, |frame| {
            with_offsets(frame, next_offset, fetched.start_offset..fetched.end_offset).finish_with(write_records);
        });
    }
}

/// The client drops what it has of the queue, stores that offset and goes on from there.
fn answer_moved(origin: Origin, offset: u64, out: &mut Vec<u8>) {
    origin.answer(out, response::OFFSET_MOVED, |frame| with_offsets(frame, offset, offset..offset).finish());
}

fn with_offsets(frame: FrameWriter<'_>, next: u64, bounds: Range<u64>) -> FrameWriter<'_> {
    frame
        .number("nextBeginOffset", next)
        .number("minOffset", bounds.start)
        .number("maxOffset", bounds.end)
        .number("suggestWhichBrokerId", 0)
}
