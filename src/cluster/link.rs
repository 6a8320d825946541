//! Messages on a connection between nodes: each is postcard behind its length. An empty one only shows that its sender lives.

use std::convert::Infallible;
use std::future::poll_fn;
use std::io::{self, ErrorKind};
use std::pin::pin;
use std::task::{Context, Poll};

use futures_util::FutureExt;
use postcard::ser_flavors::Flavor;
use serde::{Deserialize, Serialize};

use super::Pipe;
use super::tasks::{self, Sleep};
use crate::model::Millis;

const PING_AFTER: Millis = 400;
/// An end that has been silent for this long is gone, or cut off.
pub(super) const SILENCE: Millis = 2000;
const LENGTH_BYTES: usize = 4;
const LONGEST: usize = 256 << 20;
const LEAST_READ: usize = 16 << 10;
const MOST_READ: usize = 1 << 20;

/// What waits for a connection.
#[derive(Default)]
pub(super) struct Outbox {
    bytes: Vec<u8>,
    written: usize,
}

impl Outbox {
    pub fn push<T: Serialize>(&mut self, message: &T) {
        let start = self.bytes.len();
        self.bytes.extend([0; LENGTH_BYTES]);
        postcard::serialize_with_flavor(message, &mut *self).expect("it is plain data");
        let len = (self.bytes.len() - start - LENGTH_BYTES) as u32;
        self.bytes[start..][..LENGTH_BYTES].copy_from_slice(&len.to_le_bytes());
    }

    pub fn len(&self) -> usize {
        self.bytes.len() - self.written
    }
}

impl Flavor for &mut Outbox {
    type Output = ();
    type PushError = Infallible;
    type FinalizeError = Infallible;

    fn try_push(&mut self, byte: u8) -> Result<(), Infallible> {
        self.bytes.push(byte);
        Ok(())
    }

    fn try_extend(&mut self, bytes: &[u8]) -> Result<(), Infallible> {
        self.bytes.extend_from_slice(bytes);
        Ok(())
    }

    fn finalize(self) -> Result<(), Infallible> {
        Ok(())
    }
}

/// It lives only while it is polled. Any error ends it.
pub(super) struct Link {
    pipe: Box<dyn Pipe>,
    pub out: Outbox,
    input: Vec<u8>,
    taken: usize,
    filled: usize,
    heard_at: Millis,
    pub sent_at: Millis,
    timer: Sleep,
}

impl Link {
    pub fn new(pipe: Box<dyn Pipe>) -> Self {
        let (now, timer) = (tasks::now(), tasks::sleep(PING_AFTER));
        Self {
            pipe,
            out: Outbox::default(),
            input: Vec::new(),
            taken: 0,
            filled: 0,
            heard_at: now,
            sent_at: now,
            timer,
        }
    }

    /// Writes what it can of [`Self::out`].
    pub fn write(&mut self, cx: &mut Context<'_>) -> io::Result<()> {
        let out = &mut self.out;
        while self.timer.poll_unpin(cx).is_ready() {
            self.timer = tasks::sleep(PING_AFTER);
            if out.len() == 0 && self.sent_at + PING_AFTER / 2 <= tasks::now() {
                out.push(&());
                out.bytes.shrink_to(LEAST_READ);
            }
        }
        while out.len() > 0
            && let Poll::Ready(written) = self.pipe.poll_write(cx, &out.bytes[out.written..])?
        {
            (out.written, self.sent_at) = (out.written + written, tasks::now());
        }
        if out.written >= out.len() {
            out.bytes.drain(..std::mem::take(&mut out.written));
        }
        _ = self.pipe.poll_flush(cx);
        Ok(())
    }

    /// Reads until a whole message is there, and returns its length.
    fn poll_whole(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<usize>> {
        loop {
            let unread = &self.input[self.taken..self.filled];
            let len = unread.first_chunk().map(|&len| u32::from_le_bytes(len) as usize);
            match len {
                Some(0) => self.taken += LENGTH_BYTES,
                Some(LONGEST..) => return Poll::Ready(Err(ErrorKind::InvalidData.into())),
                Some(len) if LENGTH_BYTES + len <= unread.len() => return Poll::Ready(Ok(len)),
                _ => {
                    self.make_room(LENGTH_BYTES + len.unwrap_or(0));
                    match self.pipe.poll_read(cx, &mut self.input[self.filled..])? {
                        Poll::Ready(0) => return Poll::Ready(Err(ErrorKind::UnexpectedEof.into())),
                        Poll::Ready(read) => (self.filled, self.heard_at) = (self.filled + read, tasks::now()),
                        Poll::Pending if self.heard_at + SILENCE <= tasks::now() => {
                            return Poll::Ready(Err(ErrorKind::TimedOut.into()));
                        }
                        Poll::Pending => return Poll::Pending,
                    }
                }
            }
        }
    }

    /// The buffer grows while reads fill it.
    fn make_room(&mut self, needed: usize) {
        let wanted = if self.filled == self.input.len() { (2 * self.filled).clamp(LEAST_READ, MOST_READ) } else { 0 };
        self.input.copy_within(self.taken..self.filled, 0);
        (self.taken, self.filled) = (0, self.filled - self.taken);
        self.input.resize(self.input.len().min(MOST_READ).max(wanted).max(needed), 0);
    }

    pub fn poll_receive<'a, T: Deserialize<'a>>(&'a mut self, cx: &mut Context<'_>) -> Poll<io::Result<T>> {
        let len = std::task::ready!(self.poll_whole(cx))?;
        (self.taken, self.heard_at) = (self.taken + LENGTH_BYTES + len, tasks::now());
        let message = postcard::from_bytes_exact(&self.input[self.taken - len..self.taken]);
        Poll::Ready(message.map_err(|_| ErrorKind::InvalidData.into()))
    }

    pub async fn receive<T: for<'a> Deserialize<'a>>(&mut self) -> io::Result<T> {
        poll_fn(|cx| {
            self.write(cx)?;
            self.poll_receive(cx)
        })
        .await
    }

    /// Writes, and sees whether the other end lives, but takes no message.
    pub fn tend(&mut self, cx: &mut Context<'_>) -> io::Result<()> {
        self.write(cx)?;
        self.poll_whole(cx)?.map(drop).is_ready().then(|| self.heard_at = tasks::now());
        Ok(())
    }

    /// Returns when no more than that waits.
    pub async fn drain(&mut self, to_bytes: usize) -> io::Result<()> {
        poll_fn(|cx| {
            self.tend(cx)?;
            if self.out.len() <= to_bytes { Poll::Ready(Ok(())) } else { Poll::Pending }
        })
        .await
    }

    /// Keeps the link alive meanwhile. The work is always done to its end; a failure of the link shows at its next use.
    pub async fn during<T>(&mut self, work: impl Future<Output = T>) -> T {
        let mut work = pin!(work);
        poll_fn(|cx| {
            let done = work.as_mut().poll(cx);
            if done.is_pending() {
                self.tend(cx).ok();
            }
            done
        })
        .await
    }
}
