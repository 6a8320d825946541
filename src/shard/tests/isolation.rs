//! What is not committed in a transaction of Kafka's kind stays hidden, and holds up no reader for ever.

use super::*;
use crate::model::batch::BatchWriter;
use crate::model::{Placement, ProducerEpoch, ProducerFault, Ticket, TxnVersion};
use crate::state::Committed;
use crate::state::change::{Change, End, Enlist, Named, Speaker};

const WRITE: Request = Request::Write { urgent: true };

fn record(change: Change<'_>) -> Vec<u8> {
    let mut bytes = Vec::new();
    change.encode(&mut bytes);
    bytes
}

fn speaker(producer: ProducerEpoch) -> Speaker<'static> {
    Speaker { id: "billing", producer, version: TxnVersion::Two, connection: 0 }
}

impl Rig {
    fn init_producer(&mut self) -> ProducerEpoch {
        match self.ask(client(0), WRITE, &record(Change::Init { id: "billing", timeout: 60_000, current: None })) {
            Some(Ok(Reply::Producer(producer))) => producer,
            other => panic!("{other:?}"),
        }
    }

    fn ticket_for(&mut self, producer: ProducerEpoch) -> Ticket {
        let partition = Named { topic: TOPIC, number: 0, placement: Placement { id: PARTITION, shard: ShardId(0) } };
        let enlist = Enlist::for_write(speaker(producer), &[partition], None);
        match self.ask(client(0), WRITE, &record(Change::Enlist(enlist))) {
            Some(Ok(Reply::Ticket(ticket))) => ticket,
            other => panic!("{other:?}"),
        }
    }

    fn write_under(&mut self, ticket: Ticket, keys: &[&str]) -> Result<Reply, Refusal> {
        let mut bytes = [Change::Under(ticket), Change::Produce(PARTITION)].map(record).concat();
        let mut batch = BatchWriter::new(&mut bytes, 0).in_transaction(ticket.producer).from_sequence(0);
        (0..).zip(keys).for_each(|(delta, key)| batch.push(delta, 0, Some(key.as_bytes()), None, std::iter::empty()));
        batch.store(0);
        self.ask(client(0), WRITE, &bytes).unwrap()
    }
}

#[test]
fn a_trim_into_an_open_batch_does_not_show_it_to_a_search() {
    let mut rig = Rig::new();
    let create =
        Record::CreateTopic { name: TOPIC, partitions: 1, shards: 1, retention: Retention::default(), settings: "" };
    let Some(Ok(Reply::Topic(topic))) = rig.ask(client(0), WRITE, &encode(create, &[])) else { panic!() };
    let producer = rig.init_producer();
    let ticket = rig.ticket_for(producer);
    rig.write_under(ticket, &["first", "second"]).unwrap();
    rig.ask(client(0), Request::Trim { partition: PARTITION, to: Some(1) }, &[]).unwrap().unwrap();

    let find = |rig: &mut Rig| {
        let lookup = Lookup::Label { topic: Box::new(topic.clone()), label: "second".into() };
        rig.submit(client(0), Request::Query(Query::Find(lookup)), &[]);
        rig.wait(100);
        let Some(Ok(Reply::Found { messages, .. })) = rig.replies.pop_front() else { panic!() };
        messages.len()
    };
    assert_eq!(find(&mut rig), 0);
    let commit = Change::End(End { by: speaker(producer), outcome: Outcome::Committed });
    rig.ask(client(0), WRITE, &record(commit)).unwrap().unwrap();
    assert_eq!(find(&mut rig), 1);
}

#[test]
fn a_ticket_given_while_the_end_is_written_is_refused_when_that_end_is_forgotten() {
    let transactions = TxnSettings { producer_expiry: 1000, ..SETTINGS.transactions };
    let mut rig = Rig::with(Settings { transactions, ..SETTINGS });
    let producer = rig.init_producer();
    rig.ticket_for(producer);
    rig.disk.hold_all(true);
    let abort = Change::End(End { by: speaker(producer), outcome: Outcome::RolledBack });
    assert!(rig.ask(client(0), WRITE, &record(abort)).is_none());
    rig.now += 10;
    let late = rig.ticket_for(producer);
    rig.disk.hold_all(false);
    while rig.disk.in_flight() > 0 {
        rig.disk.complete(0);
    }
    rig.poll();
    rig.replies.pop_front().unwrap().unwrap();

    rig.wait(5000);
    assert_eq!(rig.write_under(late, &["late"]).unwrap_err(), ProducerFault::Concurrent.into());
}

#[test]
fn a_write_whose_transaction_timed_out_after_its_ticket_is_fenced() {
    let mut rig = Rig::new();
    let producer = rig.init_producer();
    let ticket = rig.ticket_for(producer);
    rig.wait(60_001);
    let offsets = Change::CommitOffsets { group: "g", offsets: vec![(PARTITION, Some(Committed::at(5)))] };
    let refusal = rig.ask(client(0), WRITE, &[Change::Under(ticket), offsets].map(record).concat()).unwrap();
    assert_eq!(refusal.unwrap_err(), ProducerFault::Fenced.into());
}
