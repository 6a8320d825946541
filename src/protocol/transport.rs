//! A connection's bytes, with or without TLS. The client's first bytes say which, so one port takes both.

use std::io::{self, ErrorKind, Read, Write};
use std::net::SocketAddr;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use rustls::{Connection, ServerConfig, ServerConnection};

use crate::runtime::Socket;

/// What is read from the socket at a time, and encrypted ahead of it.
const STEP_BYTES: usize = 64 << 10;
/// A handshake record, of a version that starts with 3. No request of any protocol here starts like that.
const TLS_START: [u8; 2] = [0x16, 3];

/// What a listener takes.
#[derive(Clone)]
pub struct Offer {
    pub tls: Option<Arc<ServerConfig>>,
    pub takes_plaintext: bool,
}

pub struct Transport {
    socket: Socket,
    state: State,
}

enum State {
    Undecided(Offer),
    Plain,
    Tls(Box<Tls>),
}

struct Tls {
    session: Connection,
    /// Read from the socket, and not yet taken by the session.
    sealed: Vec<u8>,
    taken: usize,
}

impl Transport {
    pub fn new(socket: Socket, offer: Offer) -> Self {
        Self { socket, state: if offer.tls.is_some() { State::Undecided(offer) } else { State::Plain } }
    }

    /// For a connection whose handshake was done elsewhere.
    pub fn established(socket: Socket, session: Option<Connection>) -> Self {
        Self { socket, state: session.map_or(State::Plain, |session| State::Tls(Tls::new(session, &[]))) }
    }

    pub fn peer(&self) -> SocketAddr {
        self.socket.peer
    }

    pub fn is_encrypted(&self) -> bool {
        matches!(self.state, State::Tls(_))
    }

    /// An error of the kind `InvalidData` is worth a line in the log.
    pub fn poll_read(&mut self, cx: &mut Context<'_>, buffer: &mut [u8]) -> Poll<io::Result<usize>> {
        match &mut self.state {
            State::Plain => self.socket.poll_read(cx, buffer),
            State::Tls(tls) => tls.poll_read(cx, &mut self.socket, buffer),
            State::Undecided(offer) => {
                let len = ready!(self.socket.poll_read(cx, buffer))?;
                let first = &buffer[..len];
                match &offer.tls {
                    Some(config) if len > 0 && TLS_START.iter().zip(first).all(|(expected, byte)| expected == byte) => {
                        let session = ServerConnection::new(config.clone()).map_err(invalid)?;
                        self.state = State::Tls(Tls::new(session.into(), first));
                        return self.poll_read(cx, buffer);
                    }
                    _ if len == 0 || offer.takes_plaintext => self.state = State::Plain,
                    _ => return Poll::Ready(Err(invalid("the client does not use TLS; see --plaintext"))),
                }
                Poll::Ready(Ok(len))
            }
        }
    }

    pub fn poll_write(&mut self, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        match &mut self.state {
            State::Plain => self.socket.poll_write(cx, bytes),
            State::Undecided(_) => Poll::Pending,
            State::Tls(tls) => {
                ready!(tls.poll_flush(cx, &mut self.socket))?;
                match tls.session.writer().write(bytes) {
                    // Only before the handshake has ended, which the next read does.
                    Ok(0) => Poll::Pending,
                    taken => Poll::Ready(taken),
                }
            }
        }
    }

    /// Ready when the socket has taken all that was written, or has failed.
    pub fn poll_flush(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        match &mut self.state {
            State::Tls(tls) => tls.poll_flush(cx, &mut self.socket).map(drop),
            _ => Poll::Ready(()),
        }
    }

    /// Tells a TLS client that the end is meant, if the socket has room for that.
    pub fn close(&mut self, cx: &mut Context<'_>) {
        if let State::Tls(tls) = &mut self.state {
            tls.session.send_close_notify();
            _ = tls.poll_flush(cx, &mut self.socket);
        }
    }

    pub fn shrink(&mut self) {
        if let State::Tls(tls) = &mut self.state
            && tls.taken == tls.sealed.len()
        {
            (tls.sealed, tls.taken) = (Vec::new(), 0);
        }
    }
}

impl Tls {
    fn new(mut session: Connection, sealed: &[u8]) -> Box<Self> {
        session.set_buffer_limit(Some(STEP_BYTES));
        Box::new(Self { session, sealed: sealed.to_vec(), taken: 0 })
    }

    fn poll_read(&mut self, cx: &mut Context<'_>, socket: &mut Socket, buffer: &mut [u8]) -> Poll<io::Result<usize>> {
        loop {
            match self.session.reader().read(buffer) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => {}
                done => return Poll::Ready(done),
            }
            if self.taken == self.sealed.len() {
                // As much as the caller has room for, so that a quiet connection needs little memory.
                self.sealed.resize(buffer.len().min(STEP_BYTES), 0);
                let read = socket.poll_read(cx, &mut self.sealed);
                self.sealed.truncate(if let Poll::Ready(Ok(len)) = read { len } else { 0 });
                self.taken = 0;
                if ready!(read)? == 0 {
                    return Poll::Ready(Ok(0));
                }
            }
            self.taken += self.session.read_tls(&mut &self.sealed[self.taken..]).map_err(invalid)?;
            self.session.process_new_packets().map_err(|error| invalid(format!("TLS failed: {error}")))?;
        }
    }

    fn poll_flush(&mut self, cx: &mut Context<'_>, socket: &mut Socket) -> Poll<io::Result<()>> {
        while self.session.wants_write() {
            match self.session.write_tls(&mut Writer(socket, cx)) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => return Poll::Pending,
                written => written?,
            };
        }
        Poll::Ready(Ok(()))
    }
}

struct Writer<'a, 'b>(&'a mut Socket, &'a mut Context<'b>);

impl Write for Writer<'_, '_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.write_vectored(&[io::IoSlice::new(bytes)])
    }

    fn write_vectored(&mut self, parts: &[io::IoSlice<'_>]) -> io::Result<usize> {
        match self.0.poll_write_vectored(self.1, parts) {
            Poll::Ready(written) => written,
            Poll::Pending => Err(ErrorKind::WouldBlock.into()),
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn invalid(cause: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> io::Error {
    io::Error::new(ErrorKind::InvalidData, cause)
}

/// Named, because an application's other dependencies may bring a second one.
pub fn crypto_provider() -> Arc<rustls::crypto::CryptoProvider> {
    #[allow(deprecated, reason = "it lacks post-quantum key exchange, and builds without a large C library")]
    Arc::new(rustls::crypto::ring::default_provider())
}
