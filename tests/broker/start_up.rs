use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::process::{Command, Stdio};

use rustix::process::Signal;

use crate::fields;
use crate::support::process::{BINARY, scratch, serve};
use crate::support::remoting::send_fields;
use crate::support::{Broker, wait_for};

/// What a command that must fail with this status says.
pub fn failure(command: &mut Command, status: i32) -> String {
    let mut child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let deadline = std::time::Instant::now() + crate::support::PATIENCE / 2;
    wait_for("the failure", || {
        child.try_wait().unwrap().map(drop).or((std::time::Instant::now() > deadline).then_some(()))
    });
    child.kill().unwrap();
    let output = child.wait_with_output().unwrap();
    let message = String::from_utf8(output.stderr).unwrap();
    assert_eq!((output.status.code(), output.stdout.len()), (Some(status), 0), "{message}");
    message
}

#[track_caller]
pub fn assert_says(message: &str, parts: &[&str]) {
    assert!(parts.iter().all(|part| message.contains(part)), "{message}");
}

#[test]
fn a_signal_stops_it_cleanly_under_load_and_what_was_acknowledged_stays() {
    for signal in [Signal::TERM, Signal::INT] {
        let mut broker = Broker::start("");
        let (mut client, _idle) = (broker.client(), broker.client());
        (0..2000).for_each(|number| _ = client.post(310, &send_fields("t", number % 4, &[]), b"body"));
        assert_eq!(client.read().unwrap().code, 0);
        assert_eq!(broker.stop(signal).code(), Some(0));
        let acknowledged = 1 + std::iter::from_fn(|| client.read().ok()).count();
        broker.restart("");
        assert!(broker.client().read_all("t").len() >= acknowledged);
        assert!(!broker.log().contains("torn"));
    }
}

#[test]
fn a_port_or_a_directory_that_is_in_use_is_named_with_what_to_do() {
    let (broker, folder) = (Broker::start(""), scratch());
    let message =
        failure(serve(&folder.path().join("new")).args(["--rocketmq-port", &broker.address.port().to_string()]), 1);
    assert_says(&message, &[&format!("cannot listen on {}", broker.address), "choose another with --rocketmq-port"]);
    assert!(!folder.path().join("new").exists());
    assert_says(&failure(&mut serve(&broker.data()), 1), &["another broker has locked it", "--data-dir"]);
    assert_eq!(fs::metadata(broker.data()).unwrap().permissions().mode() & 0o077, 0);
}

#[test]
fn a_directory_that_is_unwritable_foreign_incomplete_or_newer_is_refused_untouched() {
    assert_says(&failure(&mut serve("/proc/halfpipe".as_ref()), 1), &["/proc/halfpipe", "Make it writable"]);
    let folder = scratch();
    fs::write(folder.path().join("notes.txt"), "mine").unwrap();
    assert_says(&failure(&mut serve(folder.path()), 1), &["notes.txt", "Choose an empty directory"]);
    assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 1);

    let mut broker = Broker::start("");
    broker.client().send("t", 0, &[], "kept");
    broker.stop(Signal::TERM);
    for (name, cause) in [
        ("identity.toml", "but no identity.toml"),
        ("shard-002", "shard-002"),
        ("shard-001/0000000001.log", "is missing"),
    ] {
        fs::rename(broker.data().join(name), folder.path().join("aside")).unwrap();
        assert_says(&failure(&mut serve(&broker.data()), 1), &[cause]);
        fs::rename(folder.path().join("aside"), broker.data().join(name)).unwrap();
    }
    let path = broker.data().join("identity.toml");
    let identity = fs::read_to_string(&path).unwrap();
    for (from, to, cause) in [("format = 2", "format = 3", "it has format 3"), ("shards = 3", "shards = 2", "checksum")]
    {
        fs::write(&path, identity.replace(from, to)).unwrap();
        assert_says(&failure(&mut serve(&broker.data()), 1), &[cause]);
    }
    fs::write(&path, identity).unwrap();
    broker.restart("--shards 5");
    assert_eq!(broker.client().bodies("t"), ["kept"]);
    broker.logged("this one keeps its 3");
}

