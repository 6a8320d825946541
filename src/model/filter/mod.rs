//! What a consumer wants of a topic: messages with one of some tags, or those whose properties meet an SQL92 condition.

mod expression;
mod parser;
#[cfg(test)]
mod tests;
mod tokens;

use smallvec::SmallVec;

use super::{Message, Refusal, TagHash, limits, properties};
use expression::Expression;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "broker", derive(serde::Serialize, serde::Deserialize))]
pub enum FilterLanguage {
    Tags,
    Sql,
}

#[derive(Debug)]
#[cfg_attr(feature = "broker", derive(serde::Serialize, serde::Deserialize))]
pub struct Filter {
    condition: Expression,
    /// The properties that it reads, by name, each with its number in the condition.
    names: Vec<(Box<str>, usize)>,
    /// Those of the only tags that can pass, if the condition says so.
    sorted_hashes: Option<Vec<TagHash>>,
    bits: u64,
    comparisons: usize,
    language: FilterLanguage,
}

impl Filter {
    /// What one fetch may spend on its filter, by [`Self::cost`], before it gives the shard back.
    pub const SLICE: usize = 200_000;

    /// None for `*` or a blank, which need no filter. Tags are joined by `||`.
    pub fn parse(language: FilterLanguage, expression: &str) -> Result<Option<Self>, Refusal> {
        let parsed = match language {
            _ if matches!(expression.trim(), "*" | "") => None,
            FilterLanguage::Tags => parse_tags(expression)?,
            FilterLanguage::Sql => Some(parser::parse(expression).map_err(|fault| fault.refusal(expression))?),
        };
        let Some(parser::Parsed { condition, names, comparisons }) = parsed else { return Ok(None) };
        let tags = names.iter().position(|&name| name == properties::TAG).and_then(|tag| condition.needed_values(tag));
        let mut sorted_hashes = tags.map(|tags| tags.into_iter().map(Some).map(TagHash::of).collect::<Vec<_>>());
        sorted_hashes.iter_mut().for_each(|hashes| hashes.sort_unstable());
        let bits = sorted_hashes.as_ref().map_or(u64::MAX, |all| all.iter().fold(0, |bits, hash| bits | hash.bit()));
        let mut names: Vec<_> = names.into_iter().map(Box::from).zip(0..).collect();
        names.sort_unstable();
        Ok(Some(Self { condition, names, sorted_hashes, bits, comparisons, language }))
    }

    pub fn language(&self) -> FilterLanguage {
        self.language
    }

    /// Rules out messages without reading them.
    pub fn may_pass(&self, hash: TagHash) -> bool {
        self.sorted_hashes.as_ref().is_none_or(|hashes| hashes.binary_search(&hash).is_ok())
    }

    /// The [`TagHash::bit`] of each tag that can pass, which rules out whole blocks of messages.
    pub fn bits(&self) -> u64 {
        self.bits
    }

    pub fn passes(&self, message: &Message<'_>) -> bool {
        let mut values: SmallVec<Option<&str>, 8> = self.names.iter().map(|_| None).collect();
        for (name, value) in properties::pairs(message.properties).filter(|(_, value)| !value.is_empty()) {
            if let Ok(index) = self.names.binary_search_by(|(other, _)| (**other).cmp(name)) {
                values[self.names[index].1] = Some(value);
            }
        }
        self.condition.holds(&values)
    }

    /// About the nanoseconds that [`Self::passes`] takes for that many bytes of properties.
    pub fn cost(&self, property_bytes: usize) -> usize {
        64 + property_bytes / 4 + self.comparisons * (8 + property_bytes / 16)
    }
}

fn parse_tags(expression: &str) -> Result<Option<parser::Parsed<'_>>, Refusal> {
    let tags = expression.split("||").map(str::trim).filter(|tag| !tag.is_empty());
    let tags: Vec<Box<str>> = tags.take(limits::FILTER_TAGS + 1).map(Box::from).collect();
    if tags.len() > limits::FILTER_TAGS || expression.len() > limits::PROPERTY_BYTES {
        let (tags, bytes) = (limits::FILTER_TAGS, limits::PROPERTY_BYTES);
        return Err(Refusal::IllegalFilter(format!("it may have at most {tags} tags and {bytes} bytes")));
    }
    let condition = (!tags.is_empty()).then(|| Expression::one_of(0, tags));
    Ok(condition.map(|condition| parser::Parsed { condition, names: vec![properties::TAG], comparisons: 1 }))
}
