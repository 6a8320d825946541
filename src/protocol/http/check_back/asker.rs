//! The signed requests, and the thread that makes them.

use std::error::Error;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http_body_util::{BodyExt, Full, Limited};
use hyper::header::{CONTENT_TYPE, USER_AGENT};
use hyper::{Request, StatusCode};
use hyper_rustls::{ConfigBuilderExt, HttpsConnector, HttpsConnectorBuilder};
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::{TokioExecutor, TokioTimer};
use ring::hmac;
use rustls::{ClientConfig, RootCertStore};
use serde::Deserialize;
use serde_json::json;
use tokio::runtime::Handle;
use tokio::sync::Semaphore;

use super::target::{SetupError, Target, read_secret};
use crate::broker::Check;
use crate::model::{Envelope, Verdict};
use crate::protocol::crypto_provider;
use crate::protocol::http::{json, response};
use crate::runtime::wall_time;

/// For each group.
const AT_ONCE: usize = 16;
/// From the look-up of the name to the answer's last byte.
const TIME_LIMIT: Duration = Duration::from_secs(10);
/// A failure keeps its place for this long, so that a backlog does not hammer a server that is down.
const PAUSE_AFTER_FAILURE: Duration = Duration::from_millis(500);
/// Of all the bodies in a request.
const BODY_BYTES: usize = 1 << 20;
const ANSWER_BYTES: usize = 4096;

pub struct Asker {
    client: Client<HttpsConnector<HttpConnector>, Full<Bytes>>,
    key: hmac::Key,
    thread: Handle,
}

pub struct StandIn(Arc<Route>);

struct Route {
    asker: Arc<Asker>,
    target: Target,
    places: Semaphore,
}

#[derive(Deserialize)]
#[serde(tag = "verdict", rename_all = "snake_case")]
enum Said {
    Commit,
    Rollback,
    Unknown,
}

impl Asker {
    /// Takes the settings of `--check-url`. Without any it starts nothing.
    pub fn start(urls: &[String], secret_file: Option<&Path>) -> Result<Vec<StandIn>, SetupError> {
        let targets = Target::read_all(urls)?;
        if targets.is_empty() {
            return Ok(Vec::new());
        }
        let key = read_secret(secret_file)?;
        let tls = ClientConfig::builder_with_provider(crypto_provider());
        let tls = tls.with_safe_default_protocol_versions().expect("ring has them");
        let tls = match targets.iter().any(|target| target.url.scheme_str() == Some("https")) {
            true => tls.with_native_roots().map_err(SetupError::Roots)?,
            false => tls.with_root_certificates(RootCertStore::empty()),
        };
        let mut tcp = HttpConnector::new();
        tcp.enforce_http(false);
        tcp.set_nodelay(true);
        let connector = HttpsConnectorBuilder::new().with_tls_config(tls.with_no_client_auth());
        let connector = connector.https_or_http().enable_http1().wrap_connector(tcp);
        let mut client = Client::builder(TokioExecutor::new());
        client.pool_timer(TokioTimer::new()).pool_max_idle_per_host(AT_ONCE).http1_max_buf_size(32 << 10);

        let mut runtime = tokio::runtime::Builder::new_current_thread();
        let runtime = runtime.enable_all().max_blocking_threads(AT_ONCE).build().map_err(SetupError::Thread)?;
        let asker = Arc::new(Self { client: client.build(connector), key, thread: runtime.handle().clone() });
        let thread = std::thread::Builder::new().name("check-urls".to_owned());
        thread.spawn(move || runtime.block_on(std::future::pending::<()>())).map_err(SetupError::Thread)?;
        let route = |target| Route { asker: asker.clone(), target, places: Semaphore::new(AT_ONCE) };
        Ok(targets.into_iter().map(|target| StandIn(Arc::new(route(target)))).collect())
    }
}

impl StandIn {
    pub(super) fn group(&self) -> &str {
        &self.0.target.group
    }

    /// Gives the check back, with its answer or with why there is none.
    pub(super) async fn ask(&self, check: Box<Check>) -> (Box<Check>, Result<Verdict, String>) {
        let route = self.0.clone();
        let asking = self.0.asker.thread.spawn(async move {
            let _place = route.places.acquire().await;
            let answer = match tokio::time::timeout(TIME_LIMIT, route.request(&check)).await {
                Ok(answer) => answer.map_err(|error| with_causes(&*error)),
                Err(_) => Err(format!("no answer within {TIME_LIMIT:?}")),
            };
            if answer.is_err() {
                tokio::time::sleep(PAUSE_AFTER_FAILURE).await;
            }
            (check, answer)
        });
        asking.await.expect("the thread lasts as long as the process")
    }
}

impl Route {
    /// This client follows no redirect and uses no proxy.
    async fn request(&self, check: &Check) -> Result<Verdict, Box<dyn Error + Send + Sync>> {
        let (body, timestamp) = (question(check), wall_time() / 1000);
        let signature = hmac::sign(&self.asker.key, format!("{timestamp}.{body}").as_bytes());
        let request = Request::post(&self.target.url)
            .header(CONTENT_TYPE, response::JSON)
            .header(USER_AGENT, concat!("halfpipe/", env!("CARGO_PKG_VERSION")))
            .header("halfpipe-timestamp", timestamp)
            .header("halfpipe-signature", format!("sha256={}", const_hex::encode(signature)));
        let response = self.asker.client.request(request.body(body.into())?).await?;
        if response.status() != StatusCode::OK {
            return Err(format!("the status is {}, not 200", response.status().as_u16()).into());
        }
        let answer = Limited::new(response.into_body(), ANSWER_BYTES).collect().await?.to_bytes();
        match serde_json::from_slice(&answer) {
            Ok(Said::Commit) => Ok(Verdict::Commit),
            Ok(Said::Rollback) => Ok(Verdict::Rollback),
            Ok(Said::Unknown) => Ok(Verdict::Unknown),
            Err(_) => Err("the answer is no JSON object whose verdict is commit, rollback or unknown".into()),
        }
    }
}

fn question(check: &Check) -> String {
    let mut room = BODY_BYTES;
    let messages = Vec::from_iter(Envelope::all_stored(&check.envelopes).map(|it| json::message(&it, &mut room)));
    let (id, sent_at) = (check.txn.to_string(), json::time(check.sent_at));
    json!({"id": id, "group": check.group, "attempt": check.attempt, "sent_at": sent_at, "messages": messages})
        .to_string()
}

fn with_causes(error: &(dyn Error + 'static)) -> String {
    Vec::from_iter(std::iter::successors(Some(error), |&error| error.source()).map(ToString::to_string)).join(": ")
}
