//! Making a connection: the hello, the login, and the choice among several nodes.

use std::io;
use std::time::Duration;

use bytes::{Buf, Bytes, BytesMut};
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::time::timeout;

use super::Error;
use super::connection::{Frame, Shared};
use super::security::Socket;
use crate::model::Chart;
use crate::wire::{self, Builder, WireError};

const CONNECT_WITHIN: Duration = Duration::from_secs(10);
/// Where there are others to try.
const NODE_CONNECT_WITHIN: Duration = Duration::from_secs(3);
/// How long one address has before the next is tried beside it. A frozen node accepts, and then says nothing.
const HEAD_START: Duration = Duration::from_millis(200);

pub(super) struct Greeted {
    pub socket: Socket,
    pub input: BytesMut,
    pub shards: u16,
    pub is_in_cluster: bool,
    address: String,
    chart: Option<Chart>,
    /// It is stopping or cut off, so it will do only if no other answers.
    is_last_resort: bool,
}

impl Greeted {
    /// Why a request may get no answer over this connection.
    pub fn trouble(&self) -> &'static str {
        match (self.is_in_cluster, self.is_last_resort) {
            (false, _) => "it is connected, and busy or stalled",
            (true, false) => "it is connected, and busy, or a shard has no leader",
            (true, true) => "it is stopping or hears no majority, and no other node answers",
        }
    }
}

/// Tries each address once. `has_failed` says that the last connection did.
pub(super) async fn connect(shared: &Shared, has_failed: bool) -> Result<Greeted, Error> {
    let addresses = shared.requests().addresses.in_turn(has_failed);
    let greeted = first_to_answer(shared, &addresses).await?;
    let requests = &mut *shared.requests();
    // A secret may have been queued since the greeting looked.
    if requests.has_had_secret && !greeted.socket.is_private {
        return Err(Error::Connect { address: greeted.address, source: not_private() });
    }
    greeted.chart.iter().for_each(|chart| requests.addresses.learn(chart));
    (requests.addresses.current, requests.is_private) = (greeted.address.clone(), greeted.socket.is_private);
    Ok(greeted)
}

async fn first_to_answer(shared: &Shared, addresses: &[String]) -> Result<Greeted, Error> {
    let within = if addresses.len() > 1 { NODE_CONNECT_WITHIN } else { CONNECT_WITHIN };
    let attempt = async |address: &String| {
        let greeted = timeout(within, greet(shared, address)).await;
        greeted.unwrap_or_else(|_| {
            Err(Error::Connect { address: address.clone(), source: io::ErrorKind::TimedOut.into() })
        })
    };
    let (mut untried, mut attempts) = (addresses.iter(), FuturesUnordered::new());
    let (mut last_resort, mut failures) = (None, Vec::new());
    loop {
        attempts.extend(untried.next().map(&attempt));
        match timeout(HEAD_START, attempts.next()).await {
            Err(_) => {}
            Ok(Some(Ok(greeted))) if greeted.is_last_resort => last_resort = last_resort.or(Some(greeted)),
            Ok(Some(Err(Error::Connect { address, source }))) => failures.push((address, source)),
            // Every node would refuse the same login.
            Ok(Some(result)) => return result,
            Ok(None) => return last_resort.ok_or_else(|| all_failed(failures)),
        }
    }
}

fn all_failed(mut failures: Vec<(String, io::Error)>) -> Error {
    let (address, mut source) = failures.remove(0);
    for (other, cause) in failures {
        source = io::Error::new(source.kind(), format!("{source}; nor at {other}: {cause}"));
    }
    Error::Connect { address, source }
}

fn not_private() -> io::Error {
    io::Error::other("this client has sent a secret, and so goes on only over TLS or on loopback")
}

async fn greet(shared: &Shared, address: &str) -> Result<Greeted, Error> {
    let unreachable = |source| Error::Connect { address: address.to_owned(), source };
    let (mut socket, mut input) = (shared.security.connect(address).await.map_err(unreachable)?, BytesMut::new());
    if !socket.is_private && shared.requests().has_had_secret {
        return Err(unreachable(not_private()));
    }
    let args = wire::HelloArgs { version: wire::VERSION, producer: shared.producer };
    let reply =
        ask(&mut socket, &mut input, |builder| wire::Hello::create(builder, &args)).await.map_err(unreachable)?;
    let welcome = reply.read::<wire::Welcome<'_>>()?;
    if let Some((user, secret)) = &shared.security.login {
        let proof = wire::proof(secret, welcome.challenge().map_or(&[], |challenge| challenge.bytes()));
        let login = ask(&mut socket, &mut input, |builder| {
            let (user, proof) = (Some(builder.create_string(user)), Some(builder.create_vector(proof.as_ref())));
            wire::Login::create(builder, &wire::LoginArgs { user, proof })
        });
        login.await.map_err(unreachable)?.done()?;
    }
    let (is_in_cluster, mut chart, mut is_last_resort) = (welcome.is_in_cluster(), None, false);
    if is_in_cluster {
        let reply = ask(&mut socket, &mut input, get_nodes).await.map_err(unreachable)?;
        // A client that lacks a login is told so by its first call.
        if let Ok(cluster) = reply.read::<wire::Cluster<'_>>() {
            let chart = chart.insert(Chart::try_from(cluster).map_err(Error::senseless)?);
            is_last_resort = cluster.is_cut_off() || chart.is_stopping();
        }
    }
    let (address, shards) = (address.to_owned(), welcome.shards());
    Ok(Greeted { socket, input, shards, is_in_cluster, address, chart, is_last_resort })
}

pub(super) fn get_nodes(builder: &mut Builder) -> flatbuffers::WIPOffset<wire::GetCluster<'static>> {
    wire::GetCluster::create(builder, &wire::GetClusterArgs { only_nodes: true })
}

async fn ask<T: wire::Root<'static>>(
    socket: &mut Socket,
    input: &mut BytesMut,
    table: impl FnOnce(&mut Builder) -> flatbuffers::WIPOffset<T>,
) -> io::Result<Frame> {
    socket.writer.write_all(&unasked(table)).await?;
    socket.writer.flush().await?;
    loop {
        if let Some(frame) = take_frame(input).map_err(io::Error::other)? {
            return Ok(frame);
        }
        if socket.reader.read_buf(input).await? == 0 {
            return Err(io::Error::other(
                "it closed the connection at the hello; is this a native port, and does it need TLS?",
            ));
        }
    }
}

/// A frame whose answer no caller waits for by its id.
pub(super) fn unasked<T: wire::Root<'static>>(table: impl FnOnce(&mut Builder) -> flatbuffers::WIPOffset<T>) -> Bytes {
    let mut frame = Vec::new();
    wire::write(&mut Builder::new(), &mut frame, 0, table);
    frame.into()
}

pub(super) fn take_frame(input: &mut BytesMut) -> Result<Option<Frame>, WireError> {
    let header = wire::header(input, wire::REPLY_BYTES)?.filter(|header| header.frame_len() <= input.len());
    Ok(header.map(|header| {
        input.advance(wire::HEADER_BYTES);
        Frame { kind: header.kind(), id: header.id(), bytes: input.split_to(header.length() as usize).freeze() }
    }))
}
