//! Who may ask. A page of another site runs in the operator's browser, and so can reach loopback too.

use std::net::IpAddr;
use std::rc::Rc;

use base64::prelude::{BASE64_STANDARD, Engine};
use hyper::http::request::Parts;
use hyper::http::uri::Authority;
use hyper::{Method, StatusCode, header};

use super::problem::Problem;
use crate::broker::Client;
use crate::model::names::excerpt;
use crate::model::{Refusal, Secret};

/// Every request passes here, before its body is read.
pub fn admit(head: &Parts, allowed_hosts: &[String], client: &Rc<Client>) -> Result<Rc<Client>, Problem> {
    // Probes come under any name, and learn nothing.
    if matches!(head.uri.path(), "/healthz" | "/readyz") {
        return Ok(client.clone());
    }
    let host = check_host(head, allowed_hosts)?;
    check_site(head, host, allowed_hosts)?;
    if client.has_users() { log_in(head, client) } else { Ok(client.clone()) }
}

/// By Basic authentication, which has the secret in the clear.
fn log_in(head: &Parts, client: &Rc<Client>) -> Result<Rc<Client>, Problem> {
    let encoded = text(head, header::AUTHORIZATION.as_str()).and_then(|value| value.split_once(' '));
    let encoded = encoded.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("basic")).map(|(_, encoded)| encoded.trim());
    let pair = encoded.and_then(|encoded| String::from_utf8(BASE64_STANDARD.decode(encoded).ok()?).ok());
    let pair = pair.as_deref().and_then(|pair| pair.split_once(':'));
    if !client.door().keeps_secrets() && (pair.is_some() || client.check_login().is_err()) {
        let cause = "a login from another machine needs TLS; see --tls-cert and --plaintext";
        return Err(Problem::new(StatusCode::FORBIDDEN, "needs_tls", cause));
    }
    Ok(client.for_request(pair.map(|(name, given)| (name, |secret: &Secret| secret.is(given))))?)
}

/// What the user `anonymous` may not do, another may, and a browser asks for a login only when it is told to.
pub fn ask_for_login(head: &Parts, client: &Client, problem: Problem) -> Problem {
    let is_anonymous = !head.headers.contains_key(header::AUTHORIZATION) && client.door().keeps_secrets();
    if is_anonymous && problem.status == StatusCode::FORBIDDEN { Refusal::NoLogin.into() } else { problem }
}

/// Reads one of `--http-allowed-hosts`.
pub fn allowed_host(text: &str) -> Result<String, &'static str> {
    let authority = text.parse::<Authority>().ok().filter(|it| !it.host().is_empty() && !text.contains(['@', '*']));
    authority
        .map(|_| text.to_ascii_lowercase())
        .ok_or("give host names like halfpipe.example.com, with a port or without")
}

fn text<'a>(head: &'a Parts, name: &str) -> Option<&'a str> {
    head.headers.get(name).map(|value| value.to_str().unwrap_or(""))
}

fn without_port(authority: &str) -> &str {
    authority.rsplit_once(':').filter(|(_, port)| port.parse::<u16>().is_ok()).map_or(authority, |(name, _)| name)
}

/// Whoever owns a name can point it at this broker, and their pages would then count as the console's own.
fn check_host<'a>(head: &'a Parts, allowed: &[String]) -> Result<&'a str, Problem> {
    let host = text(head, header::HOST.as_str()).ok_or_else(|| Problem::bad("the header is missing").of("Host"))?;
    let name = without_port(host);
    let mut names = allowed.iter().map(|host| without_port(host)).chain(["localhost"]);
    if name.trim_matches(['[', ']']).parse::<IpAddr>().is_ok() || names.any(|it| it.eq_ignore_ascii_case(name)) {
        return Ok(host);
    }
    let cause =
        format!("this broker is not known as {}. If it should be, add that to --http-allowed-hosts", excerpt(name));
    Err(Problem::new(StatusCode::FORBIDDEN, "host_not_allowed", cause).of("Host"))
}

fn check_site(head: &Parts, host: &str, allowed: &[String]) -> Result<(), Problem> {
    let refuse = |field| {
        Err(Problem::new(StatusCode::FORBIDDEN, "other_site", "pages of other sites may not use this broker").of(field))
    };
    // A proxy may have replaced the host with the broker's address.
    let is_own =
        |authority: &str| allowed.iter().map(String::as_str).chain([host]).any(|it| it.eq_ignore_ascii_case(authority));
    if text(head, header::ORIGIN.as_str())
        .is_some_and(|origin| !origin.split_once("://").is_some_and(|it| is_own(it.1)))
    {
        return refuse("Origin");
    }
    // A link may lead to the console, as one in an alert does.
    let is_visit =
        head.method == Method::GET && head.uri.path() == "/" && text(head, "sec-fetch-dest") == Some("document");
    match text(head, "sec-fetch-site") {
        Some("same-origin" | "none") | None => Ok(()),
        Some(_) if is_visit => Ok(()),
        Some(_) => refuse("Sec-Fetch-Site"),
    }
}
