use std::net::Shutdown;

use super::*;

const ID: &str = "40000000000000000000000000000001";

fn connect(broker: &Broker) -> Http {
    Http::connect(broker.address_of("http"))
}

#[test]
fn an_error_has_its_status_and_names_the_field_and_creates_nothing() {
    let broker = Broker::start("");
    let mut api = Api::of(&broker);
    api.ok("POST /topics", json!({"name": "t"}));
    let half = |message: Value| json!({"group": "g", "messages": [{"topic": "t", "body": ""}, message]});
    let (send, begin) = ("POST /topics/new/messages", "POST /transactions");
    for (request, body, expected) in [
        (send, json!({}), "400 bad_request body"),
        (send, json!({"body": "", "body_base64": ""}), "400 bad_request body"),
        (send, json!({"body": 7}), "400 bad_request body"),
        (send, json!({"body_base64": "?"}), "400 bad_request body_base64"),
        (send, json!({"body": "x".repeat((4 << 20) + 1)}), "413 too_large body"),
        (send, json!({"body": "", "kye": ""}), "400 bad_request kye"),
        (send, json!({"body": "", "topic": "t"}), "400 bad_request topic"),
        (send, json!({"body": "", "tag": "\u{1}"}), "400 illegal_message tag"),
        (send, json!({"body": "", "delay_ms": u64::MAX}), "400 bad_request delay_ms"),
        (send, json!({"body": "", "properties": {"KEYS": "k"}}), "400 illegal_message properties"),
        (send, json!({"body": "", "properties": {"p": 1}}), "400 bad_request properties.p"),
        (send, json!({"body": "", "properties": {"p": "x".repeat(40_000)}}), "413 too_large properties"),
        (send, json!([]), "400 bad_request -"),
        ("POST /topics/t/messages", json!({"body": "", "partition": 4}), "400 bad_request partition"),
        ("POST /topics/a%20b/messages", json!({"body": ""}), "400 illegal_name topic"),
        (begin, json!({"messages": []}), "400 bad_request group"),
        (begin, json!({"group": "a b", "messages": []}), "400 illegal_name group"),
        (begin, json!({"group": "g", "messages": []}), "400 illegal_message messages"),
        (begin, half(json!({"body": ""})), "400 illegal_name messages[1].topic"),
        (begin, half(json!({"topic": "new", "partition": -1})), "400 bad_request messages[1].partition"),
        ("GET /transactions/7", Value::Null, "400 bad_request id"),
        (&format!("GET /transactions/{ID}"), Value::Null, "404 unknown_transaction id"),
        (&format!("POST /transactions/{ID}/commit"), json!({"group": ""}), "400 illegal_name group"),
        ("GET /transactions?state=stuck", Value::Null, "400 bad_request state"),
        ("GET /transactions?stat=parked", Value::Null, "400 bad_request stat"),
        ("GET /transactions?limit=0", Value::Null, "400 bad_request limit"),
        ("GET /transactions?cursor=3-0", Value::Null, "400 bad_request cursor"),
        ("GET /transactions?topic=%00", Value::Null, "400 illegal_name topic"),
        ("POST /topics", json!({"name": "new", "partitions": 0}), "400 bad_request partitions"),
        ("POST /topics", json!({"name": "new", "retention_ms": 0}), "400 bad_request retention_ms"),
        ("GET /topics/%FF", Value::Null, "400 bad_request topic"),
        ("GET /topics/t/messages", Value::Null, "400 bad_request key"),
        ("GET /topics/t/partitions/9/messages", Value::Null, "400 bad_request partition"),
        ("GET /topics/t/partitions/0/messages?offset=x", Value::Null, "400 bad_request offset"),
        ("GET /topics/t/partitions/0/messages/18446744073709551615", Value::Null, "404 unknown_message offset"),
        ("POST /groups/g/reset", json!({"to": "noon"}), "400 bad_request to"),
        ("POST /groups/g/reset", json!({"to": "end"}), "400 bad_request topic"),
        ("GET /groups/%0A", Value::Null, "400 illegal_name group"),
        ("GET /nothing", Value::Null, "404 unknown_path -"),
        ("PUT /topics", Value::Null, "405 wrong_method -"),
    ] {
        assert_eq!(Api::of(&broker).refused(request, body), expected, "{request}");
    }
    assert_eq!(column(&api.get("/topics")["topics"], "messages"), ["0"]);
    for cursor in ["0-18446744073709551615", "2-4294967295"] {
        assert_eq!(api.get(&format!("/transactions?state=delayed&cursor={cursor}"))["transactions"], json!([]));
    }
    let mut http = connect(&broker);
    for broken in
        ["{", "{} {}", &format!("{{\"name\": {}", "[".repeat(100_000)), &format!("{{\"{}\": 1}}", "x".repeat(100_000))]
    {
        let response = http.call("POST /api/v1/topics", broken);
        assert!(response.status() == 400 && response.body.len() < 1000, "{response:?}");
    }
    assert_eq!(http.call("PUT /api/v1/topics", "").header("allow"), Some("GET, POST"));
    assert_eq!(http.call("GET /console/..%2Fmod.rs", "").status(), 404);
}

