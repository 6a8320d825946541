use super::{Message, Refusal, TagHash, limits, properties};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FilterLanguage {
    Tags,
    Sql,
}

/// Passes the messages that have one of some tags.
#[derive(Debug)]
pub struct Filter {
    tags: Vec<Box<str>>,
    sorted_hashes: Vec<TagHash>,
    bits: u64,
}

impl Filter {
    /// Reads `*`, which needs no filter, or tags joined by `||`.
    pub fn parse(language: FilterLanguage, expression: &str) -> Result<Option<Self>, Refusal> {
        if language == FilterLanguage::Sql {
            return Err(Refusal::IllegalFilter("SQL92 is not supported; filter by tag".to_owned()));
        }
        if expression.trim() == "*" {
            return Ok(None);
        }
        let tags = expression.split("||").map(str::trim).filter(|tag| !tag.is_empty());
        let tags: Vec<Box<str>> = tags.take(limits::FILTER_TAGS + 1).map(Box::from).collect();
        if tags.len() > limits::FILTER_TAGS || expression.len() > limits::PROPERTY_BYTES {
            let (tags, bytes) = (limits::FILTER_TAGS, limits::PROPERTY_BYTES);
            return Err(Refusal::IllegalFilter(format!("it may have at most {tags} tags and {bytes} bytes")));
        }
        if tags.is_empty() {
            return Ok(None);
        }
        let mut sorted_hashes: Vec<_> = tags.iter().map(|tag| TagHash::of(Some(tag))).collect();
        sorted_hashes.sort_unstable();
        let bits = sorted_hashes.iter().fold(0, |bits, hash| bits | hash.bit());
        Ok(Some(Self { tags, sorted_hashes, bits }))
    }

    /// Rules out most messages without reading them.
    pub fn may_pass(&self, hash: TagHash) -> bool {
        self.sorted_hashes.binary_search(&hash).is_ok()
    }

    /// The [`TagHash::bit`] of each tag, which rules out whole blocks of messages.
    pub fn bits(&self) -> u64 {
        self.bits
    }

    pub fn passes(&self, message: &Message<'_>) -> bool {
        let tag = properties::get(message.properties, properties::TAG);
        self.tags.iter().any(|wanted| Some(&**wanted) == tag)
    }
}
