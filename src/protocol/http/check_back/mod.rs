//! Check-back by HTTP. Each group that has a URL gets a stand-in: a client of the broker's own, which is asked while
//! the group has no checker connected. The requests are made on a thread beside the cores.

mod asker;
mod target;

use std::future::poll_fn;
use std::task::Poll;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;

pub use asker::{Asker, StandIn};
pub use target::SetupError;

use crate::broker::{CheckerKind, Client, Event};
use crate::model::Decider;

impl StandIn {
    /// Runs for as long as the process. The checks that it holds count against the client's window and backlog.
    pub async fn serve(self, client: Client) {
        client.check_as(CheckerKind::StandIn);
        client.offer_checks(self.group(), None).expect("its name has been checked");
        let (mut asked, mut has_warned) = (FuturesUnordered::new(), false);
        poll_fn(|cx| {
            client.begin_turn();
            while let Some(event) = client.next_event() {
                match event {
                    Event::Check(check) => asked.push(self.ask(check)),
                    Event::Tick => has_warned = false,
                    // A shard logs a conflict, and asks again about what stays open.
                    _ => {}
                }
            }
            while client.may_submit()
                && let Poll::Ready(Some((check, answer))) = asked.poll_next_unpin(cx)
            {
                let decide = |verdict| client.decide(0, &check.group, check.txn, verdict, Decider::Checker);
                if let Err(cause) = answer.and_then(|verdict| decide(verdict).map_err(|refusal| refusal.to_string())) {
                    client.give_up_check(&check);
                    if !std::mem::replace(&mut has_warned, true) {
                        tracing::warn!(group = %check.group, txn = %check.txn, cause, "a check by HTTP failed");
                    }
                }
            }
            match client.has_events() {
                true => cx.waker().wake_by_ref(),
                false => client.listen(cx),
            }
            Poll::Pending
        })
        .await
    }
}
