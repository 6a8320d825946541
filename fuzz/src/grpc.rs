//! A gRPC client's side: calls that are mostly valid, in HTTP/2's frames, and a strict reading of what comes back.

use std::collections::BTreeMap;

use bytes::{Buf, BufMut};
use halfpipe::protocol::grpc::types::*;
use prost::Message as Wire;

use crate::draw::Draw;

const DATA: u8 = 0;
const HEADERS: u8 = 1;
const RESET: u8 = 3;
const SETTINGS: u8 = 4;
const GO_AWAY: u8 = 7;
const WINDOW_UPDATE: u8 = 8;
const END_STREAM: u8 = 1;
const END_HEADERS: u8 = 4;
const FRAME_BYTES: usize = 16_384;
const WINDOW: u32 = 1 << 30;

const METHODS: &[&str] = &[
    "SendMessage",
    "ReceiveMessage",
    "AckMessage",
    "SendMessage",
    "ReceiveMessage",
    "ChangeInvisibleDuration",
    "EndTransaction",
    "Telemetry",
    "ForwardMessageToDeadLetterQueue",
    "QueryRoute",
    "QueryAssignment",
    "Heartbeat",
    "NotifyClientTermination",
    "PullMessage",
];

/// No fuzzer can guess a nonce, so calls name what answers have named.
#[derive(Default)]
pub struct Known {
    receipts: Vec<String>,
    transactions: Vec<String>,
}

