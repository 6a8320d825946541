//! The network between the nodes. A connection keeps its bytes in order, or ends.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::io::{self, ErrorKind};
use std::rc::Rc;
use std::task::{Context, Poll, Waker};

use futures_channel::oneshot;
use futures_util::future::LocalBoxFuture;
use halfpipe::cluster::{Network, Pipe, Purpose};
use halfpipe::model::{Millis, NodeId};

use super::Seat;
use crate::model::Tick;
use crate::random::Random;

pub type Shared = Rc<RefCell<Wires>>;

pub struct Dial {
    pub from: Seat,
    pub to: NodeId,
    pub purpose: Purpose,
    pub since: Millis,
    /// When it is looked at next.
    pub due: Millis,
    pub outcome: oneshot::Sender<io::Result<Box<dyn Pipe>>>,
}

struct Packet {
    due: Millis,
    /// What it says was true at this tick or a later one.
    since: Tick,
    /// Empty at the end.
    bytes: VecDeque<u8>,
}

/// One direction of a connection. Its number differs from the other's in the last bit, and the dialler's is even.
struct Stream {
    from: NodeId,
    to: NodeId,
    on_the_way: VecDeque<Packet>,
    arrived: VecDeque<Packet>,
    /// The bytes in both.
    unread: usize,
    /// Since when its writer has had more than there was room for.
    blocked_since: Option<Tick>,
    reader: Option<Waker>,
    writer: Option<Waker>,
    /// Its machine has lost power, and tells nobody.
    is_dead: bool,
    is_reset: bool,
    is_closed: bool,
    held_until: Millis,
    dialler: (Seat, Purpose),
}

pub struct Wires {
    pub now: Millis,
    /// The tick of the last turn of the core that is being polled, and the earliest of all that it has read since.
    pub last_turn: Tick,
    pub oldest_read: Tick,
    pub dials: Vec<Dial>,
    /// Until when nothing gets from one node to another.
    cuts: BTreeMap<(NodeId, NodeId), Millis>,
    streams: BTreeMap<u64, Stream>,
    /// Those that have something on the way.
    busy: BTreeSet<u64>,
    last_number: u64,
    latency: Millis,
    window: usize,
    random: Random,
}

impl Wires {
    pub fn new(latency: Millis, window: usize, seed: u64) -> Shared {
        let (now, last_turn, oldest_read, dials, cuts, streams, busy, last_number) = Default::default();
        let random = Random::new(seed);
        let wires =
            Self { now, last_turn, oldest_read, dials, cuts, streams, busy, last_number, latency, window, random };
        Rc::new(RefCell::new(wires))
    }

    fn arrival(&mut self) -> Millis {
        let longest = self.latency >> self.random.u32(..3);
        self.now + self.random.u64(..=longest)
    }

    pub fn cut(&mut self, from: NodeId, to: NodeId, until: Millis) {
        self.cuts.entry((from, to)).and_modify(|known| *known = until.max(*known)).or_insert(until);
    }

    pub fn mend(&mut self) {
        self.cuts.clear();
        self.streams.values_mut().for_each(|stream| stream.held_until = 0);
    }

    fn open_from(&self, from: NodeId, to: NodeId) -> Millis {
        self.cuts.get(&(from, to)).copied().unwrap_or(0)
    }

    pub fn joins(&self, one: NodeId, other: NodeId) -> bool {
        self.open_from(one, other).max(self.open_from(other, one)) <= self.now
    }

    fn next_arrival(&self, number: u64) -> Option<Millis> {
        let stream = self.streams.get(&number)?;
        Some(stream.on_the_way.front()?.due.max(stream.held_until).max(self.open_from(stream.from, stream.to)))
    }

    pub fn deadline(&self) -> Option<Millis> {
        let arrivals = self.busy.iter().filter_map(|&number| self.next_arrival(number));
        arrivals.chain(self.dials.iter().map(|dial| dial.due)).min()
    }

    /// The streams that have something for their readers by now.
    pub fn due(&self) -> impl Iterator<Item = u64> {
        self.busy.iter().copied().filter(|&number| self.next_arrival(number).is_some_and(|due| due <= self.now))
    }

    pub fn deliver(&mut self, number: u64) {
        let stream = self.streams.get_mut(&number).expect("it is due");
        stream.arrived.extend(stream.on_the_way.pop_front());
        stream.reader.take().into_iter().for_each(Waker::wake);
        if stream.on_the_way.is_empty() {
            self.busy.remove(&number);
        }
    }

    /// One of those that are in use.
    pub fn any_stream(&mut self) -> Option<u64> {
        let open = self.streams.iter().filter(|(_, stream)| !stream.is_closed && !stream.is_reset);
        self.random.choice(Vec::from_iter(open.map(|(&number, _)| number)))
    }

    /// Nothing more arrives on it before that time, as after a lost packet.
    pub fn hold_up(&mut self, number: u64, until: Millis) {
        self.streams.entry(number).and_modify(|stream| stream.held_until = until);
    }

