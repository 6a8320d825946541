//! A RocketMQ client's side: requests that are mostly valid, and a strict reading of what comes back.

use std::collections::BTreeMap;

use bytes::{Buf, BufMut};
use halfpipe::model::TxnId;
use serde_json::{Value, json};

use crate::draw::Draw;

type Fields = BTreeMap<String, String>;

const CODES: &[i16] = &[310, 10, 320, 37, 11, 361, 14, 15, 29, 30, 31, 34, 35, 36, 38, 46, 105, 0];
/// Those of `mqadmin`, look-ups and locks.
const ADMIN_CODES: &[i16] =
    &[12, 17, 28, 32, 33, 41, 42, 100, 101, 102, 106, 200, 202, 203, 204, 206, 207, 208, 215, 216, 222, 300, 323, 351];
const NUMBER_FIELDS: &[&str] = &[
    "queueId",
    "sysFlag",
    "bornTimestamp",
    "flag",
    "reconsumeTimes",
    "maxReconsumeTimes",
    "commitLogOffset",
    "tranStateTableOffset",
    "commitOrRollback",
    "queueOffset",
    "maxMsgNums",
    "maxMsgBytes",
    "commitOffset",
    "suspendTimeoutMillis",
    "subVersion",
    "timestamp",
    "offset",
    "delayLevel",
    "maxNum",
    "beginTimestamp",
    "endTimestamp",
    "readQueueNums",
    "perm",
    "topicSysFlag",
];
const OTHER_FIELDS: &[&str] = &[
    "batch",
    "setZeroIfNotFound",
    "boundaryType",
    "expressionType",
    "fromTransactionCheck",
    "attributes",
    "cleanOffset",
    "isForce",
    "_UNIQUE_KEY_QUERY",
    "msgId",
    "value",
];
const NUMBER_PROPERTIES: &[&str] = &[
    "DELAY",
    "HALFPIPE_DELAY_MS",
    "TIMER_DELAY_SEC",
    "TIMER_DELAY_MS",
    "TIMER_DELIVER_MS",
    "CHECK_IMMUNITY_TIME_IN_SECONDS",
];
const LABEL_PROPERTIES: &[&str] = &["UNIQ_KEY", "TAGS", "KEYS", "HALFPIPE_ORDER_KEY", "__SHARDINGKEY", "sw8", "own"];

pub fn frame(is_binary: bool, header: &[u8], body: &[u8]) -> Vec<u8> {
    let lengths = [4 + header.len() + body.len(), usize::from(is_binary) << 24 | header.len()];
    [lengths.map(|len| (len as u32).to_be_bytes()).as_flattened(), header, body].concat()
}

/// `txn` is the transaction to decide, if it comes to that.
pub fn request(draw: &mut Draw<'_>, txn: TxnId) -> Vec<u8> {
    let codes = draw.pick(&[CODES, CODES, ADMIN_CODES]);
    let (code, is_binary, flag) = (draw.pick(codes), draw.flag(), draw.pick(&[0, 0, 0, 0, 0, 0, 1, 2]));
    let (fields, mut body) = (fields(draw, code, txn), body(draw, code));
    let mut header = Vec::new();
    if is_binary {
        let mut map = Vec::new();
        for (name, value) in &fields {
            put_sized(&mut map, 2, name.as_bytes());
            put_sized(&mut map, 4, value.as_bytes());
        }
        header.put_i16(code);
        header.put_bytes(0, 7);
        header.put_i32(flag);
        put_sized(&mut header, 4, b"");
        put_sized(&mut header, 4, &map);
    } else {
        header.extend(json!({"code": code, "flag": flag, "extFields": fields}).to_string().bytes());
    }
    draw.mangle(&mut body);
    frame(is_binary, &header, &body)
}

