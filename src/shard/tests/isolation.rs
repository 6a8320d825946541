//! What is not committed in a transaction of Kafka's kind stays hidden, and holds up no reader for ever.

use super::coordinator::{TIMEOUT, commit, encoded, init, producer_of, speaker};
use super::*;
use crate::model::batch::BatchWriter;
use crate::model::{Placement, ProducerEpoch, ProducerFault, Ticket};
use crate::state::Committed;
use crate::state::change::{Change, End, Enlist, Named};

const ID: &str = "billing";

impl Rig {
    fn ticket_for(&mut self, producer: ProducerEpoch) -> Ticket {
        let partition = Named { topic: TOPIC, number: 0, placement: Placement { id: PARTITION, shard: ShardId(0) } };
        let enlist = Enlist::for_write(speaker(ID, producer), &[partition], None);
        match self.log(encoded(&[Change::Enlist(enlist)])) {
            Ok(Reply::Ticket(ticket)) => ticket,
            other => panic!("{other:?}"),
        }
    }

    fn write_under(&mut self, ticket: Ticket, keys: &[&str]) -> Result<Reply, Refusal> {
        let mut bytes = encoded(&[Change::Under(ticket), Change::Produce(PARTITION)]);
        let mut batch = BatchWriter::new(&mut bytes, 0).in_transaction(ticket.producer).from_sequence(0);
        (0..).zip(keys).for_each(|(delta, key)| batch.push(delta, 0, Some(key.as_bytes()), None, std::iter::empty()));
        batch.store(0);
        self.log(bytes)
    }
}

#[test]
fn a_trim_into_an_open_batch_does_not_show_it_to_a_search() {
    let mut rig = Rig::new();
    let create =
        Record::CreateTopic { name: TOPIC, partitions: 1, shards: 1, retention: Retention::default(), settings: "" };
    let Ok(Reply::Topic(topic)) = rig.log(encode(create, &[])) else { panic!() };
    let producer = producer_of(rig.log(init(ID)));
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
    rig.log(commit(speaker(ID, producer))).unwrap();
    assert_eq!(find(&mut rig), 1);
}

#[test]
fn a_ticket_given_while_the_end_is_written_is_refused_when_that_end_is_forgotten() {
    let transactions = TxnSettings { producer_expiry: 1000, ..SETTINGS.transactions };
    let mut rig = Rig::with(Settings { transactions, ..SETTINGS });
    let producer = producer_of(rig.log(init(ID)));
    rig.ticket_for(producer);
    rig.disk.hold_all(true);
    let abort = Change::End(End { by: speaker(ID, producer), outcome: Outcome::RolledBack });
    assert!(rig.log_all([encoded(&[abort])]).is_empty());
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
    let producer = producer_of(rig.log(init(ID)));
    let ticket = rig.ticket_for(producer);
    rig.wait(TIMEOUT + 1);
    let offsets = Change::CommitOffsets { group: "g", offsets: vec![(PARTITION, Some(Committed::at(5)))] };
    let refusal = rig.log(encoded(&[Change::Under(ticket), offsets]));
    assert_eq!(refusal.unwrap_err(), ProducerFault::Fenced.into());
}
