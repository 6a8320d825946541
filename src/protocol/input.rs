//! A connection's unread bytes. The buffer grows with what really arrives, never with what a length announces.

const IDLE_BYTES: usize = 4 << 10;
/// Past this the buffer grows only for a single large request.
const BUSY_BYTES: usize = 256 << 10;

#[derive(Default)]
pub(super) struct Input {
    buffer: Vec<u8>,
    start: usize,
    end: usize,
    was_filled: bool,
}

impl Input {
    pub fn unread(&self) -> &[u8] {
        &self.buffer[self.start..self.end]
    }

    pub fn consume(&mut self, bytes: usize) {
        self.start += bytes;
    }

    /// Where to read into. It is never empty.
    pub fn room(&mut self) -> &mut [u8] {
        if self.start > 0 {
            self.buffer.copy_within(self.start..self.end, 0);
            (self.start, self.end) = (0, self.end - self.start);
        }
        let len = self.buffer.len();
        if self.end == len || (std::mem::take(&mut self.was_filled) && len < BUSY_BYTES) {
            self.buffer.resize((len * 2).max(IDLE_BYTES), 0);
        }
        &mut self.buffer[self.end..]
    }

    pub fn received(&mut self, bytes: usize) {
        self.end += bytes;
        self.was_filled = self.end == self.buffer.len();
    }

    pub fn shrink(&mut self) {
        if self.unread().is_empty() {
            *self = Self::default();
        }
    }
}