#[test]
fn another_site_or_an_unknown_name_can_neither_read_nor_change_anything() {
    let broker = Broker::start("--http-allowed-hosts Proxy.Example,other.example:8443 --advertise broker.example");
    let (own, json) = ("host: localhost:7480", "content-type: application/json");
    let cases: [(&[&str], &str); 18] = [
        (&["host: rebound.example"], "403 Host"),
        (&["host: localhost.rebound.example:7480", "origin: http://localhost.rebound.example:7480"], "403 Host"),
        (&["host: 127.0.0.1.rebound.example"], "403 Host"),
        (&[], "400 Host"),
        (&[own, "origin: http://other.site"], "403 Origin"),
        (&[own, "origin: http://localhost:7481"], "403 Origin"),
        (&[own, "origin: null"], "403 Origin"),
        (&[own, "origin: https://proxy.example:8080"], "403 Origin"),
        (&[own, "sec-fetch-site: cross-site", "sec-fetch-dest: document"], "403 Sec-Fetch-Site"),
        (&[own, "sec-fetch-site: same-site"], "403 Sec-Fetch-Site"),
        (&[own, "origin: http://localhost:7480", "sec-fetch-site: same-origin"], ""),
        (&[own, "origin: https://proxy.example"], ""),
        (&[own, "origin: https://other.example:8443"], ""),
        (&["host: PROXY.example:443"], ""),
        (&["host: other.example"], ""),
        (&["host: broker.example:7480"], ""),
        (&["host: [::1]:7480"], ""),
        (&["host: [::1]"], ""),
    ];
    let mut created = Vec::new();
    for (number, (headers, expected)) in cases.into_iter().enumerate() {
        let (headers, name) = ([headers, &[json]].concat(), format!("t{number:02}"));
        for (request, body) in [("GET /metrics", ""), ("POST /api/v1/topics", &json!({"name": name}).to_string())] {
            let response = connect(&broker).call_with(request, &headers, body);
            let field = || response.json()["error"]["field"].as_str().unwrap().to_owned();
            let seen =
                if response.status() < 300 { String::new() } else { format!("{} {}", response.status(), field()) };
            assert_eq!((&*seen, response.header("access-control-allow-origin")), (expected, None), "{headers:?}");
        }
        created.extend(expected.is_empty().then_some(name));
        for probe in ["GET /healthz", "GET /readyz"] {
            assert_eq!(connect(&broker).call_with(probe, &headers, "").status(), 200);
        }
    }
    assert_eq!(column(&Api::of(&broker).get("/topics")["topics"], "name"), created);

    let mut http = connect(&broker);
    assert_eq!(http.call_with("POST /api/v1/topics", &[own, "content-type: text/plain"], "{}").status(), 415);
    let link = http.call_with("GET /", &[own, "sec-fetch-site: cross-site", "sec-fetch-dest: document"], "");
    assert_eq!((link.status(), link.header("x-content-type-options")), (200, Some("nosniff")));
    assert!(link.header("content-security-policy").unwrap().contains("frame-ancestors 'none'"));
    assert_eq!(
        http.call_with("GET /", &[own, "sec-fetch-site: cross-site", "sec-fetch-dest: iframe"], "").status(),
        403
    );
}

#[test]
fn heads_and_bodies_are_bounded_and_nonsense_ends_only_its_connection() {
    let broker = Broker::start("");
    let post = "POST /api/v1/topics HTTP/1.1\r\nhost: localhost\r\ncontent-type: application/json\r\n";
    let chunks = format!("100000\r\n{}\r\n", " ".repeat(1 << 20)).repeat(8);
    for (request, status) in [
        ("\u{1}nonsense\r\n\r\n".to_owned(), 400),
        (format!("GET / HTTP/1.1\r\nx: {}", "x".repeat((32 << 10) - 19)), 431),
        (format!("{post}content-length: 9000000\r\nexpect: 100-continue\r\n\r\n"), 413),
        (format!("{post}transfer-encoding: chunked\r\n\r\n{chunks}1\r\n "), 413),
        (format!("{post}transfer-encoding: chunked\r\n\r\nzz\r\n"), 400),
    ] {
        let mut http = connect(&broker);
        http.write(&request).unwrap();
        assert_eq!(http.read().unwrap().status(), status, "{:.99}", request);
        assert!(http.read().is_err());
    }
    let mut http = connect(&broker);
    http.write(format!("{post}content-length: 12\r\nexpect: 100-continue\r\n\r\n")).unwrap();
    assert_eq!(http.read().unwrap().status(), 100);
    http.write(r#"{"name":"t"}"#).and_then(|()| http.0.get_ref().shutdown(Shutdown::Write)).unwrap();
    assert_eq!(http.read().unwrap().status(), 201);
}

#[test]
fn a_client_that_asks_for_much_and_reads_nothing_holds_little() {
    let broker = Broker::start("");
    let mut api = Api::of(&broker);
    api.ok("POST /topics/t/messages", json!({"partition": 0, "body": "x".repeat(1 << 20)}));
    let (before, mut http) = (broker.memory_bytes("VmRSS"), connect(&broker));
    http.write("GET /api/v1/topics/t/partitions/0/messages/0 HTTP/1.1\r\nhost: localhost\r\n\r\n".repeat(300)).unwrap();
    let mut delivered = || api.metric("delivered_messages_total{protocol=\"http\"}").unwrap();
    let read = wait_for("it to stall", || {
        let earlier = delivered();
        std::thread::sleep(std::time::Duration::from_millis(300));
        (earlier > 0.0 && delivered() == earlier).then_some(earlier)
    });
    assert!(read < 50.0 && broker.memory_bytes("VmRSS") < before + (100 << 20), "{read}");
    (0..50).for_each(|_| assert_eq!(http.read().unwrap().status(), 200));
}
