//! Just enough of a RocketMQ client.

use std::collections::{HashMap, VecDeque};
use std::io::{self, BufReader, BufWriter, Read, Write};
use std::net::{SocketAddr, TcpStream};

use bytes::{Buf, BufMut};
use serde_json::{Value, json};

pub const COMMIT: i32 = 8;
pub const ROLLBACK: i32 = 12;
pub const UNKNOWN: i32 = 0;
pub const GROUP: &str = "payments";

pub type Fields = Vec<(&'static str, String)>;

#[macro_export]
macro_rules! fields {
    ($($name:ident = $value:expr),* $(,)?) => { vec![$((stringify!($name), $value.to_string())),*] };
}

#[derive(Clone, Debug, Default)]
pub struct Frame {
    pub binary: bool,
    pub code: i32,
    pub opaque: i32,
    pub flag: i32,
    pub remark: String,
    pub fields: HashMap<String, String>,
    pub body: Vec<u8>,
}

#[derive(Clone, Debug)]
pub struct Record {
    pub queue: u32,
    pub flag: i32,
    pub offset: u64,
    pub physical_offset: u64,
    pub system_flag: u32,
    pub born_at: i64,
    pub redeliveries: u32,
    pub body: Vec<u8>,
    pub topic: String,
    pub properties: HashMap<String, String>,
}

impl Record {
    pub fn text(&self) -> &str {
        str::from_utf8(&self.body).unwrap()
    }
}

impl Frame {
    pub fn number(&self, name: &str) -> u64 {
        self.fields.get(name).unwrap_or_else(|| panic!("no {name} in {self:?}")).parse().unwrap()
    }

    pub fn json(&self) -> Value {
        serde_json::from_slice(&self.body).unwrap()
    }

    /// The values of an `offsetTable`, whose keys are objects.
    pub fn offset_table(&self) -> Vec<Value> {
        let rows = str::from_utf8(&self.body).unwrap().strip_suffix("}}").unwrap().split(r#"{"brokerName""#).skip(1);
        rows.map(|row| serde_json::from_str(row.split_once("}:").unwrap().1.trim_end_matches(',')).unwrap()).collect()
    }

    pub fn texts(&self) -> Vec<String> {
        self.records().iter().map(|record| record.text().to_owned()).collect()
    }

    pub fn records(&self) -> Vec<Record> {
        let (mut rest, mut records) = (&self.body[..], Vec::new());
        while !rest.is_empty() {
            let size = rest.get_u32() as usize;
            let mut record = rest.split_off(..size - 4).unwrap();
            assert_eq!(record.get_u32(), 0xDAA320A7);
            let (checksum, queue, flag) = (record.get_u32(), record.get_u32(), record.get_i32());
            let (offset, physical_offset, system_flag) = (record.get_u64(), record.get_u64(), record.get_u32());
            let born_at = record.get_i64();
            record.advance(24 + 12 * (system_flag & 0x30).count_ones() as usize);
            let (redeliveries, _) = (record.get_u32(), record.get_u64());
            let (body, topic, properties) =
                (sized(&mut record, 4).to_vec(), text(&mut record, 1), text(&mut record, 2));
            assert_eq!((checksum, record.len()), (crc32fast::hash(&body) & 0x7FFF_FFFF, 0));
            let pairs = properties.split('\u{2}').filter_map(|pair| pair.split_once('\u{1}'));
            let properties = pairs.map(|(name, value)| (name.to_owned(), value.to_owned())).collect();
            records.push(Record {
                queue,
                flag,
                offset,
                physical_offset,
                system_flag,
                born_at,
                redeliveries,
                body,
                topic,
                properties,
            });
        }
        records
    }

    /// The fields that end the transaction which this send reply or check is about.
    pub fn end(&self, verdict: i32) -> Fields {
        let is_check = self.flag & 1 == 0;
        let (number, nonce) = match is_check {
            true => (self.number("commitLogOffset"), self.number("tranStateTableOffset")),
            false => {
                let id = &self.fields["msgId"];
                (u64::from_str_radix(&id[id.len() - 16..], 16).unwrap(), self.number("queueOffset"))
            }
        };
        fields![
            producerGroup = GROUP,
            commitLogOffset = number,
            tranStateTableOffset = nonce,
            commitOrRollback = verdict,
            fromTransactionCheck = is_check,
        ]
    }
}

fn sized<'a>(bytes: &mut &'a [u8], width: usize) -> &'a [u8] {
    let len = bytes.get_uint(width) as usize;
    bytes.split_off(..len).unwrap()
}

