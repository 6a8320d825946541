//! Kafka's transactions, where time or great numbers matter.

use super::*;
use crate::model::batch::BatchWriter;
use crate::model::{Phase, Placement, ProducerEpoch, ProducerFault, Ticket, TxnVersion, limits};
use crate::state::Committed;
use crate::state::change::{Change, Closing, Cutoffs, End, Enlist, Named, Speaker};

pub(super) const TIMEOUT: Millis = 10_000;

pub(super) fn speaker(id: &str, producer: ProducerEpoch) -> Speaker<'_> {
    Speaker { id, producer, version: TxnVersion::Two, connection: 0 }
}

pub(super) fn encoded(changes: &[Change<'_>]) -> Vec<u8> {
    let mut bytes = Vec::new();
    changes.iter().for_each(|change| change.encode(&mut bytes));
    bytes
}

pub(super) fn init(id: &str) -> Vec<u8> {
    encoded(&[Change::Init { id, timeout: TIMEOUT, current: None }])
}

fn enlist<'a>(by: Speaker<'a>, shard: u16) -> Change<'a> {
    let partition = Named { topic: TOPIC, number: 0, placement: Placement { id: PARTITION, shard: ShardId(shard) } };
    Change::Enlist(Enlist { by, adds: true, partitions: [partition].into(), group: Some(ShardId(shard)) })
}

fn produce(by: Speaker<'_>) -> Vec<u8> {
    let mut bytes = encoded(&[enlist(by, 0), Change::Produce(PARTITION)]);
    let mut batch = BatchWriter::new(&mut bytes, 0).in_transaction(by.producer).from_sequence(0);
    batch.push_message(0, 0, &Message::plain(b"record"), false);
    batch.store(0);
    bytes
}

pub(super) fn commit(by: Speaker<'_>) -> Vec<u8> {
    encoded(&[Change::End(End { by, outcome: Outcome::Committed })])
}

pub(super) fn producer_of(reply: Result<Reply, Refusal>) -> ProducerEpoch {
    let Ok(Reply::Producer(producer)) = reply else { panic!("{reply:?}") };
    producer
}

impl Rig {
    /// All in one frame.
    pub(super) fn log_all(&mut self, records: impl IntoIterator<Item = Vec<u8>>) -> Vec<Result<Reply, Refusal>> {
        records.into_iter().for_each(|record| self.submit(client(1), Request::Write { urgent: true }, &record));
        self.poll();
        self.replies.drain(..).collect()
    }

    pub(super) fn log(&mut self, record: Vec<u8>) -> Result<Reply, Refusal> {
        self.log_all([record]).remove(0)
    }

    fn phase(&self, id: &str) -> Option<Phase> {
        Some(self.shard.state.coordinator.sessions().get(id)?.phase())
    }

    fn hand_mail_to(&mut self, other: &mut Self) {
        self.mail.drain(..).for_each(|(_, message)| other.shard.receive(message));
        other.poll();
    }
}

#[test]
fn a_dead_clients_offsets_are_released_at_its_timeout_also_after_a_restart() {
    let mut rig = Rig::new();
    let (producer, began) = (producer_of(rig.log(init("dead"))), rig.now);
    let offsets = Change::CommitOffsets { group: "g", offsets: vec![(PARTITION, Some(Committed::at(5)))] };
    rig.log(encoded(&[enlist(speaker("dead", producer), 0), offsets])).unwrap();
    rig.wait(TIMEOUT / 2);
    rig.restart(SETTINGS);
    rig.wait(began + TIMEOUT - rig.now);
    assert!(rig.shard.state.offsets.is_unstable("g", PARTITION));
    rig.wait(1);
    assert!(!rig.shard.state.offsets.has_group("g"));
    assert_eq!(rig.log(commit(speaker("dead", producer))).unwrap_err(), ProducerFault::Fenced.into());
}

