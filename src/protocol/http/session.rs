//! One HTTP connection: its requests are handled one at a time, each when the connection has room for its answer.

use std::cell::{Cell, RefCell};
use std::convert::Infallible;
use std::net::SocketAddr;
use std::rc::Rc;
use std::sync::Arc;

use futures_channel::oneshot;
use http_body_util::{BodyExt, LengthLimitError, Limited};
use hyper::body::{Body, Incoming};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Request, StatusCode};

use super::call::Call;
use super::problem::Problem;
use super::response::{self, Answer};
use super::{guard, routes};
use crate::broker::{Client, Event, TICK};
use crate::model::{Millis, limits};
use crate::protocol::web::Web;
use crate::protocol::{Progress, Session};

/// The request line and the headers.
const HEAD_BYTES: usize = 32 << 10;
/// The largest message in Base64, and room for what goes with it.
const BODY_BYTES: usize = 2 * limits::BODY_BYTES;
/// For a request's head, and again for its body. Trickling bytes does not extend it.
const PATIENCE: Millis = 60_000;

pub struct Http {
    line: Rc<Line>,
    web: Web,
}

/// What a connection shares with its handlers.
struct Line {
    client: Rc<Client>,
    peer: SocketAddr,
    allowed_hosts: Arc<[String]>,
    /// For how long the client has been awaited, or None while the broker works on its request.
    waited: Cell<Option<Millis>>,
    /// Starts the handler of a request that has arrived whole.
    starter: RefCell<Option<oneshot::Sender<()>>>,
}

impl Http {
    pub fn new(client: Client, peer: SocketAddr, allowed_hosts: Arc<[String]>) -> Self {
        let line = Rc::new(Line {
            client: Rc::new(client),
            peer,
            allowed_hosts,
            waited: Cell::new(Some(0)),
            starter: RefCell::default(),
        });
        let shared = line.clone();
        let service = service_fn(move |request| {
            let line = shared.clone();
            async move {
                let response = line.handle(request).await.unwrap_or_else(Problem::into_response);
                line.waited.set(Some(0));
                Ok::<_, Infallible>(response::secured(response))
            }
        });
        let mut builder = http1::Builder::new();
        builder.max_buf_size(HEAD_BYTES).header_read_timeout(None);
        Self { line, web: Web::new(|pipe, _| builder.serve_connection(pipe, service)) }
    }
}

impl Line {
    async fn handle(&self, request: Request<Incoming>) -> Answer {
        self.waited.set(Some(0));
        let (head, body) = request.into_parts();
        let client = guard::admit(&head, &self.allowed_hosts, &self.client)?;
        let (handler, names) = routes::find(&head.method, head.uri.path())?;
        let body = read(body).await?;
        self.waited.set(None);
        // hyper would otherwise answer all the requests of one read, however much is unsent.
        let (starter, start) = oneshot::channel();
        self.starter.replace(Some(starter));
        start.await.ok();
        handler(&Call { client: &client, peer: self.peer, head: &head, names, body }).await
    }
}

async fn read(body: Incoming) -> Result<Vec<u8>, Problem> {
    let too_large = || {
        Problem::new(StatusCode::PAYLOAD_TOO_LARGE, "too_large", format!("a request has at most {BODY_BYTES} bytes"))
    };
    if body.size_hint().lower() > BODY_BYTES as u64 {
        return Err(too_large());
    }
    // Copied as they come, because each of many tiny chunks would cost more than it holds.
    let (mut body, mut bytes) = (Limited::new(body, BODY_BYTES), Vec::new());
    while let Some(frame) = body.frame().await {
        match frame {
            Ok(frame) => bytes.extend_from_slice(frame.data_ref().map_or(&[], |data| data)),
            Err(error) if error.is::<LengthLimitError>() => return Err(too_large()),
            Err(error) => return Err(Problem::bad(format!("cannot read the request's body: {error}"))),
        }
    }
    Ok(bytes)
}

impl Session for Http {
    type Fault = hyper::Error;

    fn client(&self) -> &Client {
        &self.line.client
    }

    fn receive(&mut self, input: &[u8], out: &mut Vec<u8>) -> hyper::Result<Progress> {
        if let Some(starter) = self.line.starter.take() {
            starter.send(()).ok();
            self.web.advance(out);
            return Ok(Progress::Consumed(0));
        }
        match self.line.waited.get() {
            None => Ok(Progress::Waits),
            Some(waited) if waited > PATIENCE => Ok(Progress::Ends),
            Some(_) => self.web.receive(input, out),
        }
    }

    fn on_event(&mut self, event: Event, out: &mut Vec<u8>) {
        match event {
            Event::Answered => self.web.advance(out),
            Event::Tick => self.line.waited.update(|waited| waited.map(|waited| waited + TICK)),
            _ => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::broker::{Core, Router, Settings};
    use crate::runtime::Clock;

    const PROBE: &str = "GET /healthz HTTP/1.1\r\n\r\n";

    fn session() -> Http {
        let settings = Settings { shards: 0, auto_create_topics: false, identity: 0, retention: 1 };
        let core = Core::new(Router::for_cores(1).remove(0), Vec::new(), settings, Clock::start_after(0));
        Http::new(Client::connect(core, "http"), ([127, 0, 0, 1], 1).into(), Arc::default())
    }

    #[test]
    fn a_head_or_a_body_that_trickles_in_ends_the_connection() {
        let body = "POST /api/v1/topics HTTP/1.1\r\nhost: localhost\r\ncontent-length: 100\r\n\r\n";
        for start in ["GET /healthz HTTP/1.1\r\nx: ", body] {
            let (mut http, mut out) = (session(), Vec::new());
            http.receive(start.as_bytes(), &mut out).unwrap();
            let ticks = (1..100).find(|_| {
                http.on_event(Event::Tick, &mut out);
                matches!(http.receive(b"a", &mut out), Ok(Progress::Ends))
            });
            assert_eq!((ticks, &out[..]), (Some(PATIENCE / TICK + 1), &b""[..]));
        }
    }

    #[test]
    fn each_of_many_requests_in_one_read_waits_for_the_connection_to_ask() {
        let (mut http, mut out) = (session(), Vec::new());
        http.receive(PROBE.repeat(100).as_bytes(), &mut out).unwrap();
        for answered in 0..=100 {
            assert_eq!(String::from_utf8_lossy(&out).matches("200 OK").count(), answered);
            http.receive(b"", &mut out).unwrap();
        }
    }
}
