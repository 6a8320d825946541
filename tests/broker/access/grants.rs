use halfpipe::client::{Client, Error, ErrorCode, Message, Outcome, TxnFilter, TxnState, Verdict};

use super::{code, grants, log_in, with_users};
use crate::support::Broker;
use crate::support::native::{bodies, open_transactions, until};

const DENIED: Option<ErrorCode> = Some(ErrorCode::Denied);

const ALL: &str = "produce:topic:t consume:topic:t administer:topic:t produce:group:g consume:group:g administer:group:g \
    produce:transactional-id:x monitor";

/// Each with what it needs.
const CALLS: [&str; 12] = [
    "produce:topic:t",
    "produce:topic:t produce:group:g",
    "produce:topic:t produce:transactional-id:x",
    "consume:topic:t",
    "consume:topic:t consume:group:g",
    "consume:topic:t",
    "administer:topic:t",
    "administer:group:g",
    "administer:group:g describe:topic:t",
    "administer:group:g",
    "produce:group:g",
    "monitor",
];

async fn call(number: usize, user: &Client) -> Result<(), Error> {
    let message = Message::new("t", "body");
    match number {
        0 => user.producer("any").send(&message).await.map(drop),
        1 => user.producer("g").begin(&[message]).await?.commit().await,
        2 => {
            let mut producer = user.transactional_producer("x");
            producer.init().await?;
            producer.begin()?;
            producer.send(message).await?;
            producer.commit().await
        }
        3 => user.consumer(["t"]).subscribe().await?.recv().await.map(drop),
        4 => {
            let mut consumer = user.consumer(["t"]).group("g").subscribe().await?;
            consumer.recv_until_end().await?;
            consumer.close().await
        }
        5 => user.find("t", "key").await.map(drop),
        6 => user.set_retention(&user.topic("t").await?, Default::default()).await.map(drop),
        7 => user.configure_group("g", Some(false), None).await.map(drop),
        8 => user.reset_offset("g", "t", 0, 0).await,
        9 => user.delete_group("g").await,
        10 => user.producer("g").check_with(|_| async { Verdict::Unknown }).await.map(drop),
        _ => user.conflicts().await.map(drop),
    }
}

#[tokio::test]
async fn each_call_works_with_just_its_grants_and_is_denied_with_all_others_and_on_other_names() {
    let broker = Broker::start("");
    let root = with_users(&broker, &[("u", "")]).await;
    root.create_topic("t", 1).await.unwrap();
    root.producer("p").send(&Message::new("t", "first")).await.unwrap();
    let user = log_in(&broker, "u").await;
    for (number, needed) in CALLS.into_iter().enumerate() {
        let with = async |text: &str| {
            root.allow("u", &grants(text)).await.unwrap();
            root.commit_offset("g", "t", 0, 0).await.unwrap();
            let result = code(call(number, &user).await);
            root.revoke("u", &grants(text)).await.unwrap();
            until("no members", async || root.group_members("g", None).await.unwrap().is_empty()).await;
            result
        };
        assert_eq!(with(needed).await, None, "call {number}");
        for missing in needed.split(' ').filter(|grant| !grant.starts_with("describe")) {
            let implies_it = |grant: &str| grant.strip_prefix("administer").is_some_and(|on| missing.ends_with(on));
            let others = Vec::from_iter(ALL.split_whitespace().filter(|grant| *grant != missing && !implies_it(grant)));
            let elsewhere = if missing == "monitor" { String::new() } else { format!("{missing}2*") };
            assert_eq!(with(&format!("{} {elsewhere}", others.join(" "))).await, DENIED, "call {number}: {missing}");
        }
    }
    root.allow("u", &grants(ALL)).await.unwrap();
    assert_eq!([code(user.users().await), code(user.audit_trail(0).await)], [DENIED; 2]);
    assert_eq!(code(user.allow("u", &grants("admin")).await), DENIED);
}

