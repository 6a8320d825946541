//! What takes days: far delays, tombstones, merging. And the bytes of the files that all this leaves.

use super::*;
use crate::model::{Placement, TxnState};
use crate::runtime::Disk;
use crate::state::record::Once;
use crate::storage::Family;

const HOUR: Millis = 3_600_000;
const DAY: Millis = 24 * HOUR;

impl Rig {
    fn delay(&mut self, body: &str, delay: Millis) -> TxnId {
        let sent = self.write(client(0), &encode(APPEND, &[Envelope { delay, ..Envelope::plain(body.as_bytes()) }]));
        let Sent::Held(txn) = sent else { panic!() };
        txn
    }

    pub(super) fn create_topic(&mut self, retention: Retention) {
        let record =
            encode(Record::CreateTopic { name: TOPIC, partitions: 1, shards: 1, retention, settings: "" }, &[]);
        self.ask(client(0), Request::Write { urgent: true }, &record).unwrap().unwrap();
    }

    fn segments(&self, family: Family) -> usize {
        self.shard.store.view().segments(family).len()
    }

    fn stories(&mut self, query: Query) -> Vec<Story> {
        let Some(Ok(Reply::Stories { stories, .. })) = self.ask(client(0), Request::Query(query), &[]) else {
            panic!()
        };
        stories
    }

    /// Over sealed and unsealed messages alike.
    fn all_delivered(&mut self) -> Vec<String> {
        let (mut all, mut offset) = (Vec::new(), 0);
        loop {
            let fetched = self.fetch(fetch_from(offset)).unwrap();
            all.extend(bodies(&fetched));
            offset = fetched.next_offset;
            if offset == fetched.end_offset {
                return all;
            }
        }
    }
}

#[test]
fn a_message_that_is_delayed_by_days_has_no_timer_until_it_is_near_and_comes_on_time() {
    let mut rig = Rig::new();
    let (txn, sent_at) = (rig.delay("later", 3 * DAY), rig.now);
    rig.wait(DAY);
    rig.restart(SETTINGS);
    assert_eq!((rig.shard.state.transactions.held().count(), rig.segments(Family::Held)), (0, 1));
    let search = Search { state: Some(TxnState::Delayed), ..Search::default() };
    for query in [Query::Story(txn), Query::Stories(search.into())] {
        let [story] = &rig.stories(query)[..] else { panic!() };
        assert_eq!((story.txn, Envelope::stored(&story.envelopes).message.body), (txn, &b"later"[..]));
    }
    rig.wait(sent_at + 3 * DAY - rig.now);
    assert!(rig.all_delivered().is_empty());
    rig.wait(1);
    assert_eq!(rig.all_delivered(), ["later"]);
    rig.wait(HOUR);
    assert_eq!(rig.segments(Family::Held), 0);
}

#[test]
fn after_a_long_stop_delayed_messages_come_in_the_order_of_their_times() {
    let (mut rig, mut minutes) = (Rig::new(), Vec::from_iter(0..1500));
    fastrand::Rng::with_seed(1).shuffle(&mut minutes);
    minutes.iter().for_each(|minute| _ = rig.delay(&format!("{minute:04}"), 1 + minute * 60_000));
    rig.now += 2 * DAY;
    rig.restart(SETTINGS);
    rig.wait(1000);
    assert_eq!(rig.all_delivered(), Vec::from_iter((0..1500).map(|minute| format!("{minute:04}"))));
}

#[test]
fn a_deleted_topic_takes_its_far_delayed_messages() {
    let mut rig = Rig::new();
    rig.create_topic(Retention::default());
    rig.delay("later", 3 * DAY);
    rig.wait(HOUR);
    rig.ask(client(0), Request::Write { urgent: true }, &encode(Record::DeleteTopic { id: PARTITION, shards: 1 }, &[]));
    rig.wait(HOUR);
    assert_eq!((rig.shard.state.transactions.message_count(None), rig.segments(Family::Held)), (0, 0));
}

