//! A node and its address, as `--peers` and `cluster add` take them.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::str::FromStr;

use super::{NodeId, limits};

/// The longest that DNS allows.
const HOST_BYTES: usize = 253;

/// It has one spelling, so that the lists of two nodes can be compared.
#[derive(Clone, Debug)]
pub struct Peer {
    pub id: NodeId,
    /// In the form that a port can be added to.
    pub host: String,
    pub port: u16,
}

impl Peer {
    pub fn address(&self) -> String {
        format!("{}:{}", self.host, self.port)
    }

    /// By its spelling, as what a name stands for may change.
    pub fn is_on_loopback(&self) -> bool {
        self.host == "localhost" || self.ip().is_some_and(|ip| ip.is_loopback())
    }

    fn ip(&self) -> Option<IpAddr> {
        self.host.trim_matches(['[', ']']).parse().ok().map(|ip: IpAddr| ip.to_canonical())
    }
}

impl fmt::Display for Peer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}={}", self.id, self.address())
    }
}

impl FromStr for Peer {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        const FORM: &str = "write each entry as ID=HOST:PORT, such as 1=10.0.0.1:7500";
        let (id, address) = text.split_once('=').ok_or(FORM)?;
        let (host, port) = address.trim().rsplit_once(':').filter(|(_, port)| !port.ends_with(']')).ok_or(FORM)?;
        let id = id.trim().parse().ok().filter(|id| (1..=limits::NODES).contains(id));
        let id = id.ok_or_else(|| format!("a node's id is a number from 1 to {}", limits::NODES))?;
        let port = port.parse().ok().filter(|&port| port > 0).ok_or("a port is a number from 1 to 65535")?;
        let is_well_formed = match host.strip_circumfix('[', ']') {
            Some(ip) => ip.parse::<Ipv6Addr>().is_ok(),
            None if host.bytes().all(|byte| byte == b'.' || byte.is_ascii_digit()) => host.parse::<Ipv4Addr>().is_ok(),
            None => host.len() <= HOST_BYTES && !host.contains(':'),
        };
        let host = advertised_host(host).ok().filter(|_| is_well_formed);
        let host = host.ok_or("a host is a name, an IPv4 address, or an IPv6 address in brackets")?;
        let peer = Self { id: NodeId(id), host: host.to_ascii_lowercase(), port };
        match peer.ip().is_some_and(|ip| ip.is_unspecified()) {
            true => Err("give an address at which the other nodes reach this one".to_owned()),
            false => Ok(peer),
        }
    }
}

/// In the form that a port can be added to.
pub fn advertised_host(text: &str) -> Result<String, &'static str> {
    if let Ok(ip) = text.trim_matches(['[', ']']).parse::<Ipv6Addr>() {
        return Ok(format!("[{ip}]"));
    }
    let is_name = !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b".-_".contains(&byte));
    is_name.then(|| text.to_owned()).ok_or("give a host name or an IP address, without a port")
}
