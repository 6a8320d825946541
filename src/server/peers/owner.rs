//! Whose process is at the other end of a connection on loopback. Without a secret, that is all that tells a node from
//! another account's program, which must not get past the users.

use std::fs::File;
use std::io::{self, BufRead, BufReader};
use std::net::{IpAddr, SocketAddr, TcpStream};

/// The other end must have been accepted.
pub(super) fn is_same_user(stream: &TcpStream) -> io::Result<bool> {
    let (theirs, ours) = (stream.peer_addr()?, stream.local_addr()?);
    // An IPv4 connection is listed with IPv6's if its socket could have taken either.
    for (table, is_v6) in [("/proc/self/net/tcp", false), ("/proc/self/net/tcp6", true)] {
        let (Ok(file), ends) = (File::open(table), [theirs, ours].map(|end| listed(end, is_v6))) else { continue };
        for line in BufReader::new(file).lines() {
            // A socket that no process has any more is listed as root's, without an inode.
            if let [_, local, remote, _, _, _, _, user, _, inode, ..] = Vec::from_iter(line?.split_whitespace())[..]
                && [local, remote] == ends
                && inode != "0"
            {
                return Ok(user.parse() == Ok(rustix::process::geteuid().as_raw()));
            }
        }
    }
    Err(io::ErrorKind::NotConnected.into())
}

/// The kernel prints an address in words of its own byte order.
fn listed(address: SocketAddr, is_v6: bool) -> String {
    let bytes = match address.ip().to_canonical() {
        IpAddr::V4(ip) if is_v6 => ip.to_ipv6_mapped().octets().to_vec(),
        IpAddr::V4(ip) => ip.octets().to_vec(),
        IpAddr::V6(ip) => ip.octets().to_vec(),
    };
    let words = bytes.as_chunks().0.iter().map(|&word| format!("{:08X}", u32::from_ne_bytes(word)));
    format!("{}:{:04X}", String::from_iter(words), address.port())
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
        assert!(is_same_user(&caller).unwrap() && is_same_user(&callee).unwrap());
        drop(caller);
        assert!(is_same_user(&callee).is_err());
    }
}