#[test]
fn a_tombstone_outlives_its_key_by_a_day() {
    let mut rig = Rig::new();
    rig.create_topic(Retention { compact: true, ..Retention::default() });
    let put = |rig: &mut Rig, key: &str, body: &str| {
        rig.append(Message { properties: &format!("KEYS\u{1}{key}"), ..Message::plain(body.as_bytes()) });
    };
    [("a", "first"), ("b", "stays"), ("a", "")].into_iter().for_each(|(key, body)| put(&mut rig, key, body));
    // Each pass needs as much that is new as the last one left.
    for (wait, kept) in [(HOUR, &["stays", ""][..]), (20 * HOUR, &["stays", ""]), (4 * HOUR, &["stays"])] {
        rig.wait(wait);
        (0..20).for_each(|_| put(&mut rig, "c", "latest"));
        rig.wait(HOUR / 2);
        assert_eq!(rig.all_delivered(), [kept, &["latest"]].concat());
    }
}

#[test]
fn the_small_segments_of_a_slow_topic_are_merged() {
    let (mut rig, bodies) = (Rig::new(), Vec::from_iter((0..100).map(|number| number.to_string())));
    for body in &bodies {
        rig.append(Message::plain(body.as_bytes()));
        rig.wait(HOUR);
    }
    assert!((1..=10).contains(&rig.segments(Family::Messages)), "{}", rig.segments(Family::Messages));
    assert_eq!(rig.all_delivered(), bodies);
}

#[test]
fn on_a_full_disk_a_repeat_of_a_send_that_is_being_written_gets_that_ones_result() {
    let mut rig = Rig::new();
    let inner = &encode(APPEND, &[Envelope::plain(b"once")]);
    let send = |sequence| encode(Record::Once { once: Once { producer: 1, sequence, floor: 1 }, inner }, &[]);
    rig.disk.hold_writes(true);
    rig.ask(client(1), Request::Write { urgent: true }, &send(1));
    rig.disk.set_capacity(rig.disk.used());
    rig.now += 1000;
    [1, 2].into_iter().for_each(|sequence| drop(rig.ask(client(2), Request::Write { urgent: true }, &send(sequence))));
    rig.disk.hold_writes(false);
    rig.poll();
    let first = || Ok(Reply::Sent(Sent::Appended { first_offset: 0 }));
    assert_eq!(format!("{:?}", rig.replies), format!("{:?}", [first(), first(), Err(Refusal::DiskFull)]));
}

/// A failure here means that the format has changed: raise `FORMAT`, and migrate what was released.
#[test]
fn segments_checkpoints_and_the_manifest_keep_their_bytes() {
    let mut rig = Rig::new();
    rig.create_topic(Retention { time: Some(DAY), bytes: Some(1 << 30), compact: false });
    let inner = &encode(APPEND, &[Envelope::plain(b"once")]);
    rig.write(client(1), &encode(Record::Once { once: Once { producer: 1, sequence: 1, floor: 1 }, inner }, &[]));
    rig.append(Message { properties: "KEYS\u{1}k", ..Message::plain(b"keyed") });
    rig.delay("later", 3 * DAY);
    let far = Envelope { placement: Placement { id: PartitionId(9), shard: ShardId(1) }, ..Envelope::plain(b"far") };
    let [_, committed] = [(); 2].map(|()| rig.hold_all(client(1), HOLD, &[Envelope::plain(b"near"), far]));
    for verdict in [Verdict::Commit, Verdict::Rollback] {
        rig.ask(client(1), Request::Decide { txn: committed, verdict, by: Decider::Operator }, b"");
    }
    let offset = Record::CommitOffset { group: "g", partition: PARTITION, offset: 1 };
    rig.ask(client(1), Request::Write { urgent: true }, &encode(offset, &[]));
    rig.wait(HOUR);
    let mut names = rig.disk.list().unwrap();
    names.retain(|name| !name.ends_with(".log") && name != "reserve");
    names.sort();
    let files = names.iter().map(|name| format!("{name} {:08x}", crc32fast::hash(&rig.disk.bytes_of(name))));
    let pinned = [
        "0000000001.messages 72ebf68f",
        "0000000002.held 0ba63ce6",
        "0000000003.checkpoint ca3b83c9",
        "0000000003.copy e83156cd",
        "manifest 6a1743ca",
    ];
    assert_eq!(Vec::from_iter(files), pinned);
}
