use super::*;
use crate::support::native::bodies;
use crate::support::wait_for;

const MINUTE: i32 = 60_000;
const NO_MEMBER: (&str, i32) = ("", -1);

/// For each version of transactions.
fn each_version(flags: &str, test: impl Fn(&mut Broker, &mut Kafka, Producer)) {
    for is_new in [false, true] {
        let (mut broker, mut client) = start(flags);
        let producer = client.init(Some("payments"), MINUTE, is_new);
        test(&mut broker, &mut client, producer);
    }
}

#[test]
fn a_transaction_over_all_shards_is_read_when_its_commit_is_answered_and_an_aborted_one_never() {
    each_version("", |_, client, mut producer| {
        let mut sequence = 0;
        for (value, commits) in [("first", true), ("aborted", false), ("last", true)] {
            let offsets = [0, 1, 2].map(|partition| client.write(&producer, partition, sequence, &[value]));
            for (partition, offset) in (0..).zip(offsets) {
                assert_eq!(
                    [true, false].map(|committed| client.offset_at(partition, -1, committed).0),
                    [offset, offset + 1]
                );
            }
            producer = client.end(&producer, commits).unwrap();
            sequence += i32::from(!producer.is_new);
        }
        for partition in 0..3 {
            assert_eq!(client.values(partition, true), ["first", "last"]);
            assert_eq!(client.values(partition, false), ["first", "aborted", "last"]);
            let markers = records(&client.fetch(partition, 0, true)).into_iter().filter(|record| record.control);
            assert_eq!(Vec::from_iter(markers.map(|it| (it.offset, it.key.unwrap()[3]))), [(1, 1), (3, 0), (5, 1)]);
        }
    });
}

#[test]
fn a_batch_that_comes_after_the_end_or_for_a_partition_that_was_not_added_is_refused_and_blocks_nobody() {
    each_version("", |_, client, producer| {
        for partition in 0..3 {
            assert!(
                producer.is_new
                    || client.produce(&producer, partition, 0, &["early"]) == refused(Error::InvalidTxnState)
            );
        }
        (0..3).for_each(|partition| _ = client.write(&producer, partition, 0, &["in time"]));
        client.end(&producer, true).unwrap();
        let error = if producer.is_new { Error::InvalidProducerEpoch } else { Error::InvalidTxnState };
        for partition in 0..3 {
            assert_eq!(client.produce(&producer, partition, 1, &["late"]), refused(error));
            assert_eq!(
                (client.values(partition, false), client.offset_at(partition, -1, true).0),
                (vec!["in time".to_owned()], 2)
            );
        }
    });
}

#[test]
fn a_late_or_repeated_end_does_not_end_the_next_transaction() {
    each_version("", |broker, given_up, first| {
        given_up.write(&first, 0, 0, &["first"]);
        let mut client = broker.kafka();
        let next = client.end(&first, true).unwrap();
        assert_eq!(
            (client.end(&first, true), client.end(&first, false)),
            (Ok(next.clone()), refused(Error::InvalidTxnState))
        );
        client.write(&next, 1, 0, &["next"]);
        assert_eq!(
            given_up.end(&first, true),
            refused(if first.is_new { Error::ProducerFenced } else { Error::NotCoordinator })
        );
        assert!(
            first.is_new || given_up.read_frame().is_err(),
            "a client that means it comes back on a new connection"
        );
        assert!(client.values(1, true).is_empty());
        client.end(&next, false).unwrap();
        assert!(client.values(1, true).is_empty());
    });
}

#[test]
fn a_commit_that_comes_ahead_of_all_its_records_is_refused_and_the_producer_goes_on_after_an_abort() {
    let (_broker, mut client) = start("");
    let mut producer = client.init(Some("payments"), MINUTE, true);
    for value in ["after the start", "after a commit"] {
        for _ in 0..2 {
            assert_eq!(client.end(&producer, true), refused(Error::TransactionAbortable));
            producer = client.end(&producer, false).unwrap();
        }
        client.write(&producer, 0, 0, &[value]);
        producer = client.end(&producer, true).unwrap();
    }
    assert_eq!(client.values(0, true), ["after the start", "after a commit"]);
}