fn text(bytes: &mut &[u8], width: usize) -> String {
    String::from_utf8(sized(bytes, width).to_vec()).unwrap()
}

pub fn put_sized(out: &mut Vec<u8>, width: usize, bytes: &[u8]) {
    out.put_uint(bytes.len() as u64, width);
    out.put_slice(bytes);
}

pub fn frame(form: u8, header: &[u8], body: &[u8]) -> Vec<u8> {
    let mut out = Vec::new();
    out.put_u32((4 + header.len() + body.len()) as u32);
    out.put_u8(form);
    put_sized(&mut out, 3, header);
    out.put_slice(body);
    out
}

pub fn properties(pairs: &[(&str, &str)]) -> String {
    pairs.iter().map(|(name, value)| format!("{name}\u{1}{value}\u{2}")).collect()
}

pub fn send_fields(topic: &str, queue: i32, pairs: &[(&str, &str)]) -> Fields {
    fields![a = GROUP, b = topic, c = "TBW102", d = 4, e = queue, f = 0, g = 1234, h = 0, i = properties(pairs)]
}

pub fn half_fields(topic: &str, id: &str, more: &[(&str, &str)]) -> Fields {
    send_fields(topic, 0, &[&[("TRAN_MSG", "true"), ("PGROUP", GROUP), ("UNIQ_KEY", id)], more].concat())
}

pub fn pull_fields(topic: &str, queue: u64, offset: i64, wait: u64) -> Fields {
    fields![
        consumerGroup = "readers",
        topic = topic,
        queueId = queue,
        queueOffset = offset,
        maxMsgNums = 1000,
        sysFlag = 6,
        suspendTimeoutMillis = wait,
        subscription = "*",
    ]
}

pub fn queue(number: u32) -> Fields {
    fields![consumerGroup = "readers", topic = "t", queueId = number]
}

/// Later fields replace earlier ones.
pub fn with(mut fields: Fields, changes: Fields) -> Fields {
    fields.retain(|(name, _)| changes.iter().all(|(changed, _)| changed != name));
    [fields, changes].concat()
}

pub struct Client {
    pub binary: bool,
    pub writer: BufWriter<TcpStream>,
    reader: BufReader<TcpStream>,
    last_opaque: i32,
    unclaimed: VecDeque<Frame>,
}

impl Client {
    pub fn connect(address: SocketAddr) -> Self {
        let stream = TcpStream::connect(address).unwrap();
        stream.set_nodelay(true).unwrap();
        stream.set_read_timeout(Some(super::PATIENCE)).unwrap();
        let (writer, reader) =
            (BufWriter::with_capacity(1 << 16, stream.try_clone().unwrap()), BufReader::with_capacity(1 << 16, stream));
        Self { binary: false, writer, reader, last_opaque: 0, unclaimed: VecDeque::new() }
    }

    /// Buffers a request until the next read, and returns its opaque.
    pub fn try_post(&mut self, code: i32, flag: i32, fields: &Fields, body: &[u8]) -> io::Result<i32> {
        self.last_opaque += 1;
        let mut header = Vec::new();
        if self.binary {
            header.put_i16(code as i16);
            header.put_slice(&[0, 1, 223]);
            [self.last_opaque, flag, 0].into_iter().for_each(|number| header.put_i32(number));
            let mut map = Vec::new();
            for (name, value) in fields {
                put_sized(&mut map, 2, name.as_bytes());
                put_sized(&mut map, 4, value.as_bytes());
            }
            put_sized(&mut header, 4, &map);
        } else {
            let fields: HashMap<_, _> = fields.iter().cloned().collect();
            let json = json!({"code": code, "opaque": self.last_opaque, "flag": flag, "language": "JAVA", "extFields": fields});
            header = json.to_string().into();
        }
        self.writer.write_all(&frame(self.binary.into(), &header, body)).map(|()| self.last_opaque)
    }

    pub fn post(&mut self, code: i32, fields: &Fields, body: &[u8]) -> i32 {
        self.try_post(code, 0, fields, body).unwrap()
    }

