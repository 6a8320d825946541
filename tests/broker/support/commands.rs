use std::io::Write;
use std::process::{Command, Stdio};

use serde_json::Value;

use super::Broker;

pub fn output(command: &mut Command, input: &[u8]) -> (Option<i32>, String, String) {
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    child.stdin.take().unwrap().write_all(input).ok();
    let output = child.wait_with_output().unwrap();
    (output.status.code(), String::from_utf8(output.stdout).unwrap(), String::from_utf8(output.stderr).unwrap())
}

#[track_caller]
pub fn feed(broker: &Broker, arguments: &str, input: &[u8]) -> String {
    let (status, out, errors) = output(&mut broker.command(arguments), input);
    assert_eq!((status, &*errors), (Some(0), ""), "{arguments}");
    assert!(!out.contains(|character: char| character.is_control() && !"\n\t".contains(character)), "{out:?}");
    out
}

#[track_caller]
pub fn run(broker: &Broker, arguments: &str) -> String {
    feed(broker, arguments, b"")
}

#[track_caller]
pub fn objects(broker: &Broker, arguments: &str) -> Vec<Value> {
    run(broker, &format!("{arguments} --json")).lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}