#[test]
fn a_new_producer_aborts_the_old_ones_transaction_and_fences_it_at_once() {
    each_version("", |_, client, old| {
        (0..3).for_each(|partition| _ = client.write(&old, partition, 0, &["old"]));
        let new = client.init(Some("payments"), MINUTE, old.is_new);
        assert_eq!(client.produce(&old, 0, 1, &["zombie"]), refused(Error::InvalidProducerEpoch));
        assert_eq!(
            [true, false].map(|commits| client.end(&old, commits)),
            [(); 2].map(|()| refused(Error::ProducerFenced))
        );
        let again = InitProducerIdRequest::default()
            .with_transactional_id(Some(text("payments")))
            .with_transaction_timeout_ms(1);
        let again = again.with_producer_id(old.id.into()).with_producer_epoch(old.epoch);
        assert_eq!(client.call(4, &again).error_code, Error::ProducerFenced.code());
        (0..3).for_each(|partition| _ = client.write(&new, partition, 0, &["new"]));
        client.end(&new, true).unwrap();
        (0..3).for_each(|partition| assert_eq!(client.values(partition, true), ["new"]));
    });
}

#[test]
fn an_open_transaction_survives_a_crash_and_is_committed_twice_with_only_its_saved_id_and_epoch() {
    each_version("", |broker, client, producer| {
        (0..3).for_each(|partition| _ = client.write(&producer, partition, 0, &["prepared"]));
        assert_eq!(
            (client.send_offset(&producer, 7, NO_MEMBER), client.group_offset()),
            (0, refused(Error::UnstableOffsetCommit))
        );
        broker.restart("");
        let mut client = broker.kafka();
        assert_eq!((client.values(0, true).len(), client.group_offset()), (0, refused(Error::UnstableOffsetCommit)));
        // Flink does not save which version it used.
        for is_new in [producer.is_new, false] {
            broker.kafka().end(&Producer { is_new, ..producer.clone() }, true).unwrap();
            broker.restart("");
            let mut client = broker.kafka();
            assert_eq!(client.group_offset(), Ok(7));
            (0..3).for_each(|partition| assert_eq!(client.values(partition, true), ["prepared"]));
        }
    });
}

#[test]
fn a_transaction_that_times_out_is_aborted_with_its_offsets_and_its_producer_can_start_again() {
    each_version("--transaction-max-timeout 1m", |_, client, producer| {
        let init = InitProducerIdRequest::default().with_transactional_id(Some(text("payments")));
        for timeout in [0, MINUTE + 1] {
            let response = client.call(4, &init.clone().with_transaction_timeout_ms(timeout));
            assert_eq!((response.error_code, response.producer_id.0), (Error::InvalidTransactionTimeout.code(), -1));
        }
        let producer = client.init(Some("payments"), 1000, producer.is_new);
        assert_eq!(client.send_offset(&producer, 7, NO_MEMBER), 0);
        assert_eq!(wait_for("the timeout", || client.group_offset().ok()), -1);
        assert_eq!(client.end(&producer, true), refused(Error::ProducerFenced));
        let again = init
            .with_transaction_timeout_ms(MINUTE)
            .with_producer_id(producer.id.into())
            .with_producer_epoch(producer.epoch);
        let [first, repeated] = [(); 2].map(|()| client.call(4, &again));
        assert!(first.error_code == 0 && first.producer_epoch > producer.epoch && first == repeated);
    });
}

#[test]
fn a_waiting_reader_is_woken_by_the_commit_on_whichever_shard_that_comes() {
    let (broker, mut client) = start("");
    let (mut reader, mut producer, mut from) =
        (broker.kafka(), client.init(Some("payments"), MINUTE, true), [(0, 0), (1, 0), (2, 0)]);
    for partition in 0..3 {
        reader.post(12, &fetch_request(&from, true, 300_000));
        client.write(&producer, partition, 0, &["awaited"]);
        producer = client.end(&producer, true).unwrap();
        let partitions = reader.response::<FetchResponse>(12).responses.remove(0).partitions;
        let counts = partitions.iter().map(|it| records(it).len());
        assert_eq!(Vec::from_iter(counts), Vec::from_iter((0..3).map(|it| 2 * usize::from(it == partition))));
        from[partition as usize].1 = 2;
    }
}

