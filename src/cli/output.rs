//! What commands print: aligned tables for people, or JSON lines for scripts. No control character goes out raw.

use std::fmt::{Display, Write as _};
use std::io::{self, BufWriter, Stdout, Write};
use std::time::{Duration, SystemTime};

use indicatif::{ProgressBar, ProgressStyle};
use serde_json::{Value, json};
use tabwriter::TabWriter;

use crate::client::{Message, Received};
use crate::protocol::http::json::set_body;

pub(super) struct Output {
    pub is_json: bool,
    out: BufWriter<Stdout>,
}

impl Output {
    pub fn new(is_json: bool) -> Self {
        Self { is_json, out: BufWriter::with_capacity(64 << 10, io::stdout()) }
    }

    /// A line for people, which scripts do not get.
    pub fn say(&mut self, text: impl Display) -> io::Result<()> {
        if self.is_json { Ok(()) } else { self.raw_line(printable(text.to_string().as_bytes()).as_bytes()) }
    }

    /// One result: `object` for scripts, or `text` for people.
    pub fn result(&mut self, object: &Value, text: impl Display) -> io::Result<()> {
        if self.is_json { self.object(object) } else { self.say(text) }
    }

    pub fn object(&mut self, object: &Value) -> io::Result<()> {
        // JSON allows the control characters from U+007F to U+009F as they are. Terminals obey some of them.
        let mut line = String::new();
        for character in object.to_string().chars() {
            match character.is_control() {
                true => write!(line, "\\u{:04x}", u32::from(character)).map_err(io::Error::other)?,
                false => line.push(character),
            }
        }
        self.raw_line(line.as_bytes())
    }

    /// Scripts get each object whole, and people the `columns`: their headings, and the keys to show under them.
    pub fn table(
        &mut self,
        columns: &[(&str, &str)],
        rows: impl IntoIterator<Item = Value>,
        if_empty: &str,
    ) -> io::Result<()> {
        let mut rows = rows.into_iter().peekable();
        if self.is_json {
            return rows.try_for_each(|row| self.object(&row));
        }
        if rows.peek().is_none() {
            return self.say(if_empty);
        }
        let mut table = TabWriter::new(&mut self.out);
        writeln!(table, "{}", columns.iter().map(|(heading, _)| *heading).collect::<Vec<_>>().join("\t"))?;
        for row in rows {
            writeln!(table, "{}", columns.iter().map(|(_, key)| cell(key, &row[key])).collect::<Vec<_>>().join("\t"))?;
        }
        table.flush()
    }

    pub fn raw_line(&mut self, line: &[u8]) -> io::Result<()> {
        self.out.write_all(line)?;
        self.out.write_all(b"\n")
    }

    pub fn flush(&mut self) -> io::Result<()> {
        self.out.flush()
    }
}

fn cell(key: &str, value: &Value) -> String {
    match value {
        Value::Null => "-".to_owned(),
        Value::String(text) => printable(text.as_bytes()).replace('\t', "\\t"),
        Value::Number(millis) if key.ends_with("_ms") => span(Duration::from_millis(millis.as_u64().unwrap_or(0))),
        other => other.to_string(),
    }
}

/// Text with its control characters, other than tabs, and any bytes that are not UTF-8 written as escapes.
pub(super) fn printable(bytes: &[u8]) -> String {
    let mut text = String::with_capacity(bytes.len());
    for chunk in bytes.utf8_chunks() {
        for character in chunk.valid().chars() {
            match character.is_control() && character != '\t' {
                true => text.extend(character.escape_default()),
                false => text.push(character),
            }
        }
        text.extend(chunk.invalid().escape_ascii().map(char::from));
    }
    text
}

/// To the second, unless it is shorter than that.
pub(super) fn span(span: Duration) -> String {
    humantime::format_duration(if span.as_secs() > 0 { Duration::from_secs(span.as_secs()) } else { span }).to_string()
}

pub(super) fn time(time: SystemTime) -> String {
    humantime::format_rfc3339_millis(time).to_string()
}

pub(super) fn message_object(message: &Message) -> Value {
    let mut object = json!({
        "topic": &*message.topic,
        "partition": message.partition,
        "key": message.key,
        "tag": message.tag,
        "message_id": message.message_id,
        "order_key": message.order_key,
        "delay_ms": message.delay.as_millis() as u64,
        "properties": message.properties,
    });
    set_body(&mut object, &message.body);
    object
}

pub(super) fn received_object(received: &Received) -> Value {
    let mut object = message_object(&received.message);
    (object["partition"], object["offset"]) = (received.partition.into(), received.offset.into());
    object["time"] = time(received.time).into();
    object
}

/// A counter on standard error, if that is a terminal. It leaves nothing behind.
pub(super) fn counter(what: &str) -> ProgressBar {
    let style = ProgressStyle::with_template(&format!("{{spinner}} {{human_pos}} {what} ({{elapsed}})"));
    ProgressBar::new_spinner().with_style(style.expect("the template is well-formed"))
}
