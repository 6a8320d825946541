use std::io::Write;
use std::time::Duration;

use crate::fields;
use crate::sends::batch;
use crate::support::Broker;
use crate::support::remoting::{COMMIT, frame, half_fields, pull_fields, send_fields, with};

#[test]
fn a_malformed_frame_closes_that_connection_with_one_line_that_says_why() {
    let broker = Broker::start("");
    let mut bystander = broker.client();
    let deep = format!("{{\"code\":10,\"extFields\":{{\"b\":{}}}}}", "[".repeat(100_000));
    let cases: [(&[u8], &str); 11] = [
        (&[0x7F, 0xFF, 0xFF, 0xFF], "a frame of 2147483647 bytes"),
        (&[0xFF; 4], "a frame of -1 bytes"),
        (&[0; 4], "a frame of 0 bytes"),
        (b"GET / HTTP/1.1\r\n", "another protocol"),
        (&frame(7, b"{}", b""), "header form 7"),
        (&[0, 0, 0, 9, 0, 0, 0, 6], "a header of 6 bytes"),
        (&frame(0, b"{\"code\":\"\\u001b[2J\\n\"}", b""), "JSON header is malformed"),
        (&frame(0, b"{}", b""), "missing field `code`"),
        (&frame(0, b"{\"code\":10,\"remark\":\"\xFF\"}", b""), "invalid utf-8"),
        (&frame(0, deep.as_bytes(), b""), "expected text"),
        (
            &frame(1, &[0, 10, 0, 0, 0, 0, 0, 0, 1, 0, 0, 0, 0, 0x7F, 0xFF, 0xFF, 0xFF], b""),
            "binary header is cut short",
        ),
    ];
    for (bytes, cause) in cases {
        let mut client = broker.client();
        let peer = format!("peer={}", client.writer.get_ref().local_addr().unwrap());
        client.writer.write_all(bytes).unwrap();
        assert_ne!(client.read().unwrap_err().kind(), std::io::ErrorKind::WouldBlock, "{cause}");
        let lines = broker.logged(&peer);
        assert!(lines.len() == 1 && lines[0].contains(cause) && !lines[0].contains(char::is_control), "{lines:?}");
        bystander.send("t", 0, &[], "still here");
    }
}

