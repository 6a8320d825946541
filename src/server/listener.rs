//! Accepts connections on a thread of its own, and deals them out to the cores in turn.

use std::io::{self, ErrorKind};
use std::net::{IpAddr, SocketAddr, TcpListener, TcpStream};
use std::sync::Arc;
use std::time::Duration;

use futures_channel::mpsc::UnboundedSender;

use super::{Port, ServerError};

const BACKLOG: i32 = 4096;
const PAUSE_AFTER_FAILURE: Duration = Duration::from_millis(50);

pub(super) struct Accepted {
    pub stream: TcpStream,
    /// Counts against the limit of connections until it is dropped.
    pub seat: Arc<()>,
}

/// The way to a core. Closing it tells that core to stop.
pub(super) type Door = UnboundedSender<Accepted>;

pub(super) struct Listener {
    socket: TcpListener,
    address: SocketAddr,
}

impl Listener {
    /// None if the port is off.
    pub fn bind(host: IpAddr, port: Port) -> Result<Option<Self>, ServerError> {
        let Port(Some(port)) = port else { return Ok(None) };
        let address = SocketAddr::new(host, port);
        let bind = || {
            let socket = TcpListener::bind(address)?;
            rustix::net::listen(&socket, BACKLOG)?;
            Ok(Some(Self { address: socket.local_addr()?, socket }))
        };
        bind().map_err(|source: io::Error| {
            let advice = match source.kind() {
                ErrorKind::AddrInUse => "Stop the program that has this port, or choose another with --rocketmq-port",
                ErrorKind::PermissionDenied => "Choose a port above 1023 with --rocketmq-port",
                _ => "Check that --host is an address of this machine",
            };
            ServerError::Listen { address, source, advice }
        })
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    pub fn spawn(self, doors: Vec<Door>, max_connections: usize) -> io::Result<()> {
        std::thread::Builder::new()
            .name("listener".to_owned())
            .spawn(move || self.run(&doors, max_connections))
            .map(drop)
    }

    fn run(&self, doors: &[Door], max_connections: usize) {
        let seats = Arc::new(());
        for door in doors.iter().cycle() {
            match self.socket.accept() {
                Ok((_, peer)) if Arc::strong_count(&seats) > max_connections => {
                    tracing::warn!(%peer, "closed a connection: the limit of {max_connections} connections is reached");
                }
                Ok((stream, _)) => {
                    if door.unbounded_send(Accepted { stream, seat: seats.clone() }).is_err() {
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
