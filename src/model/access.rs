//! What a user may do.

use std::fmt;
use std::str::FromStr;

use super::Refusal;
use super::names::{self, excerpt};

/// Stored, as the others here are.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[cfg_attr(feature = "broker", derive(serde::Serialize, serde::Deserialize))]
pub enum Action {
    /// Seeing that it exists, and where it stands. Any grant allows that.
    Describe,
    Produce,
    Consume,
    /// It takes in the others.
    Administer,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[cfg_attr(feature = "broker", derive(serde::Serialize, serde::Deserialize))]
pub enum Resource {
    Topic,
    /// Of producers or of consumers.
    Group,
    TransactionalId,
}

/// Written as `admin`, `monitor`, or like `produce:topic:orders-*`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[cfg_attr(feature = "broker", derive(serde::Serialize, serde::Deserialize))]
pub enum Grant {
    /// Everything, and users too.
    Admin,
    /// Describing everything, and the metrics.
    Monitor,
    /// The pattern is a name, or the start of names and then `*`.
    On(Action, Resource, Box<str>),
}

const ACTIONS: [(&str, Action); 4] = [
    ("describe", Action::Describe),
    ("produce", Action::Produce),
    ("consume", Action::Consume),
    ("administer", Action::Administer),
];
const RESOURCES: [(&str, Resource); 3] =
    [("topic", Resource::Topic), ("group", Resource::Group), ("transactional-id", Resource::TransactionalId)];

impl Grant {
    pub fn allows(&self, action: Action, resource: Resource, name: &str) -> bool {
        match self {
            Self::Admin => true,
            Self::Monitor => action == Action::Describe,
            Self::On(granted, on, pattern) => {
                *on == resource
                    && (*granted == action || *granted == Action::Administer || action == Action::Describe)
                    && pattern.strip_suffix('*').map_or(**pattern == *name, |start| name.starts_with(start))
            }
        }
    }
}

impl fmt::Display for Grant {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Admin => f.write_str("admin"),
            Self::Monitor => f.write_str("monitor"),
            Self::On(action, on, pattern) => {
                write!(f, "{}:{}:{pattern}", ACTIONS[*action as usize].0, RESOURCES[*on as usize].0)
            }
        }
    }
}

impl FromStr for Grant {
    type Err = Refusal;

    fn from_str(text: &str) -> Result<Self, Refusal> {
        fn named<T: Copy>(table: &[(&str, T)], word: &str) -> Option<T> {
            table.iter().find(|(name, _)| name.eq_ignore_ascii_case(word)).map(|&(_, value)| value)
        }
        let bad = |cause| Refusal::BadRequest(format!("{} is no grant: {cause}", excerpt(text)));
        match *text.splitn(3, ':').collect::<Vec<_>>() {
            [role] if role.eq_ignore_ascii_case("admin") => Ok(Self::Admin),
            [role] if role.eq_ignore_ascii_case("monitor") => Ok(Self::Monitor),
            [action, resource, pattern] => {
                let action = named(&ACTIONS, action)
                    .ok_or_else(|| bad("start with describe, produce, consume or administer"))?;
                let resource =
                    named(&RESOURCES, resource).ok_or_else(|| bad("name a topic, group or transactional-id"))?;
                if names::check_free("pattern", pattern).is_err()
                    || pattern.strip_suffix('*').unwrap_or(pattern).contains('*')
                {
                    return Err(bad("end with a name, or the start of names and one *"));
                }
                Ok(Self::On(action, resource, pattern.into()))
            }
            _ => Err(bad("write admin, monitor, or the like of produce:topic:orders-*")),
        }
    }
}

/// It never shows in a log or an error.
#[derive(Clone, PartialEq, Eq)]
#[cfg_attr(feature = "broker", derive(serde::Serialize, serde::Deserialize))]
pub struct Secret(Box<str>);

impl Secret {
    const LENGTHS: std::ops::RangeInclusive<usize> = 12..=256;

    /// SCRAM's clients disagree about all but printable ASCII.
    pub fn new(text: &str) -> Result<Self, Refusal> {
        match Self::LENGTHS.contains(&text.len()) && text.bytes().all(|byte| byte == b' ' || byte.is_ascii_graphic()) {
            true => Ok(Self(text.into())),
            false => Err(Refusal::BadRequest("a secret has 12 to 256 printable ASCII characters".to_owned())),
        }
    }

    /// In constant time.
    pub fn is(&self, text: &str) -> bool {
        subtle::ConstantTimeEq::ct_eq(self.0.as_bytes(), text.as_bytes()).into()
    }

    pub fn expose(&self) -> &str {
        &self.0
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Secret(..)")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_grant_reads_back_as_it_is_written_and_allows_its_own_action_and_names_only() {
        for text in ["admin", "monitor", "describe:group:*", "administer:transactional-id:a:b*", "consume:topic:t"] {
            assert_eq!(text.parse::<Grant>().unwrap().to_string(), text);
        }
        for text in
            ["", "root", "produce:topic", "produce:topic:", "read:topic:t", "produce:queue:t", "produce:topic:a*b"]
        {
            assert!(text.parse::<Grant>().is_err(), "{text}");
        }
        let allowed = |grant: &str, name| {
            ACTIONS.map(|(_, it)| grant.parse::<Grant>().unwrap().allows(it, Resource::Topic, name))
        };
        assert_eq!(allowed("Produce:TOPIC:or*", "orders"), [true, true, false, false]);
        assert_eq!(allowed("administer:topic:orders", "orders"), [true; 4]);
        assert_eq!(allowed("monitor", "orders"), [true, false, false, false]);
        for grant in ["administer:topic:order", "administer:topic:Or*", "administer:group:*"] {
            assert_eq!(allowed(grant, "orders"), [false; 4]);
        }
    }
}
