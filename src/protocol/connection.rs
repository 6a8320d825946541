//! Drives one connection: one read, all its requests, all events, then one write.

use std::fmt::Display;
use std::future::poll_fn;
use std::io::ErrorKind;
use std::task::{Context, Poll};

use super::Transport;
use super::input::Input;
use crate::broker::{Client, Event, TICK};
use crate::model::Millis;

/// Clients call at least every 30 s, so one that is silent for this long is gone.
const IDLE_LIMIT: Millis = 120_000;
/// No more requests are taken while this much waits for the socket.
const UNSENT_BYTES: usize = 4 << 20;
/// How far a socket is read behind a request that waits.
const QUEUED_BYTES: usize = 256 << 10;
const SMALL_READ_BYTES: usize = 16 << 10;
const FEW_WRITES: usize = 3;

/// A protocol's side of one connection. It does no I/O.
pub trait Session {
    /// Why the connection cannot go on.
    type Fault: Display;

    fn client(&self) -> &Client;

    /// How long the client may be silent, if there is a limit now.
    fn idle_limit(&self) -> Option<Millis> {
        Some(IDLE_LIMIT)
    }

    /// For a protocol whose requests queue behind one another, and must not be carried out once their client has given
    /// them up. Its socket is read while a request waits, so that its end is seen.
    const WATCHES_FOR_END: bool = false;

    /// The client has closed the connection. What it sent before is still offered.
    fn client_left(&mut self) {}

    /// Handles the request at the start of `input`.
    fn receive(&mut self, input: &[u8], out: &mut Vec<u8>) -> Result<Progress, Self::Fault>;

    fn on_event(&mut self, event: Event, out: &mut Vec<u8>);
}

pub enum Progress {
    Consumed(usize),
    NeedsInput,
    /// The request is to be offered again after the next event.
    Waits,
    /// The session is over, as it should be.
    Ends,
}

/// Returns when the connection has closed.
pub async fn serve(socket: Transport, session: impl Session) {
    let (input, out) = Default::default();
    let mut connection = Connection {
        socket,
        session,
        input,
        out,
        written: 0,
        last_read: 0,
        idle: 0,
        has_left: false,
        is_closing: false,
        unwelcome: None,
    };
    poll_fn(|cx| connection.poll(cx)).await;
}

struct Connection<S> {
    socket: Transport,
    session: S,
    input: Input,
    out: Vec<u8>,
    /// How much of `out` the socket has taken.
    written: usize,
    last_read: usize,
    idle: Millis,
    /// The socket has no more to read.
    has_left: bool,
    /// Takes no more requests, and ends when the requests so far have been answered.
    is_closing: bool,
    /// Why it is to be closed.
    unwelcome: Option<&'static str>,
}

impl<S: Session> Connection<S> {
    fn poll(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        self.session.client().begin_turn();
        self.take_events();
        self.is_closing |= self.session.client().is_cut_off();
        self.take_input(cx);
        let was_choked = self.unsent() >= UNSENT_BYTES;
        self.write(cx);
        let is_flushed = self.socket.poll_flush(cx).is_ready();
        if let Some(limit) = self.session.idle_limit().filter(|&limit| self.idle > limit) {
            tracing::info!(peer = %self.socket.peer(), "closed a connection that had been idle for {} s", limit / 1000);
            return Poll::Ready(());
        }
        if let Some(cause) = self.unwelcome {
            tracing::warn!(peer = %self.socket.peer(), "closed a connection {cause}");
            return Poll::Ready(());
        }
        let (unsent, client) = (self.unsent(), self.session.client());
        if self.is_closing && unsent == 0 && is_flushed && client.is_answered() {
            self.socket.close(cx);
            return Poll::Ready(());
        }
        client.set_unsent(unsent);
        client.resume_fetches();
        match (was_choked && unsent < UNSENT_BYTES) || client.has_events() {
            true => cx.waker().wake_by_ref(),
            false => client.listen(cx),
        }
        Poll::Pending
    }

