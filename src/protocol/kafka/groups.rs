//! The members of a consumer group: joining, being assigned, staying and leaving.

use std::sync::Arc;

use kafka_protocol::ResponseError as Error;
use kafka_protocol::messages::join_group_response::JoinGroupResponseMember;
use kafka_protocol::messages::leave_group_response::MemberResponse;
use kafka_protocol::messages::*;
use kafka_protocol::protocol::StrBytes;

use super::errors::{Failure, fail};
use super::line::{Line, replied, text};
use crate::broker::{GroupCall, GroupReply, Identity, Join, MemberView, Profile, Reply};
use crate::model::{Millis, limits, names};

const PROTOCOLS_PER_MEMBER: usize = 32;

/// It is only shown, and is a part of the member's id.
pub fn client_name(client_id: &str) -> Arc<str> {
    client_id[..client_id.floor_char_boundary(limits::CLIENT_NAME_BYTES)].into()
}

pub fn identity(member: &str, instance: Option<&StrBytes>, generation: i32) -> Identity {
    Identity { member: member.into(), instance: instance.map(|instance| instance.as_str().into()), generation }
}

pub async fn call(line: &Line, group: &str, call: GroupCall) -> Result<GroupReply, Failure> {
    replied!(line.ask(|client, token| client.call_group(token, group, call)).await, Reply::Group(reply) => *reply)
}

pub async fn join(line: &Line, client_id: Arc<str>, request: JoinGroupRequest) -> JoinGroupResponse {
    let reply = try_join(line, client_id, &request).await;
    let response = JoinGroupResponse::default().with_error_code(line.code(&reply)).with_member_id(request.member_id);
    match reply {
        Ok(GroupReply::Invited(id)) => {
            response.with_error_code(Error::MemberIdRequired.code()).with_member_id(text(&id))
        }
        Ok(GroupReply::Joined { member, mut group, replaced_leader }) => {
            // A client that cannot be told to keep the assignments must not learn that it leads.
            let skips_assignment = replaced_leader.is_some() && line.version() >= 9;
            if let Some(old) = replaced_leader.filter(|_| !skips_assignment) {
                (group.leader, group.members) = (old, Vec::new());
            }
            let list = |MemberView { id, instance, subscription, .. }| {
                let member = JoinGroupResponseMember::default().with_member_id(text(&id)).with_metadata(subscription);
                member.with_group_instance_id(instance.as_deref().map(text))
            };
            response
                .with_member_id(text(&member))
                .with_generation_id(group.generation)
                .with_protocol_type(Some(text(&group.protocol_type)))
                .with_protocol_name(Some(text(&group.protocol)))
                .with_leader(text(&group.leader))
                .with_skip_assignment(skips_assignment)
                .with_members(group.members.into_iter().map(list).collect())
        }
        _ => response,
    }
}

async fn try_join(line: &Line, client_id: Arc<str>, request: &JoinGroupRequest) -> Result<GroupReply, Failure> {
    let instance = request.group_instance_id.as_ref();
    instance.map_or(Ok(()), |instance| names::check_free("instance", instance))?;
    let mut protocol_names = request.protocols.iter().map(|protocol| &protocol.name).chain([&request.protocol_type]);
    if request.protocols.len() > PROTOCOLS_PER_MEMBER
        || protocol_names.any(|name| name.len() > limits::GROUP_NAME_BYTES)
    {
        return fail(Error::InconsistentGroupProtocol, "a member has at most 32 protocols, with names of 255 bytes");
    }
    let session_timeout = request.session_timeout_ms.max(0) as Millis;
    let join = Join {
        identity: identity(&request.member_id, instance, -1),
        fresh_id: line.client().new_member_id(instance.map_or(&client_id, |instance| instance)),
        takes_invitation: line.version() >= 4,
        protocol_type: request.protocol_type.as_str().into(),
        profile: Profile {
            client_id,
            host: format!("/{}", line.shared.calls.borrow().peer.ip()).into(),
            session_timeout,
            rebalance_timeout: request.rebalance_timeout_ms.try_into().unwrap_or(session_timeout),
            protocols: request.protocols.iter().map(|it| (it.name.as_str().into(), it.metadata.clone())).collect(),
        },
    };
    call(line, &request.group_id, GroupCall::Join(join)).await
}

pub async fn sync(line: &Line, request: SyncGroupRequest) -> SyncGroupResponse {
    let sync = GroupCall::Sync {
        identity: identity(&request.member_id, request.group_instance_id.as_ref(), request.generation_id),
        assignments: request.assignments.into_iter().map(|it| (it.member_id.as_str().into(), it.assignment)).collect(),
        expects: [request.protocol_type, request.protocol_name].map(|name| Some(name?.as_str().into())),
    };
    let reply = call(line, &request.group_id, sync).await;
    let response = SyncGroupResponse::default().with_error_code(line.code(&reply));
    let Ok(GroupReply::Assigned { protocol_type, protocol, assignment }) = reply else { return response };
    response
        .with_protocol_type(Some(text(&protocol_type)))
        .with_protocol_name(Some(text(&protocol)))
        .with_assignment(assignment)
}

pub async fn heartbeat(line: &Line, request: HeartbeatRequest) -> HeartbeatResponse {
    let beat =
        GroupCall::Heartbeat(identity(&request.member_id, request.group_instance_id.as_ref(), request.generation_id));
    let reply = line.ask(|client, token| client.call_group(token, &request.group_id, beat)).await;
    HeartbeatResponse::default().with_error_code(line.code(&reply))
}

pub async fn leave(line: &Line, request: LeaveGroupRequest) -> LeaveGroupResponse {
    let leave = |member: &str, instance: Option<&StrBytes>| {
        line.ask(|client, token| {
            client.call_group(token, &request.group_id, GroupCall::Leave(identity(member, instance, -1)))
        })
    };
    if line.version() < 3 {
        return LeaveGroupResponse::default().with_error_code(line.code(&leave(&request.member_id, None).await));
    }
    let mut members = Vec::new();
    for it in &request.members {
        let left = leave(&it.member_id, it.group_instance_id.as_ref()).await;
        let code = line.code(&left);
        if left.is_err_and(|failure| failure.is_leader_lost()) {
            return LeaveGroupResponse::default().with_error_code(code);
        }
        let member = MemberResponse::default().with_member_id(it.member_id.clone()).with_error_code(code);
        members.push(member.with_group_instance_id(it.group_instance_id.clone()));
    }
    LeaveGroupResponse::default().with_members(members)
}
