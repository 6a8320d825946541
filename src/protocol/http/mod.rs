//! HTTP: the JSON API, the console on top of it, metrics and health; and check-back for groups that have a URL.

mod call;
pub mod check_back;
mod console;
mod dead_letters;
mod groups;
mod guard;
pub mod json;
mod messages;
mod metrics;
mod problem;
mod response;
mod routes;
mod send;
mod session;
mod status;
mod topics;
mod transactions;

pub use guard::allowed_host;
pub use session::Http;
