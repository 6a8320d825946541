//! The Rust client against stand-ins for a cluster's nodes, each of which fails in one way.

use std::net::SocketAddr;
use std::sync::{Arc, Mutex};

use halfpipe::client::{Chart, Client, Endpoints, Error, Message, NodeId, NodeState, NodeView, ShardView};
use halfpipe::wire::{self, Builder, ErrorCode, Header, Kind};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

use crate::support::Broker;

#[derive(Clone, Copy, PartialEq)]
enum Manner {
    Works,
    /// From the hello on.
    Frozen,
    /// From its first request on.
    Freezes,
    /// It says so, and would lose every request.
    CutOff,
    Refuses(ErrorCode),
}

use Manner::*;

struct Nodes {
    manners: Vec<Manner>,
    addresses: Vec<SocketAddr>,
    /// Each request of a caller: the node's place, and the request's id.
    seen: Mutex<Vec<(usize, u64)>>,
}

impl Nodes {
    async fn start(manners: &[Manner]) -> Arc<Self> {
        let mut listeners = Vec::new();
        for _ in manners {
            listeners.push(TcpListener::bind("127.0.0.1:0").await.unwrap());
        }
        let addresses = listeners.iter().map(|listener| listener.local_addr().unwrap()).collect();
        let nodes = Arc::new(Self { manners: manners.to_vec(), addresses, seen: Mutex::default() });
        for (place, listener) in listeners.into_iter().enumerate() {
            let nodes = nodes.clone();
            tokio::spawn(async move {
                while let Ok((socket, _)) = listener.accept().await {
                    tokio::spawn(nodes.clone().serve(place, socket));
                }
            });
        }
        nodes
    }

    /// It is given only the first `count`.
    async fn client(&self, count: usize) -> Client {
        Client::connect(Vec::from_iter(self.addresses[..count].iter().map(ToString::to_string)).join(","))
            .await
            .unwrap()
    }

    fn seen_by(&self, place: usize) -> Vec<u64> {
        self.seen.lock().unwrap().iter().filter(|(by, _)| *by == place).map(|&(_, id)| id).collect()
    }

    fn chart(&self, own: usize) -> Chart {
        let is_cut_off = self.manners[own] == CutOff;
        let node = |(place, address): (usize, &SocketAddr)| NodeView {
            id: NodeId(place as u16),
            address: String::new(),
            state: if is_cut_off && place != own { NodeState::Down } else { NodeState::Up },
            is_being_removed: false,
            endpoints: Some(Endpoints {
                host: address.ip().to_string(),
                native: Some(address.port()),
                ..Endpoints::default()
            }),
        };
        let (own, nodes) = (NodeId(own as u16), self.addresses.iter().enumerate().map(node).collect());
        let shards = vec![ShardView { leader: (!is_cut_off).then_some(own), ..ShardView::default() }];
        Chart { own, replicas: 3, nodes, shards }
    }

    async fn serve(self: Arc<Self>, place: usize, mut socket: TcpStream) -> std::io::Result<()> {
        let (manner, builder) = (self.manners[place], &mut Builder::new());
        let mut is_frozen = manner == Frozen;
        loop {
            let (mut header, mut out) = (Header::default(), Vec::new());
            socket.read_exact(&mut header.0).await?;
            socket.read_exact(&mut vec![0; header.length() as usize]).await?;
            let id = header.id();
            if id != 0 {
                self.seen.lock().unwrap().push((place, id));
                is_frozen |= matches!(manner, Freezes | CutOff);
            }
            match (header.kind(), manner) {
                _ if is_frozen => continue,
                (Kind::Hello, _) => wire::write(builder, &mut out, id, |builder| {
                    let (version, release) = (wire::VERSION, Some(builder.create_string("")));
                    let args = wire::WelcomeArgs { version, release, is_in_cluster: true, ..Default::default() };
                    wire::Welcome::create(builder, &args)
                }),
                (Kind::GetCluster, _) => {
                    wire::write(builder, &mut out, id, |it| wire::cluster(it, &self.chart(place), true))
                }
                (_, Refuses(code)) if id != 0 => wire::write(builder, &mut out, id, |builder| {
                    let message = Some(builder.create_string("as told"));
                    wire::Failure::create(builder, &wire::FailureArgs { code, message })
                }),
                (Kind::Send, _) => wire::write(builder, &mut out, id, |it| wire::Sent::create(it, &Default::default())),
                _ => wire::write(builder, &mut out, id, |it| wire::Done::create(it, &wire::DoneArgs {})),
            };
            socket.write_all(&out).await?;
        }
    }
}

#[tokio::test]
async fn sends_are_repeated_in_order_at_a_node_that_the_client_was_never_given() {
    for failing in [Refuses(ErrorCode::NoLeader), Refuses(ErrorCode::OutcomeUnknown), Freezes] {
        let nodes = Nodes::start(&[failing, CutOff, Frozen, Works]).await;
        let (producer, message) = (nodes.client(1).await.producer("shop"), Message::new("t", ""));
        futures_util::future::try_join_all((0..5).map(|_| producer.send(&message))).await.unwrap();
        assert_eq!((nodes.seen_by(0)[0], nodes.seen_by(1), nodes.seen_by(3)), (1, vec![], vec![1, 2, 3, 4, 5]));
    }
}

#[tokio::test]
async fn a_node_that_is_cut_off_is_taken_only_if_no_other_answers() {
    let nodes = Nodes::start(&[CutOff, Frozen, Works]).await;
    assert_eq!(nodes.client(3).await.cluster().await.unwrap().own, NodeId(2));
    let client = nodes.client(2).await;
    client.remove_node(NodeId(7)).await.unwrap();
    assert_eq!(nodes.seen_by(0), [1]);
}

#[tokio::test]
async fn a_refused_repeat_of_what_may_have_been_done_has_an_unknown_outcome() {
    let nodes = Nodes::start(&[Refuses(ErrorCode::OutcomeUnknown), Refuses(ErrorCode::BadRequest)]).await;
    let client = nodes.client(1).await;
    let repeated = client.delete_user("somebody").await.unwrap_err();
    assert!(matches!(&repeated, Error::Unknown { cause, .. } if cause.ends_with("refused: as told")), "{repeated}");
    assert_eq!(client.delete_user("somebody").await.unwrap_err().code(), Some(ErrorCode::BadRequest));
}

#[tokio::test]
async fn each_given_address_is_tried_and_each_failure_is_named() {
    let (broker, closed) = (Broker::start(""), Broker::start("").native);
    let client = Client::connect(format!("{closed}, {}", broker.native)).await.unwrap();
    assert!(client.cluster().await.unwrap_err().to_string().contains("in no cluster"));
    let live = broker.native;
    drop(broker);
    let error = Client::connect(format!("{closed},{live}")).await.err().unwrap().to_string();
    assert!(error.contains(&closed.to_string()) && error.contains(&format!("nor at {live}")), "{error}");
    let error = Client::connect(format!("{live},")).await.err().unwrap().to_string();
    assert!(error.ends_with("several with commas between"), "{error}");
}
