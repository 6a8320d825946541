//! Drives a session as the server does, without a socket.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};

use halfpipe::broker::Event;
use halfpipe::protocol::grpc::Grpc;
use halfpipe::protocol::http::Http;
use halfpipe::protocol::kafka::Kafka;
use halfpipe::protocol::native::Native;
use halfpipe::protocol::rocketmq::RocketMq;
use halfpipe::protocol::{Progress, Session};
use halfpipe::storage::StorageError;

use crate::broker::Broker;

/// It only appears in messages and routes.
const ADDRESS: SocketAddr = SocketAddr::new(IpAddr::V4(Ipv4Addr::LOCALHOST), 1);

pub struct Connection<S> {
    session: S,
    pub input: Vec<u8>,
    pub is_closed: bool,
    /// Whether a request may have to wait for a fetch or a join before it.
    is_in_order: bool,
}

impl Connection<RocketMq> {
    pub fn rocketmq(broker: &Broker) -> Self {
        Self::new(RocketMq::new(broker.connect(), ADDRESS, ADDRESS, None))
    }
}

impl Connection<Kafka> {
    pub fn kafka(broker: &Broker) -> Self {
        Self { is_in_order: true, ..Self::new(Kafka::new(broker.connect(), ADDRESS, ADDRESS, None)) }
    }
}

impl Connection<Grpc> {
    pub fn grpc(broker: &Broker) -> Self {
        Self { input: crate::grpc::preface(), ..Self::new(Grpc::new(broker.connect(), ADDRESS, ADDRESS, None)) }
    }
}

impl Connection<Http> {
    pub fn http(broker: &Broker) -> Self {
        Self { is_in_order: true, ..Self::new(Http::new(broker.connect(), ADDRESS, [].into())) }
    }
}

impl Connection<Native> {
    pub fn native(broker: &Broker) -> Self {
        Self::new(Native::new(broker.connect(), ADDRESS))
    }

    pub fn greeted(broker: &Broker, producer: u64) -> Self {
        Self { input: crate::native::hello(producer), ..Self::native(broker) }
    }
}

impl<S: Session> Connection<S> {
    fn new(session: S) -> Self {
        Self { session, input: Vec::new(), is_closed: false, is_in_order: false }
    }

    /// Has the input handled, and returns all that the broker has written since the last call.
    pub fn exchange(&mut self, broker: &Broker) -> Result<Vec<u8>, StorageError> {
        let mut out = Vec::new();
        loop {
            while let Some(event) = self.next_event() {
                self.session.on_event(event, &mut out);
            }
            let waits = self.take_input(&mut out);
            self.session.client().resume_fetches();
            broker.wait(0)?;
            if !self.session.client().has_events() {
                assert!(!waits || self.is_in_order, "a request waits for an event that never comes");
                return Ok(out);
            }
        }
    }

    fn next_event(&mut self) -> Option<Event> {
        self.session.client().next_event()
    }

    /// True if some of it has to wait.
    fn take_input(&mut self, out: &mut Vec<u8>) -> bool {
        while !self.is_closed {
            if !self.session.client().may_submit() {
                return true;
            }
            match self.session.receive(&self.input, out) {
                Ok(Progress::Consumed(bytes)) => drop(self.input.drain(..bytes)),
                Ok(Progress::NeedsInput) => break,
                Ok(Progress::Waits) => return true,
                Ok(Progress::Ends) | Err(_) => self.is_closed = true,
            }
        }
        false
    }

    /// Lets the offsets that wait for the next write be written, after which every request but a fetch has its reply.
    pub fn finish(&mut self, broker: &Broker) -> Vec<u8> {
        let mut out = self.exchange(broker).unwrap();
        broker.wait(1000).unwrap();
        out.extend(self.exchange(broker).unwrap());
        assert!(self.session.client().is_answered(), "a request has no reply");
        out
    }
}