fn fields(draw: &mut Draw<'_>, code: i16, txn: TxnId) -> Fields {
    let mut fields = Fields::new();
    let mut set = |name: &str, value: &dyn ToString| drop(fields.insert(name.to_owned(), value.to_string()));
    let group = draw.group();
    ["producerGroup", "consumerGroup", "group", "groupName"].iter().for_each(|name| set(name, &group));
    set("topic", &draw.topic());
    set("queueId", &draw.pick(&[0, 0, 0, 1]));
    match code {
        10 | 310 | 320 => {
            set("properties", &properties(draw));
            set("sysFlag", &draw.pick(&[0, 0, 0, 0, 0x1, 0x101, 0x201]));
        }
        11 | 361 => {
            set("sysFlag", &(draw.below(8) ^ 4));
            let (language, expression) = filter(draw);
            set("expressionType", &language);
            set("subscription", &draw.maybe(|_| expression).unwrap_or_default());
            set("maxMsgNums", &32);
            set("suspendTimeoutMillis", &15_000);
            set("queueOffset", &draw.number());
            set("commitOffset", &draw.number());
        }
        15 | 29 => ["commitOffset", "timestamp"].iter().for_each(|name| set(name, &draw.number())),
        12 => {
            set("key", &draw.label());
            ["maxNum", "beginTimestamp"].iter().for_each(|name| set(name, &draw.number()));
            set("endTimestamp", &i64::MAX);
        }
        17 => {
            let queues = draw.number();
            ["readQueueNums", "writeQueueNums"].iter().for_each(|name| set(name, &queues));
            set("perm", &6);
        }
        100..=102 => {
            set("namespace", &draw.text(&["ORDER_TOPIC_CONFIG"]));
            ["key", "value"].iter().for_each(|name| set(name, &draw.topic()));
        }
        222 => {
            set("timestamp", &draw.number().cast_signed().wrapping_sub(1));
            set("queueId", &draw.pick(&[-1, 0]));
            set("isForce", &draw.flag());
        }
        323 => set("msgId", &format!("7F00000100000001{:016X}", txn.number())),
        33 | 36 => set("offset", &(draw.number() << 40 | draw.number())),
        37 => {
            set("commitLogOffset", &txn.number());
            set("tranStateTableOffset", &txn.nonce);
            set("commitOrRollback", &draw.pick(&[8, 12, 0]));
            set("fromTransactionCheck", &draw.flag());
        }
        _ => {}
    }
    while draw.rarely() {
        match draw.flag() {
            true => set(draw.pick(NUMBER_FIELDS), &draw.number().cast_signed()),
            false => set(draw.pick(OTHER_FIELDS), &draw.text(&["true", "false", "upper", "TAG", ""])),
        }
    }
    fields
}

/// Its language, and its text.
fn filter(draw: &mut Draw<'_>) -> (String, String) {
    let language = draw.text(&["TAG", "TAG", "SQL92"]);
    let expression = if language == "TAG" { draw.label() } else { draw.condition() };
    (language, expression)
}

fn properties(draw: &mut Draw<'_>) -> String {
    let pair = |draw: &mut Draw<'_>| match draw.below(4) {
        0 => format!("{}\u{1}{}", draw.text(LABEL_PROPERTIES), draw.label()),
        1 => format!("{}\u{1}{}", draw.pick(NUMBER_PROPERTIES), draw.number()),
        2 => format!("PGROUP\u{1}{}", draw.group()),
        _ => "TRAN_MSG\u{1}true".to_owned(),
    };
    draw.few(pair).join("\u{2}")
}

