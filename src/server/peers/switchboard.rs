//! Makes and answers the calls between nodes, on the thread that asks. No core does that.

use std::collections::BTreeMap;
use std::io;
use std::net::{IpAddr, TcpStream, ToSocketAddrs};
use std::sync::{Mutex, OnceLock};
use std::time::{Duration, Instant};

use futures_channel::mpsc::UnboundedSender;
use rustix::process::{Uid, geteuid};

use super::hello::{self, Call, Failure, Hello, Standing};
use super::key::Key;
use super::link::{self, Link};
use super::list::Addresses;
use crate::cluster::Purpose;
use crate::model::NodeId;
use crate::runtime::wall_time;

/// For all the steps of a call.
pub(super) const PATIENCE: Duration = Duration::from_secs(3);
/// Each complaint is logged once in this time, and only so many different ones.
const QUIET: Duration = Duration::from_secs(10);
const COMPLAINTS: usize = 32;

/// A call that has been answered, on its way to its core.
pub struct Arrival {
    pub purpose: Purpose,
    pub link: Link,
}

pub(super) struct Switchboard {
    pub node: NodeId,
    pub peers: Addresses,
    /// The first member of a cluster that has called for this node.
    pub calling_member: OnceLock<NodeId>,
    key: Option<Key>,
    /// Whose processes are trusted, if there is no key.
    user: Uid,
    standing: Mutex<Standing>,
    /// One for each core, once they all run.
    doors: OnceLock<Vec<UnboundedSender<Arrival>>>,
    complaints: Mutex<BTreeMap<String, Instant>>,
}

impl Switchboard {
    pub fn new(node: NodeId, peers: Addresses, key: Option<Key>, standing: Standing) -> Self {
        let (calling_member, doors, complaints) = Default::default();
        Self { node, peers, calling_member, key, user: geteuid(), standing: standing.into(), doors, complaints }
    }

    pub fn standing(&self) -> Standing {
        *self.standing.lock().expect("a panic ends the process")
    }

    pub fn set_standing(&self, standing: Standing) {
        *self.standing.lock().expect("a panic ends the process") = standing;
    }

    pub fn open(&self, doors: Vec<UnboundedSender<Arrival>>) {
        self.doors.get_or_init(|| doors);
    }

    fn hello(&self) -> Hello {
        let (standing, is_open) = (self.standing(), self.doors.get().is_some());
        Hello { node: self.node, standing, is_open, time: wall_time(), peers: self.peers.clone() }
    }

    fn may_talk_to(&self, ip: IpAddr) -> bool {
        self.key.is_some() || ip.to_canonical().is_loopback()
    }

    /// Only the look-up of a name can outlast the deadline.
    pub fn call(
        &self,
        callee: NodeId,
        address: &str,
        purpose: Option<Purpose>,
        deadline: Instant,
    ) -> Result<(Hello, Link), Failure> {
        let attempt = || {
            let addresses = Vec::from_iter(address.to_socket_addrs()?);
            if !addresses.iter().all(|address| self.may_talk_to(address.ip())) {
                return Err(Failure::NotOnLoopback);
            }
            let stream = link::connect(&addresses, deadline)?;
            let tls = self.key.as_ref().map(Key::for_calling).transpose().map_err(io::Error::other)?;
            let mut link = Link::new(stream, tls, deadline)?;
            hello::exchange_preambles(&mut link)?;
            let theirs = hello::receive(&mut link)?;
            link.is_trusted(self.user)?.ok_or(Failure::OtherUser)?;
            let call = Call { caller: self.hello(), callee, purpose };
            hello::send(&mut link, &call)?;
            call.judge(&theirs).map(|()| (theirs, link))
        };
        attempt().inspect_err(|failure| self.note(failure, || format!("cannot use the peer {callee}={address}")))
    }

    pub fn answer(&self, stream: TcpStream, from: IpAddr) {
        let mut caller = None;
        let attempt = || {
            if !self.may_talk_to(from) {
                return Err(Failure::NotOnLoopback);
            }
            let tls = self.key.as_ref().map(Key::for_answering).transpose().map_err(io::Error::other)?;
            let mut link = Link::new(stream, tls, Instant::now() + PATIENCE)?;
            hello::exchange_preambles(&mut link)?;
            link.is_trusted(self.user)?.ok_or(Failure::OtherUser)?;
            let ours = self.hello();
            hello::send(&mut link, &ours)?;
            let call: Call = hello::receive(&mut link)?;
            caller = Some(call.caller.node);
            if matches!(call.caller.standing, Standing::Member(_)) && call.callee == self.node {
                self.calling_member.get_or_init(|| call.caller.node);
            }
            call.judge(&ours)?;
            if let (Some(purpose), Some(doors)) = (call.purpose, self.doors.get()) {
                let door = &doors[usize::from(purpose.shard().0) % doors.len()];
                // A core goes away only at a stop.
                door.unbounded_send(Arrival { purpose, link }).ok();
            }
            Ok(())
        };
        if let Err(failure) = { attempt }() {
            self.note(&failure, || match caller {
                Some(node) => format!("refused node {node} at {from}"),
                None => format!("refused a connection from {from} to the port for peers"),
            });
        }
    }

    fn note(&self, failure: &Failure, subject: impl FnOnce() -> String) {
        if failure.is_refusal() {
            self.complain(subject(), failure);
        }
    }

    /// Nodes call again and again, which must not fill the log.
    pub fn complain(&self, subject: String, cause: &dyn std::fmt::Display) {
        let mut complaints = self.complaints.lock().expect("a panic ends the process");
        complaints.retain(|_, logged| logged.elapsed() < QUIET);
        if complaints.len() < COMPLAINTS && !complaints.contains_key(&subject) {
            tracing::warn!("{subject}: {cause}");
            complaints.insert(subject, Instant::now());
        }
    }
}

#[cfg(test)]
mod tests {
    use std::net::TcpListener;

    use super::*;

    /// Both are in this process, so to one that trusts another user, the other end is a stranger's.
    fn node(id: u16, is_of_this_user: bool) -> Switchboard {
        let user = Uid::from_raw(geteuid().as_raw() + u32::from(!is_of_this_user));
        Switchboard { user, ..Switchboard::new(NodeId(id), Addresses::new(), None, Standing::Empty) }
    }

    fn probe(caller: &Switchboard, callee: &Switchboard) -> Result<(), Failure> {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap();
        std::thread::scope(|scope| {
            scope.spawn(|| callee.answer(listener.accept().unwrap().0, address.ip()));
            caller.call(callee.node, &address.to_string(), None, Instant::now() + 20 * PATIENCE).map(drop)
        })
    }

    #[test]
    fn without_a_secret_another_users_process_is_neither_called_nor_answered() {
        assert!(probe(&node(1, true), &node(2, true)).is_ok());
        assert!(matches!(probe(&node(1, false), &node(2, true)), Err(Failure::OtherUser)));
        let callee = node(2, false);
        assert!(matches!(probe(&node(1, true), &callee), Err(Failure::Unreachable(_))));
        let complaints = callee.complaints.into_inner().unwrap();
        assert_eq!(Vec::from_iter(complaints.keys()), ["refused a connection from 127.0.0.1 to the port for peers"]);
    }
}
