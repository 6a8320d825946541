use super::*;
use crate::model::{Filter, FilterLanguage, TagHash};

fn append_tagged(rig: &mut Rig, tag: &str, hashed_as: &str) {
    let (properties, tag_hash) = (&format!("TAGS\u{1}{tag}"), TagHash::of(Some(hashed_as)));
    rig.append(Message { properties, tag_hash, ..Message::plain(tag.as_bytes()) });
}

fn filtered(expression: &str, offset: u64) -> Fetch {
    Fetch {
        filter: Filter::parse(FilterLanguage::Tags, expression).unwrap().map(Arc::new),
        wait: 15_000,
        ..fetch_from(offset)
    }
}

#[test]
fn delivery_is_in_commit_order_and_an_undecided_message_blocks_nobody() {
    let mut rig = Rig::new();
    let reads = rig.disk.counts().1;
    let [_, second, third] =
        ["first", "second", "third"].map(|body| rig.hold(client(1), HOLD, Message::plain(body.as_bytes())));
    for txn in [third, second] {
        rig.decide(client(1), txn, Verdict::Commit, Decider::Sender).unwrap();
    }
    assert_eq!(rig.delivered(), ["third", "second"]);
    assert_eq!(rig.disk.counts().1, reads, "a reader at the tail causes no disk read");
}

#[test]
fn a_fetch_keeps_to_its_limits_but_always_returns_one_message() {
    let mut rig = Rig::new();
    (0..5).for_each(|_| rig.append(Message::plain(&[0; 1000])));
    for (max_messages, max_bytes, count) in [(2, u32::MAX, 2), (9, 3500, 3), (9, 1, 1), (9, u32::MAX, 4)] {
        let fetched = rig.fetch(Fetch { max_messages, max_bytes, ..fetch_from(1) }).unwrap();
        assert_eq!((fetched.messages.len(), fetched.next_offset, fetched.end_offset), (count, 1 + count as u64, 5));
    }
    assert_eq!(rig.fetch(Fetch { wait: 9000, ..fetch_from(6) }).unwrap().next_offset, 5);
}

#[test]
fn a_filter_compares_the_tag_itself_where_hashes_agree() {
    let mut rig = Rig::new();
    [("a", "a"), ("x", "x"), ("imposter", "b"), ("b", "b")]
        .into_iter()
        .for_each(|(tag, hash)| append_tagged(&mut rig, tag, hash));
    assert_eq!(bodies(&rig.fetch(filtered(" a || b", 0)).unwrap()), ["a", "b"]);
    let nothing = rig.fetch(filtered("c", 0)).unwrap();
    assert_eq!((nothing.messages.len(), nothing.next_offset), (0, 4));
}

#[test]
fn a_waiting_fetch_sleeps_through_what_its_filter_drops_and_ends_at_its_deadline() {
    let mut rig = Rig::new();
    assert!(rig.fetch(filtered("a", 0)).is_none() && rig.fetch(filtered("b", 0)).is_none());
    append_tagged(&mut rig, "x", "x");
    assert!(rig.replies.is_empty());
    append_tagged(&mut rig, "a", "a");
    assert_eq!(bodies(&fetched(rig.replies.pop_front().unwrap())), ["a"]);
    rig.wait(14_999);
    assert!(rig.replies.is_empty());
    rig.wait(1);
    assert_eq!(fetched(rig.replies.pop_front().unwrap()).next_offset, 2);
}

fn selecting(expression: &str, offset: u64) -> Fetch {
    Fetch { filter: Filter::parse(FilterLanguage::Sql, expression).unwrap().map(Arc::new), ..filtered("*", offset) }
}

/// Each has its number as its body and as the property `n`.
fn append_numbered(rig: &mut Rig, numbers: std::ops::Range<u32>, padding: usize) {
    let texts: Vec<_> = numbers.map(|n| (format!("n\u{1}{n}"), format!("{n:<padding$}"))).collect();
    let envelopes = texts.iter().map(|(properties, body)| Envelope {
        message: Message { properties, ..Message::plain(body.as_bytes()) },
        ..Envelope::plain(b"")
    });
    rig.write(client(0), &encode(APPEND, &envelopes.collect::<Vec<_>>()));
}

