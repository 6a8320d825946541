//! One HTTP connection: its requests are handled one at a time, each when the connection has room for its answer.

use std::cell::{Cell, RefCell};
use std::convert::Infallible;
use std::future::poll_fn;
use std::net::SocketAddr;
use std::rc::Rc;
use std::sync::Arc;
use std::task::Poll;

use bytes::Bytes;
use futures_channel::oneshot;
use futures_util::FutureExt;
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
use crate::protocol::web::{Pipe, Web};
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
    /// Only after a request that was read to its end, or the rest of its body would be taken for the next.
    is_between_requests: Cell<bool>,
}

impl Http {
    pub fn new(client: Client, peer: SocketAddr, allowed_hosts: Arc<[String]>) -> Self {
        let line = Rc::new(Line {
            client: Rc::new(client),
            peer,
            allowed_hosts,
            waited: Cell::new(Some(0)),
            starter: RefCell::default(),
            is_between_requests: Cell::new(false),
        });
        Self { web: Web::new(|pipe, _| line.clone().serve(pipe)), line }
    }
}

impl Line {
    /// hyper's buffers would double the size of an idle connection, so it has them only while there is a request.
    async fn serve(self: Rc<Self>, pipe: Pipe) -> hyper::Result<()> {
        let mut unread = Bytes::new();
        loop {
            pipe.resume(unread).await;
            let service = service_fn(|request| {
                self.is_between_requests.set(false);
                async {
                    let response = self.handle(request).await.unwrap_or_else(Problem::into_response);
                    self.is_between_requests.set(self.waited.replace(Some(0)).is_none());
                    Ok::<_, Infallible>(response::secured(response))
                }
                .boxed_local()
            });
            let mut builder = http1::Builder::new();
            builder.max_buf_size(HEAD_BYTES).header_read_timeout(None);
            let mut connection = Box::new(builder.serve_connection(pipe.clone(), service));
            let ending = poll_fn(|cx| match connection.poll_unpin(cx) {
                Poll::Pending if self.is_between_requests.take() => Poll::Ready(None),
                polled => polled.map(Some),
            });
            match ending.await {
                Some(ending) => return ending,
                None => unread = connection.into_parts().read_buf,
            }
        }
    }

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
        let answer = handler(&Call { client: &client, peer: self.peer, head: &head, names, body }).await;
        answer.map_err(|problem| guard::ask_for_login(&head, &client, problem))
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

    /// The statuses of the answers, and whether the connection has ended.
    fn converse(text: &str, step: usize) -> (Vec<u16>, bool) {
        let (mut http, mut out, mut has_ended) = (session(), Vec::new(), false);
        for mut piece in text.as_bytes().chunks(step) {
            while !has_ended {
                match http.receive(piece, &mut out) {
                    Ok(Progress::Consumed(bytes)) => piece = &piece[bytes..],
                    Ok(Progress::NeedsInput) => break,
                    _ => has_ended = true,
                }
            }
        }
        let out = String::from_utf8(out).unwrap();
        (out.split("HTTP/1.").skip(1).map(|rest| rest[2..5].parse().unwrap()).collect(), has_ended)
    }

    #[test]
    fn a_body_is_never_taken_for_a_request_wherever_the_reads_end() {
        let with_length = format!("content-length: {}\r\n\r\n{PROBE}", PROBE.len());
        let chunked = format!("transfer-encoding: chunked\r\n\r\n{:x}\r\n{PROBE}\r\n0\r\n\r\n", PROBE.len());
        for (body, step) in [with_length, chunked].iter().flat_map(|body| (1..300).map(move |step| (body, step))) {
            let read = format!("{PROBE}GET /healthz HTTP/1.1\r\n{body}GET / HTTP/1.1\r\n\r\n{PROBE}");
            assert_eq!(converse(&read, step), (vec![200, 200, 400, 200], false), "by {step}");
            let refused = format!("{PROBE}POST / HTTP/1.1\r\nhost: other.site\r\n{body}");
            assert_eq!(converse(&refused, step).0, [200, 403], "by {step}");
        }
    }

    #[test]
    fn a_client_may_end_the_connection_with_its_request() {
        for last in ["GET /healthz HTTP/1.0\r\n\r\n", "GET /healthz HTTP/1.1\r\nconnection: close\r\n\r\n"] {
            assert_eq!(converse(&format!("{PROBE}{last}"), 1), (vec![200, 200], true));
            assert_eq!(converse(&format!("{last}{PROBE}"), 1000), (vec![200], true));
        }
    }
}
