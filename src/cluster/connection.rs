//! Keeps a line open to a leader on another node, for as long as its reign lasts.

use std::cell::RefCell;
use std::future::poll_fn;
use std::io;
use std::rc::Rc;
use std::task::Poll;

use super::bulletin::Reign;
use super::letters::Answer;
use super::lines::{Errand, Lines, Way, Wire};
use super::network::Ways;
use super::{Purpose, tasks};
use crate::model::{Millis, ShardId};

const REDIAL_AFTER: Millis = 50;

pub(super) struct Connection {
    pub ways: Ways,
    pub lines: Rc<RefCell<Lines>>,
    pub shard: ShardId,
    pub reign: Reign,
}

impl Connection {
    fn is_wanted(&self) -> bool {
        self.lines.borrow().is_waiting_for(self.shard, self.reign)
    }

    pub async fn keep_open(self) {
        while self.is_wanted() {
            self.run().await.ok();
            tasks::sleep(REDIAL_AFTER).await;
        }
    }

    async fn run(&self) -> io::Result<()> {
        let mut link = self.ways.dial(self.reign.node, Purpose::Requests(self.shard)).await?;
        link.out.push(&self.reign.id());
        link.receive::<bool>().await?;
        if !self.is_wanted() {
            return Ok(());
        }
        let wire = Rc::new(Wire { link: RefCell::new(link), bell: Default::default() });
        self.lines.borrow_mut().open(self.shard, Way::Wire(wire.clone()), tasks::now());
        let is_in_use = || Rc::strong_count(&wire) > 1;
        let ended = poll_fn(|cx| {
            wire.bell.listen(cx.waker());
            while is_in_use() {
                let answer = wire.link.borrow_mut().poll_receive(cx)?;
                match answer {
                    Poll::Ready(Answer::Output(output)) => self.lines.borrow_mut().take(output, true),
                    Poll::Ready(Answer::Users(index, users)) => {
                        self.lines.borrow_mut().errands.push_back(Errand::Users(index, users));
                    }
                    Poll::Pending => {
                        wire.link.borrow_mut().write(cx)?;
                        return Poll::Pending;
                    }
                }
            }
            Poll::Ready(Ok(()))
        })
        .await;
        if is_in_use() {
            self.lines.borrow_mut().close(self.shard);
        }
        ended
    }
}
