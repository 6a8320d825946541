//! The console's files, which are a part of the binary.

use hyper::StatusCode;

use super::call::Call;
use super::response::{self, Answer};
use super::routes::not_found;

macro_rules! files {
    ($($name:literal)*) => { &[$(($name, include_str!(concat!("console/", $name)))),*] };
}

const FILES: &[(&str, &str)] = files! {
    "api.js" "chart.js" "cluster.js" "conflicts.js" "dead-letters.js" "dialogs.js" "dom.js" "format.js" "frame.js"
    "groups.js" "icon.svg" "keys.js" "layout.css" "main.js" "message.js" "overview.js" "parts.css" "parts.js"
    "producers.js" "pulse.js" "reasons.js" "settle.js" "story.js" "theme.css" "topics.js" "transactions.js"
};

pub async fn page(_: &Call<'_>) -> Answer {
    Ok(response::new(StatusCode::OK, "text/html; charset=utf-8", include_str!("console/index.html")))
}

pub async fn file(call: &Call<'_>) -> Answer {
    let &(name, text) = FILES.iter().find(|(name, _)| *name == call.name("file")).ok_or_else(not_found)?;
    let content_type = match name.rsplit_once('.') {
        Some((_, "js")) => "text/javascript; charset=utf-8",
        Some((_, "css")) => "text/css; charset=utf-8",
        _ => "image/svg+xml",
    };
    Ok(response::new(StatusCode::OK, content_type, text))
}
