//! A leader's connections from the cores of other nodes. Their clients are its guests, and all go with the connection.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::future::poll_fn;
use std::io;
use std::rc::Rc;
use std::task::Poll;

use super::Pipe;
use super::letters::{Answer, Letter, addressee, passenger};
use super::life::Life;
use super::link::Link;
use crate::model::{ClientId, ShardId};
use crate::runtime::Bell;
use crate::shard::{Backlog, Baton, Caller, LeaseCall, Notice, Output, Reader, Reply, Request};

/// A guest's id has its connection's number in place of a core's, from here on.
const FIRST_DESK: u16 = 1 << 15;

/// One connection.
struct Desk {
    link: Link,
    /// It bounds what is read for all its guests together.
    backlog: Backlog,
    guests: BTreeSet<ClientId>,
    /// Of the receives that wait, by their tokens.
    batons: BTreeMap<u32, (ClientId, Baton)>,
    bell: Rc<Bell>,
}

#[derive(Default)]
pub(super) struct Office {
    desks: BTreeMap<u16, Rc<RefCell<Desk>>>,
    last_number: u16,
}

impl Office {
    pub fn is_for_guest(output: &mut Output) -> bool {
        addressee(output).is_some_and(|client| client.core() >= FIRST_DESK.into())
    }

    /// It is dropped if its guest's connection has gone.
    pub fn send(&self, mut output: Output) {
        let Some(desk) = addressee(&mut output).and_then(|client| self.desks.get(&(client.core() as u16))) else {
            return;
        };
        let mut desk = desk.borrow_mut();
        if let Output::Reply(caller, _) = &output {
            desk.batons.remove(&caller.token);
        }
        desk.send(&Answer::Output(output));
    }

    pub fn send_to_all(&self, answer: &Answer) {
        self.desks.values().for_each(|desk| desk.borrow_mut().send(answer));
    }

    /// Each connection writes what it has, and closes.
    pub fn close(&mut self) {
        std::mem::take(&mut self.desks).values().for_each(|desk| desk.borrow().bell.ring());
    }

    /// A number comes again only long after its last use, so that no late answer finds a new guest.
    fn open(&mut self, desk: Rc<RefCell<Desk>>) -> Option<u16> {
        let numbers = (self.last_number.max(FIRST_DESK) + 1..u16::MAX).chain(FIRST_DESK..=self.last_number);
        self.last_number = numbers.into_iter().find(|number| !self.desks.contains_key(number))?;
        self.desks.insert(self.last_number, desk);
        Some(self.last_number)
    }
}

impl Desk {
    fn send(&mut self, answer: &Answer) {
        self.link.out.push(answer);
        self.backlog.set_unsent(self.link.out.len());
        self.bell.ring();
    }

    /// Puts the connection's own things in the place of those that cannot cross a wire. None if that is all it needs.
    fn adopt(&mut self, number: u16, mut letter: Letter) -> Option<Letter> {
        let client = match &mut letter {
            Letter::Request(Caller { client, .. }, _)
            | Letter::Notice(client, _)
            | Letter::Recall(Caller { client, .. }) => Some(client),
            Letter::Peer(message) => passenger(message).map(|caller| &mut caller.client),
        };
        if let Some(client) = client {
            *client = client.on_core(number);
            self.guests.insert(*client);
        }
        match &mut letter {
            Letter::Request(_, Request::Fetch(fetch)) if fetch.reader == Reader::Messages => {
                fetch.backlog = self.backlog.clone()
            }
            Letter::Request(caller, Request::Lease(call)) => {
                if let LeaseCall::Receive(receive) = &mut **call {
                    receive.backlog = self.backlog.clone();
                    self.batons.insert(caller.token, (caller.client, receive.baton.clone()));
                }
            }
            Letter::Notice(_, Notice::Checker { backlog, .. }) => *backlog = self.backlog.clone(),
            Letter::Notice(client, Notice::Disconnected) => {
                self.guests.remove(client);
                self.batons.retain(|_, (guest, _)| guest != client);
            }
            &mut Letter::Recall(caller) => {
                if self.batons.remove(&caller.token).is_some_and(|(_, baton)| baton.take()) {
                    self.send(&Answer::Output(Output::Reply(caller, Ok(Reply::Leased(Box::default())))));
                }
                return None;
            }
            _ => {}
        }
        Some(letter)
    }
}

/// A connection starts with the reign that it is for, and ends with that.
pub(super) async fn serve(life: Rc<Life>, pipe: Box<dyn Pipe>) -> io::Result<()> {
    let mut link = Link::new(pipe);
    let reign = link.receive().await?;
    if !life.reigns_in(reign) {
        return Ok(());
    }
    link.out.push(&true);
    if life.replica.shard_id == ShardId::CATALOG {
        life.users().into_iter().for_each(|(index, users)| link.out.push(&Answer::Users(index, users)));
    }
    let (bell, (backlog, guests, batons)) = (Rc::<Bell>::default(), Default::default());
    let desk = Rc::new(RefCell::new(Desk { link, backlog, guests, batons, bell: bell.clone() }));
    let Some(number) = life.office.borrow_mut().open(desk.clone()) else { return Ok(()) };
    let mut bytes = Vec::new();
    let ended = poll_fn(|cx| {
        let desk = &mut *desk.borrow_mut();
        bell.listen(cx.waker());
        while life.reigns_in(reign)
            && let Poll::Ready((letter, beside)) = desk.link.poll_receive::<(Letter, &[u8])>(cx)?
        {
            beside.clone_into(&mut bytes);
            desk.adopt(number, letter).into_iter().for_each(|letter| life.take(letter, &bytes));
        }
        desk.link.write(cx)?;
        desk.backlog.set_unsent(desk.link.out.len());
        if life.reigns_in(reign) { Poll::Pending } else { Poll::Ready(Ok(())) }
    })
    .await;
    if life.reigns_in(reign) {
        life.office.borrow_mut().desks.remove(&number);
        desk.borrow().guests.iter().for_each(|&guest| life.take(Letter::Notice(guest, Notice::Disconnected), &[]));
    }
    ended
}