    pub fn read(&mut self) -> io::Result<Frame> {
        if self.reader.buffer().is_empty() {
            self.writer.flush()?;
        }
        let mut length = [0; 4];
        self.reader.read_exact(&mut length)?;
        let mut bytes = vec![0; u32::from_be_bytes(length) as usize];
        self.reader.read_exact(&mut bytes)?;
        let mut body = &bytes[..];
        let binary = body.get_u8() == 1;
        let mut header = sized(&mut body, 3);
        let mut frame = Frame { binary, body: body.to_vec(), ..Frame::default() };
        if binary {
            frame.code = header.get_i16().into();
            header.advance(3);
            (frame.opaque, frame.flag, frame.remark) = (header.get_i32(), header.get_i32(), text(&mut header, 4));
            let mut map = sized(&mut header, 4);
            while !map.is_empty() {
                frame.fields.insert(text(&mut map, 2), text(&mut map, 4));
            }
        } else {
            let json: Value = serde_json::from_slice(header).unwrap();
            [frame.code, frame.opaque, frame.flag] =
                ["code", "opaque", "flag"].map(|key| json[key].as_i64().unwrap() as i32);
            frame.remark = json["remark"].as_str().unwrap_or("").to_owned();
            frame.fields = serde_json::from_value(json["extFields"].clone()).unwrap();
        }
        Ok(frame)
    }

    fn claim(&mut self, wanted: impl Fn(&Frame) -> bool) -> Frame {
        self.writer.flush().unwrap();
        while !self.unclaimed.iter().any(&wanted) {
            let frame = self.read().unwrap();
            self.unclaimed.push_back(frame);
        }
        self.unclaimed.remove(self.unclaimed.iter().position(wanted).unwrap()).unwrap()
    }

    /// How many frames have come that nobody has asked for yet.
    pub fn unclaimed(&self) -> usize {
        self.unclaimed.len()
    }

    pub fn reply(&mut self, opaque: i32) -> Frame {
        self.claim(|frame| frame.flag & 1 == 1 && frame.opaque == opaque)
    }

    /// The broker's next request with this code.
    pub fn request(&mut self, code: i32) -> Frame {
        self.claim(|frame| frame.flag & 1 == 0 && frame.code == code)
    }

    pub fn call(&mut self, code: i32, fields: &Fields, body: &[u8]) -> Frame {
        let opaque = self.post(code, fields, body);
        self.reply(opaque)
    }

    #[track_caller]
    pub fn ok(&mut self, code: i32, fields: &Fields, body: &[u8]) -> Frame {
        let reply = self.call(code, fields, body);
        assert_eq!(reply.code, 0, "{}", reply.remark);
        reply
    }

    pub fn send(&mut self, topic: &str, queue: i32, pairs: &[(&str, &str)], body: &str) -> Frame {
        self.ok(310, &send_fields(topic, queue, pairs), body.as_bytes())
    }

    /// The body is the message id too.
    pub fn half(&mut self, topic: &str, body: &str, more: &[(&str, &str)]) -> Frame {
        self.ok(310, &half_fields(topic, body, more), body.as_bytes())
    }

    /// Returns the result code, which stock clients do not wait for.
    pub fn end(&mut self, about: &Frame, verdict: i32) -> i32 {
        self.call(37, &about.end(verdict), &[]).code
    }

    pub fn heartbeat(&mut self, heartbeat: Value) {
        self.ok(34, &vec![], heartbeat.to_string().as_bytes());
    }

    /// Joins the group "readers". `more` has other fields of its data.
    pub fn subscribe(&mut self, name: &str, subscriptions: Value, mut more: Value) {
        (more["groupName"], more["subscriptionDataSet"]) = ("readers".into(), subscriptions);
        self.heartbeat(json!({"clientID": name, "consumerDataSet": [more]}));
    }

    pub fn offer_checks(&mut self) {
        self.heartbeat(json!({"clientID": "producer", "producerDataSet": [{"groupName": GROUP}]}));
    }

    /// All that the topic holds now, queue by queue.
    pub fn read_all(&mut self, topic: &str) -> Vec<Record> {
        let mut records = Vec::new();
        for queue in 0..4 {
            let mut offset = 0;
            while let pulled @ Frame { code: 0, .. } = self.call(11, &pull_fields(topic, queue, offset, 0), &[]) {
                offset = pulled.number("nextBeginOffset") as i64;
                records.extend(pulled.records());
            }
        }
        records
    }

    /// Sorted.
    pub fn bodies(&mut self, topic: &str) -> Vec<String> {
        let mut bodies: Vec<_> = self.read_all(topic).iter().map(|record| record.text().to_owned()).collect();
        bodies.sort();
        bodies
    }
}
