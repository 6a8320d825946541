//! The native protocol, frame by frame, as a client in another language would speak it.

use std::io::{Read, Write};
use std::net::TcpStream;

use flatbuffers::WIPOffset;
use halfpipe::wire::{self, Builder, ErrorCode, Header, Kind, Root};

use crate::support::{Broker, PATIENCE};

fn frame<T: Root<'static>>(id: u64, table: impl FnOnce(&mut Builder) -> WIPOffset<T>) -> Vec<u8> {
    let mut bytes = Vec::new();
    wire::write(&mut Builder::new(), &mut bytes, id, table);
    bytes
}

fn hello(version: u32) -> Vec<u8> {
    frame(0, |builder| wire::Hello::create(builder, &wire::HelloArgs { version, producer: 7 }))
}

fn ping() -> Vec<u8> {
    frame(u64::MAX, |builder| wire::Ping::create(builder, &wire::PingArgs {}))
}

/// The same message `copies` times over, in the room of one.
fn send(id: u64, half: bool, body: &[u8], copies: usize) -> Vec<u8> {
    frame(id, |builder| {
        let (topic, body) = (Some(builder.create_string("t")), Some(builder.create_vector(body)));
        let message = wire::Message::create(
            builder,
            &wire::MessageArgs { topic, body, partition: Some(0), ..Default::default() },
        );
        let (messages, group) = (Some(builder.create_vector(&vec![message; copies])), Some(builder.create_string("g")));
        wire::Send::create(builder, &wire::SendArgs { floor: 1, group, half, messages, ..Default::default() })
    })
}

struct Raw(TcpStream);

impl Raw {
    fn open(broker: &Broker, bytes: &[u8]) -> Self {
        let mut raw = Self(TcpStream::connect(broker.native).unwrap());
        raw.0.set_read_timeout(Some(PATIENCE)).unwrap();
        raw.0.write_all(bytes).unwrap();
        raw
    }

    fn greeted(broker: &Broker, bytes: &[u8]) -> Self {
        let mut raw = Self::open(broker, &[&hello(1), bytes].concat());
        assert_eq!(raw.read().unwrap().0.kind(), Kind::Welcome);
        raw
    }

    fn read(&mut self) -> Option<(Header, Vec<u8>)> {
        let mut header = Header::default();
        self.0.read_exact(&mut header.0).ok()?;
        let mut bytes = vec![0; header.length() as usize];
        self.0.read_exact(&mut bytes).ok().map(|()| (header, bytes))
    }

    fn failure(&mut self) -> (ErrorCode, String) {
        let (header, bytes) = self.read().unwrap();
        let failure: wire::Failure<'_> = wire::read(header.kind(), &bytes).unwrap();
        (failure.code(), failure.message().to_owned())
    }
}

#[test]
fn another_version_is_told_both_and_another_protocol_or_a_malformed_frame_is_told_why() {
    let broker = Broker::start("");
    let (code, message) = Raw::open(&broker, &hello(9)).failure();
    assert!(
        code == ErrorCode::WrongVersion && message.contains("version 9") && message.contains("version 1"),
        "{message}"
    );
    let mut cut = send(1, false, b"body", 1);
    cut[16] = 0xF0;
    let cases = [
        (Raw::open(&broker, b"GET / HTTP/1.1\r\nHost: here\r\n\r\n"), "another protocol"),
        (Raw::open(&broker, &ping()), "a Ping frame came where a Hello belongs"),
        (Raw::greeted(&broker, &Header::new(u32::MAX, Kind::Send, 1).0), "over the limit of 16777216"),
        (Raw::greeted(&broker, &cut), "a Send frame is malformed"),
        (Raw::greeted(&broker, &send(1, true, &[0; 100_000], 10_000)), "size too large"),
    ];
    for (mut raw, cause) in cases {
        let (_, message) = raw.failure();
        assert!(message.contains(cause) && raw.read().is_none(), "{cause}: {message}");
        assert_eq!(broker.logged(&format!("peer={}", raw.0.local_addr().unwrap())).len(), 1);
    }
    let mut raw = Raw::greeted(&broker, &[&Header::new(0, Kind(999), 1).0[..], &ping()].concat());
    assert_eq!((raw.failure().0, raw.read().unwrap().0.kind()), (ErrorCode::Unsupported, Kind::Done));
}

