//! The stream that lasts as long as a client: it asks for its settings there, and gets its checks.

use std::rc::Rc;

use bytes::Bytes;
use futures_channel::mpsc::UnboundedReceiver;
use futures_util::future::Either;
use futures_util::{Stream, StreamExt, stream};

use super::framing::{self, Requests};
use super::produce::check_command;
use super::session::{Call, SMALL_REQUEST_BYTES};
use super::types::{
    self, ExponentialBackoff, ListedBackoff, Metric, Publishing, RetryPolicy, Settings, Status, Subscription,
    Telemetry, duration, name_of,
};
use crate::broker::Check;
use crate::model::{Action, DELAY_LEVELS, Millis, Refusal, Resource, limits};

const SIMPLE_CONSUMER: i32 = 3;
const SUBSCRIPTIONS: usize = 4096;
const SEND_ATTEMPTS: i32 = 3;
const BATCH_SIZE: i32 = 32;
pub(super) const POLL_TIME: Millis = 20_000;

/// Tells the connection when the stream is dropped.
struct Checks {
    call: Rc<Call>,
    checks: UnboundedReceiver<Box<Check>>,
}

impl Drop for Checks {
    fn drop(&mut self) {
        self.checks.close();
        self.call.line.peers.borrow().stream_closed(self.call.client(), self.call.peer_id().unwrap_or(""));
    }
}

impl Call {
    /// The client's messages are read only as fast as it takes the answers.
    pub(super) fn telemetry(self: Rc<Self>, requests: Requests) -> Result<impl Stream<Item = Bytes>, Status> {
        let checks = self.line.peers.borrow_mut().open_stream(self.client(), self.peer_id()?)?;
        let checks = stream::unfold(Checks { call: self.clone(), checks }, async |mut open| {
            loop {
                let check = open.checks.next().await?;
                // Another user on this connection may have offered to answer it.
                if open.call.client().may(Action::Produce, Resource::Group, &check.group) {
                    return Some((Either::Left(check_command(check)), open));
                }
            }
        });
        let answers = stream::unfold(Some((self, requests)), async |open| {
            let (call, mut requests) = open?;
            let (answer, goes_on) = loop {
                match requests.next::<Telemetry>(SMALL_REQUEST_BYTES).await {
                    Ok(Some(Telemetry { settings: Some(settings), .. })) => {
                        break (call.settings(settings).await, true);
                    }
                    Ok(Some(_)) => {}
                    Ok(None) => return None,
                    Err(refusal) => break (Err(refusal.into()), false),
                }
            };
            let status = Some(answer.as_ref().map_or_else(|status| call.logged(status.clone()), |_| Status::ok()));
            let answer = framing::encode(&Telemetry { status, settings: answer.ok(), check: None });
            Some((Either::Left(call.counted(answer)), goes_on.then_some((call, requests))))
        });
        let end = || stream::iter([Either::Right(())]);
        let all = stream::select(checks.chain(end()), answers.chain(end()));
        Ok(all.scan((), |(), next| std::future::ready(if let Either::Left(bytes) = next { Some(bytes) } else { None })))
    }

    async fn settings(&self, asked: Settings) -> Result<Settings, Status> {
        self.check_room()?;
        let common =
            Settings { client_type: asked.client_type, metric: Some(Metric { is_on: false }), ..Settings::default() };
        match (asked.publishing, asked.subscription) {
            (Some(publishing), _) => self.producer_settings(publishing, common),
            (_, Some(subscription)) => self.consumer_settings(subscription, common).await,
            _ => Err(Refusal::BadRequest("the settings are neither a producer's nor a consumer's".to_owned()).into()),
        }
    }

    fn producer_settings(&self, publishing: Publishing, common: Settings) -> Result<Settings, Status> {
        // One that lacks the grant may have no use for transactions.
        let may_check = |topic: &&types::Resource| self.client().may(Action::Produce, Resource::Group, &topic.name);
        publishing.topics.iter().filter(may_check).try_for_each(|topic| self.publishes(&topic.name))?;
        // Any other kind of policy keeps Java's producer from starting.
        let exponential =
            ExponentialBackoff { initial: Some(duration(10)), max: Some(duration(1000)), multiplier: 2.0 };
        Ok(Settings {
            retry_policy: Some(RetryPolicy {
                max_attempts: SEND_ATTEMPTS,
                exponential: Some(exponential),
                listed: None,
            }),
            publishing: Some(Publishing {
                max_body_size: limits::BODY_BYTES as i32,
                validates_types: true,
                ..publishing
            }),
            ..common
        })
    }

    async fn consumer_settings(&self, subscription: Subscription, common: Settings) -> Result<Settings, Status> {
        let name = name_of(&subscription.group);
        Refusal::unless_room(subscription.entries.len(), SUBSCRIPTIONS + 1, "subscriptions of one consumer")?;
        // The SDKs only log a refusal here. A simple consumer's first receive raises it to the application.
        if common.client_type != Some(SIMPLE_CONSUMER) {
            subscription.entries.iter().try_for_each(|entry| self.filter(entry.filter.as_ref()).map(drop))?;
        }
        self.line.groups.borrow_mut().remove(name);
        let group = self.group(name).await?.settings;
        let delays: Vec<_> = DELAY_LEVELS.iter().map(|seconds| duration(seconds * 1000)).collect();
        let mut policy = RetryPolicy { max_attempts: i32::from(group.max_retries) + 1, ..RetryPolicy::default() };
        // Node.js's SDK understands no list, and Python's nothing else.
        match self.language() == "NODE_JS" {
            true => {
                let (initial, max) = (delays.first().copied(), delays.last().copied());
                policy.exponential = Some(ExponentialBackoff { initial, max, multiplier: 2.0 });
            }
            false => policy.listed = Some(ListedBackoff { delays }),
        }
        Ok(Settings {
            retry_policy: Some(policy),
            subscription: Some(Subscription {
                is_fifo: Some(group.is_fifo),
                batch_size: Some(BATCH_SIZE),
                wait: Some(duration(POLL_TIME)),
                ..subscription
            }),
            ..common
        })
    }
}
