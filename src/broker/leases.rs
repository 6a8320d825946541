//! Consuming by leases. A receive looks at all of a topic's shards, and at the group's retry topic.

use std::rc::Rc;
use std::sync::Arc;

use super::{Asked, Client, Fate, Reply, replied};
use crate::model::{
    Action, Envelope, Filter, GroupSettings, Handle, Message, Millis, Receipt, Refusal, Resource, ShardId, Topic,
    delay_of_level, limits, names, properties,
};
use crate::shard::{Baton, LeaseCall, Leased, Loan, Notice, Receive, Request, Term};

/// How often a receive that has some messages asks for more.
const TOP_UPS: usize = 8;

#[derive(Clone, Copy)]
pub struct LeaseGroup<'a> {
    pub name: &'a str,
    pub settings: GroupSettings,
}

pub struct Wish {
    pub topic: Rc<Topic>,
    pub filter: Option<Arc<Filter>>,
    pub messages: u32,
    pub term: Term,
    pub wait: Millis,
}

/// The messages count against the connection's backlog for as long as this is kept.
pub struct Received {
    pub topic: Rc<Topic>,
    retries: Rc<Topic>,
    pub batches: Vec<Leased>,
}

/// A message as its consumer is to see it.
pub struct Lent<'a> {
    pub loan: &'a Loan,
    pub message: Message<'a>,
    /// For a retry, that of the first delivery.
    pub topic: &'a str,
    pub partition: u32,
    /// From 1.
    pub attempt: u32,
}

impl Received {
    pub fn messages(&self) -> impl Iterator<Item = Lent<'_>> {
        self.batches.iter().flat_map(|batch| &batch.messages).map(|loan| self.lent(loan))
    }

    fn lent<'a>(&'a self, loan: &'a Loan) -> Lent<'a> {
        let (message, topic) = (Envelope::stored(&loan.delivery.bytes).message, &*self.topic.name);
        let partition = self.topic.number_of(loan.receipt.partition).unwrap_or(0);
        match self.retries.number_of(loan.receipt.partition) {
            None => Lent { loan, message, topic, partition, attempt: loan.attempts },
            Some(_) => {
                let topic = properties::get(message.properties, properties::FIRST_TOPIC).unwrap_or(topic);
                Lent { loan, message, topic, partition, attempt: loan.attempts.saturating_add(message.redeliveries) }
            }
        }
    }
}

impl Client {
    /// Waits only while it has nothing. A message that has had all its attempts becomes a dead letter instead.
    pub async fn receive(&self, group: LeaseGroup<'_>, wish: Wish) -> Result<Received, Refusal> {
        if let Term::For(term) = wish.term {
            check_term(term, 1)?;
        }
        let (home, deadline) = (self.shard_of_group(group.name)?, self.now() + wish.wait.min(limits::RECEIVE_WAIT));
        // A receive that waits in several places must not be refused in only some.
        let check_grants = || {
            self.check(Action::Consume, Resource::Group, group.name)?;
            self.check(Action::Consume, Resource::Topic, &wish.topic.name)
        };
        check_grants()?;
        let retries = self.topic_of_group(names::RETRY_PREFIX, group.name).await?;
        let mut places = places(&wish.topic, &retries, self.shards());
        // The first is asked alone. Otherwise the nearest shard would always win, and the others starve.
        let turn = self.core.nonce() as usize % places.len();
        places.rotate_left(turn);
        let ask = |places: &[(&Topic, ShardId)], messages, wait| {
            let (baton, nonce) = (Baton::default(), self.core.nonce());
            self.tell(|_, token| {
                for &(topic, shard) in places {
                    let receive = Receive {
                        topic: topic.clone(),
                        home,
                        is_fifo: group.settings.is_fifo,
                        filter: wish.filter.clone().filter(|_| topic.id() != retries.id()),
                        max_messages: messages,
                        term: wish.term,
                        wait,
                        baton: baton.clone(),
                        backlog: self.backlog.clone(),
                        nonce,
                    };
                    self.submit_permitted(
                        shard,
                        token,
                        Request::Lease(Box::new(LeaseCall::Receive(receive))),
                        group.name.as_bytes(),
                    );
                }
            })
        };
        let mut received = Received { topic: wish.topic.clone(), retries: retries.clone(), batches: Vec::new() };
        let mut wanted = wish.messages.clamp(1, limits::RECEIVE_MESSAGES);
        let mut asked = ask(&places[..1], wanted, 0);
        for round in 0.. {
            let mut batch = match replied!(asked.await, Reply::Leased(batch) => *batch) {
                Err(_) if !received.batches.is_empty() => break,
                batch => batch?,
            };
            self.bury_the_dead(group, &received, &mut batch).await;
            wanted -= batch.messages.len() as u32;
            let last = batch.messages.last().map(|loan| loan.receipt);
            let has_more = batch.has_more && wanted > 0 && received.batches.len() < TOP_UPS;
            received.batches.extend(last.map(|_| batch));
            let is_source = |(topic, shard): &(&Topic, ShardId)| {
                last.is_some_and(|last| last.shard == *shard && topic.number_of(last.partition).is_some())
            };
            asked = match places.iter().position(is_source) {
                Some(place) if has_more => ask(&places[place..=place], wanted, 0),
                None if received.batches.is_empty() && (round == 0 || self.now() < deadline) => {
                    ask(&places, wanted, deadline.saturating_sub(self.now()).max(1))
                }
                _ => break,
            };
        }
        // They may have been lost while it waited.
        if let Err(refusal) = check_grants() {
            for Lent { loan, .. } in received.messages() {
                let call = Request::Lease(Box::new(LeaseCall::GiveBack(loan.receipt)));
                drop(
                    self.tell(|_, token| self.submit_permitted(loan.receipt.shard, token, call, group.name.as_bytes())),
                );
            }
            return Err(refusal);
        }
        Ok(received)
    }

