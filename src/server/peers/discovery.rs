//! Finding out from the peers whether to join a cluster or to found one.
//!
//! A cluster is founded only when every listed node has said that it is in none. So a node that has lost its directory
//! never starts a second cluster while a member of the first still has its own.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use super::PeersError;
use super::hello::{Failure, Hello, Standing};
use super::link::time_left;
use super::list::Addresses;
use super::switchboard::{PATIENCE, Switchboard};
use crate::model::NodeId;
use crate::server::ServerError;
use crate::storage::Charter;

/// How long a silent peer delays a member's start.
const GLANCE: Duration = Duration::from_secs(1);
const PAUSE: Duration = Duration::from_millis(100);
const REMINDER: Duration = Duration::from_secs(10);

pub(super) enum Course {
    Join(Charter),
    Found,
}

/// For a node that is a member already, and waits for nobody.
pub(super) fn confirm(switchboard: &Arc<Switchboard>, own: Charter) -> Result<(), ServerError> {
    let survey = Survey::take(switchboard, GLANCE)?;
    match survey.members().next() {
        Some((node, _)) if survey.members().all(|(_, charter)| charter != own) => {
            Err(PeersError::OtherCluster(survey.entry(node)).into())
        }
        _ => Ok(()),
    }
}

pub(super) fn discover(switchboard: &Arc<Switchboard>) -> Result<Course, ServerError> {
    let mut logged: Option<(Vec<NodeId>, Instant)> = None;
    // A cluster that has grown from this node alone goes on calling it.
    if switchboard.peers.len() == 1 {
        std::thread::sleep(GLANCE);
    }
    loop {
        let survey = Survey::take(switchboard, PATIENCE)?;
        match (survey.course()?, switchboard.calling_member.get()) {
            (Some(Course::Found), Some(&member)) => return Err(PeersError::Unlisted(member).into()),
            (Some(course), _) => return Ok(course),
            (None, _) => {}
        }
        let silent = Vec::from_iter(survey.silent.keys().copied());
        if logged.as_ref().is_none_or(|(before, time)| *before != silent || time.elapsed() > REMINDER) {
            tracing::info!("waiting for {}", survey.awaited());
            logged = Some((silent, Instant::now()));
        }
        std::thread::sleep(PAUSE);
    }
}

/// What all the other nodes say at about one time.
struct Survey<'a> {
    own: &'a Switchboard,
    answers: BTreeMap<NodeId, Hello>,
    silent: BTreeMap<NodeId, Failure>,
}

impl<'a> Survey<'a> {
    fn take(own: &'a Arc<Switchboard>, patience: Duration) -> Result<Self, ServerError> {
        let (deadline, (sender, outcomes)) = (Instant::now() + patience, mpsc::channel());
        let mut survey = Self { own, answers: BTreeMap::new(), silent: BTreeMap::new() };
        for (node, address) in own.peers.clone().into_iter().filter(|&(node, _)| node != own.node) {
            survey.silent.insert(node, io::Error::from(ErrorKind::TimedOut).into());
            let (own, sender) = (own.clone(), sender.clone());
            let probe = move || _ = sender.send((node, own.call(node, &address, None, deadline).map(|it| it.0)));
            std::thread::Builder::new().name("probe".to_owned()).spawn(probe)?;
        }
        drop(sender);
        while let Some((node, outcome)) = time_left(deadline).ok().and_then(|left| outcomes.recv_timeout(left).ok()) {
            match outcome {
                Ok(hello) => {
                    survey.silent.remove(&node);
                    survey.answers.insert(node, hello);
                }
                Err(Failure::OtherNode { found, .. }) => {
                    return Err(PeersError::OtherNode(survey.entry(node), found).into());
                }
                Err(failure) => _ = survey.silent.insert(node, failure),
            }
        }
        Ok(survey)
    }

    fn entry(&self, node: NodeId) -> String {
        entry(&self.own.peers, node)
    }

    fn members(&self) -> impl Iterator<Item = (NodeId, Charter)> {
        self.answers.iter().filter_map(|(&node, hello)| match hello.standing {
            Standing::Member(charter) => Some((node, charter)),
            _ => None,
        })
    }

    /// None while this node must wait.
    fn course(&self) -> Result<Option<Course>, PeersError> {
        let own = (self.own.node, self.own.standing());
        if let Some((first, charter)) = self.members().next() {
            return match self.members().find(|&(_, other)| other != charter) {
                Some((second, _)) => Err(PeersError::TwoClusters(self.entry(first), self.entry(second))),
                None if own.1 == Standing::Lone => Err(PeersError::HasData(self.entry(first))),
                None => Ok(Some(Course::Join(charter))),
            };
        }
        if !self.silent.is_empty() || self.answers.values().any(|hello| hello.standing == Standing::Founding) {
            return Ok(None);
        }
        for (&node, Hello { peers: theirs, .. }) in &self.answers {
            let ours = &self.own.peers;
            if let Some(&id) = ours.keys().chain(theirs.keys()).find(|id| ours.get(id) != theirs.get(id)) {
                return Err(PeersError::OtherList { node, ours: entry(ours, id), theirs: entry(theirs, id) });
            }
        }
        let mut all: BTreeMap<_, _> = self.answers.iter().map(|(&node, hello)| (node, hello.standing)).collect();
        all.insert(own.0, own.1);
        let mut with_data = all.iter().filter(|&(_, &standing)| standing == Standing::Lone).map(|(node, _)| node);
        match (with_data.next(), with_data.next()) {
            (Some(&first), Some(&second)) => Err(PeersError::TwoWithData(self.entry(first), self.entry(second))),
            (founder, _) => Ok((founder.or(all.keys().next()) == Some(&own.0)).then_some(Course::Found)),
        }
    }

    fn awaited(&self) -> String {
        let silent = self.silent.iter().map(|(&node, failure)| format!("{} ({failure})", self.entry(node)));
        match self.silent.is_empty() {
            true => "another node to found the cluster".to_owned(),
            false => Vec::from_iter(silent).join(", "),
        }
    }
}

fn entry(peers: &Addresses, node: NodeId) -> String {
    peers.get(&node).map_or_else(|| format!("no node {node}"), |address| format!("{node}={}", address.escape_debug()))
}
