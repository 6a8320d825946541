//! A parsed filter and its value for a message, by the rules of RocketMQ's broker.

use std::cmp::Ordering;

/// Longer text is no number, which bounds the time that a comparison takes.
const NUMBER_BYTES: usize = 64;

#[derive(Clone, Debug)]
#[cfg_attr(feature = "broker", derive(serde::Serialize, serde::Deserialize))]
pub enum Expression {
    Truth(bool),
    Whole(i64),
    Real(f64),
    Text(Box<str>),
    /// By its number.
    Property(usize),
    Not(Box<Self>),
    All(Vec<Self>),
    Any(Vec<Self>),
    IsNull(Box<Self>),
    Equal(Box<[Self; 2]>),
    /// True if the first has that [`Ordering`] to the second.
    Ordered(i8, Box<[Self; 2]>),
    /// A property, and sorted texts.
    In(usize, Vec<Box<str>>),
    /// False for a missing property even when it is negated, so it cannot be a `Not`.
    Has {
        whole: Box<Self>,
        part: Box<str>,
        place: Place,
        is_negated: bool,
    },
}

#[derive(Clone, Copy, Debug)]
#[cfg_attr(feature = "broker", derive(serde::Serialize, serde::Deserialize))]
pub enum Place {
    Anywhere,
    Start,
    End,
}

#[derive(Clone, Copy, PartialEq)]
enum Value<'a> {
    /// A missing property, and the third truth value.
    Unknown,
    Truth(bool),
    Whole(i64),
    Real(f64),
    Text(&'a str),
}

impl Expression {
    pub fn one_of(property: usize, mut texts: Vec<Box<str>>) -> Self {
        texts.sort_unstable();
        Self::In(property, texts)
    }

    pub fn negated_if(self, is_negated: bool) -> Self {
        if is_negated { Self::Not(Box::new(self)) } else { self }
    }

    /// `properties` has their values, by number.
    pub fn holds(&self, properties: &[Option<&str>]) -> bool {
        self.value(properties) == Some(Value::Truth(true))
    }

    /// It holds only if the property has one of these values.
    pub fn needed_values(&self, property: usize) -> Option<Vec<&str>> {
        match self {
            Self::In(own, texts) if *own == property => Some(texts.iter().map(AsRef::as_ref).collect()),
            Self::Equal(both) => match &**both {
                [Self::Property(own), Self::Text(text)] if *own == property => Some(vec![text]),
                _ => None,
            },
            Self::All(parts) => parts.iter().find_map(|part| part.needed_values(property)),
            Self::Any(parts) => {
                parts.iter().map(|part| part.needed_values(property)).collect::<Option<Vec<_>>>().map(|it| it.concat())
            }
            _ => None,
        }
    }

    /// None if a property is not the number that it is compared with. That fails the whole filter.
    fn value<'a>(&'a self, properties: &[Option<&'a str>]) -> Option<Value<'a>> {
        let both = |[left, right]: &'a [Self; 2]| Some((left.value(properties)?, right.value(properties)?));
        Some(match self {
            Self::Truth(truth) => Value::Truth(*truth),
            Self::Whole(number) => Value::Whole(*number),
            Self::Real(number) => Value::Real(*number),
            Self::Text(text) => Value::Text(text),
            Self::Property(number) => properties[*number].map_or(Value::Unknown, Value::Text),
            Self::Not(inner) => inner.value(properties)?.truth().map_or(Value::Unknown, |truth| Value::Truth(!truth)),
            Self::All(parts) => join(parts, false, properties)?,
            Self::Any(parts) => join(parts, true, properties)?,
            Self::IsNull(inner) => Value::Truth(inner.value(properties)? == Value::Unknown),
            Self::Equal(operands) => match both(operands)? {
                (Value::Unknown, Value::Unknown) => Value::Truth(true),
                (Value::Unknown, _) => Value::Unknown,
                (_, Value::Unknown) => Value::Truth(false),
                (Value::Text(left), Value::Text(right)) => Value::Truth(left == right),
                (Value::Text(text), Value::Truth(truth)) | (Value::Truth(truth), Value::Text(text)) => {
                    Value::Truth(text.eq_ignore_ascii_case("true") == truth)
                }
                (Value::Truth(truth), other) | (other, Value::Truth(truth)) => {
                    Value::Truth(other == Value::Truth(truth))
                }
                (left, right) => Value::Truth(left.order(right)?.is_eq()),
            },
            Self::Ordered(order, operands) => match both(operands)? {
                (Value::Unknown, _) | (_, Value::Unknown) => Value::Unknown,
                (left, right) => Value::Truth(left.order(right)? as i8 == *order),
            },
            Self::In(number, texts) => properties[*number]
                .map_or(Value::Unknown, |text| Value::Truth(texts.binary_search_by(|it| (**it).cmp(text)).is_ok())),
            Self::Has { whole, part, place, is_negated } => Value::Truth(match whole.value(properties)? {
                Value::Text(whole) if !part.is_empty() => place.has(whole, part) != *is_negated,
                _ => false,
            }),
        })
    }
}

/// The first part whose truth is `decisive` decides.
fn join<'a>(parts: &'a [Expression], decisive: bool, properties: &[Option<&'a str>]) -> Option<Value<'a>> {
    let mut otherwise = Value::Truth(!decisive);
    for part in parts {
        match part.value(properties)?.truth() {
            Some(truth) if truth == decisive => return Some(Value::Truth(decisive)),
            Some(_) => {}
            None => otherwise = Value::Unknown,
        }
    }
    Some(otherwise)
}

impl Place {
    fn has(self, whole: &str, part: &str) -> bool {
        match self {
            Self::Anywhere => memchr::memmem::find(whole.as_bytes(), part.as_bytes()).is_some(),
            Self::Start => whole.starts_with(part),
            Self::End => whole.ends_with(part),
        }
    }
}

impl Value<'_> {
    /// A property by itself is false, whatever its text.
    fn truth(self) -> Option<bool> {
        (self != Self::Unknown).then_some(self == Self::Truth(true))
    }

    /// Text must be a whole number to be compared with one.
    fn order(self, other: Self) -> Option<Ordering> {
        match (self, other) {
            (Self::Whole(_), Self::Whole(_) | Self::Text(_)) | (Self::Text(_), Self::Whole(_)) => {
                Some(self.whole()?.cmp(&other.whole()?))
            }
            _ => self.real()?.partial_cmp(&other.real()?),
        }
    }

    fn whole(self) -> Option<i64> {
        match self {
            Self::Whole(number) => Some(number),
            Self::Text(text) if text.len() <= NUMBER_BYTES => text.parse().ok(),
            _ => None,
        }
    }

    fn real(self) -> Option<f64> {
        match self {
            Self::Whole(number) => Some(number as f64),
            Self::Real(number) => Some(number),
            Self::Text(text) if text.len() <= NUMBER_BYTES => {
                text.trim().parse().ok().filter(|it: &f64| it.is_finite())
            }
            _ => None,
        }
    }
}