#[test]
fn a_selective_filter_scans_in_slices_and_its_limits_count_what_passes() {
    let mut rig = Rig::with(with_cache(64 << 20, SETTINGS));
    (0..4).for_each(|round| append_numbered(&mut rig, round * 5000..(round + 1) * 5000, 0));
    for is_sealed in [false, true] {
        let (mut found, mut offset, mut fetches) = (Vec::new(), 0, 0);
        while offset < 20_000 {
            let fetched = rig.fetch(selecting("n ENDSWITH '999' AND n < 20000", offset)).unwrap();
            found.extend(bodies(&fetched));
            (offset, fetches) = (fetched.next_offset, fetches + 1);
        }
        assert_eq!(found, (0..20).map(|round| (round * 1000 + 999).to_string()).collect::<Vec<_>>());
        assert!((4..20).contains(&fetches), "{fetches} fetches");
        let most = rig.fetch(selecting("n <> 3", 0)).unwrap();
        assert_eq!((most.messages.len(), most.next_offset), (32, 33));
        assert_eq!(rig.shard.state.partitions.get(PARTITION).unwrap().sealed_end() > 0, is_sealed);
        (0..8).for_each(|_| append_numbered(&mut rig, 20_000..20_050, 60_000));
        rig.wait(10_000);
    }
}

#[test]
fn many_scans_at_once_take_turns() {
    let mut rig = Rig::new();
    append_numbered(&mut rig, 0..5000, 0);
    (0..10).for_each(|_| rig.submit(client(0), Request::Fetch(selecting("n < 0", 0)), &[]));
    assert_eq!(rig.shard.outputs().count(), 1);
    rig.poll();
    assert_eq!(rig.replies.len(), 9);
}

#[test]
fn a_waiting_fetch_sleeps_through_what_its_condition_drops() {
    let mut rig = Rig::new();
    assert!(rig.fetch(selecting("n = 2", 0)).is_none());
    append_numbered(&mut rig, 0..2, 0);
    assert!(rig.replies.is_empty());
    append_numbered(&mut rig, 2..3, 0);
    assert_eq!(fetched(rig.replies.pop_front().unwrap()).messages[0].offset, 2);
}

#[test]
fn a_client_that_leaves_takes_its_waiting_fetches_with_it() {
    let mut rig = Rig::new();
    rig.wait(3_600_000);
    rig.fetch(Fetch { wait: 15_000, ..fetch_from(0) });
    rig.notice(client(0), Notice::Disconnected);
    assert_eq!(rig.shard.deadline(), None);
}

#[test]
fn nothing_is_read_for_a_client_whose_backlog_is_full() {
    let mut rig = Rig::new();
    rig.append(Message::plain(&vec![0; 4 << 20]));
    let fetch = fetch_from(0);
    let first = rig.fetch(fetch.clone());
    assert!(matches!(rig.ask(client(0), Request::Fetch(fetch.clone()), &[]), Some(Ok(Reply::Deferred(_)))));
    drop(first);
    assert_eq!(rig.fetch(fetch).unwrap().messages.len(), 1);
}

#[test]
fn a_group_hears_of_each_change_of_its_members_and_of_nothing_else() {
    let mut rig = Rig::new();
    for (number, name) in [(1, "b"), (2, "a"), (2, "a"), (3, "a")] {
        rig.ask(client(number), Request::Join(Member { name: name.into(), topics: [].into(), claims: false }), b"g")
            .unwrap()
            .unwrap();
    }
    assert_eq!(std::mem::take(&mut rig.rebalances), [1, 1, 2, 1, 2, 3].map(client));
    rig.notice(client(2), Notice::Disconnected);
    assert_eq!(rig.rebalances, [1, 3].map(client));
    let Some(Ok(Reply::Names(names))) = rig.ask(client(1), Request::Members { topic: None }, b"g") else { panic!() };
    assert_eq!(names, ["a".into(), "b".into()]);
}
