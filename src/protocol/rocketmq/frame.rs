//! Reading frames: a length, the header's form and length, the header, the body.

use bytes::Buf;

use super::fields::{Field, Fields};
use super::json_header;

/// As in the Java client.
const FRAME_BYTES: usize = 16 << 20;
/// Room for the longest properties with every character escaped.
const HEADER_BYTES: usize = 1 << 20;

pub const RESPONSE: i32 = 1;
pub const ONE_WAY: i32 = 2;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Form {
    Json = 0,
    Binary = 1,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Header {
    pub code: i32,
    pub opaque: i32,
    pub flag: i32,
}

pub struct Frame<'a> {
    pub form: Form,
    pub header: Header,
    pub body: &'a [u8],
    pub len: usize,
}

#[derive(Debug, thiserror::Error)]
pub enum FrameError {
    #[error(
        "a frame of {0} bytes is outside the limits of 4 to {FRAME_BYTES}; is the client speaking TLS or another protocol?"
    )]
    Length(i32),
    #[error("header form {0} is unknown; is the client speaking another protocol?")]
    Form(u8),
    #[error("a header of {0} bytes is longer than its frame, or over the limit of {HEADER_BYTES}")]
    HeaderLength(usize),
    #[error("a JSON header is malformed: {0}")]
    Json(String),
    #[error("a binary header is cut short, or its text is not UTF-8")]
    Binary,
}

/// Reads the frame at the start of `input`, if it is all there. Bad lengths are found without waiting for the rest.
pub fn parse<'a>(mut input: &'a [u8], fields: &mut Fields) -> Result<Option<Frame<'a>>, FrameError> {
    let Ok(announced) = input.try_get_i32() else { return Ok(None) };
    let len = usize::try_from(announced).ok().filter(|len| (4..=FRAME_BYTES).contains(len));
    let content_len = len.ok_or(FrameError::Length(announced))? - 4;
    let Ok(word) = input.try_get_u32() else { return Ok(None) };
    let form = match (word >> 24) as u8 {
        0 => Form::Json,
        1 => Form::Binary,
        other => return Err(FrameError::Form(other)),
    };
    let header_len = word as usize & 0xFF_FFFF;
    if header_len > content_len.min(HEADER_BYTES) {
        return Err(FrameError::HeaderLength(header_len));
    }
    let Some((header, body)) = input.get(..content_len).map(|content| content.split_at(header_len)) else {
        return Ok(None);
    };
    fields.clear();
    let header = match form {
        Form::Json => json_header::parse(header, fields).map_err(FrameError::Json)?,
        Form::Binary => parse_binary(header, fields).ok_or(FrameError::Binary)?,
    };
    Ok(Some(Frame { form, header, body, len: 8 + content_len }))
}

fn parse_binary(mut bytes: &[u8], fields: &mut Fields) -> Option<Header> {
    let code = bytes.try_get_i16().ok()?.into();
    fields.language = Some(bytes.try_get_u8().ok()?.into());
    fields.version = bytes.try_get_i16().ok()?.try_into().ok();
    let header = Header { code, opaque: bytes.try_get_i32().ok()?, flag: bytes.try_get_i32().ok()? };
    for_each_field(bytes, |name, value| {
        if let Some(field) = Field::named(name) {
            fields.set(field, str::from_utf8(value).ok()?);
        }
        Some(())
    })?;
    Some(header)
}

/// `bytes` is a binary header from its remark on.
pub fn for_each_field<'a>(mut bytes: &'a [u8], mut each: impl FnMut(&'a str, &'a [u8]) -> Option<()>) -> Option<()> {
    let _remark = take_sized::<4>(&mut bytes)?;
    let mut map = take_sized::<4>(&mut bytes)?;
    while !map.is_empty() {
        each(str::from_utf8(take_sized::<2>(&mut map)?).ok()?, take_sized::<4>(&mut map)?)?;
    }
    Some(())
}

/// Takes a length of `N` bytes, and then that many bytes.
pub fn take_sized<'a, const N: usize>(bytes: &mut &'a [u8]) -> Option<&'a [u8]> {
    let len = bytes.try_get_uint(N).ok()?;
    bytes.split_off(..len as usize)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;
    use crate::protocol::rocketmq::writer::FrameWriter;

    fn written(form: Form, header: Header, topic: &str, body: &[u8]) -> Vec<u8> {
        let mut bytes = Vec::new();
        let frame = FrameWriter::begin(&mut bytes, form, header, Some(topic)).text("other", "x").text("b", topic);
        frame.finish_with(|out| out.extend(body));
        bytes
    }

    fn any_form() -> impl Strategy<Value = Form> {
        prop_oneof![Just(Form::Json), Just(Form::Binary)]
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn what_is_written_reads_back_and_no_part_of_it_does(
            form in any_form(), code: i16, opaque: i32, flag: i32, topic in "(?s).{1,40}", body: Vec<u8>,
        ) {
            let (header, mut fields) = (Header { code: code.into(), opaque, flag }, Fields::default());
            let bytes = written(form, header, &topic, &body);
            let frame = parse(&bytes, &mut fields).unwrap().unwrap();
            prop_assert_eq!((frame.form, frame.header, frame.body, frame.len), (form, header, &body[..], bytes.len()));
            prop_assert_eq!(fields.text(Field::Topic), Ok(&*topic));
            prop_assert!((0..bytes.len()).all(|len| parse(&bytes[..len], &mut fields).unwrap().is_none()));
        }

        #[test]
        fn a_mangled_frame_is_refused_or_read_within_its_bytes(form in any_form(), edits: [(prop::sample::Index, u8); 3]) {
            let mut bytes = written(form, Header::default(), "topic", b"body");
            edits.iter().for_each(|(index, byte)| *index.get_mut(&mut bytes) = *byte);
            if let Ok(Some(frame)) = parse(&bytes, &mut Fields::default()) {
                prop_assert!(frame.len <= bytes.len());
            }
        }
    }

    #[test]
    fn json_fields_may_be_bare_or_null_and_unknown_keys_may_nest() {
        let json = br#"{"x":[{"y":1}],"extFields":{"e":-1,"m":true,"b":null,"z":{"a":"1"}},"code":10}"#;
        let mut fields = Fields::default();
        assert_eq!(json_header::parse(json, &mut fields), Ok(Header { code: 10, opaque: 0, flag: 0 }));
        assert_eq!((fields.required(Field::QueueId), fields.required(Field::Batch)), (Ok(-1), Ok(true)));
        assert_eq!((fields.optional_text(Field::Topic), fields.optional_text(Field::ProducerGroup)), (None, None));
    }
}
