//! The broker under `tools/seccomp.json`, loaded as a container runtime would load it.

use std::os::unix::process::CommandExt;
use std::process::Command;

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::http::Api;
use crate::support::commands::output;
use crate::support::process::BINARY;
use crate::support::{Broker, wait_for};

fn filter() -> seccompiler::BpfProgram {
    let profile: Value = serde_json::from_str(include_str!("../../tools/seccomp.json")).unwrap();
    let entries = profile["syscalls"].as_array().unwrap().iter();
    let mut rules = Vec::new();
    for entry in entries.filter(|entry| entry["includes"].is_null() || cfg!(target_arch = "x86_64")) {
        let masked = |it: &Value| json!({"index": it["index"], "type": "dword", "op": {"masked_eq": it["value"]}, "val": it["valueTwo"]});
        let args = entry["args"].as_array().map(|args| Value::from_iter(args.iter().map(masked)));
        rules.extend(entry["names"].as_array().unwrap().iter().map(|name| json!({"syscall": name, "args": args})));
    }
    let actions =
        json!({"mismatch_action": {"errno": profile["defaultErrnoRet"]}, "match_action": "allow", "filter": rules});
    let (text, arch) = (json!({"main": actions}).to_string(), std::env::consts::ARCH.try_into().unwrap());
    seccompiler::compile_from_json(text.as_bytes(), arch).unwrap().remove("main").unwrap()
}

/// A filter holds for its thread, and for the processes that this starts.
fn confined<T: Send>(start: impl FnOnce() -> T + Send) -> T {
    std::thread::scope(|scope| {
        let thread = scope.spawn(|| seccompiler::apply_filter(&filter()).map(|()| start()).unwrap());
        thread.join().unwrap()
    })
}

#[test]
fn the_profile_lets_the_broker_serve_seal_and_recover() {
    let flags = "--segment-size 64KiB";
    let mut broker = confined(|| Broker::start(flags));
    let mut api = Api::of(&broker);
    (0..40).for_each(|_| _ = api.ok("POST /topics/t/messages", json!({"body": "x".repeat(20_000)})));
    wait_for("a seal", || api.metric("segment_bytes").filter(|&bytes| bytes > 0.0));
    assert_eq!(broker.stop(Signal::TERM).code(), Some(0));
    confined(|| broker.restart(flags));
    assert_eq!(Api::of(&broker).bodies("t").len(), 40);
    assert!(confined(|| output(Command::new(BINARY).arg("demo"), b"")).0 == Some(0));
}

#[test]
fn the_profile_refuses_what_it_does_not_name() {
    let refusal = confined(|| Command::new(BINARY).process_group(0).output()).unwrap_err();
    assert_eq!(refusal.raw_os_error(), Some(rustix::io::Errno::NOSYS.raw_os_error()));
}
