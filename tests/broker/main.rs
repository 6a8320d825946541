//! The built binary, on real files and real sockets, driven by a client that shares no code with it.

mod bad_input;
mod consumers;
mod crashes;
mod layers;
mod sends;
mod start_up;
mod support;
mod transactions;
