//! A connection between nodes. It blocks while it is being set up, and then becomes a core's [`Pipe`].

use std::io::{self, ErrorKind, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use rustix::net::sockopt;
use rustix::process::Uid;
use rustls::{Connection, Stream};

use crate::cluster::Pipe;
use crate::protocol::Transport;
use crate::runtime::Socket;

/// A machine that loses power closes nothing, so the kernel asks after a silence this long, and as often.
const KEEP_ALIVE: Duration = Duration::from_secs(5);

pub struct Link {
    wire: Wire,
    tls: Option<Connection>,
}

/// All its reads and writes share one deadline, so that a trickle of bytes holds no thread.
struct Wire {
    stream: TcpStream,
    deadline: Instant,
}

impl Link {
    pub(super) fn new(stream: TcpStream, tls: Option<Connection>, deadline: Instant) -> io::Result<Self> {
        stream.set_nodelay(true)?;
        sockopt::set_socket_keepalive(&stream, true)?;
        sockopt::set_tcp_keepidle(&stream, KEEP_ALIVE)?;
        sockopt::set_tcp_keepintvl(&stream, KEEP_ALIVE)?;
        Ok(Self { wire: Wire { stream, deadline }, tls })
    }

    /// Whether the other end has the secret, or else is a process of that user.
    pub(super) fn is_trusted(&self, user: Uid) -> io::Result<bool> {
        Ok(self.tls.is_some() || super::owner::user_at(&self.wire.stream)? == user)
    }

    /// On the core that is to use it.
    pub fn into_pipe(self) -> io::Result<Box<dyn Pipe>> {
        Ok(Box::new(Transport::established(Socket::adopt(self.wire.stream)?, self.tls)))
    }

    fn with<T>(&mut self, act: impl FnOnce(&mut dyn Duplex) -> io::Result<T>) -> io::Result<T> {
        let done = match &mut self.tls {
            None => act(&mut self.wire),
            Some(Connection::Client(session)) => act(&mut Stream::new(session, &mut self.wire)),
            Some(Connection::Server(session)) => act(&mut Stream::new(session, &mut self.wire)),
        };
        // That is how a socket's timeout shows.
        done.map_err(|error| if error.kind() == ErrorKind::WouldBlock { ErrorKind::TimedOut.into() } else { error })
    }

    pub(super) fn send(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.with(|duplex| duplex.write_all(bytes).and_then(|()| duplex.flush()))
    }

    pub(super) fn receive(&mut self, buffer: &mut [u8]) -> io::Result<()> {
        self.with(|duplex| duplex.read_exact(buffer))
    }
}

/// Tries each in turn, with an equal share of the time that is left.
pub(super) fn connect(addresses: &[SocketAddr], deadline: Instant) -> io::Result<TcpStream> {
    let mut failure = io::Error::new(ErrorKind::NotFound, "the name has no address");
    for (tried, address) in addresses.iter().enumerate() {
        match TcpStream::connect_timeout(address, time_left(deadline)? / (addresses.len() - tried) as u32) {
            Ok(stream) => return Ok(stream),
            Err(error) => failure = error,
        }
    }
    Err(failure)
}

pub(super) fn time_left(deadline: Instant) -> io::Result<Duration> {
    deadline.checked_duration_since(Instant::now()).filter(|left| !left.is_zero()).ok_or(ErrorKind::TimedOut.into())
}

trait Duplex: Read + Write {}

impl<T: Read + Write> Duplex for T {}

impl Read for Wire {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.stream.set_read_timeout(Some(time_left(self.deadline)?))?;
        self.stream.read(buffer)
    }
}

impl Write for Wire {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.write_vectored(&[io::IoSlice::new(bytes)])
    }

    fn write_vectored(&mut self, parts: &[io::IoSlice<'_>]) -> io::Result<usize> {
        self.stream.set_write_timeout(Some(time_left(self.deadline)?))?;
        self.stream.write_vectored(parts)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Pipe for Transport {
    fn poll_read(&mut self, cx: &mut Context<'_>, buffer: &mut [u8]) -> Poll<io::Result<usize>> {
        Transport::poll_read(self, cx, buffer)
    }

    fn poll_write(&mut self, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        Transport::poll_write(self, cx, bytes)
    }

    fn poll_flush(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        Transport::poll_flush(self, cx)
    }
}
