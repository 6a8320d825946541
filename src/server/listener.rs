//! Accepts connections on a thread of its own, and deals them out to the cores in turn.

use std::io::{self, ErrorKind};
use std::net::{IpAddr, SocketAddr, TcpListener, TcpStream};
use std::sync::Arc;
use std::time::Duration;

use futures_channel::mpsc::UnboundedSender;
use rustix::net::{AddressFamily, SocketFlags, SocketType, socket_with, sockopt};

use super::{Port, ServerError};
use crate::cluster::Board;

pub(super) const BACKLOG: i32 = 4096;
pub(super) const PAUSE_AFTER_FAILURE: Duration = Duration::from_millis(50);
const PAUSE_WHILE_CUT_OFF: Duration = Duration::from_millis(20);
const PAUSE_WITHOUT_PORT: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Protocol {
    RocketMq,
    Grpc,
    Kafka,
    Native,
    Http,
}

impl std::fmt::Display for Protocol {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(match self {
            Self::RocketMq => "rocketmq",
            Self::Grpc => "grpc",
            Self::Kafka => "kafka",
            Self::Native => "native",
            Self::Http => "http",
        })
    }
}

pub(super) struct Accepted {
    pub protocol: Protocol,
    pub stream: TcpStream,
    /// Counts against the limit of connections until it is dropped.
    pub seat: Arc<()>,
}

/// The way to a core. Closing it tells that core to stop.
pub(super) type Door = UnboundedSender<Accepted>;

pub(super) struct Listener {
    pub protocol: Protocol,
    pub address: SocketAddr,
    socket: TcpListener,
}

impl Listener {
    /// None if the port is off. It refuses connections until [`Self::listen`].
    pub fn bind(protocol: Protocol, host: IpAddr, port: Port) -> Result<Option<Self>, ServerError> {
        let Port(Some(port)) = port else { return Ok(None) };
        Self::bind_to(protocol, SocketAddr::new(host, port)).map(Some)
    }

    fn bind_to(protocol: Protocol, address: SocketAddr) -> Result<Self, ServerError> {
        let bind = || {
            let family = if address.is_ipv4() { AddressFamily::INET } else { AddressFamily::INET6 };
            let socket = TcpListener::from(socket_with(family, SocketType::STREAM, SocketFlags::CLOEXEC, None)?);
            sockopt::set_socket_reuseaddr(&socket, true)?;
            rustix::net::bind(&socket, &address)?;
            Ok(Self { protocol, address: socket.local_addr()?, socket })
        };
        bind().map_err(|source| cannot_listen(protocol, address, source))
    }

    pub fn listen(&self) -> Result<(), ServerError> {
        rustix::net::listen(&self.socket, BACKLOG)
            .map_err(|errno| cannot_listen(self.protocol, self.address, errno.into()))
    }

    /// All listeners share the `seats`. A lone broker has no `board`.
    pub fn spawn(
        self,
        doors: Vec<Door>,
        seats: Arc<()>,
        max_seats: usize,
        board: Option<Arc<Board>>,
    ) -> io::Result<()> {
        let thread = std::thread::Builder::new().name(self.protocol.to_string());
        // These can say that the node is cut off, and operators need them then. Stock clients would stay for as long as they
        // can connect.
        let board = board.filter(|_| !matches!(self.protocol, Protocol::Native | Protocol::Http));
        thread.spawn(move || self.run(&doors, &seats, max_seats, board.as_deref())).map(drop)
    }

    fn run(mut self, doors: &[Door], seats: &Arc<()>, max_seats: usize, board: Option<&Board>) {
        let is_cut_off = || board.is_some_and(|board| board.chart().is_cut_off());
        for door in doors.iter().cycle() {
            match self.socket.accept() {
                Ok((stream, _)) if is_cut_off() => self = self.refuse_while(is_cut_off, stream),
                Ok((_, peer)) if Arc::strong_count(seats) > max_seats => {
                    tracing::warn!(%peer, "closed a connection: the limit of about {max_seats} connections is reached");
                }
                Ok((stream, _)) => {
                    if door.unbounded_send(Accepted { protocol: self.protocol, stream, seat: seats.clone() }).is_err() {
                        return;
                    }
                }
                Err(error) => {
                    tracing::warn!("cannot accept a connection: {error}");
                    std::thread::sleep(PAUSE_AFTER_FAILURE);
                }
            }
        }
    }

    /// Closing each connection would not do. Java 4 stores its offsets just before each route poll, which then goes out on
    /// the connection that this has opened, and fails. Only a refusal makes it ask the next name server.
    fn refuse_while(self, is_cut_off: impl Fn() -> bool, last: TcpStream) -> Self {
        let Self { protocol, address, socket } = self;
        drop((socket, last));
        tracing::warn!(
            "this node is cut off from its cluster, and refuses {protocol} clients until it hears a majority"
        );
        loop {
            // It is bound meanwhile, so that the system gives its port to no other socket.
            let reopened = Self::bind_to(protocol, address).and_then(|listener| {
                while is_cut_off() {
                    std::thread::sleep(PAUSE_WHILE_CUT_OFF);
                }
                listener.listen().map(|()| listener)
            });
            match reopened {
                Ok(listener) => return listener,
                Err(error) => tracing::error!("{error}"),
            }
            std::thread::sleep(PAUSE_WITHOUT_PORT);
        }
    }
}

fn cannot_listen(protocol: Protocol, address: SocketAddr, source: io::Error) -> ServerError {
    let advice = match source.kind() {
        ErrorKind::AddrInUse => {
            format!("Stop the program that has this port, or choose another with --{protocol}-port")
        }
        ErrorKind::PermissionDenied => format!("Choose a port above 1023 with --{protocol}-port"),
        _ => "Check that --host is an address of this machine".to_owned(),
    };
    ServerError::Listen { address, source, advice }
}
