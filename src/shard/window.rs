//! Pacing: how many checks one checker may have unanswered.

use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use crate::model::Millis;

/// After this long without an answer, a checker whose window is full gets one more check.
pub(super) const LONG_SILENCE: Millis = 60_000;
/// If it answers that probe and then nothing for this long, its queue is empty, and the other checks were lost.
pub(super) const QUIET_AFTER_PROBE: Millis = 5000;

/// Counts a checker's answers to all shards. It has one queue for them all, so it may be busy with another's checks.
#[derive(Clone, Debug, Default)]
pub struct Pulse(Arc<AtomicU32>);

/// A client queues its checks and works through them in order. It may also lose some, and say nothing.
#[derive(Default)]
pub(super) struct Window {
    sent: u32,
    answered: u32,
    last_sent: Millis,
    last_answer: Millis,
    pulse: Pulse,
    last_pulse: u32,
    /// The transaction that was asked about after a long silence.
    probe: Option<u64>,
    /// Whether the last answer was about that one.
    probe_is_answered: bool,
}

impl Window {
    pub fn new(pulse: Pulse) -> Self {
        Self { last_pulse: pulse.0.load(Relaxed), pulse, ..Self::default() }
    }

    pub fn unanswered(&self) -> u32 {
        self.sent.wrapping_sub(self.answered)
    }

    /// Takes in the answers to other shards, and the time that has passed.
    pub fn update(&mut self, now: Millis) {
        let pulse = self.pulse.0.load(Relaxed);
        if std::mem::replace(&mut self.last_pulse, pulse) != pulse {
            self.last_answer = now;
        }
        if self.probe_is_answered && self.opens_at() <= now {
            (self.answered, self.probe_is_answered) = (self.sent, false);
        }
    }

    /// From when a check may be sent although the window is full.
    pub fn opens_at(&self) -> Millis {
        self.last_sent.max(self.last_answer) + if self.probe_is_answered { QUIET_AFTER_PROBE } else { LONG_SILENCE }
    }

    /// Returns the check's place in line. That wraps, and at worst makes a lost check wait one more interval.
    pub fn send(&mut self, sequence: u64, is_probe: bool, now: Millis) -> u16 {
        self.probe = is_probe.then_some(sequence).or(self.probe);
        self.last_sent = now;
        self.sent = self.sent.wrapping_add(1);
        self.sent as u16
    }

    /// Frees the slot of a check that was planned and then not sent.
    pub fn take_back(&mut self) {
        self.answered = self.answered.wrapping_add(self.unanswered().min(1));
    }

    pub fn answer(&mut self, sequence: u64, now: Millis) {
        self.take_back();
        self.last_answer = now;
        self.last_pulse = self.pulse.0.fetch_add(1, Relaxed).wrapping_add(1);
        self.probe_is_answered = self.probe.take_if(|probe| *probe == sequence).is_some();
    }

    pub fn has_answered_since(&self, time: Millis) -> bool {
        self.last_answer > time
    }

    /// Whether the answers have yet to come to this place in line.
    pub fn is_before(&self, place: u16) -> bool {
        u32::from((self.sent as u16).wrapping_sub(place)) < self.unanswered()
    }
}
