//! Routes and assignments. Clients see one broker, and any of its queues stands for all.

use std::net::IpAddr;

use super::session::Call;
use super::types::{
    Address, Assignment, AssignmentRequest, AssignmentResponse, Broker, Endpoints, Queue, Resource, RouteRequest,
    RouteResponse, Status, message_type, name_of,
};
use crate::model::{Refusal, limits, names};

const IPV4: i32 = 1;
const IPV6: i32 = 2;
const DOMAIN_NAME: i32 = 3;
const READ_AND_WRITE: i32 = 4;
const ALL_QUEUES: i32 = -1;

/// Each queue of a route repeats the addresses, so both are bounded.
const LISTED_QUEUES: usize = 256;
const ADDRESSES: usize = 32;

impl Call {
    pub(super) async fn route(&self, request: RouteRequest) -> Result<RouteResponse, Status> {
        let queue = self.queue(request.topic, request.endpoints)?;
        let topic = self.client().topic(name_of(&queue.topic), true).await?;
        self.check_room()?;
        let queues = (0..topic.partitions.len().min(LISTED_QUEUES)).map(|id| Queue { id: id as i32, ..queue.clone() });
        Ok(RouteResponse { status: Some(Status::ok()), queues: queues.collect() })
    }

    pub(super) async fn assignment(&self, request: AssignmentRequest) -> Result<AssignmentResponse, Status> {
        names::check_group(name_of(&request.group))?;
        let queue = self.queue(request.topic, request.endpoints)?;
        self.client().topic(name_of(&queue.topic), true).await?;
        Ok(AssignmentResponse { status: Some(Status::ok()), assignments: vec![Assignment { queue: Some(queue) }] })
    }

    fn queue(&self, topic: Option<Resource>, dialled: Option<Endpoints>) -> Result<Queue, Refusal> {
        let dialled = dialled.filter(|endpoints| !endpoints.addresses.is_empty());
        let addresses = dialled.as_ref().map_or(&[][..], |endpoints| &endpoints.addresses);
        let mut texts = addresses.iter().map(|it| &it.host).chain(topic.iter().map(|it| &it.namespace));
        if addresses.len() > ADDRESSES || texts.any(|text| text.len() > limits::CLIENT_NAME_BYTES) {
            let bytes = limits::CLIENT_NAME_BYTES;
            return Err(Refusal::BadRequest(format!("give at most {ADDRESSES} addresses, and names of {bytes} bytes")));
        }
        // An SDK fails over among the addresses of one route, and to no other. Any node would do for this one.
        let endpoints = match (dialled, &self.line.advertise) {
            (Some(dialled), advertise) if advertise.is_none() || self.client().chart().is_some() => dialled,
            (_, Some(host)) => self.endpoints(host),
            (_, None) => self.endpoints(&self.line.local.ip().to_string()),
        };
        Ok(Queue {
            topic,
            id: ALL_QUEUES,
            permission: READ_AND_WRITE,
            broker: Some(Broker { name: "halfpipe".to_owned(), endpoints: Some(endpoints) }),
            message_types: (message_type::NORMAL..=message_type::TRANSACTION).collect(),
        })
    }

    fn endpoints(&self, host: &str) -> Endpoints {
        let host = host.trim_matches(['[', ']']);
        let scheme = host.parse().map_or(DOMAIN_NAME, |ip: IpAddr| if ip.is_ipv4() { IPV4 } else { IPV6 });
        Endpoints { scheme, addresses: vec![Address { host: host.to_owned(), port: self.line.local.port().into() }] }
    }
}