#[test]
fn one_producer_runs_100_000_transactions_through_the_rollover_of_its_id() {
    let mut rig = Rig::new();
    let (mut producer, mut ids) = (producer_of(rig.log(init("busy"))), 1);
    for _ in 0..100_000 {
        let by = speaker("busy", producer);
        let [sent, ended, repeated] = rig.log_all([produce(by), commit(by), commit(by)]).try_into().unwrap();
        let next = producer_of(ended);
        assert!(sent.is_ok() && producer_of(repeated) == next);
        ids += usize::from(next.id != producer.id);
        (producer, rig.now) = (next, rig.now + 1);
    }
    assert_eq!((ids, rig.shard.state.partitions.get(PARTITION).unwrap().stable_end()), (4, 200_000));
}

#[test]
fn short_lived_ids_are_forgotten_for_room_and_an_open_transaction_never_is() {
    let mut rig = Rig::new();
    let open = speaker("open", producer_of(rig.log(init("open"))));
    rig.log(produce(open)).unwrap();
    for round in 0..100 {
        let ids = Vec::from_iter((0..1000).map(|number| format!("{round}-{number}")));
        let producers = rig.log_all(ids.iter().map(|id| init(id))).into_iter().map(producer_of);
        let both = ids.iter().zip(producers).map(|(id, it)| speaker(id, it)).flat_map(|by| [produce(by), commit(by)]);
        assert!(rig.log_all(Vec::from_iter(both)).iter().all(Result::is_ok));
        rig.wait(25);
        assert!(rig.shard.state.coordinator.sessions().len() <= limits::TRANSACTIONAL_IDS_PER_SHARD);
        assert!(rig.shard.state.writers.count() <= limits::PRODUCER_STATES_PER_SHARD);
    }
    assert_eq!([rig.phase("0-0"), rig.phase("99-0")], [None, Some(Phase::CompleteCommit)]);
    rig.log(commit(open)).unwrap();
}

#[test]
fn idle_ids_and_producers_expire_each_at_its_own_time() {
    let (mut rig, settings) = (Rig::new(), SETTINGS.transactions);
    let by = speaker("idle", producer_of(rig.log(init("idle"))));
    rig.log_all([produce(by), commit(by)]);
    let mut kept_after = |span| {
        rig.wait(span);
        (rig.shard.state.writers.count() > 0, rig.phase("idle").is_some())
    };
    let kept = [settings.producer_expiry, 61_000, settings.id_expiry - settings.producer_expiry - 61_000, 61_000]
        .map(&mut kept_after);
    assert_eq!(kept, [(true, true), (false, true), (false, true), (false, false)]);
    assert_eq!(rig.log(produce(by)).unwrap_err(), ProducerFault::UnknownId.into());
}

#[test]
fn a_coordinator_that_has_resigned_does_nothing_and_the_next_takes_up_its_transactions() {
    let mut rig = Rig::new();
    let by = speaker("open", producer_of(rig.log(init("open"))));
    rig.log(produce(by)).unwrap();
    rig.shard = rig.shard.resign();
    rig.wait(2 * TIMEOUT);
    assert_eq!(rig.phase("open"), Some(Phase::Ongoing));
    rig.shard.take_up_duties();
    rig.shard.load_coordinator(rig.now);
    rig.wait(1);
    assert_eq!((rig.phase("open"), rig.shard.state.coordinator.epoch()), (Some(Phase::CompleteAbort), 1));
}

#[test]
fn markers_are_finished_after_a_crash_an_init_waits_for_them_and_a_stale_one_is_refused() {
    let (mut owner, mut other) = (Rig::new(), Rig::numbered(ShardId(1), SETTINGS));
    let by = speaker("far", producer_of(owner.log(init("far"))));
    owner.log(encoded(&[enlist(by, 1)])).unwrap();
    assert!(owner.log_all([commit(by)]).is_empty());
    owner.restart(SETTINGS);
    assert_eq!((owner.log_all([init("far")]).len(), owner.phase("far")), (0, Some(Phase::PrepareCommit)));
    owner.hand_mail_to(&mut other);
    other.hand_mail_to(&mut owner);
    assert_eq!(producer_of(owner.replies.pop_front().unwrap()).epoch, 2);
    assert_eq!(
        (
            other.shard.state.partitions.get(PARTITION).unwrap().end.offset,
            other.shard.state.markers.epoch_of(ShardId(0))
        ),
        (1, 1)
    );

    let inner = &encode(APPEND, &[Envelope::plain(b"stale")]);
    let stale = encode(Record::Marker { from: ShardId(0), epoch: 0, number: 9, sent_at: 0, inner }, &[]);
    other.shard.receive(PeerMessage::Markers(vec![stale.into()]));
    other.poll();
    assert!(other.mail.is_empty() && other.delivered().is_empty());
}

