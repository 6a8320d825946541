//! Whose a request is. Its signature covers the values of all other fields and the body, but no code and no nonce, so
//! anyone who sees it can repeat it.

use std::borrow::Cow;
use std::collections::BTreeMap;

use base64::prelude::{BASE64_STANDARD, Engine};
use ring::hmac;
use serde::Deserialize;
use subtle::ConstantTimeEq;

use super::frame::{self, Form, Frame};
use crate::model::Secret;

/// The code, the language, the version, the opaque and the flag.
const BEFORE_REMARK: usize = 13;
/// Java's clients up to 4.9.3, which has this number, add one field after they have signed.
const LAST_WITH_UNSIGNED_FIELD: u16 = 399;
const UNSIGNED_FIELD: &str = "_UNIQUE_KEY_QUERY";

pub struct Signed<'a> {
    fields: BTreeMap<Cow<'a, str>, Cow<'a, str>>,
    body: &'a [u8],
}

#[derive(Deserialize)]
struct Text<'a>(#[serde(borrow)] Cow<'a, str>);

impl<'a> Signed<'a> {
    /// None unless all its fields are text, as those of clients that sign are. `input` starts with the frame.
    pub fn read(input: &'a [u8], frame: &Frame<'a>, version: Option<u16>) -> Option<Self> {
        #[derive(Deserialize)]
        struct Header<'a> {
            #[serde(borrow, rename = "extFields")]
            fields: BTreeMap<Cow<'a, str>, Text<'a>>,
        }
        let (header, mut fields) = (&input[8..frame.len - frame.body.len()], BTreeMap::new());
        match frame.form {
            Form::Json => {
                let header: Header<'_> = serde_json::from_slice(header).ok()?;
                fields.extend(header.fields.into_iter().map(|(name, value)| (name, value.0)));
            }
            Form::Binary => {
                frame::for_each_field(&header[BEFORE_REMARK..], |name, value| {
                    fields.insert(name.into(), str::from_utf8(value).ok()?.into());
                    Some(())
                })?;
            }
        }
        if version.is_none_or(|version| version <= LAST_WITH_UNSIGNED_FIELD) {
            fields.remove(UNSIGNED_FIELD);
        }
        Some(Self { fields, body: frame.body })
    }

    /// The access key, and a test of the signature.
    pub fn proof(&self) -> Option<(&str, impl Fn(&Secret) -> bool)> {
        let (key, signature) = (self.fields.get("AccessKey")?, self.fields.get("Signature")?);
        Some((&**key, |secret: &Secret| {
            let key = hmac::Key::new(hmac::HMAC_SHA1_FOR_LEGACY_USE_ONLY, secret.expose().as_bytes());
            let mut mac = hmac::Context::with_key(&key);
            let values = self.fields.iter().filter(|(name, _)| *name != "Signature").map(|(_, value)| value.as_bytes());
            values.chain([self.body]).for_each(|part| mac.update(part));
            BASE64_STANDARD.encode(mac.sign()).as_bytes().ct_eq(signature.as_bytes()).into()
        }))
    }
}
