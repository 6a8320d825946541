//! An HTTP client that shares no code with the broker.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpStream};

use serde_json::Value;

use super::PATIENCE;

/// A request or a response.
#[derive(Debug)]
pub struct Text {
    pub first_line: String,
    headers: Vec<(String, String)>,
    pub body: String,
}

impl Text {
    pub fn read(from: &mut impl BufRead) -> io::Result<Self> {
        let mut lines = from.by_ref().lines().take_while(|line| !line.as_ref().is_ok_and(String::is_empty));
        let (first_line, mut headers) = (lines.next().ok_or(io::ErrorKind::UnexpectedEof)??, Vec::new());
        for line in lines {
            headers.extend(line?.split_once(": ").map(|(name, value)| (name.to_lowercase(), value.to_owned())));
        }
        let mut text = Self { first_line, headers, body: String::new() };
        let length = text.header("content-length").map_or(0, |length| length.parse().unwrap());
        from.take(length).read_to_string(&mut text.body)?;
        Ok(text)
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.iter().find(|(own, _)| own == name).map(|(_, value)| &**value)
    }

    pub fn status(&self) -> u16 {
        self.first_line.split(' ').nth(1).unwrap().parse().unwrap()
    }

    pub fn json(&self) -> Value {
        if self.body.is_empty() { Value::Null } else { serde_json::from_str(&self.body).unwrap() }
    }
}

pub struct Http(pub BufReader<TcpStream>);

impl Http {
    pub fn connect(address: SocketAddr) -> Self {
        let stream = TcpStream::connect(address).unwrap();
        stream.set_read_timeout(Some(PATIENCE)).and(stream.set_nodelay(true)).unwrap();
        Self(BufReader::new(stream))
    }

    pub fn write(&mut self, bytes: impl AsRef<[u8]>) -> io::Result<()> {
        self.0.get_mut().write_all(bytes.as_ref())
    }

    pub fn read(&mut self) -> io::Result<Text> {
        Text::read(&mut self.0)
    }

    /// `request` is a method and a path.
    pub fn call_with(&mut self, request: &str, headers: &[&str], body: &str) -> Text {
        let headers: String = headers.iter().map(|header| format!("{header}\r\n")).collect();
        self.write(format!("{request} HTTP/1.1\r\n{headers}content-length: {}\r\n\r\n{body}", body.len())).unwrap();
        self.read().unwrap()
    }

    pub fn call(&mut self, request: &str, body: &str) -> Text {
        self.call_with(request, &["host: localhost", "content-type: application/json"], body)
    }
}