    /// Its reader loses all that it has not read, and gets an error. The other end may hear of it only when that closes.
    pub fn reset(&mut self, number: u64) {
        let stream = self.streams.get_mut(&number).expect("it is open");
        (stream.is_reset, stream.on_the_way, stream.arrived) = (true, VecDeque::new(), VecDeque::new());
        stream.reader.take().into_iter().for_each(Waker::wake);
        self.busy.remove(&number);
    }

    /// For all that the core has dialled for that purpose.
    pub fn reset_all(&mut self, dialler: (Seat, Purpose)) {
        let theirs = self.streams.iter().filter(|&(number, stream)| number % 2 == 0 && stream.dialler == dialler);
        Vec::from_iter(theirs.map(|(&number, _)| number)).into_iter().for_each(|number| self.reset(number));
    }

    pub fn cut_power(&mut self, node: NodeId) {
        for stream in self.streams.values_mut().filter(|stream| stream.from == node) {
            stream.is_dead = true;
            stream.on_the_way.truncate(self.random.usize(..=stream.on_the_way.len()));
        }
    }

    fn send(&mut self, number: u64, since: Tick, bytes: &[u8]) {
        let (due, stream) = (self.arrival(), self.streams.get_mut(&number).expect("an end holds it"));
        stream.unread += bytes.len();
        if !stream.is_dead && !stream.is_reset {
            stream.on_the_way.push_back(Packet { due, since, bytes: bytes.to_vec().into() });
            self.busy.insert(number);
        }
    }
}

/// Returns the dialler's end, and the other.
pub fn connect(shared: &Shared, dial: &Dial) -> [Box<dyn Pipe>; 2] {
    let mut wires = shared.borrow_mut();
    wires.last_number += 2;
    [(0, dial.from.node, dial.to), (1, dial.to, dial.from.node)].map(|(side, from, to)| {
        let (on_the_way, arrived, unread, blocked_since, reader, writer, is_dead, is_reset, is_closed, held_until) =
            Default::default();
        let (number, dialler) = (wires.last_number + side, (dial.from, dial.purpose));
        let stream = Stream {
            from,
            to,
            on_the_way,
            arrived,
            unread,
            blocked_since,
            reader,
            writer,
            is_dead,
            is_reset,
            is_closed,
            held_until,
            dialler,
        };
        wires.streams.insert(number, stream);
        Box::new(End { wires: shared.clone(), writes_to: number }) as Box<dyn Pipe>
    })
}

struct End {
    wires: Shared,
    writes_to: u64,
}

impl Pipe for End {
    fn poll_read(&mut self, cx: &mut Context<'_>, buffer: &mut [u8]) -> Poll<io::Result<usize>> {
        let Wires { streams, oldest_read, .. } = &mut *self.wires.borrow_mut();
        let stream = streams.get_mut(&(self.writes_to ^ 1)).expect("an end holds it");
        if stream.is_reset {
            return Poll::Ready(Err(ErrorKind::ConnectionReset.into()));
        }
        let Some(packet) = stream.arrived.front_mut() else {
            stream.reader = Some(cx.waker().clone());
            return Poll::Pending;
        };
        let read = io::Read::read(&mut packet.bytes, buffer)?;
        (*oldest_read, stream.unread) = (packet.since.min(*oldest_read), stream.unread - read);
        stream.arrived.pop_front_if(|packet| read > 0 && packet.bytes.is_empty());
        stream.writer.take().into_iter().for_each(Waker::wake);
        Poll::Ready(Ok(read))
    }

    fn poll_write(&mut self, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        let wires = &mut *self.wires.borrow_mut();
        let stream = wires.streams.get_mut(&self.writes_to).expect("an end holds it");
        let (room, since) = (wires.window - stream.unread, stream.blocked_since.unwrap_or(wires.last_turn));
        stream.blocked_since = (room < bytes.len()).then_some(since);
        if room == 0 {
            stream.writer = Some(cx.waker().clone());
            return Poll::Pending;
        }
        let written = bytes.len().min(room);
        wires.send(self.writes_to, since, &bytes[..written]);
        Poll::Ready(Ok(written))
    }

    fn poll_flush(&mut self, _: &mut Context<'_>) -> Poll<()> {
        Poll::Ready(())
    }
}

impl Drop for End {
    fn drop(&mut self) {
        let (wires, own) = (&mut *self.wires.borrow_mut(), self.writes_to);
        if wires.streams[&(own ^ 1)].is_closed {
            for number in [own, own ^ 1] {
                wires.streams.remove(&number);
                wires.busy.remove(&number);
            }
        } else {
            wires.send(own, wires.last_turn, &[]);
            wires.streams.entry(own).and_modify(|stream| stream.is_closed = true);
        }
    }
}

/// One core's way to the others.
pub struct Dialler {
    pub wires: Shared,
    pub from: Seat,
}

impl Network for Dialler {
    fn dial(&self, to: NodeId, _: &str, purpose: Purpose) -> LocalBoxFuture<'static, io::Result<Box<dyn Pipe>>> {
        let (mut wires, (outcome, answer)) = (self.wires.borrow_mut(), oneshot::channel());
        let (since, due) = (wires.now, wires.arrival());
        wires.dials.push(Dial { from: self.from, to, purpose, since, due, outcome });
        Box::pin(async { answer.await.expect("each dial is answered") })
    }
}
