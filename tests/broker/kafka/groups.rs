use super::*;
use crate::support::wait_for;

struct Member {
    client: Kafka,
    id: String,
    instance: Option<&'static str>,
    generation: i32,
    session: i32,
}

impl Member {
    fn new(broker: &Broker, instance: Option<&'static str>) -> Self {
        Self { client: broker.kafka(), id: String::new(), instance, generation: -1, session: 600_000 }
    }

    fn begin_join(&mut self) {
        let protocol = join_group_request::JoinGroupRequestProtocol::default().with_name(text("range"));
        let request = JoinGroupRequest::default().with_group_id(text(GROUP)).with_protocol_type(text("consumer"));
        let request = request
            .with_protocols(vec![protocol])
            .with_session_timeout_ms(self.session)
            .with_rebalance_timeout_ms(600_000);
        let request = request.with_group_instance_id(self.instance.map(text));
        if self.id.is_empty() && self.instance.is_none() {
            let invitation = self.client.call(9, &request);
            assert_eq!(invitation.error_code, Error::MemberIdRequired.code());
            self.id = invitation.member_id.to_string();
        }
        self.client.post(9, &request.with_member_id(text(&self.id)));
    }

    fn joined(&mut self) -> JoinGroupResponse {
        let response = self.client.response::<JoinGroupResponse>(9);
        assert_eq!(response.error_code, 0);
        (self.id, self.generation) = (response.member_id.to_string(), response.generation_id);
        response
    }

    /// A leader assigns each member its own id.
    fn sync(&mut self, joined: &JoinGroupResponse) -> String {
        let assignment = sync_group_request::SyncGroupRequestAssignment::default();
        let ids = joined.members.iter().map(|member| member.member_id.clone());
        let assignments = ids.map(|id| assignment.clone().with_member_id(id.clone()).with_assignment(id.into()));
        let request = SyncGroupRequest::default().with_group_id(text(GROUP)).with_member_id(text(&self.id));
        let response =
            self.client.call(5, &request.with_generation_id(self.generation).with_assignments(assignments.collect()));
        assert_eq!(response.error_code, 0);
        String::from_utf8(response.assignment.into()).unwrap()
    }

    fn join_alone(&mut self) -> (JoinGroupResponse, String) {
        self.begin_join();
        let joined = self.joined();
        (joined.clone(), self.sync(&joined))
    }

    fn heartbeat(&mut self) -> Option<Error> {
        let request = HeartbeatRequest::default().with_group_id(text(GROUP)).with_member_id(text(&self.id));
        let request = request.with_generation_id(self.generation).with_group_instance_id(self.instance.map(text));
        Error::try_from_code(self.client.call(4, &request).error_code)
    }

    fn commit(&mut self, offset: i64, metadata: &str) -> Option<Error> {
        self.begin_commit(offset, metadata);
        self.committed()
    }

    fn committed(&mut self) -> Option<Error> {
        Error::try_from_code(self.client.response::<OffsetCommitResponse>(8).topics[0].partitions[0].error_code)
    }

    fn begin_commit(&mut self, offset: i64, metadata: &str) {
        let partition = offset_commit_request::OffsetCommitRequestPartition::default().with_committed_offset(offset);
        let partitions = vec![partition.with_committed_metadata(Some(text(metadata)))];
        let topic = offset_commit_request::OffsetCommitRequestTopic::default()
            .with_name(text(TOPIC))
            .with_partitions(partitions);
        let request = OffsetCommitRequest::default().with_group_id(text(GROUP)).with_member_id(text(&self.id));
        let request = request.with_generation_id_or_member_epoch(self.generation).with_topics(vec![topic]);
        self.client.post(8, &request);
    }
}

fn two_members(broker: &Broker, session_of_second: i32) -> (Member, Member) {
    let (mut first, mut second) =
        (Member::new(broker, None), Member { session: session_of_second, ..Member::new(broker, None) });
    first.join_alone();
    second.begin_join();
    wait_for("the rebalance", || first.heartbeat().filter(|error| *error == Error::RebalanceInProgress));
    assert_eq!(first.commit(1, ""), None, "it may commit what it gives up");
    first.begin_join();
    let joined = [first.joined(), second.joined()];
    assert_eq!(joined.each_ref().map(|it| (it.generation_id, it.members.len())), [(2, 2), (2, 0)]);
    assert_eq!([first.sync(&joined[0]), second.sync(&joined[1])], [&*first.id, &*second.id]);
    (first, second)
}

#[test]
fn members_keep_their_generation_through_a_crash_and_one_that_has_lost_its_place_commits_nothing() {
    let (mut broker, _) = start("");
    let (mut first, mut second) = two_members(&broker, 600_000);
    broker.restart("");
    (first.client, second.client) = (broker.kafka(), broker.kafka());
    assert_eq!([first.heartbeat(), second.commit(2, "")], [None, None]);
    let (mut client, leave) = (broker.kafka(), LeaveGroupRequest::default().with_group_id(text(GROUP)));
    assert_eq!(client.call(1, &leave.with_member_id(text(&second.id))).error_code, 0);
    assert_eq!(first.heartbeat(), Some(Error::RebalanceInProgress));
    assert_eq!(first.join_alone().0.generation_id, 3);
    assert_eq!([second.commit(9, ""), Member::new(&broker, None).commit(9, "")], [Some(Error::UnknownMemberId); 2]);
    let producer = client.init(Some("stream"), 60_000, true);
    let sent = [(&*second.id, 2), (&*first.id, 2)].map(|member| client.send_offset(&producer, 9, member));
    assert_eq!(
        (sent, client.group_offset()),
        ([Error::UnknownMemberId, Error::IllegalGeneration].map(|it| it.code()), Ok(2))
    );
}

