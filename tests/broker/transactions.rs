use std::collections::HashSet;
use std::time::{Duration, Instant};

use crate::fields;
use crate::support::remoting::{COMMIT, GROUP, ROLLBACK, UNKNOWN, half_fields, pull_fields, with};
use crate::support::{Broker, wait_for};

const QUICK: &str = "--check-after 20ms --check-interval 20ms --check-max 3";
const CHECK: i32 = 39;

#[test]
fn the_defining_example_in_both_header_forms() {
    for binary in [false, true] {
        let broker = Broker::start(QUICK);
        let mut client = broker.client();
        client.binary = binary;
        for number in 0..10 {
            let (tag, key) = (format!("Tag{}", number % 5), format!("KEY{number}"));
            let half = client.half("orders", &number.to_string(), &[("TAGS", &tag), ("KEYS", &key)]);
            assert_eq!((half.binary, client.end(&half, UNKNOWN)), (binary, 0));
        }
        let (mut unknowns, mut decided) = ([0; 10], HashSet::new());
        while decided.len() < 6 || [0, 3, 6, 9].iter().any(|&number| unknowns[number] < 3) {
            let check = client.request(CHECK);
            let record = check.records().remove(0);
            let number: usize = record.text().parse().unwrap();
            assert_eq!((check.binary, &*record.topic, &*record.properties["PGROUP"]), (binary, "orders", GROUP));
            assert_eq!((record.system_flag, &check.fields["msgId"]), (4, &record.properties["UNIQ_KEY"]));
            assert_eq!(client.end(&check, [UNKNOWN, COMMIT, ROLLBACK][number % 3]), 0);
            match number % 3 {
                0 => unknowns[number] += 1,
                _ => drop(decided.insert(number)),
            }
        }
        assert_eq!(client.bodies("orders"), ["1", "4", "7"]);
        for record in client.read_all("orders") {
            let number: usize = record.text().parse().unwrap();
            assert_eq!(record.properties["TAGS"], format!("Tag{}", number % 5));
            assert_eq!((&record.properties["KEYS"], record.system_flag), (&format!("KEY{number}"), 8));
        }
        for number in [0, 3, 6, 9] {
            assert!(broker.logged(&format!("message_id=\"{number}\""))[0].contains("parked a half message"));
        }
        assert_eq!(broker.logged("parked").len(), 4);
    }
}

#[test]
fn a_decision_works_twice_from_any_connection_and_after_a_restart_and_a_contrary_one_is_a_conflict() {
    let mut broker = Broker::start("");
    let [committed, rolled_back, later] = ["a", "b", "c"].map(|body| broker.client().half("orders", body, &[]));
    for flags in ["--cores 1", "--cores 4"] {
        let mut client = broker.client();
        assert_eq!([client.end(&committed, COMMIT), client.end(&rolled_back, ROLLBACK)], [0, 0]);
        assert_eq!([client.end(&committed, ROLLBACK), client.end(&rolled_back, COMMIT)], [604, 604]);
        assert_eq!(client.bodies("orders"), ["a"]);
        broker.logged("conflict");
        broker.restart(flags);
    }
    assert_eq!(broker.client().end(&later, COMMIT), 0);
    assert_eq!(broker.client().bodies("orders"), ["a", "c"]);
}

#[test]
fn a_retried_send_is_delivered_once_and_a_reused_id_with_new_content_is_not_lost() {
    let broker = Broker::start("");
    let send = |queue: i32, properties: &[_], body: &[u8]| {
        broker.client().ok(310, &with(half_fields("orders", "same id", properties), fields![e = queue]), body)
    };
    let (order, key) = (("order", "1"), ("KEYS", "key"));
    let retries: [&[_]; 4] = [&[order, key], &[key, order], &[order, key, ("traceparent", "2")], &[order, key]];
    let twins = [0, 1, 2, 3].map(|queue| send(queue, retries[queue as usize], b"body"));
    let others = [send(0, &[order, key], b"new body"), send(0, &[("order", "2"), key], b"body")];
    let mut client = broker.client();
    assert_eq!(client.end(&twins[0], ROLLBACK), 0);
    twins[1..].iter().chain(&others).for_each(|half| assert_eq!(client.end(half, COMMIT), 0));
    assert_eq!(client.bodies("orders"), ["body", "body", "new body"]);
}

#[test]
fn an_attempt_that_comes_after_its_retry_was_committed_is_not_delivered_again() {
    let mut broker = Broker::start("");
    let send = |broker: &Broker, id: &str, born_at: i64| {
        broker.client().ok(310, &with(half_fields("orders", id, &[]), fields![g = born_at]), id.as_bytes())
    };
    for id in ["given up", "sent again", "clock set back"] {
        assert_eq!(broker.client().end(&send(&broker, id, 5000), COMMIT), 0);
    }
    broker.restart("");
    send(&broker, "given up", 2000);
    send(&broker, "sent again", 5001);
    assert_eq!(broker.client().end(&send(&broker, "clock set back", 2000), COMMIT), 0);
    broker.restart(QUICK);
    let mut checker = broker.client();
    checker.offer_checks();
    for check in [(); 2].map(|()| checker.request(CHECK)) {
        assert_eq!(checker.end(&check, COMMIT), 0);
    }
    for _ in 0..2 {
        let mut bodies = broker.client().bodies("orders");
        bodies.sort();
        assert_eq!(bodies, ["clock set back", "clock set back", "given up", "sent again", "sent again"]);
        broker.restart("");
    }
}

