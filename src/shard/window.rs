//! Pacing: how many checks one checker may have unanswered.

use crate::model::Millis;

/// After this long without an answer, a checker whose window is full gets one more check.
pub(super) const LONG_SILENCE: Millis = 60_000;

/// A client queues its checks and works through them in order. It may also lose some, and say nothing.
#[derive(Default)]
pub(super) struct Window {
    sent: u32,
    answered: u32,
    last_sent: Millis,
    last_answer: Millis,
    /// The transaction that was asked about after a long silence.
    probe: Option<u64>,
}

impl Window {
    pub fn unanswered(&self) -> u32 {
        self.sent.wrapping_sub(self.answered)
    }

    /// From when a check may be sent although the window is full.
    pub fn probe_at(&self) -> Millis {
        self.last_sent.max(self.last_answer) + LONG_SILENCE
    }

    /// Returns the check's place in line.
    pub fn send(&mut self, sequence: u64, is_probe: bool, now: Millis) -> u32 {
        self.probe = is_probe.then_some(sequence).or(self.probe);
        self.last_sent = now;
        self.sent = self.sent.wrapping_add(1);
        self.sent
    }

    /// Frees the slot of a check that was planned and then not sent.
    pub fn take_back(&mut self) {
        self.answered = self.answered.wrapping_add(self.unanswered().min(1));
    }

    pub fn answer(&mut self, sequence: u64, now: Millis) {
        self.take_back();
        self.last_answer = now;
        // The probe was last in line, so the checks that are still unanswered were lost.
        if self.probe.take_if(|probe| *probe == sequence).is_some() {
            self.answered = self.sent;
        }
    }

    pub fn has_answered_since(&self, time: Millis) -> bool {
        self.last_answer > time
    }

    /// Whether the answers have yet to come to this place in line.
    pub fn is_before(&self, place: u32) -> bool {
        self.sent.wrapping_sub(place) < self.unanswered()
    }
}
