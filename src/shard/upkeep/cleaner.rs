//! Which segments of one family to drop, to write anew, to merge or to compact.
//!
//! It goes by a survey of how much of each is live, which it makes again when something in the segment may have died.

use std::cell::Cell;
use std::ops::Range;
use std::rc::Rc;
use std::task::{Context, Poll};

use foldhash::HashMap;

use super::{Lane, Traffic};
use crate::model::Millis;
use crate::state::State;
use crate::storage::{Family, Room, Segment, Span, StorageError, Store};

const LOOK_EVERY: Millis = 1000;
/// A segment that has just lost something is likely to lose more, so it is not written anew before this.
const SETTLE: Millis = 5000;
/// One is written anew when this part of it is dead, or on a full disk that part.
const DEAD_PART: u64 = 4;
const DEAD_PART_WHEN_SHORT: u64 = 16;
/// Small is less than this part of what is sealed at a time.
const SMALL_PART: u64 = 4;
const MERGED: Range<usize> = 4..17;
const SURVEYS_PER_JOB: usize = 64;
const PUT_OFF: Millis = 100;
/// Nothing says when a held body has gone. Old ones seldom go, so they are looked for less often.
const LONGEST_BETWEEN_HELD_SURVEYS: Millis = 60_000;
/// More than the headers that a held body needs.
const HELD_OVERHEAD: u64 = 64;

#[derive(Clone, Copy)]
struct Survey {
    live: u64,
    at: Millis,
    /// When it first had this result.
    since: Millis,
}

pub(super) struct Cleaner {
    family: Family,
    /// A job gives the live bytes of the segments that it has surveyed.
    lane: Lane<Vec<(u64, u64)>>,
    surveys: HashMap<u64, Survey>,
    expired: Vec<Range<Millis>>,
    changed_at: Millis,
    next_look: Option<Millis>,
    now: Rc<Cell<Millis>>,
}

impl Cleaner {
    pub fn new(family: Family) -> Self {
        let (lane, surveys, expired, now) = Default::default();
        Self { family, lane, surveys, expired, changed_at: 0, next_look: Some(0), now }
    }

    pub fn note_change(&mut self, time: Millis) {
        self.changed_at = time;
        if self.family == Family::Held && !self.surveys.is_empty() {
            self.next_look.get_or_insert(time + LOOK_EVERY);
        }
    }

    pub fn note_sealed(&mut self, now: Millis) {
        (self.changed_at, self.next_look) = (now, Some(now));
    }

    pub fn note_expired(&mut self, times: Range<Millis>) {
        match self.expired.last_mut().filter(|last| last.start <= times.end && times.start <= last.end) {
            Some(last) => *last = last.start.min(times.start)..last.end.max(times.end),
            None => self.expired.push(times),
        }
        self.next_look = Some(0);
    }

    pub fn plan_nothing_at(&mut self, now: Millis) {
        self.lane.wait_until(now + PUT_OFF);
    }

    pub fn deadline(&self, now: Millis) -> Option<Millis> {
        self.lane.deadline(self.next_look, now)
    }

    pub fn poll(
        &mut self,
        cx: &mut Context<'_>,
        store: &Rc<Store>,
        state: &State,
        room: &mut Room,
        traffic: Traffic,
        now: Millis,
    ) -> Result<(), StorageError> {
        self.now.set(now);
        if self.lane.is_ready(now) && self.next_look.take_if(|time| *time <= now).is_some() {
            self.look(store, state, room.is_short(), now);
        }
        let traffic = if room.is_short() { traffic.pressing() } else { traffic };
        if let Poll::Ready(surveyed) = self.lane.poll_writing(cx, room, traffic, now)? {
            surveyed.into_iter().flatten().for_each(|(number, live)| self.note_survey(number, live, now));
            self.next_look = Some(now + 1);
        }
        Ok(())
    }

    fn note_survey(&mut self, number: u64, live: u64, now: Millis) {
        let since = self.surveys.get(&number).filter(|earlier| earlier.live == live).map_or(now, |it| it.since);
        self.surveys.insert(number, Survey { live, at: now, since });
    }

