//! Matching a waiting receive with a partition that has something to lend: the read, and the leases on what it brings.

use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::calls::{LeaseMail, Leased, Loan, Receive, Term};
use super::ledger::{Lease, Stretch};
use super::{Leases, Waiting};
use crate::model::{Millis, Receipt, Refusal, limits};
use crate::shard::backlog::Reservation;
use crate::shard::fetches::Waiter;
use crate::shard::{Backlog, Caller, Fetch, Fetched, Reader, Reply, Shard, Timer};

const READ_BYTES: u32 = 1 << 20;
/// What a read counts against a backlog while its size is not known.
const ESTIMATED_BYTES: usize = 256 << 10;
/// How soon a consumer that has not yet read what it was sent may ask again.
const BACKLOG_RETRY: Millis = 10;

pub(in crate::shard) struct Reading {
    source: u32,
    serial: u64,
    stretch: Stretch,
    receive: Receive,
    _estimate: Reservation,
}

impl Leases {
    /// If that fetch was made for a receive.
    pub fn take_reading(&mut self, caller: Caller) -> Option<Reading> {
        if self.readings.is_empty() { None } else { self.readings.remove(&(caller.client, caller.token)) }
    }

    /// That fetch has failed.
    pub fn abandon_reading(&mut self, caller: Caller) {
        self.take_reading(caller).into_iter().for_each(|reading| _ = self.end_reading(&reading));
    }

    pub fn pop_stirred(&mut self) -> Option<u32> {
        self.stirred.pop().inspect(|&key| self.feeds[key as usize].is_stirred = false)
    }

    /// False if its ledger has been called in meanwhile.
    pub(super) fn end_reading(&mut self, reading: &Reading) -> bool {
        let source = self.sources.get_mut(reading.source as usize).filter(|source| source.serial == reading.serial);
        source.map(|source| source.is_reading = false).inspect(|()| self.mark_ready(reading.source)).is_some()
    }
}

impl Shard {
    /// Serves the feed's receives for as long as it has anything to lend.
    pub(in crate::shard) fn serve(&mut self, key: u32) {
        if self.leases.feeds[key as usize].has_closed_sources {
            self.ask_for_progress(key);
        }
        loop {
            let feed = &mut self.leases.feeds[key as usize];
            while feed.waiters.pop_front_if(|waiting| waiting.receive.baton.is_taken()).is_some() {}
            let (Some(Waiting { receive, .. }), Some(&source_key)) = (feed.waiters.front(), feed.ready.front()) else {
                return;
            };
            let source = &mut self.leases.sources[source_key as usize];
            let next = self.state.partitions.get(source.partition).map(|partition| {
                let ledger = source.ledger.as_mut().filter(|_| !source.is_reading)?;
                ledger.next(partition.stable_end(), receive.is_fifo, receive.max_messages)
            });
            let Some(next) = next.transpose() else {
                source.is_ready = false;
                feed.ready.pop_front();
                continue;
            };
            feed.ready.rotate_left(1);
            let (waiting, lent) = (feed.waiters.pop_front().expect("it was looked at"), feed.leases);
            let room = |stretch: &Stretch| match stretch.is_again {
                true => Ok(()),
                false => {
                    Refusal::unless_room(lent, limits::LEASES_PER_GROUP, "leases of one group on one topic and shard")
                        .and(Refusal::unless_room(self.leases.count, limits::LEASES_PER_SHARD, "leases on one shard"))
                }
            };
            match next.and_then(|stretch| room(&stretch).map(|()| stretch)) {
                Err(refusal) => self.dismiss(waiting, Err(refusal)),
                Ok(_) if !waiting.receive.baton.take() => {}
                Ok(_) if waiting.receive.backlog.is_full() => self.pause(waiting.caller, BACKLOG_RETRY),
                Ok(stretch) => self.read_for(waiting, source_key, stretch),
            }
        }
    }

