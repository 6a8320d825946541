//! Writing frames in either header form, straight into a connection's output.

use bytes::BufMut;

use super::frame::{Form, Header};

/// That of RocketMQ 5.3.3. Clients turn features on by it.
const VERSION: i16 = 479;
/// "Other": older clients fail on the code for Rust.
const LANGUAGE: u8 = 7;

#[must_use = "the frame is whole only after `finish`"]
pub struct FrameWriter<'a> {
    out: &'a mut Vec<u8>,
    form: Form,
    start: usize,
    fields_start: usize,
}

impl<'a> FrameWriter<'a> {
    pub fn begin(out: &'a mut Vec<u8>, form: Form, header: Header, remark: Option<&str>) -> Self {
        let start = out.len();
        out.put_u64(0);
        match form {
            Form::Json => {
                let numbers = [header.code, header.flag, header.opaque, VERSION.into()];
                for (key, number) in
                    [r#"{"code":"#, r#","flag":"#, r#","opaque":"#, r#","version":"#].iter().zip(numbers)
                {
                    out.put_slice(key.as_bytes());
                    out.put_slice(itoa::Buffer::new().format(number).as_bytes());
                }
                if let Some(remark) = remark {
                    out.put_slice(br#","remark":"#);
                    put_json_text(out, remark);
                }
                out.put_slice(br#","language":"OTHER","extFields":{"#);
            }
            Form::Binary => {
                out.put_i16(header.code as i16);
                out.put_u8(LANGUAGE);
                out.put_i16(VERSION);
                out.put_i32(header.opaque);
                out.put_i32(header.flag);
                put_sized::<4>(out, remark.unwrap_or("").as_bytes());
                out.put_u32(0);
            }
        }
        Self { fields_start: out.len(), out, form, start }
    }

    pub fn text(self, name: &'static str, value: &str) -> Self {
        match self.form {
            Form::Json => {
                if self.out.len() > self.fields_start {
                    self.out.put_u8(b',');
                }
                self.out.put_u8(b'"');
                self.out.put_slice(name.as_bytes());
                self.out.put_slice(b"\":");
                put_json_text(self.out, value);
            }
            Form::Binary => {
                put_sized::<2>(self.out, name.as_bytes());
                put_sized::<4>(self.out, value.as_bytes());
            }
        }
        self
    }

    pub fn number(self, name: &'static str, value: impl itoa::Integer) -> Self {
        self.text(name, itoa::Buffer::new().format(value))
    }

    pub fn finish(self) {
        self.finish_with(|_| {});
    }

    pub fn finish_with_json(self, body: &serde_json::Value) {
        self.finish_with(|out| serde_json::to_writer(out, body).expect("writing to memory cannot fail"));
    }

    pub fn finish_with(self, write_body: impl FnOnce(&mut Vec<u8>)) {
        let Self { out, form, start, fields_start } = self;
        match form {
            Form::Json => out.put_slice(b"}}"),
            Form::Binary => fill_length(out, fields_start - 4),
        }
        fill_length(out, start + 4);
        out[start + 4] = form as u8;
        write_body(out);
        fill_length(out, start);
    }
}

/// Writes a length of `N` bytes, and then the bytes.
pub fn put_sized<const N: usize>(out: &mut Vec<u8>, bytes: &[u8]) {
    out.extend_from_slice(&(bytes.len() as u64).to_be_bytes()[8 - N..]);
    out.extend_from_slice(bytes);
}

fn put_json_text(out: &mut Vec<u8>, text: &str) {
    serde_json::to_writer(out, text).expect("writing to memory cannot fail");
}

/// Sets the four bytes `at` to the length of all that follows them.
fn fill_length(out: &mut [u8], at: usize) {
    let len = (out.len() - at - 4) as u32;
    out[at..at + 4].copy_from_slice(&len.to_be_bytes());
}