    /// One that cannot be copied is delivered once more.
    async fn bury_the_dead(&self, group: LeaseGroup<'_>, received: &Received, batch: &mut Leased) {
        let is_dead = |loan: &&Loan| {
            let may_be = loan.attempts > 1 || received.retries.number_of(loan.receipt.partition).is_some();
            may_be && received.lent(loan).attempt > u32::from(group.settings.max_retries) + 1
        };
        let burials = batch.messages.iter().filter(is_dead).map(async |loan| {
            let Lent { message, topic, attempt, .. } = received.lent(loan);
            let copy = Message { redeliveries: attempt - 1, ..message };
            self.pass_on(group.name, loan.receipt, (topic, copy), Fate::DeadLetter).await.map(|()| loan.receipt)
        });
        let buried: Vec<_> = futures_util::future::join_all(burials).await.into_iter().flatten().collect();
        batch.messages.retain(|loan| !buried.contains(&loan.receipt));
    }

    /// The reply comes when it is durable.
    pub fn acknowledge(&self, group: &str, receipt: Receipt) -> Asked {
        self.lease(group, receipt, LeaseCall::Acknowledge(receipt))
    }

    /// For a message that never reached its consumer.
    pub fn give_back(&self, group: &str, receipt: Receipt) {
        drop(self.lease(group, receipt, LeaseCall::GiveBack(receipt)));
    }

    /// The message is to come again after `delay`, unless it is acknowledged first. A consumer whose lease is renewed for
    /// it has no other reason to ask than that it has failed, and that is made durable.
    pub async fn postpone(&self, group: LeaseGroup<'_>, receipt: Receipt, delay: Millis) -> Result<(), Refusal> {
        check_term(delay, 0)?;
        let (attempts, is_renewed) = self.inspect(group.name, receipt).await?;
        let fate = |attempt: u32| match attempt > group.settings.max_retries.into() {
            true => Fate::DeadLetter,
            // Node.js's SDK takes the seconds of its settings for milliseconds.
            false => Fate::RetryAfter(delay.max(delay_of_level(attempt as usize))),
        };
        if is_renewed && !group.settings.is_fifo && self.fail(group.name, receipt, attempts, fate).await.is_ok() {
            return Ok(());
        }
        self.lease(group.name, receipt, LeaseCall::Extend(receipt, delay)).await.map(drop)
    }

    pub async fn give_up(&self, group: &str, receipt: Receipt) -> Result<(), Refusal> {
        let (attempts, _) = self.inspect(group, receipt).await?;
        self.fail(group, receipt, attempts, |_| Fate::DeadLetter).await
    }

    /// The leases that were renewed for this one of the connection's consumers are to run out.
    pub fn stop_renewing(&self, consumer: u32) {
        self.tell_all(&Notice::BorrowerLeft(consumer));
    }

    async fn inspect(&self, group: &str, receipt: Receipt) -> Result<(u32, bool), Refusal> {
        let reply = self.lease(group, receipt, LeaseCall::Inspect(receipt)).await;
        replied!(reply, Reply::Lease { attempts, is_renewed } => (attempts, is_renewed))
    }

    /// `fate` is given the number of the attempt that has failed.
    async fn fail(
        &self,
        group: &str,
        receipt: Receipt,
        attempts: u32,
        fate: impl FnOnce(u32) -> Fate,
    ) -> Result<(), Refusal> {
        let original = self.message_by_handle(Handle::new(receipt.partition, receipt.offset)).await?;
        let (topic, message) = (&*original.topic.name, original.message());
        let earlier = if topic.strip_prefix(names::RETRY_PREFIX) == Some(group) { message.redeliveries } else { 0 };
        let redeliveries = earlier.saturating_add(attempts);
        self.pass_on(group, receipt, (topic, Message { redeliveries, ..message }), fate(redeliveries)).await
    }

    /// A crash between the two steps repeats the message, and never loses it.
    async fn pass_on(
        &self,
        group: &str,
        receipt: Receipt,
        (topic, copy): (&str, Message<'_>),
        fate: Fate,
    ) -> Result<(), Refusal> {
        self.hand_back(group, (topic, &receipt.message_id(&copy)), copy, fate).await?;
        self.acknowledge(group, receipt).await.map(drop)
    }

    fn lease(&self, group: &str, receipt: Receipt, call: LeaseCall) -> Asked {
        self.ask(|_, token| {
            names::check_consumer_group(group)?;
            let shard = Some(receipt.shard).filter(|shard| shard.0 < self.shards()).ok_or(Refusal::StaleReceipt)?;
            self.submit(shard, token, Request::Lease(Box::new(call)), group.as_bytes());
            Ok(())
        })
    }
}

/// Each topic with each shard that has a partition of it.
fn places<'t>(topic: &'t Topic, retries: &'t Topic, shards: u16) -> Vec<(&'t Topic, ShardId)> {
    let mut places = Vec::with_capacity(usize::from(shards) + 1);
    for topic in [topic, retries].into_iter().take(if topic.id() == retries.id() { 1 } else { 2 }) {
        let first = places.len();
        for placement in topic.partitions.iter() {
            if places[first..].iter().all(|&(_, shard)| shard != placement.shard) {
                places.push((topic, placement.shard));
            } else if places.len() - first == usize::from(shards) {
                break;
            }
        }
    }
    places
}

fn check_term(term: Millis, least: Millis) -> Result<(), Refusal> {
    (least..=limits::LEASE).contains(&term).then_some(()).ok_or(Refusal::IllegalLease)
}