#[tokio::test]
async fn a_user_neither_sees_nor_decides_nor_is_asked_about_another_groups_transaction() {
    let broker = Broker::start("--check-after 1ms --check-interval 20ms --check-max 60000");
    let users =
        [("shop", "produce:topic:t produce:group:shop"), ("rival", "administer:topic:* administer:group:rival")];
    let root = with_users(&broker, &users).await;
    let (shop, rival) = (log_in(&broker, "shop").await, log_in(&broker, "rival").await);
    let id = shop.producer("shop").begin(&[Message::new("t", "secret")]).await.unwrap().id();
    let own = rival.producer("rival").begin(&[Message::new("t", "own")]).await.unwrap().id();

    let listed = rival.transactions(&TxnFilter::default(), |_| {}).await.unwrap();
    assert_eq!(Vec::from_iter(listed.iter().map(|txn| txn.id)), [own]);
    assert_eq!(code(rival.transaction(id).await), Some(ErrorCode::UnknownTransaction));
    assert_eq!(
        [code(rival.settle(id, Outcome::Committed).await), code(shop.settle(id, Outcome::Committed).await)],
        [Some(ErrorCode::UnknownTransaction), DENIED]
    );
    rival.settle(own, Outcome::Committed).await.unwrap();
    let trail = root.audit_trail(0).await.unwrap().len();
    assert!(matches!(shop.settle(own, Outcome::RolledBack).await, Err(Error::Conflict(Outcome::Committed))));
    assert_eq!(root.audit_trail(0).await.unwrap().len(), trail);

    // Its connection is a checker already when it loses the grant.
    let (asked, mut checks) = tokio::sync::mpsc::unbounded_channel();
    let producer = shop.producer("shop");
    let _checker = producer.check_with(move |check| {
        asked.send(check.id).unwrap();
        async { Verdict::Unknown }
    });
    let _checker = _checker.await.unwrap();
    assert_eq!(checks.recv().await, Some(id));
    root.revoke("shop", &grants("produce:group:shop")).await.unwrap();
    let waits_for_checker = Some(halfpipe::client::Waiting::Checker);
    until("no checker", async || root.transaction(id).await.unwrap().waiting == waits_for_checker).await;
    assert_eq!(open_transactions(&root).await[0].state, TxnState::Pending);
    assert_eq!(bodies(&root, "t").await, ["own"]);
}

#[tokio::test]
async fn lists_have_only_what_the_user_may_see_also_behind_whole_pages_of_others() {
    let broker = Broker::start("");
    let root = with_users(&broker, &[("u", "consume:topic:z* consume:group:mine"), ("watcher", "monitor")]).await;
    let names: Vec<_> = (0..1100).map(|number| format!("a{number}")).chain(["z".to_owned()]).collect();
    futures_util::future::try_join_all(names.iter().map(|name| root.create_topic(name, 1))).await.unwrap();
    for group in ["mine", "theirs"] {
        root.commit_offset(group, "z", 0, 0).await.unwrap();
        root.commit_offset(group, "a0", 0, 0).await.unwrap();
    }
    let (user, watcher) = (log_in(&broker, "u").await, log_in(&broker, "watcher").await);
    assert_eq!(Vec::from_iter(user.topics().await.unwrap().into_iter().map(|topic| topic.name)), ["z"]);
    assert_eq!(user.groups().await.unwrap(), ["mine"]);
    assert_eq!(Vec::from_iter(user.group_offsets("mine").await.unwrap().into_iter().map(|it| it.topic)), ["z"]);
    assert_eq!([code(user.topic("a0").await), code(user.topic("missing").await)], [DENIED; 2]);

    assert_eq!(code(watcher.producer("p").send(&Message::new("new", "")).await), Some(ErrorCode::UnknownTopic));
    assert_eq!((watcher.topics().await.unwrap().len(), watcher.groups().await.unwrap().len()), (1101, 2));
}