fn body(draw: &mut Draw<'_>, code: i16) -> Vec<u8> {
    let subscription = |draw: &mut Draw<'_>| {
        let (topic, (language, tags)) = (draw.topic(), filter(draw));
        json!({"topic": topic, "subString": tags, "expressionType": language, "subVersion": draw.number()})
    };
    let group = |draw: &mut Draw<'_>| json!({"groupName": draw.group(), "subscriptionDataSet": draw.few(subscription)});
    let entry = |draw: &mut Draw<'_>| {
        let mut entry = vec![0; 12];
        put_sized(&mut entry, 4, draw.bytes());
        put_sized(&mut entry, 2, properties(draw).as_bytes());
        [&(4 + entry.len() as u32).to_be_bytes()[..], &entry].concat()
    };
    match code {
        10 | 310 => draw.maybe(Draw::bytes).unwrap_or(b"body").to_vec(),
        320 => draw.few(entry).concat(),
        34 => {
            let (id, producers, consumers) = (draw.label(), draw.few(group), draw.few(group));
            json!({"clientID": id, "producerDataSet": producers, "consumerDataSet": consumers}).to_string().into()
        }
        41 | 42 => {
            let queues = draw.few(|draw| json!({"topic": draw.topic(), "queueId": draw.number()}));
            json!({"consumerGroup": draw.group(), "clientId": draw.label(), "mqSet": queues}).to_string().into()
        }
        200 => {
            let (name, is_fifo, retries) = (draw.group(), draw.flag(), draw.number());
            json!({"groupName": name, "consumeMessageOrderly": is_fifo, "retryMaxTimes": retries}).to_string().into()
        }
        46 => json!({"subscriptionData": subscription(draw)}).to_string().into(),
        _ => Vec::new(),
    }
}

fn put_sized(out: &mut Vec<u8>, width: usize, bytes: &[u8]) {
    out.put_uint(bytes.len() as u64, width);
    out.extend(bytes);
}

/// Panics unless the broker wrote whole, well-formed frames. Returns the half messages that they name.
pub fn read_replies(mut bytes: &[u8]) -> Vec<TxnId> {
    let mut txns = Vec::new();
    while !bytes.is_empty() {
        let mut frame = take_sized(&mut bytes, 4);
        let fields = match frame.get_u8() {
            0 => json_fields(take_sized(&mut frame, 3)),
            _ => binary_fields(take_sized(&mut frame, 3)),
        };
        match str::from_utf8(frame).ok().filter(|text| text.starts_with('{')) {
            // RocketMQ's JSON has objects and numbers as keys.
            Some(text) if text.contains("{{") || text.contains("{0:") => assert!(text.ends_with('}')),
            Some(text) => drop(serde_json::from_str::<Value>(text).unwrap()),
            None => read_messages(frame),
        }
        if let (Some(id), Some(nonce)) = (fields.get("msgId"), fields.get("queueOffset")) {
            let number = u64::from_str_radix(&id[id.len() - 16..], 16).unwrap();
            txns.extend(TxnId::from_number(number, nonce.parse().unwrap()));
        }
    }
    txns
}

fn json_fields(header: &[u8]) -> Fields {
    let mut header: Value = serde_json::from_slice(header).unwrap();
    serde_json::from_value::<Option<_>>(header["extFields"].take()).unwrap().unwrap_or_default()
}

fn binary_fields(mut header: &[u8]) -> Fields {
    header.advance(13);
    take_text(&mut header, 4);
    let (mut map, mut fields) = (take_sized(&mut header, 4), Fields::new());
    assert!(header.is_empty());
    while !map.is_empty() {
        fields.insert(take_text(&mut map, 2), take_text(&mut map, 4));
    }
    fields
}

fn read_messages(mut body: &[u8]) {
    /// With IPv4 addresses.
    const BEFORE_BODY: usize = 80;
    while !body.is_empty() {
        let size = body.get_u32() as usize;
        let mut message = &body.split_off(..size - 4).unwrap()[BEFORE_BODY..];
        take_sized(&mut message, 4);
        take_text(&mut message, 1);
        take_text(&mut message, 2);
        assert!(message.is_empty());
    }
}

/// Java reads each length as a signed number.
fn take_sized<'a>(bytes: &mut &'a [u8], width: usize) -> &'a [u8] {
    let len = usize::try_from(bytes.get_int(width)).unwrap();
    bytes.split_off(..len).unwrap()
}

fn take_text(bytes: &mut &[u8], width: usize) -> String {
    str::from_utf8(take_sized(bytes, width)).unwrap().to_owned()
}
