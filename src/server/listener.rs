//! Accepts connections on a thread of its own, and deals them out to the cores in turn.

use std::io::{self, ErrorKind};
use std::net::{IpAddr, SocketAddr, TcpListener, TcpStream};
use std::sync::Arc;
use std::time::Duration;

use futures_channel::mpsc::UnboundedSender;
use rustix::net::{AddressFamily, SocketFlags, SocketType, socket_with, sockopt};

use super::{Port, ServerError};

pub(super) const BACKLOG: i32 = 4096;
pub(super) const PAUSE_AFTER_FAILURE: Duration = Duration::from_millis(50);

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
        let address = SocketAddr::new(host, port);
        let bind = || {
            let family = if host.is_ipv4() { AddressFamily::INET } else { AddressFamily::INET6 };
            let socket = TcpListener::from(socket_with(family, SocketType::STREAM, SocketFlags::CLOEXEC, None)?);
            sockopt::set_socket_reuseaddr(&socket, true)?;
            rustix::net::bind(&socket, &address)?;
            Ok(Some(Self { protocol, address: socket.local_addr()?, socket }))
        };
        bind().map_err(|source| cannot_listen(protocol, address, source))
    }

    pub fn listen(&self) -> Result<(), ServerError> {
        rustix::net::listen(&self.socket, BACKLOG)
            .map_err(|errno| cannot_listen(self.protocol, self.address, errno.into()))
    }

    /// All listeners share the `seats`.
    pub fn spawn(self, doors: Vec<Door>, seats: Arc<()>, max_seats: usize) -> io::Result<()> {
        let thread = std::thread::Builder::new().name(self.protocol.to_string());
        thread.spawn(move || self.run(&doors, &seats, max_seats)).map(drop)
    }

    fn run(&self, doors: &[Door], seats: &Arc<()>, max_seats: usize) {
        for door in doors.iter().cycle() {
            match self.socket.accept() {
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
