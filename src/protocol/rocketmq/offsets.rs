//! A group's offsets, and the offsets and times of a queue.

use super::codes::response;
use super::fields::Field;
use super::session::{Answer, Origin, Pending, Request, RocketMq};
use crate::broker::Seek;
use crate::model::{Millis, names};
use crate::protocol::calls::Halt;

impl RocketMq {
    pub(super) fn query_offset(&mut self, request: &Request<'_>) -> Result<(), Halt> {
        let (queue, group) = (self.queue(request)?, request.fields.text(Field::ConsumerGroup)?);
        names::check_consumer_group(group)?;
        // A consumer that has just been given the queue reads the moved offset here.
        self.consumers.take_move(group, queue.placement.id);
        let wants_stored = request.fields.optional(Field::SetZeroIfNotFound)? == Some(false);
        let (start, group) = (self.consumers.start(group), group.to_owned());
        self.start(request.origin, 0, async move |client| {
            let offset = match wants_stored {
                true => client.stored_offset(&group, queue.placement).await?,
                false => client.starting_offset(&group, (&queue.topic, queue.placement), start).await?,
            };
            Ok(Answer::new(move |origin, out| answer_offset(origin, offset, out)))
        });
        Ok(())
    }

    pub(super) fn update_offset(&mut self, request: &Request<'_>, out: &mut Vec<u8>) -> Result<(), Halt> {
        let (queue, group) = (self.queue(request)?, request.fields.text(Field::ConsumerGroup)?);
        let offset = request.fields.required(Field::CommitOffset)?;
        // It would undo a reset that the consumer has yet to learn of.
        if self.consumers.has_move(group, queue.placement.id) {
            request.origin.succeed(out);
            return Ok(());
        }
        Ok(self.call(request.origin, |client, token| {
            client.commit_offset(token, group, queue.placement.id, offset, true).map(|()| Pending::Acknowledge)
        })?)
    }

    pub(super) fn seek(&mut self, request: &Request<'_>, seek: Seek) -> Result<(), Halt> {
        self.seek_before(request, seek, 0)
    }

    /// The lower boundary is the first message of that time or later, and the upper the last of that time or earlier.
    pub(super) fn seek_time(&mut self, request: &Request<'_>) -> Result<(), Halt> {
        let time = request.fields.required::<i64>(Field::Timestamp)?.max(0) as Millis;
        match request.fields.optional_text(Field::BoundaryType).is_some_and(|side| side.eq_ignore_ascii_case("upper")) {
            true => self.seek_before(request, Seek::Time(time + 1), 1),
            false => self.seek(request, Seek::Time(time)),
        }
    }

    fn seek_before(&mut self, request: &Request<'_>, seek: Seek, steps: u64) -> Result<(), Halt> {
        let queue = self.queue(request)?;
        self.start(request.origin, 0, async move |client| {
            let offset = client.offset_at(queue.placement, seek).await?.saturating_sub(steps);
            Ok(Answer::new(move |origin, out| answer_offset(origin, Some(offset), out)))
        });
        Ok(())
    }

    pub(super) fn earliest_time(&mut self, request: &Request<'_>) -> Result<(), Halt> {
        let queue = self.queue(request)?;
        self.start(request.origin, 0, async move |client| {
            let time = client.times_at([(queue.placement, Some(0))].into_iter()).await?[0].map_or(-1, u64::cast_signed);
            Ok(Answer::new(move |origin, out| {
                origin.answer(out, response::SUCCESS, |frame| frame.number("timestamp", time).finish());
            }))
        });
        Ok(())
    }
}

fn answer_offset(origin: Origin, offset: Option<u64>, out: &mut Vec<u8>) {
    match offset {
        Some(offset) => origin.answer(out, response::SUCCESS, |frame| frame.number("offset", offset).finish()),
        None => origin.fail(out, response::NOT_FOUND, "the group has no offset in this queue"),
    }
}
