mod network;

pub use network::{Network, Pipe, Purpose};
