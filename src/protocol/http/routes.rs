//! Which handler answers which request.

use futures_util::future::LocalBoxFuture;
use hyper::header::{ALLOW, HeaderValue};
use hyper::{Method, StatusCode};
use percent_encoding::percent_decode_str;

use super::call::Call;
use super::problem::Problem;
use super::response::Answer;
use super::{console, dead_letters, groups, messages, metrics, send, status, topics, transactions};

pub const DESCRIPTION: &str = include_str!("openapi.json");

type Handler = for<'a> fn(&'a Call<'a>) -> LocalBoxFuture<'a, Answer>;
type Names = Vec<(&'static str, String)>;

macro_rules! routes {
    ($($method:ident $path:literal => $handler:path,)*) => {
        &[$((Method::$method, $path, |call| Box::pin($handler(call)))),*]
    };
}

const API: &[(Method, &str, Handler)] = routes! {
    GET "/healthz" => status::health,
    GET "/readyz" => status::readiness,
    GET "/metrics" => metrics::scrape,
    GET "/api/v1/openapi.json" => status::description,
    GET "/api/v1/overview" => status::overview,
    GET "/api/v1/cluster" => status::cluster,
    GET "/api/v1/producer-groups" => status::producer_groups,
    GET "/api/v1/conflicts" => transactions::conflicts,
    GET "/api/v1/transactions" => transactions::list,
    POST "/api/v1/transactions" => send::half,
    GET "/api/v1/transactions/{id}" => transactions::show,
    POST "/api/v1/transactions/{id}/commit" => transactions::commit,
    POST "/api/v1/transactions/{id}/rollback" => transactions::rollback,
    POST "/api/v1/transactions/{id}/resume" => transactions::resume,
    GET "/api/v1/topics" => topics::list,
    POST "/api/v1/topics" => topics::create,
    GET "/api/v1/topics/{topic}" => topics::show,
    PATCH "/api/v1/topics/{topic}" => topics::configure,
    DELETE "/api/v1/topics/{topic}" => topics::delete,
    GET "/api/v1/topics/{topic}/messages" => messages::find,
    POST "/api/v1/topics/{topic}/messages" => send::plain,
    GET "/api/v1/topics/{topic}/partitions/{partition}/messages" => messages::read,
    GET "/api/v1/topics/{topic}/partitions/{partition}/messages/{offset}" => messages::show,
    GET "/api/v1/groups" => groups::list,
    GET "/api/v1/groups/{group}" => groups::show,
    PATCH "/api/v1/groups/{group}" => groups::configure,
    DELETE "/api/v1/groups/{group}" => groups::delete,
    POST "/api/v1/groups/{group}/reset" => groups::reset,
    GET "/api/v1/groups/{group}/dead-letters" => dead_letters::list,
    POST "/api/v1/groups/{group}/dead-letters/resend" => dead_letters::resend,
    GET "/api/v1/dead-letters" => dead_letters::groups,
};

const CONSOLE: &[(Method, &str, Handler)] = routes! {
    GET "/" => console::page,
    GET "/console/{file}" => console::file,
};

pub fn find(method: &Method, path: &str) -> Result<(Handler, Names), Problem> {
    // hyper leaves the body out.
    let method = if method == Method::HEAD { &Method::GET } else { method };
    let mut others = Vec::new();
    for (own, pattern, handler) in API.iter().chain(CONSOLE) {
        match fit(pattern, path) {
            Some(names) if own == method => return Ok((*handler, names?)),
            Some(_) => others.push(own.as_str()),
            None => {}
        }
    }
    if others.is_empty() {
        return Err(not_found());
    }
    let allowed = others.join(", ");
    let problem = Problem::new(StatusCode::METHOD_NOT_ALLOWED, "wrong_method", format!("this path takes {allowed}"));
    Err(problem.with_header(ALLOW, HeaderValue::try_from(allowed).expect("methods are plain words")))
}

pub fn not_found() -> Problem {
    Problem::new(StatusCode::NOT_FOUND, "unknown_path", "there is nothing here; /api/v1/openapi.json lists the paths")
}

fn fit(pattern: &'static str, path: &str) -> Option<Result<Names, Problem>> {
    let (mut given, mut names) = (path.split('/'), Vec::new());
    for part in pattern.split('/') {
        match (part.strip_prefix('{').and_then(|rest| rest.strip_suffix('}')), given.next()?) {
            (Some(name), value) if !value.is_empty() => names.push((name, value)),
            (None, value) if value == part => {}
            _ => return None,
        }
    }
    let decode = |(name, value): (&'static str, &str)| match percent_decode_str(value).decode_utf8() {
        Ok(value) => Ok((name, value.into_owned())),
        Err(_) => Err(Problem::bad("it is not UTF-8").of(name)),
    };
    given.next().is_none().then(|| names.into_iter().map(decode).collect())
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn the_description_has_exactly_the_routes() {
        let description: serde_json::Value = serde_json::from_str(DESCRIPTION).unwrap();
        let described = description["paths"].as_object().unwrap().iter().flat_map(|(path, methods)| {
            methods.as_object().unwrap().keys().map(move |method| format!("{} {path}", method.to_uppercase()))
        });
        let routed = API.iter().map(|(method, path, _)| format!("{method} {path}"));
        assert_eq!(described.collect::<BTreeSet<_>>(), routed.collect());
    }
}