/// One connection.
#[derive(Default)]
pub struct Caller {
    /// By stream: the method, and what has come of its next message.
    open: BTreeMap<u32, (&'static str, Vec<u8>)>,
    streams: u32,
}

pub fn preface() -> Vec<u8> {
    let initial_window = [&[0, 4][..], &WINDOW.to_be_bytes()].concat();
    let frames = [frame(SETTINGS, 0, 0, &initial_window), frame(WINDOW_UPDATE, 0, 0, &WINDOW.to_be_bytes())];
    [b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n", &frames.concat()[..]].concat()
}

pub fn frame(kind: u8, flags: u8, stream: u32, payload: &[u8]) -> Vec<u8> {
    [&(payload.len() as u32).to_be_bytes()[1..], &[kind, flags], &stream.to_be_bytes(), payload].concat()
}

impl Caller {
    pub fn call(&mut self, draw: &mut Draw<'_>, known: &Known) -> Vec<u8> {
        let method = draw.pick(METHODS);
        let mut out = self.begin(draw, method);
        let mut message = request(draw, method, known);
        draw.mangle(&mut message);
        out.extend(self.send(&prefixed(&message), method != "Telemetry" || draw.rarely()));
        out
    }

    /// A call of any method with these bytes as its body, or as its one message.
    pub fn raw_call(&mut self, draw: &mut Draw<'_>) -> Vec<u8> {
        let method = draw.pick(METHODS);
        let head = self.begin(draw, method);
        let body = if draw.rarely() { draw.0.to_vec() } else { prefixed(draw.0) };
        [head, self.send(&body, true)].concat()
    }

    /// Of a call that has not ended, if there is one.
    pub fn reset(&mut self, draw: &mut Draw<'_>) -> Vec<u8> {
        let stream = self.open.keys().nth(draw.below(self.open.len().max(1))).copied();
        stream.into_iter().for_each(|stream| drop(self.open.remove(&stream)));
        stream.map_or(Vec::new(), |stream| frame(RESET, 0, stream, &8_u32.to_be_bytes()))
    }

    /// Whether only the streams that last as long as their client are left.
    pub fn is_answered(&self) -> bool {
        self.open.values().all(|(method, _)| *method == "Telemetry")
    }

    fn begin(&mut self, draw: &mut Draw<'_>, method: &'static str) -> Vec<u8> {
        let path = format!("/apache.rocketmq.v2.MessagingService/{method}");
        let id = if draw.rarely() { "" } else { draw.pick(&["one", "one", "two"]) };
        let timeout = draw.pick(&["30S", "3S", "0n", "4294967295H", "S", "5x"]);
        let named = [(":method", "POST"), (":scheme", "http"), (":authority", "localhost"), (":path", &path)];
        let mut block = Vec::new();
        for (name, value) in named.into_iter().chain([("x-mq-client-id", id), ("grpc-timeout", timeout)]) {
            // As literals, which need no table.
            block.extend([&[0, name.len() as u8], name.as_bytes(), &[value.len() as u8], value.as_bytes()].concat());
        }
        self.streams += 1;
        self.open.insert(self.last_stream(), (method, Vec::new()));
        frame(HEADERS, END_HEADERS, self.last_stream(), &block)
    }

    fn send(&self, body: &[u8], ends: bool) -> Vec<u8> {
        let pieces = body.chunks(FRAME_BYTES).map(|piece| frame(DATA, 0, self.last_stream(), piece));
        pieces.chain(ends.then(|| frame(DATA, END_STREAM, self.last_stream(), &[]))).flatten().collect()
    }

    fn last_stream(&self) -> u32 {
        2 * self.streams - 1
    }

    /// Panics unless the broker wrote whole frames, and messages that the SDKs can take.
    pub fn read(&mut self, mut bytes: &[u8], known: &mut Known) {
        while !bytes.is_empty() {
            let (len, kind, flags, stream) = (bytes.get_uint(3), bytes.get_u8(), bytes.get_u8(), bytes.get_u32());
            let payload = bytes.split_off(..len as usize).unwrap();
            if let (DATA, Some((method, unread))) = (kind, self.open.get_mut(&stream)) {
                unread.extend(payload);
                while let Some(end) = unread.get(1..5).map(|mut len| 5 + len.get_u32() as usize)
                    && end <= unread.len()
                {
                    known.learn(method, &unread.drain(..end).as_slice()[5..]);
                }
            }
            match kind {
                HEADERS if flags & END_STREAM != 0 => {
                    assert!(self.open.remove(&stream).is_none_or(|(_, unread)| unread.is_empty()));
                }
                RESET => drop(self.open.remove(&stream)),
                GO_AWAY => self.open.clear(),
                _ => {}
            }
        }
    }
}

impl Known {
    fn learn(&mut self, method: &str, bytes: &[u8]) {
        let system = |message: Message| message.topic.and(message.system).filter(|it| it.digest.is_some()).unwrap();
        match method {
            "ReceiveMessage" => {
                let message = ReceiveResponse::decode(bytes).unwrap().message;
                return self.receipts.extend(message.map(|message| system(message).receipt.unwrap()));
            }
            "SendMessage" => {
                let ids = SendResponse::decode(bytes).unwrap().results.into_iter().map(|it| it.transaction_id);
                self.transactions.extend(ids.filter(|id| !id.is_empty()));
            }
            "Telemetry" => {
                if let Some(check) = Telemetry::decode(bytes).unwrap().check {
                    system(check.message.unwrap());
                    self.transactions.push(check.transaction_id);
                }
            }
            _ => {}
        }
        assert!(Outcome::decode(bytes).unwrap().status.unwrap().code >= 20000);
    }
}

fn prefixed(message: &[u8]) -> Vec<u8> {
    let mut out = vec![0];
    out.put_u32(message.len() as u32);
    out.extend(message);
    out
}

fn request(draw: &mut Draw<'_>, method: &str, known: &Known) -> Vec<u8> {
    let (topic, group) = (resource(draw.topic()), resource(draw.group()));
    match method {
        "SendMessage" => {
            SendRequest { messages: draw.few(|draw| message(draw, &topic).encode_to_vec().into()) }.encode_to_vec()
        }
        "ReceiveMessage" => ReceiveRequest {
            group,
            queue: Some(AnyQueue { topic }),
            filter: draw.maybe(filter),
            batch_size: (draw.number() as i32).wrapping_add(1),
            invisible_for: Some(span(draw)),
            auto_renew: draw.flag(),
            wait: draw.maybe(span),
            attempt_id: draw.maybe(Draw::label).unwrap_or_default(),
        }
        .encode_to_vec(),
        "AckMessage" => {
            let entries = draw.few(|draw| AckEntry { receipt: recent(draw, &known.receipts), ..AckEntry::default() });
            AckRequest { group, entries }.encode_to_vec()
        }
        "ChangeInvisibleDuration" => {
            ChangeRequest { group, receipt: recent(draw, &known.receipts), invisible_for: draw.maybe(span) }
                .encode_to_vec()
        }
        "ForwardMessageToDeadLetterQueue" => {
            ForwardRequest { group, receipt: recent(draw, &known.receipts) }.encode_to_vec()
        }
        "EndTransaction" => {
            let transaction_id = recent(draw, &known.transactions);
            EndRequest { topic, transaction_id, resolution: draw.number() as i32, source: draw.number() as i32 }
                .encode_to_vec()
        }
        "Telemetry" => {
            let entries = draw.few(|draw| SubscriptionEntry { topic: topic.clone(), filter: draw.maybe(filter) });
            let settings = Settings {
                publishing: draw.maybe(|_| Publishing { topics: Vec::from_iter(topic), ..Publishing::default() }),
                subscription: Some(Subscription { group, entries, ..Subscription::default() }),
                ..Settings::default()
            };
            Telemetry { settings: Some(settings), ..Telemetry::default() }.encode_to_vec()
        }
        "QueryRoute" => RouteRequest { topic, endpoints: draw.maybe(endpoints) }.encode_to_vec(),
        "QueryAssignment" => AssignmentRequest { topic, group, endpoints: draw.maybe(endpoints) }.encode_to_vec(),
        _ => Vec::new(),
    }
}

fn message(draw: &mut Draw<'_>, topic: &Option<Resource>) -> Message {
    let property = |draw: &mut Draw<'_>| Property {
        name: draw.text(&["a", "b", "HALFPIPE_DELAY_MS", "HALFPIPE_ORDER_KEY"]),
        value: draw.text(&["1", "a", "7000"]),
    };
    let system = SystemProperties {
        message_type: draw.pick(&[1, 1, 4, 4, 2, 3, 0, 5, -1]),
        message_id: draw.label(),
        tag: draw.maybe(Draw::label),
        keys: draw.few(Draw::label),
        message_group: draw.maybe(Draw::label),
        born_at: draw.maybe(time),
        deliver_at: draw.rarely().then(|| time(draw)),
        check_after: draw.maybe(span),
        ..SystemProperties::default()
    };
    let body = draw.maybe(Draw::bytes).unwrap_or(b"body").to_vec().into();
    Message { topic: topic.clone(), properties: draw.few(property), system: Some(system), body }
}

fn filter(draw: &mut Draw<'_>) -> FilterExpression {
    match draw.flag() {
        true => FilterExpression { kind: 2, expression: draw.condition() },
        false => FilterExpression { kind: draw.number() as i32, expression: draw.label() },
    }
}

fn endpoints(draw: &mut Draw<'_>) -> Endpoints {
    Endpoints { scheme: 1, addresses: draw.few(|draw| Address { host: draw.label(), port: draw.number() as i32 }) }
}

fn span(draw: &mut Draw<'_>) -> prost_types::Duration {
    prost_types::Duration { seconds: draw.number().cast_signed().wrapping_add(1), nanos: draw.number() as i32 }
}

fn time(draw: &mut Draw<'_>) -> prost_types::Timestamp {
    prost_types::Timestamp { seconds: draw.number().cast_signed(), nanos: draw.number() as i32 }
}

fn resource(name: String) -> Option<Resource> {
    Some(Resource { name, ..Resource::default() })
}

fn recent(draw: &mut Draw<'_>, known: &[String]) -> String {
    let chosen = known.iter().rev().nth(draw.below(known.len().max(1)));
    let mut text = chosen.cloned().unwrap_or_default().into_bytes();
    draw.mangle(&mut text);
    String::from_utf8_lossy(&text).into_owned()
}
