//! The built binary, on real files and real sockets, driven by its own client and command line, and by a RocketMQ
//! client that shares no code with it.

mod access;
mod bad_input;
mod bad_replies;
mod barrier;
mod cluster;
mod command_line;
mod consumers;
mod crashes;
mod damage;
mod dead_letters;
mod exactly_once;
mod filters;
mod full_disk;
mod grpc;
mod http;
mod kafka;
mod layers;
mod lookups;
mod mqadmin;
mod native_bad_input;
mod native_consumers;
mod native_failover;
mod native_producers;
mod orderly;
mod retention;
mod seccomp;
mod sends;
mod start_up;
mod support;
mod transactional;
mod transactions;
