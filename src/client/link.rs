//! The task that owns a client's socket: it writes requests, hands out replies, and reconnects, in a cluster to
//! another node.

use std::collections::VecDeque;
use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::{Bytes, BytesMut};
use futures_util::FutureExt;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::time::{Interval, MissedTickBehavior, interval, sleep};

use super::Error;
use super::connection::{Frame, Push, Shared};
use super::greeting::{self, Greeted, take_frame, unasked};
use super::security::Socket;
use crate::model::Chart;
use crate::wire::{self, ErrorCode, Kind};

const TICK: Duration = Duration::from_millis(250);
const PING_AFTER: Duration = Duration::from_secs(5);
/// A broker that has said nothing for this long, not even to a ping, is taken to be gone.
const SILENCE: Duration = Duration::from_secs(20);
/// The same two for a node of a cluster, which has others to go to. An election is over by then.
const NODE_PING_AFTER: Duration = Duration::from_millis(500);
const NODE_SILENCE: Duration = Duration::from_secs(2);
const FIRST_PAUSE: Duration = Duration::from_millis(10);
const LONGEST_PAUSE: Duration = Duration::from_millis(500);
const READ_BYTES: usize = 128 << 10;

pub(super) struct Link {
    shared: Arc<Shared>,
    pub broker: Greeted,
    /// Frames that may have to be repeated, with the id that follows each run of them.
    written: VecDeque<(u64, Bytes)>,
    /// The requests before this id may have reached a broker over an earlier connection.
    sent_below: u64,
    /// How long a node may be silent. It doubles while no request is answered, so that a slow one gets through.
    patience: Duration,
    ticks: Interval,
}

impl Link {
    pub async fn open(shared: Arc<Shared>) -> Result<Self, Error> {
        let broker = greeting::connect(&shared, false).await?;
        let mut ticks = interval(TICK);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        Ok(Self { shared, broker, written: VecDeque::new(), sent_below: 0, patience: NODE_SILENCE, ticks })
    }

    /// Runs until it is aborted.
    pub async fn run(mut self) {
        loop {
            let Err(lost) = self.exchange().await;
            self.sent_below = self.written.back().map_or(0, |&(end, _)| end);
            self.reconnect(format!("the connection was lost: {lost}")).await;
            self.shared.requests().push(&Push::Reconnected);
        }
    }

    async fn reconnect(&mut self, mut cause: String) {
        let (shared, mut pause) = (self.shared.clone(), FIRST_PAUSE);
        loop {
            let mut attempt = std::pin::pin!(sleep(pause).then(|()| greeting::connect(&shared, true)));
            let result = loop {
                tokio::select! {
                    result = &mut attempt => break result,
                    _ = self.ticks.tick() => shared.tick(&cause),
                }
            };
            match result {
                Ok(broker) => return self.broker = broker,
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
        let (is_node, mut probed) = (self.broker.is_in_cluster, heard);
        let first_floor = self.shared.requests().floor;
        loop {
            if out.is_empty() {
                out = self.take_unsent();
            }
            let Greeted { socket: Socket { reader, writer, .. }, input, .. } = &mut self.broker;
            if input.capacity() - input.len() < READ_BYTES / 4 {
                input.reserve(READ_BYTES);
            }
            let is_idle = out.is_empty();
            // TLS may keep the end of what it has taken.
            let must_write = !is_idle || !is_flushed;
            let write =
                async { if is_idle { writer.flush().await } else { writer.write_buf(&mut out).await.map(drop) } };
            tokio::select! {
                written = write, if must_write => is_flushed = written.map(|()| is_idle)?,
                read = reader.read_buf(input) => {
                    if read? == 0 {
                        return Err(io::Error::other("the broker closed it"));
                    }
                    has_heard = true;
                    self.hand_out()?;
                }
                () = self.shared.has_unsent.notified(), if is_idle => {}
                _ = self.ticks.tick() => {
                    self.shared.tick(self.broker.trouble());
                    if self.shared.requests().floor > first_floor {
                        self.patience = NODE_SILENCE;
                    }
                    let silence = if is_node { self.patience } else { SILENCE };
                    if std::mem::take(&mut has_heard) {
                        heard = Instant::now();
                    } else if heard.elapsed() > silence && (probed > heard || !out.is_empty()) {
                        self.patience = (self.patience * 2).min(SILENCE);
                        return Err(io::Error::other("the broker fell silent"));
                    }
                    if out.is_empty() && pinged.elapsed() > PING_AFTER {
                        out = if is_node { unasked(greeting::get_nodes) } else { ping() };
                        (pinged, probed) = (Instant::now(), Instant::now());
                    } else if out.is_empty() && is_node && probed <= heard && heard.elapsed() > NODE_PING_AFTER {
                        (out, probed) = (ping(), Instant::now());
                    }
                }
            }
        }
    }

    /// A request that has lost its leader stays unanswered, and ends the connection.
    fn hand_out(&mut self) -> io::Result<()> {
        let (requests, mut result) = (&mut *self.shared.requests(), Ok(()));
        while let Some(frame) = take_frame(&mut self.broker.input).map_err(io::Error::other)? {
            match (frame.kind, frame.id, lost_leader(&frame)) {
                (.., Some(cause)) => result = Err(io::Error::other(cause)),
                (Kind::Done, 0, _) => {}
                (Kind::Cluster, 0, _) => {
                    let chart = Chart::try_from(frame.read::<wire::Cluster<'_>>().map_err(io::Error::other)?);
                    requests.addresses.learn(&chart.map_err(io::Error::other)?);
                }
                _ => requests.receive(frame),
            }
        }
        self.shared.advance(requests);
        result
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
        let (mut requests, mut frames) = (self.shared.requests(), BytesMut::new());
        for (_, run) in &self.written {
            let mut rest = &run[..];
            while let Ok(Some(header)) = wire::header(rest, usize::MAX) {
                let frame = rest.split_off(..header.frame_len()).expect("runs hold whole frames");
                if requests.must_send(header, header.id() < self.sent_below) {
                    frames.extend_from_slice(frame);
                }
            }
        }
        frames.freeze()
    }
}

fn ping() -> Bytes {
    unasked(|builder| wire::Ping::create(builder, &wire::PingArgs {}))
}

/// A request whose reply no caller waits for.
/// The message of a failure that another connection may not get.
fn lost_leader(frame: &Frame) -> Option<&str> {
    let failure =
        (frame.kind == Kind::Failure).then(|| wire::read::<wire::Failure<'_>>(frame.kind, &frame.bytes))?.ok()?;
    matches!(failure.code(), ErrorCode::NoLeader | ErrorCode::OutcomeUnknown).then(|| failure.message())
}
