//! The JSON API, metrics and check-back by HTTP. Each answer is held to the OpenAPI description.

mod api;
mod bad_input;
mod check_back;
mod description;
mod metrics;

use serde_json::{Value, json};

use crate::support::http::Http;
use crate::support::{Broker, wait_for};

pub struct Api(Http);

impl Api {
    pub fn of(broker: &Broker) -> Self {
        Self::at(broker.address_of("http"))
    }

    pub fn at(address: std::net::SocketAddr) -> Self {
        Self(Http::connect(address))
    }

    /// `request` is a method and a path below /api/v1.
    #[track_caller]
    pub fn call(&mut self, request: &str, body: Value) -> (u16, Value) {
        let request = request.replacen(' ', " /api/v1", 1);
        let response = self.0.call(&request, &if body.is_null() { String::new() } else { body.to_string() });
        description::check(&request, &body, response.status(), &response.json());
        (response.status(), response.json())
    }

    #[track_caller]
    pub fn ok(&mut self, request: &str, body: Value) -> Value {
        let (status, answer) = self.call(request, body);
        assert!(status < 300, "{request}: {answer}");
        answer
    }

    #[track_caller]
    pub fn get(&mut self, path: &str) -> Value {
        self.ok(&format!("GET {path}"), Value::Null)
    }

    /// The status, the code and the field.
    #[track_caller]
    pub fn refused(&mut self, request: &str, body: Value) -> String {
        let (status, answer) = self.call(request, body);
        let text = |name| answer["error"][name].as_str().unwrap_or("-");
        format!("{status} {} {}", text("code"), text("field"))
    }

    /// Its key is its body too.
    pub fn half(&mut self, group: &str, topic: &str, key: &str) -> String {
        let half = json!({"group": group, "messages": [{"topic": topic, "key": key, "body": key}]});
        self.ok("POST /transactions", half)["id"].as_str().unwrap().to_owned()
    }

    pub fn story(&mut self, id: &str) -> Value {
        self.get(&format!("/transactions/{id}"))
    }

    pub fn await_state(&mut self, id: &str, state: &str) -> Value {
        wait_for(state, || Some(self.story(id)).filter(|story| story["state"] == state))
    }

    /// Of a topic with four partitions, sorted.
    pub fn bodies(&mut self, topic: &str) -> Vec<String> {
        let mut bodies = Vec::new();
        for partition in 0..4 {
            let mut page = json!({"next_offset": 0});
            while page["next_offset"] != page["end_offset"] {
                page = self
                    .get(&format!("/topics/{topic}/partitions/{partition}/messages?offset={}", page["next_offset"]));
                bodies.extend(column(&page["messages"], "body"));
            }
        }
        bodies.sort();
        bodies
    }

    /// The value of a series, named as it is in the text but without `halfpipe_`.
    pub fn metric(&mut self, series: &str) -> Option<f64> {
        let (text, start) = (self.0.call("GET /metrics", "").body, format!("halfpipe_{series} "));
        text.lines().find_map(|line| line.strip_prefix(&start)?.parse().ok())
    }
}

/// One field of each object in a list, as text.
fn column(list: &Value, field: &str) -> Vec<String> {
    let text = |value: &Value| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
    list.as_array().unwrap().iter().map(|object| text(&object[field])).collect()
}
