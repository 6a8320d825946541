//! A connection's filters. All that use one expression share one filter.

use std::sync::Arc;

use foldhash::HashMap;

use super::Client;
use crate::model::{Filter, FilterLanguage, Refusal, limits};

#[derive(Default)]
pub(super) struct Filters {
    /// For each language.
    known: [HashMap<Box<str>, Arc<Filter>>; 2],
    bytes: usize,
}

impl Client {
    /// None for an expression that passes everything.
    pub fn filter(&self, language: FilterLanguage, expression: &str) -> Result<Option<Arc<Filter>>, Refusal> {
        let Filters { known, bytes } = &mut *self.filters.borrow_mut();
        if let Some(filter) = known[language as usize].get(expression) {
            return Ok(Some(filter.clone()));
        }
        let Some(filter) = Filter::parse(language, expression)?.map(Arc::new) else { return Ok(None) };
        if *bytes + expression.len() >= limits::FILTER_BYTES_PER_CONNECTION {
            let unused = known.iter_mut().flat_map(|known| known.extract_if(|_, it| Arc::strong_count(it) == 1));
            *bytes -= unused.map(|(expression, _)| expression.len()).sum::<usize>();
        }
        let what = "bytes of filters on one connection";
        Refusal::unless_room(*bytes + expression.len(), limits::FILTER_BYTES_PER_CONNECTION, what)?;
        *bytes += expression.len();
        known[language as usize].insert(expression.into(), filter.clone());
        Ok(Some(filter))
    }
}