#[tokio::test]
async fn what_was_aborted_stays_hidden_from_every_protocol_through_seals_and_restarts() {
    let (mut broker, mut client) = start("--segment-size 64KiB");
    let (mut slow, mut quick) = (client.init(Some("slow"), MINUTE, true), client.init(Some("quick"), MINUTE, true));
    let (mut committed, filler) = (Vec::new(), "x".repeat(3000));
    for number in 0..120 {
        let [own, long] = [format!("k:quick {number:03} {filler}"), format!("k:slow {number:03}")];
        client.write(&quick, 0, 0, &[&own]);
        quick = client.end(&quick, number % 3 == 0).unwrap();
        client.write(&slow, 0, number % 30, &[&long]);
        committed.extend(
            [(own, number % 3 == 0), (long, number / 30 % 2 == 1)].into_iter().filter(|it| it.1).map(|it| it.0),
        );
        if number % 30 == 29 {
            slow = client.end(&slow, number / 30 % 2 == 1).unwrap();
        }
    }
    client.write(&slow, 0, 0, &["k:open"]);
    wait_for("segments", || (broker.files("messages").len() > 1).then_some(()));
    for _ in 0..2 {
        assert_eq!((broker.kafka().values(0, true), broker.kafka().values(0, false).len()), (committed.clone(), 241));
        let mut sorted = committed.clone();
        sorted.sort();
        let native = broker.connect().await;
        assert_eq!(
            (bodies(&native, TOPIC).await, native.find(TOPIC, "k").await.unwrap().messages.len()),
            (sorted.clone(), 100)
        );
        assert_eq!(broker.client().bodies(TOPIC), sorted);
        broker.restart("--segment-size 64KiB");
    }
}

#[test]
fn an_operator_sees_an_open_transaction_and_aborts_all_of_it_from_one_partition() {
    let (_broker, mut client) = start("");
    let producer = client.init(Some("payments"), MINUTE, true);
    (0..2).for_each(|partition| _ = client.write(&producer, partition, 0, &["stuck", "too"]));
    let mut listed = |state| {
        let request = ListTransactionsRequest::default().with_state_filters(vec![text(state)]);
        Vec::from_iter(client.call(1, &request).transaction_states.iter().map(|it| it.transactional_id.to_string()))
    };
    assert_eq!((listed("Ongoing"), listed("Empty")), (vec!["payments".to_owned()], vec![]));
    let describe =
        DescribeTransactionsRequest::default().with_transactional_ids(vec![text("payments"), text("unknown")]);
    let states = client.call(0, &describe).transaction_states;
    assert_eq!(
        (&states[0].topics[0].partitions[..], states[1].error_code),
        (&[0, 1][..], Error::TransactionalIdNotFound.code())
    );
    let topic =
        describe_producers_request::TopicRequest::default().with_name(text(TOPIC)).with_partition_indexes(vec![1]);
    let response = client.call(0, &DescribeProducersRequest::default().with_topics(vec![topic]));
    let seen = &response.topics[0].partitions[0].active_producers[0];
    assert_eq!((seen.producer_id.0, seen.last_sequence, seen.current_txn_start_offset), (producer.id, 1, 0));

    let topic = write_txn_markers_request::WritableTxnMarkerTopic::default()
        .with_name(text(TOPIC))
        .with_partition_indexes(vec![1]);
    let abort = write_txn_markers_request::WritableTxnMarker::default()
        .with_producer_id(producer.id.into())
        .with_topics(vec![topic]);
    let markers = [
        abort.clone().with_transaction_result(true),
        abort.clone().with_producer_epoch(9),
        abort.clone().with_coordinator_epoch(-1),
        abort,
    ];
    let response = client.call(1, &WriteTxnMarkersRequest::default().with_markers(markers.into()));
    let errors = response.markers.iter().map(|it| Error::try_from_code(it.topics[0].partitions[0].error_code));
    let expected = [Error::InvalidRequest, Error::InvalidProducerEpoch, Error::TransactionCoordinatorFenced];
    assert!(errors.eq(expected.map(Some).into_iter().chain([None])));
    assert_eq!((client.offset_at(0, -1, true).0, client.values(0, true).len()), (3, 0));
    assert_eq!(client.call(0, &describe).transaction_states[0].transaction_state.as_str(), "CompleteAbort");
}
