use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;

use halfpipe::client::Message;
use rustix::process::Signal;
use serde_json::Value;

use super::{log_in, secret_of, with_users};
use crate::support::Broker;
use crate::support::commands::output;
use crate::support::process::{BINARY, scratch, serve};

fn add_offline(data: &Path, arguments: &str) -> (Option<i32>, String, String) {
    output(Command::new(BINARY).args(["user", "add", "--json", "--data-dir"]).arg(data).args(arguments.split(' ')), b"")
}

fn run_as(broker: &Broker, user: &str, secret: &str, arguments: &str) -> (Option<i32>, String, String) {
    output(broker.command(arguments).args(["--user", user]).env("HALFPIPE_SECRET", secret), b"")
}

fn assert_private(path: &Path) {
    assert_eq!(fs::metadata(path).unwrap().permissions().mode() & 0o077, 0, "{}", path.display());
    fs::read_dir(path).into_iter().flatten().for_each(|entry| assert_private(&entry.unwrap().path()));
}

#[test]
fn a_broker_for_other_machines_starts_once_its_first_user_is_added_to_the_directory() {
    let folder = scratch();
    let data = folder.path().join("data");
    let refused = || output(serve(&data).args(["--host", "0.0.0.0"]), b"");
    assert!(refused().2.contains("halfpipe user add") && !data.exists());
    assert!(add_offline(&data, "weak monitor").2.contains("has to be an admin"));
    assert_eq!(refused().0, Some(1));

    let added: Value = serde_json::from_str(&add_offline(&data, "root admin").1).unwrap();
    let (secret, broker) = (added["secret"].as_str().unwrap(), Broker::start_on(&data, "--host 0.0.0.0"));
    assert!(run_as(&broker, "root", secret, "user list").1.contains("root  admin"));
    assert!(output(&mut broker.command("topic list"), b"").2.contains("--user"));
    assert_eq!(add_offline(&data, "second admin").0, Some(1));
    for last_admin in ["user delete root", "user revoke root admin"] {
        assert!(run_as(&broker, "root", secret, last_admin).2.contains("has to be an admin"));
    }
    assert!(!broker.log().contains(secret));
    assert_private(&data);
}

#[tokio::test]
async fn users_and_the_trail_of_operators_outlast_kills_and_checkpoints_and_name_no_secret() {
    let flags = "--segment-size 64KiB";
    let mut broker = Broker::start(flags);
    let root = with_users(&broker, &[("op", "administer:group:shop administer:topic:t")]).await;
    let id = root.producer("shop").begin(&[Message::new("t", "")]).await.unwrap().id();
    let by_op = |arguments: &str| run_as(&broker, "op", &secret_of("op"), arguments).0;
    let done = [by_op(&format!("txn rollback {id}")), by_op("topic delete t"), by_op("topic create forbidden")];
    assert_eq!(done, [Some(0), Some(0), Some(1)]);
    let file = broker.data().with_file_name("secret");
    fs::write(&file, "\u{feff}as people save it\r\n\r\n").unwrap();
    let changed = run_as(
        &broker,
        "root",
        &secret_of("root"),
        &format!("user new-secret op --new-secret-file {}", file.display()),
    );
    assert_eq!(changed.1, "User op has a new secret.\n");

    let message = Message::new("filler", vec![0; 1 << 20]).with_partition(0);
    root.create_topic("filler", 3).await.unwrap();
    let checkpoint_of_catalog =
        || broker.files("checkpoint").iter().any(|path| path.parent().unwrap().ends_with("shard-000"));
    for round in (0..).take_while(|_| !checkpoint_of_catalog()) {
        assert!(round < 300);
        for partition in 0..3 {
            root.producer("p").send(&message.clone().with_partition(partition)).await.unwrap();
        }
    }
    broker.stop(Signal::KILL);
    assert_eq!(add_offline(&broker.data(), "rescuer admin").0, Some(0));
    broker.restart(flags);
    assert_eq!(run_as(&broker, "op", "as people save it", "topic list").0, Some(0));
    let trail = log_in(&broker, "root").await.audit_trail(0).await.unwrap();
    let expected = [
        "anonymous: add user root with [admin]",
        "root: add user op with [administer:group:shop administer:topic:t]",
        &format!("op: roll back transaction {id}"),
        "op: delete topic t",
        "root: change the secret of user op",
        "root: create topic filler with 3 partitions, the default retention",
        "-: add user rescuer with [admin]",
    ];
    assert_eq!(Vec::from_iter(trail.iter().map(|entry| format!("{}: {}", entry.user, entry.action))), expected);
    assert!(!broker.log().contains("the secret of root") && !broker.log().contains("as people"));
}