#[test]
fn a_bad_request_gets_its_error_and_one_log_line_and_changes_nothing() {
    let broker = Broker::start("");
    let mut client = broker.client();
    let half = client.half("t", "pending", &[]);
    let send = |changes| with(send_fields("new", 0, &[]), changes);
    let end = |changes| with(half.end(COMMIT), changes);
    let (none, too_large, too_long) = (Vec::new(), vec![0; (4 << 20) + 1], "x".repeat(32_768));
    let keyed = |key| [("HALFPIPE_ORDER_KEY", key)];
    let cases = [
        (310, send(vec![]), too_large, 13, "4194305 bytes of body are over the limit of 4194304"),
        (310, send(fields![i = too_long]), none.clone(), 13, "32768 bytes of properties"),
        (310, send(fields![b = "../a\n\x1b"]), none.clone(), 29, r#""../a\n\u{1b}" is not a legal topic name"#),
        (310, send(fields![b = "t".repeat(128)]), none.clone(), 29, "use 1 to 127 letters"),
        (310, send(fields![a = "a b"]), none.clone(), 29, "not a legal group name"),
        (310, send(fields![b = "TBW102"]), none.clone(), 13, "reserved"),
        (310, send(fields![b = ""]), none.clone(), 29, "field topic is missing"),
        (310, send(fields![e = "one"]), none.clone(), 29, r#"field queueId cannot be "one""#),
        (310, send(fields![b = "t", e = 4]), none.clone(), 29, "no partition 4"),
        (310, send(fields![f = 0x701]), none.clone(), 13, "compression type 7"),
        (
            310,
            half_fields("new", "id", &[("HALFPIPE_DELAY_MS", "5s")]),
            none.clone(),
            13,
            r#"HALFPIPE_DELAY_MS is "5s""#,
        ),
        (310, half_fields("new", "id", &[("HALFPIPE_DELAY_MS", "99999999999")]), none.clone(), 13, "a delay of"),
        (320, send(vec![]), vec![0x7F; 30], 13, "message 1 of the batch is malformed"),
        (320, send(vec![]), batch(&vec![("", &[][..]); 10_001]), 13, "1 to 10000 messages"),
        (320, send(vec![]), batch(&[("a", &[]), ("b", &[("DELAY", "1")])]), 13, "a batch cannot be transactional"),
        (320, half_fields("new", "id", &[]), batch(&[("a", &[])]), 13, "a batch cannot be transactional"),
        (
            320,
            send(fields![b = "t"]),
            batch(&[("", &keyed("a")), ("", &keyed("b")), ("", &keyed("d"))]),
            13,
            "order keys",
        ),
        (37, end(fields![tranStateTableOffset = 1]), none.clone(), 1, "no transaction"),
        (37, end(fields![commitLogOffset = 0]), none.clone(), 1, "no transaction"),
        (37, end(fields![commitLogOffset = i64::MAX]), none.clone(), 1, "no transaction"),
        (37, end(fields![producerGroup = "other"]), none.clone(), 1, "no transaction"),
        (37, end(fields![commitOrRollback = 4]), none.clone(), 29, "commitOrRollback cannot be 4"),
        (36, fields![offset = -1, group = "g"], none.clone(), 1, "no message has this id"),
        (36, fields![offset = 5, group = "g"], none.clone(), 1, "no message has this id"),
        (
            15,
            fields![consumerGroup = "g", topic = "t", queueId = 0, commitOffset = -1],
            none.clone(),
            29,
            "commitOffset",
        ),
        (34, vec![], b"{\"clientID\":".to_vec(), 29, "malformed body"),
        (200_050, vec![], none, 3, "request code 200050 is not supported"),
    ];
    for (code, fields, body, result, cause) in cases {
        let mut client = broker.client();
        let refused = client.call(code, &fields, &body);
        assert!(
            refused.code == result && refused.remark.contains(cause),
            "{cause}: {} {}",
            refused.code,
            refused.remark
        );
        let lines = broker.logged(&format!("peer={} ", client.writer.get_ref().local_addr().unwrap()));
        assert!(lines.len() == 1 && lines[0].contains(cause), "{lines:?}");
        assert_eq!(client.call(105, &fields![topic = "new"], &[]).code, 17, "{cause}");
    }
    assert_eq!((client.bodies("t").len(), client.end(&half, COMMIT), client.bodies("t").len()), (0, 0, 1));
}

#[test]
fn nothing_is_allocated_on_a_lengths_say_so() {
    let broker = Broker::start("");
    (0..4).for_each(|_| drop(broker.client().send("t", 0, &[], "warm")));
    let before = broker.memory_bytes("VmData");
    let mut liars: Vec<_> = (0..100).map(|_| broker.client()).collect();
    for liar in &mut liars {
        liar.writer.get_mut().write_all(&[1, 0, 0, 0, 0, 0, 0, 2, b'{']).unwrap();
    }
    (0..4).for_each(|_| drop(broker.client().send("t", 0, &[], "after")));
    // They announced 1,600 MiB.
    assert!(broker.memory_bytes("VmData") < before + (64 << 20));
}

#[test]
fn a_client_that_stops_reading_costs_bounded_memory_and_loses_nothing() {
    let broker = Broker::start("--cache-size 1");
    let mut client = broker.client();
    (0..4).for_each(|queue| drop(client.ok(310, &send_fields("t", queue, &[]), &vec![7; 1 << 20])));
    let before = broker.memory_bytes("VmRSS");
    let pulls: Vec<_> = (0..400).map(|number| client.post(11, &pull_fields("t", number % 4, 0, 0), &[])).collect();
    client.writer.flush().unwrap();
    std::thread::sleep(Duration::from_millis(500));
    assert_eq!(broker.client().read_all("t").len(), 4, "no other client notices");
    let lengths: Vec<_> = pulls.iter().map(|_| client.read().unwrap().body.len() >> 20).collect();
    assert_eq!(lengths, [1; 400]);
    // It asked for 400 MiB.
    assert!(broker.memory_bytes("VmHWM") < before + (100 << 20));
}

#[test]
fn many_small_requests_for_large_work_cost_bounded_memory_and_descriptors() {
    let mut broker = Broker::start("--cache-size 1");
    let mut client = broker.client();
    client.ok(310, &send_fields("large", 0, &[]), &vec![7; 4 << 20]);
    for _ in 0..32 {
        client.send("sparse", 0, &[], "tiny");
        client.ok(310, &send_fields("sparse", 3, &[]), &[0; 24 << 10]);
    }
    let handle = client.read_all("large")[0].physical_offset;
    broker.restart("--cache-size 1");
    let (mut client, before) = (broker.client(), broker.memory_bytes("VmRSS"));
    let tags: Vec<_> = (0..1024).map(|tag| tag.to_string()).collect();
    let held = with(pull_fields("sparse", 1, 0, 50_000), fields![subscription = tags.join("||")]);
    (0..4000).for_each(|_| _ = client.post(11, &held, &[]));
    (0..500).for_each(|_| _ = client.post(11, &pull_fields("sparse", 0, 0, 0), &[]));
    (0..50).for_each(|_| _ = client.post(36, &fields![offset = handle, group = "g", delayLevel = 18], &[]));
    for _ in 0..550 {
        assert_eq!(client.read().unwrap().code, 0);
        assert!(std::fs::read_dir(broker.proc("fd")).unwrap().count() < 150);
    }
    // Each of the three would take some 200 MiB if all its requests were served at once. The peak varies by 30 MiB.
    assert!(broker.memory_bytes("VmHWM") < before + (170 << 20));
}