    fn read_for(&mut self, Waiting { caller, receive, .. }: Waiting, key: u32, stretch: Stretch) {
        let source = &mut self.leases.sources[key as usize];
        source.is_reading = true;
        let fetch = Fetch {
            partition: source.partition,
            offset: stretch.offset,
            max_messages: stretch.messages,
            max_bytes: READ_BYTES,
            wait: 0,
            reader: Reader::Messages,
            filter: receive.filter.clone().filter(|_| !stretch.is_again),
            backlog: Backlog::default(),
        };
        let _estimate = receive.backlog.reserve(ESTIMATED_BYTES);
        let reading = Reading { source: key, serial: source.serial, stretch, receive, _estimate };
        self.leases.readings.insert((caller.client, caller.token), reading);
        self.fetch(Waiter { caller, fetch, deadline: self.now });
    }

    pub(in crate::shard) fn lend(&mut self, caller: Caller, reading: Reading, fetched: Fetched) {
        if !self.leases.end_reading(&reading) {
            return self.pause(caller, 0);
        }
        let Reading { source: key, stretch, receive, .. } = reading;
        let source = &mut self.leases.sources[key as usize];
        let (partition, ledger) = (source.partition, source.ledger.as_mut().expect("it is open while it is read"));
        let (before, mut settled, mut messages) = (ledger.leases.len(), Vec::new(), Vec::new());
        if stretch.is_again {
            // Retention or compaction has taken these.
            let is_gone = |offset: &u64| fetched.messages.binary_search_by_key(offset, |it| it.offset).is_err();
            let read = ledger.lapsed.range(stretch.offset..fetched.next_offset.max(stretch.offset));
            let gone: Vec<_> = read.copied().filter(is_gone).collect();
            settled.extend(gone.into_iter().map(|offset| ledger.settle(offset)));
            settled
                .dedup_by(|later, earlier| (later.start == earlier.start).then(|| earlier.end = later.end).is_some());
        }
        let (holder, term) = match receive.term {
            Term::For(term) => (None, term),
            Term::WhilePresent(consumer) => (Some((caller.client, consumer)), limits::RENEWED_LEASE),
        };
        for delivery in fetched.messages {
            let offset = delivery.offset;
            let is_wanted = match stretch.is_again {
                true => messages.len() < receive.max_messages as usize && ledger.lapsed.contains(&offset),
                false => ledger.reach(offset),
            };
            if is_wanted {
                let attempts = ledger.leases.get(&offset).map_or(0, |lease| lease.attempts).saturating_add(1);
                let nonce = xxh3_64_with_seed(&offset.to_le_bytes(), receive.nonce);
                // Times are rounded down, and no lease may end early.
                let timer = Some(self.wheel.set(self.now + term + 1, Timer::Lease(key, offset)));
                ledger.lend(offset, Lease { nonce, attempts, holder, timer });
                let receipt = Receipt { shard: self.state.shard, partition, offset, nonce };
                messages.push(Loan { delivery, receipt, attempts });
            }
        }
        if !stretch.is_again {
            ledger.reach(fetched.next_offset);
            // No acknowledgement will cover what a filter has passed over.
            settled.extend(messages.is_empty().then(|| ledger.settled_tail()));
        }
        let feed = &mut self.leases.feeds[source.feed as usize];
        feed.leases = feed.leases + ledger.leases.len() - before;
        self.leases.count = self.leases.count + ledger.leases.len() - before;
        let has_more = feed.ready.len() > 1 || fetched.next_offset < fetched.end_offset;
        let (home, group) = (feed.home, feed.group.clone());
        for offsets in settled {
            self.mail(home, group.clone(), LeaseMail::Settled { partition, offsets, caller: None });
        }
        if messages.is_empty() {
            return self.pause(caller, 0);
        }
        let _reservation = Some(receive.backlog.reserve(messages.iter().map(|it| it.delivery.bytes.len()).sum()));
        self.reply(caller, Ok(Reply::Leased(Box::new(Leased { messages, has_more, _reservation }))));
    }

    /// The receive will be made again as soon as it is answered. The timer lets the core look at its sockets in between.
    fn pause(&mut self, caller: Caller, span: Millis) {
        self.wheel.set(self.now + span, Timer::Pause(self.leases.paused.insert(caller) as u32));
    }

    pub(in crate::shard) fn end_pause(&mut self, key: u32) {
        let caller = self.leases.paused.remove(key as usize);
        self.reply(caller, Ok(Reply::Leased(Box::new(Leased { has_more: true, ..Leased::default() }))));
    }
}
