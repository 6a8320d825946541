//! Reading a JSON header straight into [`Fields`], with no tree or map in between.

use std::fmt;

use serde::Deserialize;
use serde::de::{self, DeserializeSeed, Deserializer, IgnoredAny, MapAccess, Visitor};

use super::fields::{Field, Fields, LANGUAGES};
use super::frame::Header;
use crate::model::names::excerpt;

pub fn parse(bytes: &[u8], fields: &mut Fields) -> Result<Header, String> {
    // Checking the text once is cheaper than checking each string in it.
    let mut json = serde_json::Deserializer::from_str(str::from_utf8(bytes).map_err(|error| error.to_string())?);
    let header = json.deserialize_map(HeaderVisitor(fields)).and_then(|header| json.end().map(|()| header));
    header.map_err(|error| excerpt(&error.to_string()))
}

#[derive(Deserialize)]
#[serde(field_identifier, rename_all = "camelCase")]
enum HeaderKey {
    Code,
    Opaque,
    Flag,
    Language,
    Version,
    ExtFields,
    #[serde(other)]
    Other,
}

struct HeaderVisitor<'a>(&'a mut Fields);

impl<'de> Visitor<'de> for HeaderVisitor<'_> {
    type Value = Header;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a header")
    }

    fn visit_map<M: MapAccess<'de>>(self, mut map: M) -> Result<Header, M::Error> {
        let (mut code, mut header) = (None, Header::default());
        while let Some(key) = map.next_key()? {
            match key {
                HeaderKey::Code => code = Some(map.next_value()?),
                HeaderKey::Opaque => header.opaque = map.next_value()?,
                HeaderKey::Flag => header.flag = map.next_value()?,
                HeaderKey::Language => {
                    self.0.language =
                        map.next_value_seed(Text(|name: &str| LANGUAGES.iter().position(|it| *it == name)))?
                }
                HeaderKey::Version => self.0.version = map.next_value_seed(Text(|text: &str| text.parse().ok()))?,
                HeaderKey::ExtFields => map.next_value_seed(FieldsVisitor(self.0))?,
                HeaderKey::Other => drop(map.next_value::<IgnoredAny>()?),
            }
        }
        Ok(Header { code: code.ok_or_else(|| de::Error::missing_field("code"))?, ..header })
    }
}

struct FieldsVisitor<'a>(&'a mut Fields);

impl<'de> Visitor<'de> for FieldsVisitor<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object of fields")
    }

    fn visit_unit<E>(self) -> Result<(), E> {
        Ok(())
    }

    fn visit_map<M: MapAccess<'de>>(self, mut map: M) -> Result<(), M::Error> {
        while let Some(field) = map.next_key_seed(Text(Field::named))? {
            match field {
                Some(field) => map.next_value_seed(Text(|value: &str| self.0.set(field, value)))?,
                None => drop(map.next_value::<IgnoredAny>()?),
            }
        }
        Ok(())
    }
}

impl<'de> DeserializeSeed<'de> for FieldsVisitor<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, json: D) -> Result<(), D::Error> {
        json.deserialize_any(self)
    }
}

/// Lends a value to a function as text. The stock broker takes bare numbers and booleans for text too.
struct Text<F>(F);

impl<T, F: FnOnce(&str) -> T> Visitor<'_> for Text<F> {
    type Value = T;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("text")
    }

    fn visit_str<E>(self, text: &str) -> Result<T, E> {
        Ok(self.0(text))
    }

    fn visit_i64<E>(self, number: i64) -> Result<T, E> {
        Ok(self.0(itoa::Buffer::new().format(number)))
    }

    fn visit_u64<E>(self, number: u64) -> Result<T, E> {
        Ok(self.0(itoa::Buffer::new().format(number)))
    }

    fn visit_bool<E>(self, flag: bool) -> Result<T, E> {
        Ok(self.0(if flag { "true" } else { "false" }))
    }

    fn visit_unit<E>(self) -> Result<T, E> {
        Ok(self.0(""))
    }
}

impl<'de, T, F: FnOnce(&str) -> T> DeserializeSeed<'de> for Text<F> {
    type Value = T;

    fn deserialize<D: Deserializer<'de>>(self, json: D) -> Result<T, D::Error> {
        json.deserialize_any(self)
    }
}
