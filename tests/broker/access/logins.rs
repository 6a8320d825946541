use std::io::{Read, Write};
use std::net::TcpStream;

use base64::prelude::{BASE64_STANDARD, Engine};
use halfpipe::client::{ErrorCode, Message, Secret};
use halfpipe::protocol::grpc::types::message_type::{NORMAL, TRANSACTION};
use kafka_protocol::messages::{ListGroupsRequest, MetadataRequest, SaslAuthenticateRequest, SaslHandshakeRequest};
use ring::{digest, hmac, pbkdf2};

use super::{code, log_in, secret_of, try_log_in, with_users};
use crate::support::Broker;
use crate::support::grpc::{self, Grpc};
use crate::support::http::Http;
use crate::support::kafka::{self, Kafka};
use crate::support::remoting::{Fields, half_fields, pull_fields, send_fields};

const REFUSED: Option<ErrorCode> = Some(ErrorCode::Unauthenticated);

fn sha1(secret: &str, bytes: &[u8]) -> hmac::Tag {
    hmac::sign(&hmac::Key::new(hmac::HMAC_SHA1_FOR_LEGACY_USE_ONLY, secret.as_bytes()), bytes)
}

fn signed(mut fields: Fields, user: &str, secret: &str, body: &[u8]) -> Fields {
    fields.push(("AccessKey", user.to_owned()));
    fields.sort();
    let text: Vec<u8> = fields.iter().flat_map(|(_, value)| value.bytes()).chain(body.iter().copied()).collect();
    fields.push(("Signature", BASE64_STANDARD.encode(sha1(secret, &text))));
    fields
}

fn signing(client: &Grpc, user: &str, secret: &str) -> Grpc {
    let (mut client, date) = (client.clone(), "20270104T120000Z");
    let signature = const_hex::encode(sha1(secret, date.as_bytes()));
    let authorization =
        format!("MQv2-HMAC-SHA1 Credential={user}, SignedHeaders=x-mq-date-time, Signature={signature}");
    client.headers =
        vec![("x-mq-client-id", user.into()), ("x-mq-date-time", date.into()), ("authorization", authorization)];
    client
}

/// Returns the error.
fn scram(client: &mut Kafka, user: &str, secret: &str) -> i16 {
    assert_eq!(client.call(1, &SaslHandshakeRequest::default().with_mechanism("SCRAM-SHA-256".into())).error_code, 0);
    let mut say = |text: String| client.call(2, &SaslAuthenticateRequest::default().with_auth_bytes(text.into()));
    let first = format!("n={user},r=ours");
    let challenge = String::from_utf8(say(format!("n,,{first}")).auth_bytes.into()).unwrap();
    let [nonce, salt, rounds] = *Vec::from_iter(challenge.split(',').map(|part| &part[2..])) else { panic!() };
    let (mut salted, salt) = ([0; 32], BASE64_STANDARD.decode(salt).unwrap());
    pbkdf2::derive(pbkdf2::PBKDF2_HMAC_SHA256, rounds.parse().unwrap(), &salt, secret.as_bytes(), &mut salted);
    let mac = |key: &[u8], text: &str| hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, key), text.as_bytes());
    let (key, last) = (mac(&salted, "Client Key"), format!("c=biws,r={nonce}"));
    let mask = mac(digest::digest(&digest::SHA256, key.as_ref()).as_ref(), &format!("{first},{challenge},{last}"));
    let proof = Vec::from_iter(key.as_ref().iter().zip(mask.as_ref()).map(|(a, b)| a ^ b));
    say(format!("{last},p={}", BASE64_STANDARD.encode(proof))).error_code
}