    fn take_events(&mut self) {
        loop {
            let Some(event) = self.session.client().next_event() else { return };
            if matches!(event, Event::Tick) {
                self.tick();
            }
            self.session.on_event(event, &mut self.out);
            let unsent = self.unsent();
            self.session.client().set_unsent(unsent);
        }
    }

    fn take_input(&mut self, cx: &mut Context<'_>) {
        while !self.is_closing
            && self.unwelcome.is_none()
            && self.unsent() < UNSENT_BYTES
            && self.session.client().may_submit()
        {
            match self.session.receive(self.input.unread(), &mut self.out) {
                Ok(Progress::Consumed(bytes)) => {
                    self.input.consume(bytes);
                    // An answer that came at once must count as unsent before the next request is taken.
                    if self.session.client().has_events() {
                        self.take_events();
                    }
                }
                Ok(Progress::Waits) if self.session.client().has_events() => self.take_events(),
                Ok(Progress::Waits)
                    if !S::WATCHES_FOR_END || self.has_left || self.input.unread().len() > QUEUED_BYTES =>
                {
                    break;
                }
                Ok(Progress::Ends) => self.is_closing = true,
                Ok(Progress::NeedsInput) if self.has_left => self.is_closing = true,
                Ok(Progress::NeedsInput) if self.is_trickling() => break,
                Ok(Progress::NeedsInput | Progress::Waits) => match self.socket.poll_read(cx, self.input.room()) {
                    Poll::Pending => break,
                    Poll::Ready(ended @ (Ok(0) | Err(_))) => {
                        if let Some(fault) = ended.err().filter(|error| error.kind() == ErrorKind::InvalidData) {
                            tracing::warn!(peer = %self.socket.peer(), "closed a connection: {fault}");
                        }
                        self.has_left = true;
                        self.session.client_left();
                    }
                    Poll::Ready(Ok(bytes)) => {
                        self.input.received(bytes);
                        (self.last_read, self.idle) = (bytes, 0);
                        let client = self.session.client();
                        client.door().is_encrypted.set(self.socket.is_encrypted());
                        if !client.tolerates(bytes, false) {
                            self.unwelcome = Some("that has sent too much without a login");
                        }
                    }
                },
                Err(fault) => {
                    tracing::warn!(peer = %self.socket.peer(), "closed a connection: {fault}");
                    self.is_closing = true;
                }
            }
        }
    }

    /// A client that sends many small requests one by one would wake this thread for each. While a few of them wait
    /// for the disk anyway, the rest stay in the socket until the next reply, and are then read at once.
    fn is_trickling(&mut self) -> bool {
        self.last_read < SMALL_READ_BYTES && self.session.client().writes_since_reply() >= FEW_WRITES
    }

    fn write(&mut self, cx: &mut Context<'_>) {
        while self.unsent() > 0 {
            match self.socket.poll_write(cx, &self.out[self.written..]) {
                Poll::Ready(Ok(bytes)) => self.written += bytes,
                // The client is gone, but a commit that it sent last may still be there to read.
                Poll::Ready(Err(_)) => {
                    self.written = self.out.len();
                    self.session.client_left();
                }
                Poll::Pending => break,
            }
        }
        if self.written >= self.unsent() {
            self.out.drain(..std::mem::take(&mut self.written));
        }
    }

    fn tick(&mut self) {
        self.idle += self.session.idle_limit().map_or(0, |_| TICK);
        let client = self.session.client();
        if !client.tolerates(0, true) {
            self.unwelcome = Some("that has taken too long without a login");
        } else if client.door().has_lost_rights() {
            self.unwelcome = Some("whose user has lost a grant or its secret");
        }
        self.input.shrink();
        self.socket.shrink();
        self.out.shrink_to_fit();
    }

    fn unsent(&self) -> usize {
        self.out.len() - self.written
    }
}
