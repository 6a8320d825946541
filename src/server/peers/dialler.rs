//! The cores' way to other nodes. Each call is made on a short-lived thread.

use std::collections::BTreeMap;
use std::future::poll_fn;
use std::io::{self, ErrorKind};
use std::pin::pin;
use std::sync::{Arc, Mutex};
use std::task::Poll;
use std::time::Instant;

use futures_channel::oneshot;
use futures_util::future::LocalBoxFuture;
use tokio::sync::Semaphore;

use super::hello::Failure;
use super::link::Link;
use super::switchboard::{PATIENCE, Switchboard};
use crate::cluster::{Network, Pipe, Purpose};
use crate::model::{Millis, NodeId};
use crate::runtime::{Alarm, Clock};

/// At a time. It is for each node, so that one that is silent holds up no call to another.
pub(super) const CALLS_PER_NODE: usize = 8;

#[derive(Clone)]
pub struct Dialler {
    switchboard: Arc<Switchboard>,
    lines: Arc<Mutex<BTreeMap<NodeId, Arc<Semaphore>>>>,
}

impl Dialler {
    pub(super) fn new(switchboard: Arc<Switchboard>) -> Self {
        Self { switchboard, lines: Arc::default() }
    }

    fn lines_to(&self, node: NodeId) -> Arc<Semaphore> {
        let mut lines = self.lines.lock().expect("a panic ends the process");
        lines.entry(node).or_insert_with(|| Arc::new(Semaphore::new(CALLS_PER_NODE))).clone()
    }

    async fn call(self, node: NodeId, address: String, purpose: Purpose) -> io::Result<Link> {
        let deadline = Instant::now() + PATIENCE;
        let line = self.lines_to(node).acquire_owned().await.map_err(io::Error::other)?;
        let (sender, outcome) = oneshot::channel();
        std::thread::Builder::new().name("dial".to_owned()).spawn(move || {
            sender.send(self.switchboard.call(node, &address, Some(purpose), deadline)).ok();
            drop(line);
        })?;
        match outcome.await.map_err(io::Error::other)? {
            Ok((_, link)) => Ok(link),
            Err(Failure::Unreachable(error)) => Err(error),
            Err(refusal) => Err(io::Error::new(ErrorKind::ConnectionRefused, refusal)),
        }
    }
}

impl Network for Dialler {
    fn dial(
        &self,
        node: NodeId,
        address: &str,
        purpose: Purpose,
    ) -> LocalBoxFuture<'static, io::Result<Box<dyn Pipe>>> {
        let call = self.clone().call(node, address.to_owned(), purpose);
        Box::pin(async move {
            // The look-up of a name keeps no deadline by itself.
            let clock = Clock::start_after(0);
            let (deadline, mut alarm) = (clock.now() + PATIENCE.as_millis() as Millis, Alarm::new(clock)?);
            let mut call = pin!(call);
            let link = poll_fn(|cx| match call.as_mut().poll(cx) {
                Poll::Pending if clock.now() >= deadline => Poll::Ready(Err(ErrorKind::TimedOut.into())),
                Poll::Pending => alarm.wake_by(cx, deadline).map_or_else(|it| Poll::Ready(Err(it)), |()| Poll::Pending),
                done => done,
            });
            link.await?.into_pipe()
        })
    }
}