#[tokio::test]
async fn a_remoting_request_counts_as_its_signer_and_a_changed_one_as_nobody() {
    let broker = Broker::start("");
    let root =
        with_users(&broker, &[("writer", "produce:topic:t"), ("reader", "consume:topic:t consume:group:*")]).await;
    root.create_topic("t", 1).await.unwrap();
    for binary in [false, true] {
        let (mut client, send) = (broker.client(), send_fields("t", 0, &[("KEYS", "é\"")]));
        client.binary = binary;
        let mut code = |request, fields: Fields, body: &[u8]| client.call(request, &fields, body).code;
        let by = |user, fields, body| signed(fields, user, &secret_of(user), body);
        assert_eq!(code(310, by("writer", send.clone(), b"body"), b"body"), 0);
        assert_eq!(code(310, by("writer", send.clone(), b"body"), b"other"), 16);
        assert_eq!(code(310, send.clone(), b"body"), 16);
        assert_eq!(code(310, signed(send.clone(), "writer", "a wrong secret", b""), b""), 16);
        assert_eq!(code(310, by("reader", send.clone(), b""), b""), 16);
        assert_eq!(code(310, by("writer", half_fields("t", "id", &[]), b""), b""), 16);
        assert_eq!(code(11, by("writer", pull_fields("t", 0, 0, 0), b""), b""), 16);
        assert_eq!(code(11, by("reader", pull_fields("t", 0, 0, 0), b""), b""), 0);
        // Only the binary header of this client names a version, and that is one which signs all its fields.
        let added_late = [by("writer", send.clone(), b""), vec![("_UNIQUE_KEY_QUERY", "true".to_owned())]].concat();
        assert_eq!(code(310, added_late, b""), if binary { 16 } else { 0 });
    }
}

#[tokio::test]
async fn a_heartbeat_names_a_refused_group_wherever_it_stands_and_joins_the_others() {
    let broker = Broker::start("");
    with_users(&broker, &[("reader", "consume:group:own")]).await;
    for groups in [["own", "other"], ["other", "own"]] {
        let mut client = broker.client();
        let mut call =
            |code, fields, body: &[u8]| client.call(code, &signed(fields, "reader", &secret_of("reader"), body), body);
        let consumers = groups.map(|group| serde_json::json!({"groupName": group}));
        let heartbeat = serde_json::json!({"clientID": groups[0], "consumerDataSet": consumers});
        assert_eq!(call(34, vec![], heartbeat.to_string().as_bytes()).code, 16);
        let members = call(38, vec![("consumerGroup", "own".to_owned())], b"").json();
        assert!(members["consumerIdList"].as_array().unwrap().contains(&groups[0].into()));
    }
}

#[tokio::test]
async fn users_who_share_a_grpc_connection_keep_their_own_grants() {
    let broker = Broker::start("");
    let users = [
        ("plain", "produce:topic:t"),
        ("half", "produce:topic:t produce:group:t"),
        ("reader", "consume:topic:t consume:group:g"),
    ];
    with_users(&broker, &users).await;
    let nobody = Grpc::connect(&broker, "nobody").await;
    let [plain, half, reader] = users.map(|(user, _)| signing(&nobody, user, &secret_of(user)));
    let send =
        async |client: &Grpc, kind| grpc::code(&client.try_send(&[grpc::message("t", "body", kind)]).await.status);
    let impostor = signing(&nobody, "half", "a wrong secret");
    let codes =
        tokio::join!(send(&plain, NORMAL), send(&reader, NORMAL), send(&nobody, NORMAL), send(&impostor, NORMAL));
    assert_eq!(codes, (grpc::OK, 40300, 40100, 40100));
    assert_eq!(send(&plain, TRANSACTION).await, 40300);
    let id = half.send(grpc::message("t", "half", TRANSACTION)).await.transaction_id;
    assert_eq!(
        [plain.end("t", &id, grpc::COMMIT, 1).await, half.end("t", &id, grpc::ROLLBACK, 1).await],
        [40300, grpc::OK]
    );

    let wish = grpc::wish("g", "t", None, 0);
    assert_eq!(plain.try_receive(&wish).await.0.code, 40300);
    assert_eq!(reader.try_receive(&grpc::wish("other", "t", None, 0)).await.0.code, 40300);
    let got = reader.gather(&wish, 1).await.remove(0);
    assert_eq!([plain.ack("g", &got).await, reader.postpone("g", &got, 0).await], [40300, grpc::OK]);
    assert_eq!(grpc::system(&reader.gather(&wish, 1).await[0]).attempt(), 2);
}

