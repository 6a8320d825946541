//! What a handler is given, and reading its parameters so that an error names the field.

use std::fmt::Display;
use std::net::SocketAddr;
use std::rc::Rc;
use std::str::FromStr;

use hyper::StatusCode;
use hyper::header::CONTENT_TYPE;
use hyper::http::request::Parts;
use serde::de::DeserializeOwned;

use super::problem::{Blame, Problem};
use super::response::JSON;
use crate::broker::Client;
use crate::model::Topic;

/// An error quotes what it could not read, which may be megabytes.
const QUOTED_BYTES: usize = 300;
const USUAL_PAGE: usize = 100;
const LARGEST_PAGE: usize = 1000;

pub struct Call<'a> {
    pub client: &'a Client,
    pub peer: SocketAddr,
    pub head: &'a Parts,
    /// What stood in the path, for each name in the route's braces.
    pub names: Vec<(&'static str, String)>,
    pub body: Vec<u8>,
}

impl Call<'_> {
    pub fn name(&self, name: &str) -> &str {
        &self.names.iter().find(|(own, _)| *own == name).expect("the handler's route has this name").1
    }

    pub fn parsed<T: FromStr<Err: Display>>(&self, name: &str) -> Result<T, Problem> {
        self.name(name).parse().map_err(|cause| Problem::bad(cause).of(name))
    }

    /// The one in the path, which must exist.
    pub async fn topic(&self) -> Result<Rc<Topic>, Problem> {
        self.client.current_topic(self.name("topic"), false).await.of("topic")
    }

    /// A parameter without a value counts as left out, as that is what a form sends.
    pub fn query<T: DeserializeOwned>(&self) -> Result<T, Problem> {
        let pairs = form_urlencoded::parse(self.head.uri.query().unwrap_or("").as_bytes());
        let given = pairs.filter(|(_, value)| !value.is_empty());
        let query = form_urlencoded::Serializer::new(String::new()).extend_pairs(given).finish();
        read(serde_urlencoded::Deserializer::new(form_urlencoded::parse(query.as_bytes())))
    }

    /// No body is an empty object.
    pub fn body<T: DeserializeOwned>(&self) -> Result<T, Problem> {
        let given = self.head.headers.get(CONTENT_TYPE).and_then(|value| value.to_str().ok()?.split(';').next());
        // A form of another site cannot give this type.
        if !self.body.is_empty() && !given.is_some_and(|given| given.trim().eq_ignore_ascii_case(JSON)) {
            let cause = format!("send the body as {JSON}");
            return Err(Problem::new(StatusCode::UNSUPPORTED_MEDIA_TYPE, "not_json", cause).of("Content-Type"));
        }
        let text = if self.body.is_empty() { b"{}" } else { self.body.trim_ascii_start() };
        // serde would take a list for the fields in their order.
        if !text.starts_with(b"{") {
            return Err(Problem::bad("the body must be a JSON object"));
        }
        let mut json = serde_json::Deserializer::from_slice(text);
        let value = read(&mut json)?;
        json.end().map(|()| value).map_err(Problem::bad)
    }
}

fn read<'de, T: DeserializeOwned>(from: impl serde::Deserializer<'de>) -> Result<T, Problem> {
    serde_path_to_error::deserialize(from).map_err(|error| {
        let start = |mut text: String| {
            text.truncate(text.floor_char_boundary(QUOTED_BYTES));
            text
        };
        let (path, cause) = (start(error.path().to_string()), start(error.inner().to_string()));
        // The path of a missing field ends at its object.
        let missing = cause.strip_prefix("missing field `").and_then(|rest| rest.split('`').next());
        match (&*path, missing) {
            ("." | "?", None) => Problem::bad(&cause),
            (".", Some(name)) => Problem::bad(&cause).of(name),
            (_, Some(name)) => Problem::bad(&cause).of(format!("{path}.{name}")),
            (_, None) => Problem::bad(&cause).of(path),
        }
    })
}

/// Reads the parameter `limit`.
pub fn page_size(limit: Option<usize>) -> Result<usize, Problem> {
    let size = Some(limit.unwrap_or(USUAL_PAGE)).filter(|size| (1..=LARGEST_PAGE).contains(size));
    size.ok_or_else(|| Problem::bad(format!("a page has 1 to {LARGEST_PAGE} entries")).of("limit"))
}

/// The parameters of a list by name.
#[derive(serde::Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ByName {
    #[serde(default)]
    pub prefix: String,
    #[serde(default)]
    pub after: String,
    pub limit: Option<usize>,
}
