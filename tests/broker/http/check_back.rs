use std::io::{BufReader, Read, Write};
use std::net::{SocketAddr, TcpListener};
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use ring::hmac;
use tempfile::TempDir;

use super::*;
use crate::start_up::failure;
use crate::support::http::Text;
use crate::support::process::{scratch, serve};
use crate::support::remoting::{COMMIT, GROUP};

const SECRET: &str = "sixteen letters or more";
const FAST: &str = "--check-after 1ms --check-interval 50ms --check-max 2";

/// A producer's web server. What it answers depends on the message's key.
struct Server {
    address: SocketAddr,
    requests: Arc<Mutex<Vec<Text>>>,
    folder: TempDir,
}

impl Server {
    fn start(tls: Option<rustls::ServerConfig>) -> Self {
        let (listener, tls) = (TcpListener::bind("127.0.0.1:0").unwrap(), tls.map(Arc::new));
        let server = Self { address: listener.local_addr().unwrap(), requests: Arc::default(), folder: scratch() };
        let requests = server.requests.clone();
        std::thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let (requests, tls) = (requests.clone(), tls.clone());
                std::thread::spawn(move || match tls.map(|tls| rustls::ServerConnection::new(tls).unwrap()) {
                    Some(tls) => answer(rustls::StreamOwned::new(tls, stream), &requests),
                    None => answer(stream, &requests),
                });
            }
        });
        server
    }

    fn file(&self, name: &str, text: &str) -> PathBuf {
        std::fs::write(self.folder.path().join(name), text).unwrap();
        self.folder.path().join(name)
    }

    fn flags(&self, groups: &[&str]) -> String {
        let urls: String = groups
            .iter()
            .map(|group| format!(" --check-url {group}=http://{}/check?token=hidden", self.address))
            .collect();
        format!("--check-secret-file {}{urls}", self.file("secret", &format!("\u{feff}{SECRET}\r\n")).display())
    }

    fn asked(&self, id: &str) -> usize {
        self.requests.lock().unwrap().iter().filter(|request| request.json()["id"] == id).count()
    }
}

fn answer(stream: impl Read + Write, requests: &Mutex<Vec<Text>>) {
    let mut stream = BufReader::new(stream);
    while let Ok(request) = Text::read(&mut stream) {
        let key = request.json()["messages"][0]["key"].as_str().unwrap().to_owned();
        requests.lock().unwrap().push(request);
        let commit = r#"{"verdict": "commit"}"#;
        let (status, body) = match &*key {
            "silence" => continue,
            "hang-up" => return,
            "error" => ("500 Oops", commit.to_owned()),
            "redirect" => ("307 Elsewhere\r\nlocation: /elsewhere", commit.to_owned()),
            "nonsense" => ("200 OK", "commit".to_owned()),
            "long" => ("200 OK", commit.to_owned() + &" ".repeat(5000)),
            verdict => ("200 OK", json!({"verdict": verdict, "why": "a test"}).to_string()),
        };
        let response = format!("HTTP/1.1 {status}\r\ncontent-length: {}\r\n\r\n{body}", body.len());
        stream.get_mut().write_all(response.as_bytes()).ok();
    }
}

#[test]
fn a_group_without_a_checker_is_asked_at_its_url_with_a_signature() {
    let server = Server::start(None);
    let broker = Broker::start(&format!("{FAST} {}", server.flags(&["shop"])));
    let mut api = Api::of(&broker);
    let other = api.half("other", "t", "commit");
    for (key, state, checks) in [("commit", "committed", 1), ("rollback", "withdrawn", 1), ("unknown", "parked", 2)] {
        let id = api.half("shop", "t", key);
        assert_eq!(column(&api.await_state(&id, state)["answers"], "by"), vec!["checker"; checks]);
    }
    assert_eq!((api.bodies("t"), server.asked(&other)), (vec!["commit".into()], 0));
    assert_eq!(api.metric("groups_without_checker"), Some(1.0));
    assert_eq!(column(&api.get("/producer-groups")["producer_groups"], "has_check_url"), ["false", "true"]);
    for request in server.requests.lock().unwrap().iter() {
        description::check_as("Check", &request.json());
        assert_eq!(request.first_line, "POST /check?token=hidden HTTP/1.1");
        let timestamp = request.header("halfpipe-timestamp").unwrap();
        assert!(std::time::UNIX_EPOCH.elapsed().unwrap().as_secs().abs_diff(timestamp.parse().unwrap()) < 3600);
        let signature =
            const_hex::decode(request.header("halfpipe-signature").unwrap().strip_prefix("sha256=").unwrap());
        let key = hmac::Key::new(hmac::HMAC_SHA256, SECRET.as_bytes());
        hmac::verify(&key, format!("{timestamp}.{}", request.body).as_bytes(), &signature.unwrap()).unwrap();
    }
}

