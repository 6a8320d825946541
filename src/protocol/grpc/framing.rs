//! gRPC on HTTP/2: messages behind their lengths, and a status in the trailers.

use std::cell::Cell;
use std::convert::Infallible;
use std::rc::Rc;

use bytes::{Buf, BufMut, Bytes, BytesMut};
use futures_util::stream::{self, LocalBoxStream};
use futures_util::{Stream, StreamExt};
use http_body_util::{BodyExt, StreamBody};
use hyper::body::{Frame, Incoming};
use hyper::header::{CONTENT_TYPE, HeaderName, HeaderValue};
use hyper::{HeaderMap, Response};

use crate::model::names::excerpt;
use crate::model::{Millis, Refusal};

/// Whether it is compressed, and its length.
const PREFIX_BYTES: usize = 5;
/// Of all the requests that one connection has begun, and that have no answer yet.
const UNFINISHED_BYTES: usize = 32 << 20;

const STATUS: HeaderName = HeaderName::from_static("grpc-status");
const UNIMPLEMENTED: HeaderValue = HeaderValue::from_static("12");

pub type Answer = Response<StreamBody<LocalBoxStream<'static, Result<Frame<Bytes>, Infallible>>>>;

/// The messages of one request.
pub struct Requests {
    body: Incoming,
    unread: BytesMut,
    /// What lies behind the first message of a piece, or all of a piece that has just come.
    piece: Bytes,
    /// What it has added to `unfinished`: the message that is being read or handled.
    counted: usize,
    unfinished: Rc<Cell<usize>>,
}

impl Requests {
    /// `unfinished` is the connection's count.
    pub fn new(body: Incoming, unfinished: Rc<Cell<usize>>) -> Self {
        Self { body, unread: BytesMut::new(), piece: Bytes::new(), counted: 0, unfinished }
    }

    /// None at the request's end.
    pub async fn next<M: prost::Message + Default>(&mut self, limit: usize) -> Result<Option<M>, Refusal> {
        self.unfinished.update(|bytes| bytes - self.counted);
        self.counted = 0;
        loop {
            self.gather(PREFIX_BYTES)?;
            if let Some(&[compression, ref len @ ..]) = self.unread.first_chunk::<PREFIX_BYTES>() {
                let len = u32::from_be_bytes(*len) as usize;
                if compression != 0 {
                    return Err(Refusal::Unsupported("gRPC's compression".to_owned()));
                }
                if len > limit {
                    return Err(Refusal::TooLarge { what: "this request", limit });
                }
                self.gather(PREFIX_BYTES + len)?;
                if self.unread.len() == PREFIX_BYTES + len {
                    return decode(std::mem::take(&mut self.unread).freeze().slice(PREFIX_BYTES..)).map(Some);
                }
            }
            match self.body.frame().await.and_then(|frame| frame.ok()?.into_data().ok()) {
                Some(piece) => self.piece = piece,
                None => return Ok(None),
            }
        }
    }

    /// Moves bytes of the piece to what is unread, until there are that many.
    fn gather(&mut self, total: usize) -> Result<(), Refusal> {
        let bytes = total.saturating_sub(self.unread.len()).min(self.piece.len());
        let what = "bytes of unfinished requests on one connection";
        Refusal::unless_room(self.unfinished.get() + bytes, UNFINISHED_BYTES, what)?;
        self.unfinished.update(|unfinished| unfinished + bytes);
        self.counted += bytes;
        self.unread.extend_from_slice(&self.piece[..bytes]);
        self.piece.advance(bytes);
        Ok(())
    }
}

impl Drop for Requests {
    fn drop(&mut self) {
        self.unfinished.update(|bytes| bytes - self.counted);
    }
}

pub fn decode<M: prost::Message + Default>(bytes: Bytes) -> Result<M, Refusal> {
    M::decode(bytes).map_err(|error| Refusal::BadRequest(format!("malformed message: {}", excerpt(&error.to_string()))))
}

pub fn put(out: &mut Vec<u8>, message: &impl prost::Message) {
    let len = message.encoded_len();
    out.reserve(PREFIX_BYTES + len);
    out.put_u8(0);
    out.put_u32(len as u32);
    message.encode_raw(out);
}

pub fn encode(message: &impl prost::Message) -> Vec<u8> {
    let mut out = Vec::new();
    put(&mut out, message);
    out
}

/// Bytes that keep something alive until HTTP/2's flow control has let them all out.
pub fn keeping(bytes: Vec<u8>, kept: impl Send + 'static) -> Bytes {
    struct Keeper<T>(Vec<u8>, T);
    impl<T> AsRef<[u8]> for Keeper<T> {
        fn as_ref(&self) -> &[u8] {
            &self.0
        }
    }
    Bytes::from_owner(Keeper(bytes, kept))
}

pub fn answer(messages: Bytes) -> Answer {
    answer_with(stream::iter([messages]))
}

pub fn answer_with(messages: impl Stream<Item = Bytes> + 'static) -> Answer {
    let end = || Frame::trailers(HeaderMap::from_iter([(STATUS, HeaderValue::from_static("0"))]));
    respond(messages.map(Frame::data).chain(stream::iter(std::iter::once_with(end))))
}

/// For a method that is not of this service.
pub fn unimplemented() -> Answer {
    let reason = (HeaderName::from_static("grpc-message"), HeaderValue::from_static("unknown method"));
    respond(stream::iter([Frame::trailers(HeaderMap::from_iter([(STATUS, UNIMPLEMENTED), reason]))]))
}

fn respond(frames: impl Stream<Item = Frame<Bytes>> + 'static) -> Answer {
    let mut response = Response::new(StreamBody::new(frames.map(Ok).boxed_local()));
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("application/grpc"));
    response
}

/// How long the client will wait for its answer.
pub fn timeout(headers: &HeaderMap) -> Option<Millis> {
    let text = headers.get("grpc-timeout")?.to_str().ok()?;
    let (number, unit) = text.split_at_checked(text.len().checked_sub(1)?)?;
    let number = Millis::from(number.parse::<u32>().ok()?);
    Some(match unit {
        "H" => number * 3_600_000,
        "M" => number * 60_000,
        "S" => number * 1000,
        "m" => number,
        "u" => number / 1000,
        "n" => number / 1_000_000,
        _ => return None,
    })
}
