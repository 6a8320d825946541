//! Whose process is at the other end of a connection on loopback. Without a secret, that is all that tells a node from
//! another account's program, which must not get past the users.

use std::io;
use std::net::{IpAddr, SocketAddr, TcpStream};

use rustix::net::{AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType, netlink};
use rustix::process::Uid;
use zerocopy::big_endian::U16 as Port;
use zerocopy::{FromBytes, Immutable, IntoBytes};

// From the kernel's sock_diag(7).
const SOCK_DIAG_BY_FAMILY: u16 = 20;
const NLM_F_REQUEST: u16 = 1;
const IPPROTO_TCP: u8 = 6;

#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Header {
    len: u32,
    kind: u16,
    flags: u16,
    sequence_and_port: [u32; 2],
}

#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct SocketId {
    /// Its own first.
    ports: [Port; 2],
    addresses: [[u8; 16]; 2],
    interface: u32,
    cookie: [u32; 2],
}

#[derive(IntoBytes, Immutable)]
#[repr(C)]
struct Question {
    header: Header,
    family_and_protocol: [u8; 4],
    states: u32,
    id: SocketId,
}

#[derive(FromBytes)]
#[repr(C)]
struct Answer {
    header: Header,
    _state: [u8; 4],
    id: SocketId,
    _queues: [u32; 3],
    user: u32,
    inode: u32,
}

/// The other end must have been accepted.
pub(super) fn user_at(stream: &TcpStream) -> io::Result<Uid> {
    let ends = [stream.peer_addr()?, stream.local_addr()?];
    let (ports, addresses) = (ends.map(|end| Port::new(end.port())), ends.map(padded));
    let family = if ends[0].ip().to_canonical().is_ipv4() { AddressFamily::INET } else { AddressFamily::INET6 };
    let len = size_of::<Question>() as u32;
    let question = Question {
        header: Header { len, kind: SOCK_DIAG_BY_FAMILY, flags: NLM_F_REQUEST, sequence_and_port: [0; 2] },
        family_and_protocol: [family.as_raw() as u8, IPPROTO_TCP, 0, 0],
        states: u32::MAX,
        id: SocketId { ports, addresses, interface: 0, cookie: [u32::MAX; 2] },
    };
    let kernel = rustix::net::socket_with(
        AddressFamily::NETLINK,
        SocketType::DGRAM,
        SocketFlags::CLOEXEC,
        Some(netlink::SOCK_DIAG),
    )?;
    let mut bytes = [0; 1024];
    rustix::net::send(&kernel, question.as_bytes(), SendFlags::empty())?;
    rustix::net::recv(&kernel, &mut bytes, RecvFlags::empty())?;
    let (answer, _) = Answer::read_from_prefix(&bytes).expect("the buffer is larger");
    // For a connection that is gone it may name a listener. One that no process has any more is root's, without an inode.
    match answer.header.kind == SOCK_DIAG_BY_FAMILY && answer.id.ports == ports && answer.inode != 0 {
        true => Ok(Uid::from_raw(answer.user)),
        false => Err(io::Error::other(
            "the kernel does not say whose its connection is; --cluster-secret-file needs no such word",
        )),
    }
}

fn padded(address: SocketAddr) -> [u8; 16] {
    match address.ip().to_canonical() {
        IpAddr::V4(ip) => (u128::from(ip.to_bits()) << 96).to_be_bytes(),
        IpAddr::V6(ip) => ip.octets(),
    }
}

#[cfg(test)]
mod tests {
    use std::net::TcpListener;

    use super::*;

    #[test]
    fn both_ends_are_found_while_a_process_has_them() {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let caller = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
        let (callee, _) = listener.accept().unwrap();
        assert_eq!([&caller, &callee].map(|end| user_at(end).unwrap()), [rustix::process::geteuid(); 2]);
        drop(caller);
        assert!(user_at(&callee).is_err());
    }
}
