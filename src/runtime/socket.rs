use std::io::{self, ErrorKind, IoSlice, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::task::{Context, Poll, ready};

use glommio::io::{PollState, PollableFd};

/// A TCP connection that belongs to this thread's executor.
pub struct Socket {
    readable: PollState,
    writable: PollState,
    stream: PollableFd<TcpStream>,
    pub local: SocketAddr,
    pub peer: SocketAddr,
}

impl Socket {
    pub fn adopt(stream: TcpStream) -> io::Result<Self> {
        stream.set_nodelay(true)?;
        stream.set_nonblocking(true)?;
        let canonical = |address: SocketAddr| SocketAddr::new(address.ip().to_canonical(), address.port());
        let (local, peer) = (canonical(stream.local_addr()?), canonical(stream.peer_addr()?));
        let (readable, writable) = Default::default();
        Ok(Self { readable, writable, stream: PollableFd::new(stream)?, local, peer })
    }

    /// Each read waits for the reactor, so a busy connection gets one read a turn and starves nobody.
    pub fn poll_read(&mut self, cx: &mut Context<'_>, buffer: &mut [u8]) -> Poll<io::Result<usize>> {
        loop {
            ready!(self.stream.poll_readable(cx, &mut self.readable))?;
            match self.stream.get_ref().read(buffer) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => {}
                done => return Poll::Ready(done),
            }
        }
    }

    pub fn poll_write(&mut self, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.poll_send(cx, |mut stream| stream.write(bytes))
    }

    pub fn poll_write_vectored(&mut self, cx: &mut Context<'_>, parts: &[IoSlice<'_>]) -> Poll<io::Result<usize>> {
        self.poll_send(cx, |mut stream| stream.write_vectored(parts))
    }

    fn poll_send(
        &mut self,
        cx: &mut Context<'_>,
        send: impl Fn(&TcpStream) -> io::Result<usize>,
    ) -> Poll<io::Result<usize>> {
        loop {
            match send(self.stream.get_ref()) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => {}
                done => return Poll::Ready(done),
            }
            ready!(self.stream.poll_writable(cx, &mut self.writable))?;
        }
    }
}
