//! The task that owns a client's socket: it writes requests, hands out replies, and reconnects.

use std::collections::VecDeque;
use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::{Buf, Bytes, BytesMut};
use futures_util::FutureExt;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::time::{Interval, MissedTickBehavior, interval, sleep, timeout};

use super::Error;
use super::connection::{Frame, Push, Shared};
use super::security::Socket;
use crate::wire::{self, Builder, Kind, WireError};

const TICK: Duration = Duration::from_millis(250);
const PING_AFTER: Duration = Duration::from_secs(5);
/// A broker that has said nothing for this long, not even to a ping, is taken to be gone.
const SILENCE: Duration = Duration::from_secs(20);
const CONNECT_WITHIN: Duration = Duration::from_secs(10);
const FIRST_PAUSE: Duration = Duration::from_millis(10);
const LONGEST_PAUSE: Duration = Duration::from_millis(500);
const READ_BYTES: usize = 128 << 10;

pub(super) struct Link {
    shared: Arc<Shared>,
    socket: Socket,
    input: BytesMut,
    /// Frames that may have to be repeated, with the id that follows each run of them.
    written: VecDeque<(u64, Bytes)>,
    ticks: Interval,
}

impl Link {
    /// Returns the broker's number of shards too.
    pub async fn open(shared: Arc<Shared>) -> Result<(Self, u16), Error> {
        let (socket, input, shards) = greet(&shared).await?;
        let mut ticks = interval(TICK);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        Ok((Self { shared, socket, input, written: VecDeque::new(), ticks }, shards))
    }

    pub fn is_private(&self) -> bool {
        self.socket.is_private
    }

    /// Runs until it is aborted.
    pub async fn run(mut self) {
        loop {
            let Err(lost) = self.exchange().await;
            self.reconnect(format!("the connection was lost: {lost}")).await;
            self.shared.requests().push(&Push::Reconnected);
        }
    }

    async fn reconnect(&mut self, mut cause: String) {
        let (shared, mut pause) = (self.shared.clone(), FIRST_PAUSE);
        loop {
            let mut attempt = std::pin::pin!(sleep(pause).then(|()| greet(&shared)));
            let result = loop {
                tokio::select! {
                    result = &mut attempt => break result,
                    _ = self.ticks.tick() => shared.tick(&cause),
                }
            };
            match result {
                Ok((socket, input, _)) => return (self.socket, self.input) = (socket, input),
                Err(error) => cause = error.to_string(),
            }
            pause = (pause * 2).min(LONGEST_PAUSE);
            // Requests that were given up must not pile up while the broker is away.
            self.take_unsent();
        }
    }

    /// Repeats what has no answer, and goes on until the connection fails.
    async fn exchange(&mut self) -> io::Result<std::convert::Infallible> {
        let (mut out, mut is_flushed) = (self.unanswered(), true);
        let (mut heard, mut pinged, mut has_heard) = (Instant::now(), Instant::now(), false);
        loop {
            if self.input.capacity() - self.input.len() < READ_BYTES / 4 {
                self.input.reserve(READ_BYTES);
            }
            if out.is_empty() {
                out = self.take_unsent();
            }
            let (Socket { reader, writer, .. }, is_idle) = (&mut self.socket, out.is_empty());
            // TLS may keep the end of what it has taken.
            let must_write = !is_idle || !is_flushed;
            let write =
                async { if is_idle { writer.flush().await } else { writer.write_buf(&mut out).await.map(drop) } };
            tokio::select! {
                written = write, if must_write => is_flushed = written.map(|()| is_idle)?,
                read = reader.read_buf(&mut self.input) => {
                    if read? == 0 {
                        return Err(io::Error::other("the broker closed it"));
                    }
                    has_heard = true;
                    self.hand_out().map_err(io::Error::other)?;
                }
                () = self.shared.has_unsent.notified(), if is_idle => {}
                _ = self.ticks.tick() => {
                    self.shared.tick("it is connected, and busy or stalled");
                    if std::mem::take(&mut has_heard) {
                        heard = Instant::now();
                    } else if heard.elapsed() > SILENCE && (pinged > heard || !out.is_empty()) {
                        return Err(io::Error::other("the broker fell silent"));
                    }
                    if out.is_empty() && pinged.elapsed() > PING_AFTER {
                        (out, pinged) = (ping(), Instant::now());
                    }
                }
            }
        }
    }

    fn hand_out(&mut self) -> Result<(), WireError> {
        let requests = &mut *self.shared.requests();
        while let Some(frame) = take_frame(&mut self.input)? {
            if frame.kind != Kind::Done || frame.id != 0 {
                requests.receive(frame);
            }
        }
        self.shared.advance(requests);
        Ok(())
    }

    fn take_unsent(&mut self) -> Bytes {
        let mut requests = self.shared.requests();
        while self.written.pop_front_if(|(end, _)| *end <= requests.floor).is_some() {}
        if requests.unsent.is_empty() {
            return Bytes::new();
        }
        let frames = requests.unsent.split().freeze();
        // The next run is likely to be as long, and growing into it would copy it.
        requests.unsent.reserve(frames.len().min(1 << 20));
        self.written.push_back((requests.next_id(), frames.clone()));
        frames
    }

    /// In their first order.
    fn unanswered(&mut self) -> Bytes {
        self.take_unsent();
        let (requests, mut frames) = (self.shared.requests(), BytesMut::new());
        for (_, run) in &self.written {
            let mut rest = &run[..];
            while let Ok(Some(header)) = wire::header(rest, usize::MAX) {
                let frame = rest.split_off(..header.frame_len()).expect("runs hold whole frames");
                if requests.is_unanswered(header.id()) {
                    frames.extend_from_slice(frame);
                }
            }
        }
        frames.freeze()
    }
}

fn take_frame(input: &mut BytesMut) -> Result<Option<Frame>, WireError> {
    let header = wire::header(input, wire::REPLY_BYTES)?.filter(|header| header.frame_len() <= input.len());
    Ok(header.map(|header| {
        input.advance(wire::HEADER_BYTES);
        Frame { kind: header.kind(), id: header.id(), bytes: input.split_to(header.length() as usize).freeze() }
    }))
}

fn ping() -> Bytes {
    let mut frame = Vec::new();
    wire::write(&mut Builder::new(), &mut frame, 0, |builder| wire::Ping::create(builder, &wire::PingArgs {}));
    frame.into()
}

async fn greet(shared: &Shared) -> Result<(Socket, BytesMut, u16), Error> {
    let unreachable = |source| Error::Connect { address: shared.address.clone(), source };
    let greeting = async {
        let (mut socket, mut input) =
            (shared.security.connect(&shared.address).await.map_err(unreachable)?, BytesMut::new());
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
        Ok((socket, input, welcome.shards()))
    };
    timeout(CONNECT_WITHIN, greeting).await.unwrap_or_else(|_| Err(unreachable(io::ErrorKind::TimedOut.into())))
}

async fn ask<T: wire::Root<'static>>(
    socket: &mut Socket,
    input: &mut BytesMut,
    table: impl FnOnce(&mut Builder) -> flatbuffers::WIPOffset<T>,
) -> io::Result<Frame> {
    let mut request = Vec::new();
    wire::write(&mut Builder::new(), &mut request, 0, table);
    socket.writer.write_all(&request).await?;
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
