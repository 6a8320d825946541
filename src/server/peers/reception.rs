//! The port for peers. Each call is answered on a short-lived thread.

use std::io::{self, ErrorKind};
use std::net::{IpAddr, SocketAddr, TcpListener, ToSocketAddrs};
use std::sync::Arc;

use super::switchboard::Switchboard;
use crate::model::Peer;
use crate::server::ServerError;
use crate::server::listener::{BACKLOG, PAUSE_AFTER_FAILURE};

/// Being answered at a time. One address gets half of them, so that it cannot shut out the others.
pub(super) const CALLS: usize = 128;

/// At the entry's address if this machine has it. Behind NAT it has not.
pub(super) fn bind(own: &Peer, host: IpAddr) -> Result<TcpListener, ServerError> {
    // Many systems give their own name a loopback address, which is not what the other nodes get for it.
    let is_meant = |it: &SocketAddr| !it.ip().is_loopback() || own.is_on_loopback() || host.is_loopback();
    let bind = |address| {
        let socket = TcpListener::bind(address)?;
        rustix::net::listen(&socket, BACKLOG)?;
        io::Result::Ok(socket)
    };
    let mut named = own.address().to_socket_addrs().into_iter().flatten().filter(is_meant).map(|it| (it, bind(it)));
    let local = named.find(|(_, bound)| !bound.as_ref().is_err_and(|it| it.kind() == ErrorKind::AddrNotAvailable));
    let fallback = SocketAddr::new(host, own.port);
    let (address, bound) = local.unwrap_or_else(|| (fallback, bind(fallback)));
    let advice = format!("That is for this node's entry in --peers, {own}");
    bound.map_err(|source| ServerError::Listen { address, source, advice })
}

pub(super) fn spawn(socket: TcpListener, switchboard: Arc<Switchboard>) -> io::Result<()> {
    let run = move || {
        // Each is shared with its thread for as long as that runs.
        let mut callers = Vec::new();
        loop {
            if let Err(error) = accept(&socket, &switchboard, &mut callers) {
                switchboard.complain("cannot accept a peer's connection".to_owned(), &error);
                std::thread::sleep(PAUSE_AFTER_FAILURE);
            }
        }
    };
    std::thread::Builder::new().name("peers".to_owned()).spawn(run).map(drop)
}

fn accept(socket: &TcpListener, switchboard: &Arc<Switchboard>, callers: &mut Vec<Arc<IpAddr>>) -> io::Result<()> {
    let (stream, from) = socket.accept()?;
    let from = Arc::new(from.ip().to_canonical());
    callers.retain(|caller| Arc::strong_count(caller) > 1);
    if callers.len() >= CALLS || callers.iter().filter(|&caller| *caller == from).count() >= CALLS / 2 {
        let subject = format!("closed a connection from {from} to the port for peers");
        switchboard.complain(subject, &"too many have yet to say hello");
        return Ok(());
    }
    callers.push(from.clone());
    let switchboard = switchboard.clone();
    std::thread::Builder::new().name("answer".to_owned()).spawn(move || switchboard.answer(stream, *from)).map(drop)
}