#[test]
fn a_producer_that_returns_after_a_restart_is_checked_with_the_whole_message() {
    let mut broker = Broker::start("");
    let fields = with(half_fields("orders", "id", &[("mine", "é\"\n")]), fields![h = -7, g = i64::MAX]);
    let half = broker.client().ok(310, &fields, b"body");
    broker.restart(QUICK);
    let mut client = broker.client();
    client.offer_checks();
    let check = client.request(CHECK);
    let record = check.records().remove(0);
    assert_eq!((record.text(), record.flag, record.born_at), ("body", -7, i64::MAX));
    assert_eq!((u64::from(record.queue), &*record.properties["mine"]), (half.number("queueId"), "é\"\n"));
    assert_eq!(record.properties["TRANSACTION_CHECK_TIMES"], "1");
    assert_eq!((client.end(&check, ROLLBACK), client.bodies("orders").len()), (0, 0));
    assert_eq!((client.end(&half, COMMIT), client.bodies("orders").len()), (0, 1));
}

#[test]
fn an_order_key_gives_one_queue_in_commit_order() {
    for property in ["HALFPIPE_ORDER_KEY", "SHARDING_KEY"] {
        let broker = Broker::start("");
        let mut client = broker.client();
        let halves: Vec<_> =
            (0..20).map(|n| client.half("orders", &n.to_string(), &[(property, "customer 7")])).collect();
        halves.iter().rev().for_each(|half| assert_eq!(client.end(half, COMMIT), 0));
        client.send("orders", 3, &[("HALFPIPE_ORDER_KEY", "customer 7")], "-1");
        let records = client.read_all("orders");
        assert!(records.iter().all(|record| record.queue == records[0].queue));
        assert!(records.iter().map(|record| record.text().parse::<i32>().unwrap()).eq((-1..20).rev()));
    }
}

#[test]
fn no_delay_ends_early() {
    let broker = Broker::start("--check-after 1ms");
    let (mut client, began) = (broker.client(), Instant::now());
    let half = client.half("delayed", "half", &[("HALFPIPE_DELAY_MS", "1000")]);
    client.end(&half, COMMIT);
    let soon = (std::time::UNIX_EPOCH.elapsed().unwrap().as_millis() + 1001).to_string();
    for property in [("DELAY", "1"), ("TIMER_DELAY_SEC", "1"), ("TIMER_DELAY_MS", "1000"), ("TIMER_DELIVER_MS", &soon)]
    {
        client.send("delayed", half.number("queueId") as i32, &[property], property.0);
    }
    client.ok(11, &pull_fields("delayed", half.number("queueId"), 0, 50_000), &[]);
    assert!(began.elapsed() >= Duration::from_secs(1));
    wait_for("all five", || (client.bodies("delayed").len() == 5).then_some(()));

    let (mut client, began) = (broker.client(), Instant::now());
    client.half("immune", "half", &[("CHECK_IMMUNITY_TIME_IN_SECONDS", "1")]);
    client.request(CHECK);
    assert!(began.elapsed() >= Duration::from_secs(1));
}

#[test]
fn thousands_of_unknown_messages_on_disk_resolve_once_within_the_window() {
    const COUNT: usize = 5000;
    let mut broker = Broker::start("--check-after 1h");
    let mut client = broker.client();
    let sent: Vec<_> =
        (0..COUNT).map(|n| client.post(310, &half_fields("orders", &n.to_string(), &[]), &n.to_be_bytes())).collect();
    sent.into_iter().for_each(|opaque| assert_eq!(client.reply(opaque).code, 0));
    broker.restart("--check-after 0s --check-interval 1h");
    let mut client = broker.client();
    client.offer_checks();
    let mut queue: Vec<_> = (0..999).map(|_| client.request(CHECK)).collect();
    // Each shard answers these pulls after whatever checks it had room for.
    client.read_all("orders");
    assert_eq!(client.unclaimed(), 0);
    for _ in 999..COUNT {
        queue.drain(..).for_each(|check| drop(client.try_post(37, 2, &check.end(COMMIT), &[])));
        queue.push(client.request(CHECK));
    }
    client.end(&queue[0], COMMIT);
    let records = wait_for("all of them", || Some(client.read_all("orders")).filter(|records| records.len() >= COUNT));
    let bodies: HashSet<_> = records.iter().map(|record| &record.body).collect();
    assert_eq!((records.len(), bodies.len(), client.unclaimed()), (COUNT, COUNT, 0));
}
