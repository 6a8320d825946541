//! Text of the program's own, which may also come from another node.

/// An alias, so that serde does not try to borrow it from its input.
pub type Phrase = &'static str;

/// Each text that has come is kept for ever. There are only as many as there are in a release's code.
#[cfg(feature = "broker")]
pub fn keep<'de, D: serde::Deserializer<'de>>(from: D) -> Result<Phrase, D::Error> {
    use std::collections::BTreeSet;
    use std::sync::{Mutex, PoisonError};

    static KEPT: Mutex<BTreeSet<Phrase>> = Mutex::new(BTreeSet::new());
    let text: String = serde::Deserialize::deserialize(from)?;
    let mut kept = KEPT.lock().unwrap_or_else(PoisonError::into_inner);
    let phrase = kept.get(text.as_str()).copied().unwrap_or_else(|| text.leak());
    kept.insert(phrase);
    Ok(phrase)
}