#[test]
fn a_silent_member_is_dropped_when_its_session_ends() {
    let (broker, _) = start("");
    let (mut first, mut second) = two_members(&broker, 2000);
    wait_for("its session to end", || first.heartbeat());
    assert_eq!((first.join_alone().0.members.len(), second.heartbeat()), (1, Some(Error::UnknownMemberId)));
}

#[test]
fn a_static_members_new_process_gets_its_assignment_without_a_rebalance_and_fences_the_old() {
    let (broker, _) = start("");
    let [mut old, mut new] = [(); 2].map(|()| Member::new(&broker, Some("worker-1")));
    let (before, after) = (old.join_alone(), new.join_alone());
    assert_eq!((after.0.generation_id, after.0.skip_assignment, after.1), (1, true, before.1));
    assert_eq!([old.heartbeat(), new.heartbeat()], [Some(Error::FencedInstanceId), None]);
}

#[tokio::test]
async fn a_group_is_listed_and_described_and_is_deleted_only_without_members() {
    let (broker, mut client) = start("");
    let mut member = Member::new(&broker, None);
    member.join_alone();
    assert_eq!(
        [member.commit(4, "mine"), member.commit(5, &"x".repeat(4097))],
        [None, Some(Error::OffsetMetadataTooLarge)]
    );
    let all = offset_fetch_request::OffsetFetchRequestGroup::default().with_group_id(text(GROUP)).with_topics(None);
    let found = client.call(9, &OffsetFetchRequest::default().with_groups(vec![all])).groups.remove(0).topics.remove(0);
    assert_eq!(
        (found.name.as_str(), found.partitions[0].committed_offset, found.partitions[0].metadata.as_deref()),
        (TOPIC, 4, Some("mine"))
    );
    let native = broker.connect().await;
    assert_eq!(native.group_members(GROUP, None).await.unwrap(), [&*member.id]);
    assert!(native.consumer([TOPIC]).group(GROUP).subscribe().await.is_err(), "the two would not share the partitions");

    let describe = DescribeGroupsRequest::default().with_groups(vec![text(GROUP)]);
    let delete = DeleteGroupsRequest::default().with_groups_names(vec![text(GROUP)]);
    let leave = LeaveGroupRequest::default().with_group_id(text(GROUP)).with_member_id(text(&member.id));
    for (state, listed, error) in
        [("Stable", 1, Some(Error::NonEmptyGroup)), ("Empty", 1, None), ("Dead", 0, Some(Error::GroupIdNotFound))]
    {
        assert_eq!(client.call(5, &describe).groups[0].group_state.as_str(), state);
        assert_eq!(
            client.call(5, &ListGroupsRequest::default().with_states_filter(vec![text(state)])).groups.len(),
            listed
        );
        assert_eq!(Error::try_from_code(client.call(2, &delete).results[0].error_code), error);
        client.call(1, &leave);
    }
    assert_eq!(client.group_offset(), Ok(-1));
}

#[test]
fn a_static_member_that_joins_again_without_its_instance_id_still_takes_that_with_it() {
    let (broker, mut client) = start("");
    let (mut member, mut other) = (Member::new(&broker, Some("worker-1")), Member::new(&broker, None));
    member.join_alone();
    member.instance = None;
    member.join_alone();
    other.begin_join();
    let leave = LeaveGroupRequest::default().with_group_id(text(GROUP)).with_member_id(text(&member.id));
    assert_eq!((client.call(1, &leave).error_code, other.joined().members.len()), (0, 1));
    Member::new(&broker, Some("worker-1")).begin_join();
    wait_for("the rebalance", || other.heartbeat().filter(|error| *error == Error::RebalanceInProgress));
}

#[test]
fn commits_that_do_not_wait_keep_their_order_and_those_of_a_client_that_has_left_are_dropped() {
    let (broker, mut client) = start("");
    let mut member = Member::new(&broker, None);
    (0..500).for_each(|offset| member.begin_commit(offset, ""));
    assert!((0..500).all(|_| member.committed().is_none()));
    assert_eq!(client.group_offset(), Ok(499));

    member.client.post(12, &fetch_request(&[(0, 0)], true, 300_000));
    member.begin_commit(7, "");
    member.client.stream.shutdown(std::net::Shutdown::Write).unwrap();
    assert!(member.client.read_frame().is_err());
    client.produce(&NOBODY, 0, -1, &["it would have ended the fetch"]).unwrap();
    assert_eq!(client.group_offset(), Ok(499));
}