#[test]
fn a_failure_spends_no_check_and_no_redirect_is_followed() {
    let server = Server::start(None);
    let broker =
        Broker::start(&format!("--check-after 1ms --check-interval 700ms --check-max 1 {}", server.flags(&["shop"])));
    let mut api = Api::of(&broker);
    for id in ["hang-up", "error", "redirect", "nonsense", "long", "maybe"].map(|key| api.half("shop", "t", key)) {
        wait_for("a third try", || (server.asked(&id) >= 3).then_some(()));
        let story = api.story(&id);
        assert_eq!((&story["state"], &story["checks"], &story["answers"]), (&json!("pending"), &json!(0), &json!([])));
    }
    assert!(server.requests.lock().unwrap().iter().all(|request| request.first_line.contains("/check")));
    assert!(api.metric("failed_checks_total{protocol=\"check_url\"}").unwrap() > 0.0);
    broker.logged("a check by HTTP failed");
    assert!(!broker.log().contains("hidden") && !broker.log().contains(SECRET));
}

#[test]
fn a_server_that_hangs_gets_few_requests_and_holds_up_no_other_group() {
    let server = Server::start(None);
    let broker = Broker::start(&format!("--check-after 1ms {}", server.flags(&["slow", "quick"])));
    let mut api = Api::of(&broker);
    let failures = |api: &mut Api| api.metric("failed_checks_total{protocol=\"check_url\"}").unwrap() as usize;
    (0..100).for_each(|_| _ = api.half("slow", "t", "silence"));
    let id = api.half("quick", "t", "commit");
    api.await_state(&id, "committed");
    let requests = server.requests.lock().unwrap().len();
    assert!(requests <= 1 + 16 + failures(&mut api), "{requests}");
    assert!(broker.logged("a check by HTTP failed")[0].contains("no answer within 10s"));
}

#[test]
fn a_connected_checker_is_asked_instead_until_it_leaves() {
    let server = Server::start(None);
    let broker = Broker::start(&format!("--check-after 1ms {}", server.flags(&[GROUP])));
    let (mut api, mut checker) = (Api::of(&broker), broker.client());
    // A reply to a send shows that its shard knows the checker.
    checker.offer_checks();
    let half = checker.half("t", "answered", &[("KEYS", "rollback")]);
    checker.request(39);
    checker.end(&half, COMMIT);
    checker.half("t", "left", &[("KEYS", "commit")]);
    checker.request(39);
    assert_eq!(server.requests.lock().unwrap().len(), 0);
    drop(checker);
    wait_for("both", || (api.bodies("t") == ["answered", "left"]).then_some(()));
}

#[test]
fn https_needs_a_trusted_certificate_for_the_name_and_the_urls_may_come_from_the_file() {
    let [own, other] = [(); 2].map(|()| rcgen::generate_simple_self_signed(["localhost".to_owned()]).unwrap());
    let key = own.signing_key.serialize_der().try_into().unwrap();
    #[allow(deprecated, reason = "ring is the only provider here")]
    let tls = rustls::ServerConfig::builder().with_no_client_auth().with_single_cert(vec![own.cert.der().clone()], key);
    let server = Server::start(Some(tls.unwrap()));
    let port = server.address.port();
    let urls = format!("check-url = ['named=https://localhost:{port}/', 'numbered=https://127.0.0.1:{port}/']");
    for (trusted, group, is_good) in [(&own, "named", true), (&own, "numbered", false), (&other, "named", false)] {
        let broker = Broker::start_with(|command| {
            command
                .args(format!("{FAST} {}", server.flags(&[])).split(' '))
                .arg("--config")
                .arg(server.file("toml", &urls));
            command.env("SSL_CERT_FILE", server.file("roots", &trusted.cert.pem())).env_remove("SSL_CERT_DIR");
        });
        let mut api = Api::of(&broker);
        let id = api.half(group, "t", "commit");
        match is_good {
            true => drop(api.await_state(&id, "committed")),
            false => assert!(broker.logged("invalid peer certificate").len() == 1 && server.asked(&id) == 0),
        }
    }
}

#[test]
fn a_bad_url_or_secret_stops_start_up_with_the_cause_and_without_the_url() {
    let server = Server::start(None);
    let (good, data) = (server.file("good", SECRET), server.folder.path().join("data"));
    for (urls, secret, cause) in [
        ("http://localhost/?a=hidden", Some(&good), "GROUP=URL"),
        ("a/b=http://localhost/", Some(&good), "not a legal group name"),
        ("shop=localhost/hidden", Some(&good), "group shop is no URL"),
        ("shop=ftp://localhost/hidden", Some(&good), "http:// or https://"),
        ("shop=http://me:hidden@localhost/", Some(&good), "no user or password"),
        ("shop=http://localhost:99999/", Some(&good), "port"),
        ("shop=http://:80/", Some(&good), "no host"),
        ("shop=http://localhost/ shop=http://localhost/", Some(&good), "given twice"),
        ("shop=http://localhost/", None, "needs --check-secret-file"),
        ("shop=http://localhost/", Some(&data), "data: No such file"),
        ("shop=http://localhost/", Some(&server.file("short", "hidden\n")), "short has fewer than 16 bytes"),
        ("shop=https://localhost/", Some(&good), "needs root certificates"),
    ] {
        let mut command = serve(&data);
        command.env("HALFPIPE_CHECK_URL", urls).envs(secret.map(|path| ("HALFPIPE_CHECK_SECRET_FILE", path)));
        let message = failure(command.env("SSL_CERT_FILE", &good).env_remove("SSL_CERT_DIR"), 1);
        assert!(message.contains(cause) && !message.contains("hidden") && !data.exists(), "{urls}: {message}");
    }
}
