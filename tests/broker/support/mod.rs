#[allow(dead_code, reason = "not every way to handle a node has a test that needs it")]
pub mod cluster;
pub mod commands;
pub mod cores;
pub mod grpc;
pub mod http;
pub mod kafka;
pub mod native;
pub mod process;
pub mod relay;
pub mod remoting;

use std::time::{Duration, Instant};

pub use process::Broker;
pub use remoting::{Client, Frame};

/// Far more than anything takes. No test measures speed.
pub const PATIENCE: Duration = Duration::from_secs(60);

pub fn wait_for<T>(what: &str, mut probe: impl FnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + PATIENCE;
    loop {
        if let Some(found) = probe() {
            return found;
        }
        assert!(Instant::now() < deadline, "gave up waiting for {what}");
        std::thread::sleep(Duration::from_millis(5));
    }
}