#[test]
fn low_limits_are_named_with_how_to_raise_them_and_the_next_start_works() {
    let mut broker = Broker::start("");
    broker.stop(Signal::TERM);
    fs::remove_dir_all(broker.data()).unwrap();
    for (limit, advice) in [("-l 64", "ulimit -l"), ("-n 64", "ulimit -n")] {
        let (script, serve) = (format!("ulimit {limit} && exec \"$0\" \"$@\""), serve(&broker.data()));
        let mut limited = Command::new("sh");
        limited.args(["-c", &script, BINARY]).args(serve.get_args());
        limited.envs(serve.get_envs().filter_map(|(name, value)| Some((name, value?))));
        assert_says(&failure(&mut limited, 1), &[advice]);
    }
    broker.restart("");
    broker.client().send("t", 0, &[], "body");
}

#[test]
fn blocked_io_uring_is_named_with_what_to_allow() {
    use seccompiler::{BpfProgram, SeccompAction, SeccompFilter};
    const IO_URING_SETUP: i64 = 425;
    let refuse = SeccompAction::Errno(rustix::io::Errno::PERM.raw_os_error() as u32);
    let filter = SeccompFilter::new(
        [(IO_URING_SETUP, vec![])].into(),
        SeccompAction::Allow,
        refuse,
        std::env::consts::ARCH.try_into().unwrap(),
    );
    let (program, folder) = (BpfProgram::try_from(filter.unwrap()).unwrap(), scratch());
    // The filter holds for this thread and what it starts, as a container's would.
    let message = std::thread::spawn(move || {
        seccompiler::apply_filter(&program).unwrap();
        failure(&mut serve(folder.path()), 1)
    });
    assert_says(&message.join().unwrap(), &["cannot start io_uring", "seccomp profile"]);
}

#[test]
fn an_open_address_needs_consent_and_wrong_flags_exit_with_2() {
    let folder = scratch();
    assert_says(&failure(serve(folder.path()).args(["--host", "0.0.0.0"]), 1), &["--allow-anonymous"]);
    for flags in [
        ["--check-after", "6"],
        ["--check-interval", "0s"],
        ["--shards", "0"],
        ["--advertise", "a:1"],
        ["--cache-size", "big"],
    ] {
        assert_says(&failure(serve(folder.path()).args(flags), 2), &[flags[0]]);
    }
}

#[test]
fn a_flag_beats_a_variable_which_beats_the_file_however_that_was_saved() {
    let folder = scratch();
    let path = folder.path().join("halfpipe.toml");
    fs::write(&path, "\u{feff}# ours\r\n\r\nadvertise = \"file\"\r\ncheck_max = 3\r\ncache-size = \"1 mib\"\r\n")
        .unwrap();
    for (variable, flag, host) in
        [(None, None, "file"), (Some("variable"), None, "variable"), (Some("variable"), Some("flag"), "flag")]
    {
        let broker = Broker::start_with(|command| {
            command.arg("--config").arg(&path).envs(variable.map(|value| ("HALFPIPE_ADVERTISE", value)));
            command.args(flag.map(|value| format!("--advertise={value}")));
        });
        let route = broker.client().ok(105, &fields![topic = "TBW102"], &[]).json();
        assert_eq!(route["brokerDatas"][0]["brokerAddrs"]["0"], format!("{host}:{}", broker.address.port()));
    }
    let mistakes = [
        ("check-afterr = \"6s\"", "unknown key \"check-afterr\""),
        ("check-after = 6", "key check-after cannot be \"6\""),
        ("check-max = 1\ncheck_max = 2", "given twice"),
        ("\nhost: here", "line 2 is not TOML"),
    ];
    for (text, cause) in mistakes {
        fs::write(&path, text).unwrap();
        assert_says(
            &failure(serve(&folder.path().join("data")).arg("--config").arg(&path), 2),
            &["halfpipe.toml", cause],
        );
    }
}