    fn look(&mut self, store: &Rc<Store>, state: &State, is_short: bool, now: Millis) {
        let view = store.view();
        let segments = view.segments(self.family);
        for times in self.expired.drain(..) {
            let from = &segments[segments.partition_point(|it| *it.span.times.end() < times.start)..];
            let affected = from.iter().take_while(|it| *it.span.times.start() < times.end);
            affected.filter(|_| self.family != Family::Held).for_each(|it| _ = self.surveys.remove(&it.number));
        }
        let survey = |segment: &Segment| self.surveys.get(&segment.number).copied();
        let dead: Vec<_> = segments.iter().filter(|it| survey(it).is_some_and(|it| it.live == 0)).cloned().collect();
        let mut unknown = segments.iter().filter(|it| self.needs_survey(it, is_short, now)).peekable();
        let (store, pace) = (store.clone(), self.lane.pace.clone());
        if !dead.is_empty() {
            dead.iter().for_each(|segment| _ = self.surveys.remove(&segment.number));
            self.lane.start(async move { store.drop_segments(&dead).await.map(|()| Vec::new()) });
        } else if unknown.peek().is_some() {
            let unknown = unknown.take(SURVEYS_PER_JOB).cloned().collect();
            self.survey(store, state, unknown);
        } else if let Some(chosen) = self.choose(segments, store.sizes().segment, is_short, now) {
            chosen.iter().for_each(|segment| _ = self.surveys.remove(&segment.number));
            self.rewrite(store, state, chosen.to_vec());
        } else if self.family == Family::Compacted && view.needs_compaction(state.partitions.open_since(self.family)) {
            let (starts, voids, clock) = (state.partitions.starts(), state.partitions.voids(), self.now.clone());
            let unsettled = state.partitions.open_since(self.family);
            self.surveys.clear();
            self.lane.start(async move {
                store.compact((&starts, &voids, unsettled), || clock.get(), &pace).await.map(|()| Vec::new())
            });
        } else if self.surveys.values().any(|survey| now < survey.since + SETTLE || self.may_be_stale(survey)) {
            self.next_look = Some(now + LOOK_EVERY);
        }
    }

    fn may_be_stale(&self, survey: &Survey) -> bool {
        self.family == Family::Held && survey.at <= self.changed_at
    }

    fn needs_survey(&self, segment: &Segment, is_short: bool, now: Millis) -> bool {
        let age = if is_short { 0 } else { now.saturating_sub(*segment.span.times.end()) };
        let wait = (age / 8).clamp(LOOK_EVERY, LONGEST_BETWEEN_HELD_SURVEYS);
        self.surveys.get(&segment.number).is_none_or(|survey| self.may_be_stale(survey) && survey.at + wait <= now)
    }

    fn survey(&mut self, store: Rc<Store>, state: &State, segments: Vec<Segment>) {
        if self.family == Family::Held {
            // This searches the state, so it takes one segment a turn.
            let bodies = state.bodies_in(&segments[0].span.log);
            let live = bodies.iter().map(|body| u64::from(body.len) + HELD_OVERHEAD).sum();
            return self.lane.start(std::future::ready(Ok(vec![(segments[0].number, live)])));
        }
        let (starts, pace) = (state.partitions.starts(), self.lane.pace.clone());
        self.lane.start(async move {
            let mut surveyed = Vec::new();
            for segment in &segments {
                surveyed.push((segment.number, store.live_bytes(segment, &starts, &pace).await?));
            }
            Ok(surveyed)
        });
    }

    fn rewrite(&mut self, store: Rc<Store>, state: &State, segments: Vec<Segment>) {
        let (starts, pace) = (state.partitions.starts(), self.lane.pace.clone());
        let held = (self.family == Family::Held).then(|| state.bodies_in(&Span::of_all(&segments).log));
        self.lane.start(async move {
            match held {
                Some(held) => store.rewrite_held(&segments, &held, &pace).await?,
                None => store.rewrite(&segments, &starts, |_, item| Some(item), &pace).await?,
            }
            Ok(Vec::new())
        });
    }

    /// The neighbours to write anew as one.
    fn choose<'a>(&self, segments: &'a [Segment], full: u64, is_short: bool, now: Millis) -> Option<&'a [Segment]> {
        let settled = |segment: &Segment| {
            self.surveys.get(&segment.number).filter(|it| is_short || it.since + SETTLE <= now).map(|it| it.live)
        };
        let part = if is_short { DEAD_PART_WHEN_SHORT } else { DEAD_PART };
        let is_wasteful = |it: &&Segment| settled(it).is_some_and(|live| live < it.item_bytes - it.item_bytes / part);
        let merge_from = |first: usize| {
            let small = segments[first..].iter().map_while(|it| settled(it).filter(|&live| live < full / SMALL_PART));
            let (mut sum, mut largest, mut best) = (0, 0, None);
            for (count, live) in (1..MERGED.end).zip(small) {
                (sum, largest) = (sum + live, largest.max(live));
                // Each byte at least doubles its segment with each merge, so it is not written again and again.
                if MERGED.contains(&count) && sum <= full && largest <= sum / 2 {
                    best = Some(&segments[first..first + count]);
                }
            }
            best
        };
        segments.iter().find(is_wasteful).map(std::slice::from_ref).or_else(|| (0..segments.len()).find_map(merge_from))
    }
}
