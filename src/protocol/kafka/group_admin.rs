//! What operators ask about consumer groups.

use std::collections::BTreeSet;

use kafka_protocol::ResponseError as Error;
use kafka_protocol::messages::delete_groups_response::DeletableGroupResult;
use kafka_protocol::messages::describe_groups_response::{DescribedGroup, DescribedGroupMember};
use kafka_protocol::messages::list_groups_response::ListedGroup;
use kafka_protocol::messages::offset_delete_response::{OffsetDeleteResponsePartition, OffsetDeleteResponseTopic};
use kafka_protocol::messages::*;
use kafka_protocol::protocol::StrBytes;

use super::brokers::Brokers;
use super::codec::Reader;
use super::errors::{Failure, fail, message};
use super::groups::call;
use super::line::{Line, placement, replied, text, unless_leader_lost};
use super::metadata::operations;
use crate::broker::{GroupCall, GroupPhase, GroupReply, GroupView, MemberView};
use crate::model::{GroupFault, Refusal, Resource};

const CONSUMER: &str = "consumer";
const CLASSIC: &str = "classic";

/// A group that has only offsets, or members of another protocol, is an empty one of consumers.
async fn view(line: &Line, group: &str) -> Result<GroupView, Failure> {
    let view = replied!(call(line, group, GroupCall::Describe).await, GroupReply::Described(view) => view)?;
    Ok(if view.members.is_empty() {
        GroupView { protocol_type: CONSUMER.into(), ..GroupView::default() }
    } else {
        view
    })
}

pub async fn describe(line: &Line, request: DescribeGroupsRequest) -> DescribeGroupsResponse {
    let (mut groups, mut seen) = (Vec::new(), BTreeSet::new());
    for id in request.groups.into_iter().filter(|id| seen.insert(id.clone())) {
        let operations = operations(line, request.include_authorized_operations, Resource::Group, &id);
        let (view, group) =
            (view(line, &id).await, DescribedGroup::default().with_group_id(id).with_group_state("Dead".into()));
        groups.push(match view {
            Ok(view) => described(group, view).with_authorized_operations(operations),
            Err(Failure::Refused(Refusal::Group(GroupFault::NotFound))) if line.version() < 6 => group,
            Err(_) => group
                .with_error_code(line.code(&view))
                .with_error_message(message(&view).filter(|_| line.version() >= 6)),
        });
    }
    DescribeGroupsResponse::default().with_groups(groups)
}

fn described(group: DescribedGroup, view: GroupView) -> DescribedGroup {
    let is_stable = view.phase == GroupPhase::Stable;
    let describe = |MemberView { id, instance, client_id, host, subscription, assignment }| {
        let member = DescribedGroupMember::default()
            .with_member_id(text(&id))
            .with_group_instance_id(instance.as_deref().map(text));
        let member = member.with_client_id(text(&client_id)).with_client_host(text(&host));
        if is_stable { member.with_member_metadata(subscription).with_member_assignment(assignment) } else { member }
    };
    group
        .with_group_state(format!("{:?}", view.phase).into())
        .with_protocol_type(text(&view.protocol_type))
        .with_protocol_data(text(if is_stable { &view.protocol } else { "" }))
        .with_members(view.members.into_iter().map(describe).collect())
}

pub async fn list(line: &Line, request: ListGroupsRequest) -> ListGroupsResponse {
    let groups = coordinated(line, &request).await;
    ListGroupsResponse::default().with_error_code(line.code(&groups)).with_groups(groups.unwrap_or_default())
}

async fn coordinated(line: &Line, request: &ListGroupsRequest) -> Result<Vec<ListedGroup>, Failure> {
    line.check_login()?;
    let passes =
        |filter: &[StrBytes], value: &str| filter.is_empty() || filter.iter().any(|it| it.eq_ignore_ascii_case(value));
    let (client, mut groups) = (line.client(), Vec::new());
    if !passes(&request.types_filter, CLASSIC) {
        return Ok(groups);
    }
    for name in client.groups_on(Brokers::of(line).own_shards(client.shards())?).await? {
        if let Ok(view) = unless_leader_lost(view(line, &name).await)?
            && let state = format!("{:?}", view.phase)
            && passes(&request.states_filter, &state)
        {
            let group = ListedGroup::default().with_group_id(text(&name).into()).with_group_state(state.into());
            groups.push(group.with_protocol_type(text(&view.protocol_type)).with_group_type(CLASSIC.into()));
        }
    }
    Ok(groups)
}

pub async fn delete(line: &Line, request: DeleteGroupsRequest) -> DeleteGroupsResponse {
    let mut results = Vec::new();
    for id in request.groups_names {
        let deleted = line.ask(|client, token| client.delete_group(token, &id)).await;
        results.push(DeletableGroupResult::default().with_error_code(line.code(&deleted)).with_group_id(id));
    }
    DeleteGroupsResponse::default().with_results(results)
}

pub async fn delete_offsets(line: &Line, request: OffsetDeleteRequest) -> OffsetDeleteResponse {
    let (group, mut topics) = (&*request.group_id, Vec::new());
    let subscribed = subscribed_topics(line, group).await;
    for (wanted, subscribed) in request.topics.into_iter().zip(std::iter::from_fn(|| subscribed.as_ref().ok())) {
        let topic = match subscribed.contains(wanted.name.as_str()) {
            true => fail(Error::GroupSubscribedToTopic, "a member of the group reads this topic"),
            false => line.topic(&wanted.name).await,
        };
        let found: Vec<_> =
            wanted.partitions.iter().map(|it| (it.partition_index, placement(&topic, it.partition_index))).collect();
        let offsets = found.iter().filter_map(|(_, found)| Some((found.as_ref().ok()?.id, None))).collect();
        let deleted =
            line.ask(|client, token| client.commit_offsets(token, (group, None), None, offsets)).await.map(drop);
        // Clients retry only for an error of the whole.
        if let Err(lost) = unless_leader_lost(topic.map(drop)).and(unless_leader_lost(deleted.clone())) {
            return OffsetDeleteResponse::default().with_error_code(line.code::<()>(&Err(lost)));
        }
        let result = |(number, found): (i32, Result<_, _>)| {
            let code = line.code(&found.and(deleted.clone()));
            OffsetDeleteResponsePartition::default().with_partition_index(number).with_error_code(code)
        };
        topics.push(
            OffsetDeleteResponseTopic::default()
                .with_name(wanted.name)
                .with_partitions(found.into_iter().map(result).collect()),
        );
    }
    OffsetDeleteResponse::default().with_error_code(line.code(&subscribed)).with_topics(topics)
}

/// It fails if there is a member of which that is not known.
async fn subscribed_topics(line: &Line, group: &str) -> Result<BTreeSet<Box<str>>, Failure> {
    let (view, mut topics) = (view(line, group).await?, BTreeSet::new());
    let all = line.client().member_names(group, None).await?;
    let read = |member: &MemberView| {
        let mut reader = Reader { rest: &member.subscription, is_flexible: false };
        reader
            .i16()
            .and_then(|_version| reader.list(|reader| reader.string().map(|topic| _ = topics.insert(topic.into()))))
            .is_some()
    };
    let is_known = *view.protocol_type == *CONSUMER && all.len() <= view.members.len() && view.members.iter().all(read);
    if is_known { Ok(topics) } else { Err(GroupFault::NotEmpty.into()) }
}