#[test]
fn what_is_aborted_between_a_failed_seal_and_its_retry_stays_hidden_after_a_crash() {
    let sizes = Sizes { log_file: 256 << 10, segment: 64 << 10, ..SETTINGS.sizes };
    let settings = Settings { sizes, ..SETTINGS };
    let mut rig = Rig::with(settings);
    // A state that is large beside a segment, so that not every seal has a checkpoint.
    rig.log_all((0..1000).map(|number| init(&number.to_string())));
    rig.wait(3_600_000);
    let by = speaker("torn", producer_of(rig.log(init("torn"))));
    rig.log(produce(by)).unwrap();
    rig.disk.set_capacity(0);
    let sealed = rig.shard.store.view().sealed;
    (0..16).for_each(|_| drop(rig.log(encoded(&[Change::NewProducer]))));
    rig.log(encoded(&[Change::End(End { by, outcome: Outcome::RolledBack })])).unwrap();
    assert_eq!(rig.shard.store.view().sealed, sealed);
    rig.disk.set_capacity(1 << 40);
    rig.wait(1000);
    assert_ne!(rig.shard.store.view().sealed, sealed);
    rig.restart(settings);
    assert!(rig.delivered().is_empty());
}

#[test]
fn changes_and_the_state_that_they_leave_keep_their_bytes() {
    let (producer, outcome) = (ProducerEpoch { id: 1, epoch: 2 }, Outcome::Committed);
    let by = Speaker { connection: 3, ..speaker("t", producer) };
    let offsets = vec![(PARTITION, Some(Committed::at(7))), (PartitionId(2), None)];
    let changes = [
        Change::Elect,
        Change::NewProducer,
        Change::Init { id: "t", timeout: 5, current: Some(producer) },
        enlist(by, 4),
        Change::End(End { by, outcome }),
        Change::Abort { number: 6 },
        Change::Under(Ticket { producer, number: 6, issued_at: 7, version: TxnVersion::One }),
        Change::Produce(PartitionId(2)),
        Change::CommitOffsets { group: "g", offsets: offsets.clone() },
        Change::Close(Closing { producer, number: 6, outcome, partitions: vec![PartitionId(2)].into() }),
        Change::Expire(Cutoffs { ids: 1, transactional: 2, idempotent: 3 }),
        Change::SaveGroup("g"),
        Change::DeleteGroup("g"),
        Change::AddPartitions { topic: PartitionId(2), total: 3, shards: 4 },
    ];
    let pinned = "1200 1201 1202017405010204 12030174020401030101066f72646572730000040104 120401740204010300 120506 \
                  12060204060700 120702 120801670200010700000200 1209020406000102 120a010203 120b0167 120c0167 120d020304";
    assert_eq!(changes.map(|change| const_hex::encode(encoded(&[change]))).join(" "), pinned);

    let mut rig = Rig::new();
    let [aborted, open] = ["aborted", "open"].map(|id| speaker(id, producer_of(rig.log(init(id)))));
    rig.log(produce(aborted)).unwrap();
    rig.log(encoded(&[Change::End(End { by: aborted, outcome: Outcome::RolledBack })])).unwrap();
    rig.log(produce(open)).unwrap();
    rig.log(encoded(&[enlist(open, 0), Change::CommitOffsets { group: "g", offsets }])).unwrap();
    rig.log([encoded(&[Change::SaveGroup("g")]), b"members".to_vec()].concat()).unwrap();
    let pieces = rig.shard.state.snapshot().vital;
    assert_eq!(Vec::from_iter(pieces.map(|piece| crc32fast::hash(&piece))), [3_822_893_414, 371_235_546]);
}
