//! From a node's flags to its directory as a member of a cluster.

use std::net::IpAddr;
use std::sync::Arc;

use super::discovery::{self, Course};
use super::hello::Standing;
use super::key::Key;
use super::list::{self, Addresses};
use super::switchboard::Switchboard;
use super::{Dialler, Node, PeersError, reception};
use crate::cluster::{self, Board};
use crate::model::Peer;
use crate::model::{Endpoints, ShardId};
use crate::runtime::{Clock, Executor};
use crate::server::listener::Listener;
use crate::server::{Protocol, ServerError, Settings, random, worker};
use crate::shard::Shard;
use crate::storage::{Charter, Claim, Directory};

const REPLICAS: u16 = 3;

/// A node whose flags are in order.
pub struct Applicant {
    own: Peer,
    peers: Addresses,
    key: Option<Key>,
}

impl Applicant {
    /// None for a lone broker.
    pub fn new(settings: &Settings) -> Result<Option<Self>, PeersError> {
        let Some((own, peers)) = list::checked(settings)? else { return Ok(None) };
        Ok(Some(Self { own, peers, key: settings.cluster_secret_file.as_deref().map(Key::read).transpose()? }))
    }

    /// Unless the directory is a member's already, this waits for the peers for as long as it takes.
    pub fn enter(
        self,
        settings: &Settings,
        listeners: &[Listener],
        shards_if_new: u16,
    ) -> Result<(Node, Directory), ServerError> {
        let (node, endpoints) = (self.own.id, self.endpoints(settings, listeners));
        let socket = reception::bind(&self.own, settings.host)?;
        let claim = Claim::new(&settings.data_dir, Some(node))?;
        let standing = match claim.charter() {
            Some(charter) => Standing::Member(charter),
            None if claim.is_empty() => Standing::Empty,
            None => Standing::Lone,
        };
        let switchboard = Arc::new(Switchboard::new(node, self.peers, self.key, standing));
        reception::spawn(socket, switchboard.clone())?;

        let for_cluster = |charter: Charter| cluster::Settings {
            node,
            peers: switchboard.peers.clone(),
            replicas: charter.replicas,
            shards: charter.shards,
            endpoints: endpoints.clone(),
        };
        let (charter, directory) = match claim.charter() {
            Some(charter) => {
                discovery::confirm(&switchboard, charter)?;
                (charter, claim.open(charter.shards)?)
            }
            None => match discovery::discover(&switchboard)? {
                Course::Join(charter) => {
                    switchboard.set_standing(Standing::Member(charter));
                    let directory = claim.join(node, charter)?;
                    tracing::info!("joined the cluster");
                    (charter, directory)
                }
                Course::Found => {
                    switchboard.set_standing(Standing::Founding);
                    let mut directory = claim.open(shards_if_new)?;
                    let charter = directory.new_charter(random()?, settings.replicas.unwrap_or(REPLICAS));
                    Executor::new(None)?.run_and_clean_up(found(&directory, settings, &for_cluster(charter)))??;
                    directory.enrol(node, charter)?;
                    switchboard.set_standing(Standing::Member(charter));
                    tracing::info!("founded the cluster");
                    (charter, directory)
                }
            },
        };
        if settings.replicas.is_some_and(|wanted| wanted != charter.replicas) {
            tracing::warn!("--replicas is for a new cluster: this one keeps its {}", charter.replicas);
        }
        let (board, dialler) = (Board::new(for_cluster(charter)), Dialler::new(switchboard.clone()));
        Ok((Node { board, charter, switchboard, dialler, doors: Vec::new() }, directory))
    }

    fn endpoints(&self, settings: &Settings, listeners: &[Listener]) -> Endpoints {
        let port = |protocol| listeners.iter().find(|it| it.protocol == protocol).map(|it| it.address.port());
        Endpoints {
            host: settings.advertise.clone().unwrap_or_else(|| match settings.host.to_canonical() {
                ip if ip.is_unspecified() => self.own.host.clone(),
                IpAddr::V4(ip) => ip.to_string(),
                IpAddr::V6(ip) => format!("[{ip}]"),
            }),
            rocketmq: port(Protocol::RocketMq),
            grpc: port(Protocol::Grpc),
            kafka: port(Protocol::Kafka),
            native: port(Protocol::Native),
            http: port(Protocol::Http),
        }
    }
}

/// If this is cut short, the directory is still a lone broker's, and the next start founds the cluster again.
async fn found(directory: &Directory, settings: &Settings, cluster: &cluster::Settings) -> Result<(), ServerError> {
    let mut shards = Vec::new();
    for id in (0..directory.shards()).map(ShardId) {
        shards.push(worker::open_shard(directory, settings, id).await?);
    }
    // Now is the last time that a user can be added to the directory.
    if settings.needs_users() && shards[0].users().is_empty() {
        return Err(ServerError::OpenToAll(settings.host));
    }
    directory.finish()?;
    let clock = Clock::start_after(shards.iter().map(Shard::time).max().unwrap_or(0));
    for shard in shards {
        cluster::found(shard, cluster, random()?, clock.now()).await?;
    }
    Ok(())
}
