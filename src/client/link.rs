//! The task that owns a client's socket: it writes requests, hands out replies, and reconnects.

use std::collections::VecDeque;
use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::{Buf, Bytes, BytesMut};
use futures_util::FutureExt;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::{Interval, MissedTickBehavior, interval, sleep, timeout};

use super::Error;
use super::connection::{Frame, Push, Shared};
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
    socket: TcpStream,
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
        let mut out = self.unanswered();
        let (mut heard, mut pinged, mut has_heard) = (Instant::now(), Instant::now(), false);
        loop {
            if self.input.capacity() - self.input.len() < READ_BYTES / 4 {
                self.input.reserve(READ_BYTES);
            }
            if out.is_empty() {
                out = self.take_unsent();
            }
            let (mut reader, mut writer) = self.socket.split();
            tokio::select! {
                written = writer.write_buf(&mut out), if !out.is_empty() => drop(written?),
                read = reader.read_buf(&mut self.input) => {
                    if read? == 0 {
                        return Err(io::Error::other("the broker closed it"));
                    }
                    has_heard = true;
                    self.hand_out().map_err(io::Error::other)?;
                }
                () = self.shared.has_unsent.notified(), if out.is_empty() => {}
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

async fn greet(shared: &Shared) -> Result<(TcpStream, BytesMut, u16), Error> {
    let (mut hello, mut input) = (Vec::new(), BytesMut::new());
    let args = wire::HelloArgs { version: wire::VERSION, producer: shared.producer };
    wire::write(&mut Builder::new(), &mut hello, 0, |builder| wire::Hello::create(builder, &args));
    let exchange = async {
        let mut socket = TcpStream::connect(&shared.address).await?;
        socket.set_nodelay(true)?;
        socket.write_all(&hello).await?;
        loop {
            if let Some(frame) = take_frame(&mut input).map_err(io::Error::other)? {
                return Ok((socket, frame));
            }
            if socket.read_buf(&mut input).await? == 0 {
                return Err(io::Error::other("it closed the connection at the hello; is this a native port?"));
            }
        }
    };
    let greeted = timeout(CONNECT_WITHIN, exchange).await.unwrap_or_else(|_| Err(io::ErrorKind::TimedOut.into()));
    let (socket, reply) = greeted.map_err(|source| Error::Connect { address: shared.address.clone(), source })?;
    Ok((socket, input, reply.read::<wire::Welcome<'_>>()?.shards()))
}