#[test]
fn a_send_that_is_repeated_on_a_new_connection_after_a_kill_gets_its_first_answer() {
    let mut broker = Broker::start("");
    let sends = [send(1, false, b"plain", 1), send(2, true, b"half", 2)].concat();
    let mut answers = Vec::new();
    for _ in 0..2 {
        let mut raw = Raw::greeted(&broker, &sends);
        answers.push([raw.read().unwrap(), raw.read().unwrap()]);
        broker.restart("");
    }
    assert_eq!((answers[0] == answers[1], answers[0][1].0.kind()), (true, Kind::Prepared));
    assert_eq!(broker.client().bodies("t"), ["plain"]);
}

#[test]
fn deliveries_stop_at_the_credit_and_go_on_with_more() {
    let broker = Broker::start("");
    (0..10).for_each(|_| drop(broker.client().send("t", 0, &[], &"x".repeat(1000))));
    let subscribe = frame(1, |builder| {
        let topic = Some(builder.create_string("t"));
        wire::Subscribe::create(
            builder,
            &wire::SubscribeArgs { subscription: 77, topic, credit: 1, ..Default::default() },
        )
    });
    let mut raw = Raw::greeted(&broker, &subscribe);
    let mut delivered_before_a_pause = |request: &[u8]| {
        raw.0.write_all(request).unwrap();
        std::thread::sleep(std::time::Duration::from_millis(200));
        let (header, bytes) = std::iter::from_fn(|| raw.read()).find(|(header, _)| header.id() == 77).unwrap();
        raw.0.write_all(&ping()).unwrap();
        assert!(
            std::iter::from_fn(|| raw.read())
                .take_while(|(header, _)| header.id() != u64::MAX)
                .all(|(header, _)| header.id() != 77)
        );
        wire::read::<wire::Delivery<'_>>(header.kind(), &bytes).unwrap().next_offset()
    };
    assert_eq!(delivered_before_a_pause(&[]), 1);
    let credit = frame(2, |builder| {
        wire::Credit::create(builder, &wire::CreditArgs { subscription: 77, bytes: 1 << 20, cancel: false })
    });
    assert_eq!(delivered_before_a_pause(&credit), 10);
}

#[test]
fn no_mangled_request_of_any_kind_ends_the_broker() {
    let broker = Broker::start("");
    let mut random = fastrand::Rng::with_seed(3);
    let claim = frame(1, |builder| {
        let (name, partitions) = (Some(builder.create_string("t")), Some(builder.create_vector(&[0_u32, 3])));
        wire::Claim::create(builder, &wire::ClaimArgs { group: name, topic: name, partitions })
    });
    let decide = frame(1, |builder| {
        wire::Decide::create(
            builder,
            &wire::DecideArgs {
                txn: Some(&wire::TxnId::new(1 << 62, 0)),
                by: wire::Decider::Operator,
                ..Default::default()
            },
        )
    });
    let samples = [send(1, true, b"body", 2), send(2, false, b"", 1), claim, decide, ping()];
    for _ in 0..2500 {
        let mut bytes = random.choice(&samples).unwrap().clone();
        if random.bool() {
            bytes[4] = random.choice(Kind::ENUM_VALUES).unwrap().0 as u8;
        }
        for _ in 0..random.u8(..3) {
            let at = random.usize(8..bytes.len());
            bytes[at] = random.choice([0, 1, 2, 4, 8, 12, 0x7F, 0xFF]).unwrap();
        }
        assert!(Raw::greeted(&broker, &bytes).read().is_some(), "{bytes:?}");
    }
    assert_eq!(Raw::greeted(&broker, &ping()).read().unwrap().0.kind(), Kind::Done);
}

#[test]
fn small_requests_with_large_answers_that_nobody_reads_cost_bounded_memory() {
    let broker = Broker::start("--cores 1 --shards 1");
    let mut raw = Raw::greeted(&broker, &send(1, true, &vec![7; 4 << 20], 1));
    let (header, bytes) = raw.read().unwrap();
    let txn = *wire::read::<wire::Prepared<'_>>(header.kind(), &bytes).unwrap().txn();
    let before = broker.memory_bytes("VmRSS");
    let get = frame(2, |builder| wire::GetTransaction::create(builder, &wire::GetTransactionArgs { txn: Some(&txn) }));
    raw.0.write_all(&get.repeat(60)).unwrap();
    (0..60).for_each(|_| assert!(raw.read().unwrap().1.len() > 4 << 20));
    assert!(broker.memory_bytes("VmHWM") < before + (100 << 20));
}
