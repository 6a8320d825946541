use std::io;
use std::net::SocketAddr;
use std::os::fd::{FromRawFd, IntoRawFd};
use std::pin::Pin;
use std::task::{Context, Poll};

use futures_util::{AsyncRead, AsyncWrite};
use glommio::net::TcpStream;

/// A TCP connection that belongs to this thread's executor.
pub struct Socket {
    stream: TcpStream,
    pub local: SocketAddr,
    pub peer: SocketAddr,
}

impl Socket {
    pub fn adopt(accepted: std::net::TcpStream) -> io::Result<Self> {
        accepted.set_nodelay(true)?;
        let canonical = |address: SocketAddr| SocketAddr::new(address.ip().to_canonical(), address.port());
        let (local, peer) = (canonical(accepted.local_addr()?), canonical(accepted.peer_addr()?));
        // SAFETY: the descriptor is an open TCP socket, and `into_raw_fd` gave up its only owner.
        #[allow(unsafe_code)]
        let stream = unsafe { TcpStream::from_raw_fd(accepted.into_raw_fd()) };
        Ok(Self { stream, local, peer })
    }

    pub fn poll_read(&mut self, cx: &mut Context<'_>, buffer: &mut [u8]) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_read(cx, buffer)
    }

    pub fn poll_write(&mut self, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write(cx, bytes)
    }
}
