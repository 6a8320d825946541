//! Calls whose replies are awaited, for work of several steps.

use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll};

use futures_channel::oneshot::{self, Receiver, Sender};
use slab::Slab;

use super::{Client, Event, Reply};
use crate::model::{Refusal, ShardId, Topic};

/// Sets these tokens apart from those that a protocol makes.
const AWAITED: u32 = 1 << 31;

/// Takes the reply that a call must get, and passes on its failure.
macro_rules! replied {
    ($reply:expr, $pattern:pat => $value:expr) => {
        $reply.map(|reply| match reply {
            $pattern => $value,
            other => unreachable!("this call cannot get the reply {other:?}"),
        })
    };
}
pub(crate) use replied;

#[derive(Default)]
pub(super) struct Askers {
    waiting: Slab<Sender<Result<Reply, Refusal>>>,
    has_news: bool,
}

impl Askers {
    pub fn owns(token: u32) -> bool {
        token & AWAITED != 0
    }

    pub fn answer(&mut self, token: u32, reply: Result<Reply, Refusal>) {
        self.has_news |= self.waiting.remove((token ^ AWAITED) as usize).send(reply).is_ok();
    }

    pub fn has_news(&self) -> bool {
        self.has_news
    }

    pub fn take_news(&mut self) -> Option<Event> {
        std::mem::take(&mut self.has_news).then_some(Event::Answered)
    }
}

impl Client {
    /// The call is made at once, so many can be under way before the first is awaited. The reply comes only while the
    /// connection takes its events, and is announced by [`Event::Answered`].
    pub fn ask(&self, call: impl FnOnce(&Self, u32) -> Result<(), Refusal>) -> Asked {
        let (sender, reply) = oneshot::channel();
        let key = self.askers.borrow_mut().waiting.insert(sender);
        let made = call(self, key as u32 | AWAITED).inspect_err(|_| drop(self.askers.borrow_mut().waiting.remove(key)));
        Asked(made.map(|()| reply).map_err(Some))
    }

    /// As [`Self::ask`], for a call that cannot be refused at once.
    pub fn tell(&self, call: impl FnOnce(&Self, u32)) -> Asked {
        self.ask(|client, token| {
            call(client, token);
            Ok(())
        })
    }

    /// As [`Self::ask`], for a call that does no harm when it is made twice. It outlasts one change of leader.
    pub async fn insist(&self, call: impl Fn(&Self, u32) -> Result<(), Refusal>) -> Result<Reply, Refusal> {
        match self.ask(&call).await {
            Err(first) if first.is_leader_lost() => self.ask(&call).await.map_err(|second| match second {
                Refusal::Conflict(_) => second,
                _ if first == Refusal::OutcomeUnknown => first,
                _ => second,
            }),
            reply => reply,
        }
    }

    /// False while the chart shows none, when a call would only be held.
    pub fn has_leader(&self, shard: ShardId) -> bool {
        self.chart().is_none_or(|chart| chart.shards.get(usize::from(shard.0)).is_none_or(|it| it.leader.is_some()))
    }

    /// As this core knows it. `is_use` creates a missing one, unless that is turned off.
    pub async fn topic(&self, name: &str, is_use: bool) -> Result<Rc<Topic>, Refusal> {
        match self.known_topic(name) {
            Some(topic) => Ok(topic),
            None => self.current_topic(name, is_use).await,
        }
    }

    /// As the catalog has it now.
    pub async fn current_topic(&self, name: &str, is_use: bool) -> Result<Rc<Topic>, Refusal> {
        self.ask(|client, token| client.look_up_topic(token, name, is_use)).topic().await
    }
}

/// A reply that is on its way, or the refusal of its call.
#[must_use]
pub struct Asked(Result<Receiver<Result<Reply, Refusal>>, Option<Refusal>>);

impl Asked {
    pub async fn topic(self) -> Result<Rc<Topic>, Refusal> {
        replied!(self.await, Reply::Topic(topic) => Rc::new(topic))
    }
}

impl Future for Asked {
    type Output = Result<Reply, Refusal>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        match &mut self.0 {
            Ok(reply) => Pin::new(reply).poll(cx).map(|reply| reply.expect("each call gets a reply")),
            Err(refusal) => Poll::Ready(Err(refusal.take().expect("it is awaited once"))),
        }
    }
}