#[tokio::test]
async fn kafka_logs_in_by_scram_and_refuses_plain_without_tls() {
    let broker = Broker::start("");
    let root = with_users(&broker, &[("writer", "produce:topic:shop.*")]).await;
    root.create_topic(kafka::TOPIC, 1).await.unwrap();
    let mut client = broker.kafka();
    assert_eq!(client.produce(&kafka::NOBODY, 0, -1, &["a"]), Err(29));
    let plain = client.call(1, &SaslHandshakeRequest::default().with_mechanism("PLAIN".into()));
    assert_eq!((plain.error_code, plain.mechanisms.len()), (33, 2));
    assert_eq!(scram(&mut client, "writer", &secret_of("writer")), 0);
    assert_eq!(client.produce(&kafka::NOBODY, 0, -1, &["a"]), Ok(0));
    assert_eq!(client.call(12, &kafka::fetch_request(&[(0, 0)], true, 0)).responses[0].partitions[0].error_code, 29);
    for user in ["writer", "unknown"] {
        let mut client = broker.kafka();
        assert_eq!(scram(&mut client, user, "a wrong secret"), 58);
        assert!(client.read_frame().is_err());
    }
}

#[tokio::test]
async fn http_asks_each_request_for_a_login_but_the_probes() {
    let broker = Broker::start("");
    let root = with_users(&broker, &[("writer", "produce:topic:t"), ("watcher", "monitor")]).await;
    let mut http = Http::connect(broker.address_of("http"));
    let mut call = |user: &str, secret: &str, request, body| {
        let login = format!("authorization: Basic {}", BASE64_STANDARD.encode(format!("{user}:{secret}")));
        http.call_with(request, &["host: localhost", "content-type: application/json", &login], body).status()
    };
    let (send, writer, watcher) = ("POST /api/v1/topics/t/messages", secret_of("writer"), secret_of("watcher"));
    assert!(call("writer", &writer, send, r#"{"body": "a"}"#) < 300);
    assert_eq!([call("watcher", &watcher, send, r#"{"body": "a"}"#), call("writer", &watcher, send, "{}")], [403, 401]);
    assert_eq!(
        [call("watcher", &watcher, "GET /metrics", ""), call("writer", &writer, "GET /metrics", "")],
        [200, 403]
    );
    assert_eq!(call("watcher", &watcher, "GET /api/v1/topics/t/partitions/0/messages", ""), 403);
    assert_eq!(call("writer", &writer, "DELETE /api/v1/topics/t", ""), 403);
    assert_eq!(http.call("GET /", "").header("www-authenticate"), Some(r#"Basic realm="Halfpipe""#));
    assert_eq!(
        ["GET /healthz", "GET /readyz", "GET /metrics"].map(|probe| http.call(probe, "").status()),
        [200, 200, 401]
    );
    let secret = Secret::new("of no use to anyone").unwrap();
    root.add_user("anonymous", &secret, &[halfpipe::client::Grant::Monitor]).await.unwrap();
    assert_eq!(["GET /metrics", "DELETE /api/v1/topics/t"].map(|request| http.call(request, "").status()), [200, 401]);
}

#[tokio::test]
async fn the_first_user_shuts_out_open_connections_as_do_a_new_secret_and_a_deletion() {
    let broker = Broker::start("");
    let (early, message) = (broker.connect().await, Message::new("t", ""));
    let send = async |client: &halfpipe::client::Client| code(client.producer("p").send(&message).await);
    assert_eq!(send(&early).await, None);
    let root = with_users(&broker, &[("a", "produce:topic:t"), ("b", "produce:topic:t")]).await;
    let (a, b) = (log_in(&broker, "a").await, log_in(&broker, "b").await);
    assert_eq!([send(&early).await, send(&a).await, send(&b).await], [REFUSED, None, None]);
    root.set_secret("a", &Secret::new("another secret").unwrap()).await.unwrap();
    root.delete_user("b").await.unwrap();
    assert_eq!([send(&a).await, send(&b).await], [REFUSED; 2]);

    root.add_user("anonymous", &Secret::new("of no use to anyone").unwrap(), &super::grants("produce:topic:t"))
        .await
        .unwrap();
    assert_eq!(
        [send(&early).await, send(&b).await, code(early.delete_topic("t").await)],
        [None, REFUSED, Some(ErrorCode::Denied)]
    );
}

#[tokio::test]
async fn after_ten_wrong_secrets_the_right_one_is_refused_too_and_other_users_are_not() {
    let broker = Broker::start("");
    with_users(&broker, &[("a", "")]).await;
    for _ in 0..10 {
        log_in(&broker, "a").await;
        assert_eq!(code(try_log_in(&broker, "a", "a wrong secret").await), REFUSED);
    }
    assert_eq!(code(try_log_in(&broker, "a", &secret_of("a")).await), REFUSED);
    log_in(&broker, "root").await;
}

#[tokio::test]
async fn a_connection_without_a_login_is_closed_when_it_sends_too_much_or_stays_too_long() {
    let broker = Broker::start("");
    with_users(&broker, &[]).await;
    let [mut flood, mut silent] = [(); 2].map(|()| TcpStream::connect(broker.kafka).unwrap());
    let produce = [&(90_u32 << 20).to_be_bytes()[..], &vec![0; 32 << 20]].concat();
    assert!(flood.write_all(&produce).is_err());
    silent.set_read_timeout(Some(crate::support::PATIENCE)).unwrap();
    assert_eq!(silent.read(&mut [0]).unwrap(), 0);
    assert!(broker.logged("without a login").len() <= 2);
}

#[tokio::test]
async fn reads_that_wait_get_nothing_once_the_grant_is_lost_and_the_connection_is_closed() {
    let broker = Broker::start("");
    let root = with_users(&broker, &[("reader", "consume:topic:* consume:group:g")]).await;
    root.create_topic("t", 1).await.unwrap();
    let mut native = log_in(&broker, "reader").await.consumer(["t"]).subscribe().await.unwrap();
    let leasing = signing(&Grpc::connect(&broker, "reader").await, "reader", &secret_of("reader"));
    let mut idle = broker.kafka();
    assert_eq!(scram(&mut idle, "reader", &secret_of("reader")), 0);
    let wish = grpc::wish("g", "t", None, 20_000);
    let (fetched, leased, ()) = tokio::join!(native.recv(), leasing.try_receive(&wish), async {
        tokio::time::sleep(std::time::Duration::from_millis(300)).await;
        root.revoke("reader", &super::grants("consume:topic:*")).await.unwrap();
        root.producer("p").send(&Message::new("t", "secret")).await.unwrap();
    });
    assert_eq!((code(fetched), leased.0.code, leased.1.len()), (Some(ErrorCode::Denied), 40300, 0));
    assert!(idle.read_frame().is_err());
    assert!(!broker.logged("has lost a grant").is_empty());
}

#[tokio::test]
async fn kafka_tells_a_client_without_a_login_so_instead_of_listing_nothing() {
    let broker = Broker::start("");
    let root = with_users(&broker, &[("writer", "produce:topic:t")]).await;
    root.create_topic("t", 1).await.unwrap();
    let (mut client, all) = (broker.kafka(), MetadataRequest::default().with_topics(None));
    assert_eq!(client.call(12, &all).topics[0].error_code, 29);
    assert_eq!(client.call(4, &ListGroupsRequest::default()).error_code, 31);
    assert_eq!(scram(&mut client, "writer", &secret_of("writer")), 0);
    let topics = client.call(12, &all.with_include_topic_authorized_operations(true)).topics;
    assert_eq!(topics[0].topic_authorized_operations, 1 << 4 | 1 << 8 | 1 << 10);
}
