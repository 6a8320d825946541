//! Transactions over several shards.

use super::*;
use crate::model::Placement;

const SHARDS: u16 = 3;
const SEVERAL: Settings = Settings { shards: SHARDS, check_max: u16::MAX, ..SETTINGS };

fn rigs(settings: Settings) -> Vec<Rig> {
    (0..SHARDS).map(|id| Rig::numbered(ShardId(id), settings)).collect()
}

/// For partition 0 of that shard.
fn to_shard(shard: u16, body: &str) -> Envelope<'_> {
    Envelope { placement: Placement { id: PARTITION, shard: ShardId(shard) }, ..Envelope::plain(body.as_bytes()) }
}

/// Carries what one shard has for the others.
fn carry(rigs: &mut [Rig], from: usize) {
    for (to, message) in std::mem::take(&mut rigs[from].mail) {
        rigs[usize::from(to.0)].shard.receive(message);
        rigs[usize::from(to.0)].poll();
    }
}

fn carry_all(rigs: &mut [Rig]) {
    while let Some(from) = rigs.iter().position(|rig| !rig.mail.is_empty()) {
        carry(rigs, from);
    }
}

fn commit(rig: &mut Rig, txn: TxnId) -> Option<Result<Reply, Refusal>> {
    rig.ask(client(1), Request::Decide { txn, verdict: Verdict::Commit, by: Decider::Sender }, HOLD.group.as_bytes())
}

#[test]
fn a_commit_and_its_repeat_are_answered_only_when_every_shard_has_its_messages_on_disk() {
    let mut rigs = rigs(SEVERAL);
    let txn =
        rigs[0].hold_all(client(1), HOLD, &[to_shard(0, "a"), to_shard(1, "b"), to_shard(2, "c"), to_shard(1, "d")]);
    rigs[2].disk.hold_writes(true);
    assert!(commit(&mut rigs[0], txn).is_none() && commit(&mut rigs[0], txn).is_none());
    carry_all(&mut rigs);
    assert!(rigs[0].replies.is_empty() && rigs[2].delivered().is_empty());
    rigs[2].disk.hold_writes(false);
    rigs[2].poll();
    carry_all(&mut rigs);
    assert_eq!(rigs[0].replies.drain(..).filter(Result::is_ok).count(), 2);
    assert_eq!(rigs.iter_mut().map(Rig::delivered).collect::<Vec<_>>(), [&["a"][..], &["b", "d"], &["c"]]);
}

#[test]
fn a_topic_waits_for_the_markers_with_its_own_retention_and_for_no_others() {
    let mut rigs = rigs(SEVERAL);
    let told = |rigs: &mut [Rig], request, record: &[u8]| {
        rigs[0].submit(client(1), request, record);
        rigs[0].poll();
        // Shard 1 is down.
        rigs[0].mail.retain(|(to, _)| *to != ShardId(1));
        carry_all(rigs);
        rigs[0].replies.pop_front().is_some_and(|reply| matches!(reply, Ok(Reply::Topic(_))))
    };
    let create = |rigs: &mut [Rig], name, time| {
        let retention = Retention { time, ..Retention::default() };
        let record = Record::CreateTopic { name, partitions: 1, shards: SHARDS, retention, settings: "" };
        told(rigs, Request::Write { urgent: true }, &encode(record, &[]))
    };
    let look_up = |rigs: &mut [Rig], name: &str| told(rigs, Request::Query(Query::Topic(name.into())), &[]);
    assert!(create(&mut rigs, "on-0", None) && !create(&mut rigs, "on-1", Some(1)));
    assert!(create(&mut rigs, "on-2", Some(1)) && look_up(&mut rigs, "on-2") && look_up(&mut rigs, "on-0"));
    assert!(create(&mut rigs, "on-0-too", None) && create(&mut rigs, "on-1-too", None) && !look_up(&mut rigs, "on-1"));

    rigs[0].shard.greet(ShardId(1));
    rigs[0].poll();
    carry_all(&mut rigs);
    assert_eq!(rigs[0].replies.drain(..).filter(Result::is_ok).count(), 2);
    assert!(look_up(&mut rigs, "on-1"));
}

#[test]
fn each_message_has_its_own_delay_from_the_send_on_any_shard() {
    let mut rigs = rigs(SEVERAL);
    let delayed = |shard, delay| Envelope { delay, ..to_shard(shard, "late") };
    let txn =
        rigs[0].hold_all(client(1), HOLD, &[delayed(0, 5000), to_shard(0, "now"), delayed(1, 5000), delayed(2, 1000)]);
    rigs.iter_mut().for_each(|rig| rig.wait(3000));
    commit(&mut rigs[0], txn);
    carry_all(&mut rigs);
    rigs[0].replies.clear();
    for (wait, counts) in [(2000, [1, 0, 1]), (1, [2, 1, 1])] {
        rigs.iter_mut().for_each(|rig| rig.wait(wait));
        assert_eq!(rigs.iter_mut().map(|rig| rig.delivered().len()).collect::<Vec<_>>(), counts);
    }
}

#[test]
fn through_power_cuts_each_transaction_is_delivered_whole_once_and_in_order_or_not_at_all() {
    for seed in 0..20 {
        let mut random = fastrand::Rng::with_seed(seed);
        let settings = with_cache(random.usize(..3000), SEVERAL);
        let (mut rigs, mut sent) = (rigs(settings), Vec::new());
        for number in 0..60 {
            let shards: Vec<_> = (0..random.u8(1..6)).map(|_| random.u16(..SHARDS)).collect();
            let (owner, body) = (usize::from(shards[0]), format!("{} {number:02}", shards[0]));
            rigs[owner].disk.hold_writes(false);
            rigs[owner].poll();
            rigs[owner].replies.clear();
            let txn = rigs[owner].hold_all(
                client(1),
                HOLD,
                &shards.iter().map(|&shard| to_shard(shard, &body)).collect::<Vec<_>>(),
            );
            rigs.iter().for_each(|rig| rig.disk.hold_writes(random.bool()));
            let is_acknowledged = random.u8(..5) > 0 && commit(&mut rigs[owner], txn).is_some();
            sent.push((txn, shards, body, is_acknowledged));
            (0..random.u8(..3)).for_each(|_| carry(&mut rigs, random.u16(..SHARDS).into()));
            if random.u8(..8) == 0 {
                for rig in &mut rigs {
                    rig.disk = rig.disk.after_power_cut(|| random.bool());
                    rig.restart(settings);
                }
            }
        }
        for rig in &mut rigs {
            rig.disk.hold_writes(false);
            rig.poll();
        }
        carry_all(&mut rigs);
        rigs.iter_mut().for_each(|rig| rig.wait(1000));
        assert!(rigs.iter().all(|rig| rig.shard.state.markers.unconfirmed().is_empty()), "seed {seed}");
        sent.retain(|(txn, .., is_acknowledged)| {
            let is_committed = rigs[usize::from(txn.shard.0)].status(*txn) == Err(Outcome::Committed);
            assert!(is_committed || !is_acknowledged, "seed {seed}");
            is_committed
        });
        for (shard, rig) in (0..).zip(&mut rigs) {
            let here = sent
                .iter()
                .flat_map(|(_, shards, body, _)| shards.iter().filter(|&&to| to == shard).map(|_| body.clone()));
            let mut expected: Vec<_> = here.collect();
            expected.sort();
            rig.replies.clear();
            let mut delivered = rig.delivered();
            // By owner alone, so that the order of each owner's commits is kept and compared.
            delivered.sort_by_key(|body| body.as_bytes()[0]);
            assert_eq!(delivered, expected, "seed {seed}");
        }
    }
}
