//! A small gRPC client. It borrows the broker's message types; the stock SDKs in `tools/interop` hold those.

use bytes::{Buf, Bytes, BytesMut};
use h2::client::SendRequest;
use h2::{RecvStream, SendStream};
use halfpipe::protocol::grpc::types::{self, *};
use prost::Message as _;

use super::{Broker, PATIENCE};

pub const OK: i32 = 20000;
pub const COMMIT: i32 = 1;
pub const ROLLBACK: i32 = 2;

pub fn resource(name: &str) -> Option<Resource> {
    Some(Resource { name: name.into(), ..Resource::default() })
}

pub fn framed(message: &impl prost::Message) -> Bytes {
    [&[0][..], &(message.encoded_len() as u32).to_be_bytes(), &message.encode_to_vec()].concat().into()
}

pub fn message(topic: &str, body: &str, message_type: i32) -> Message {
    let system = SystemProperties { message_id: format!("id-{body:.20}"), message_type, ..Default::default() };
    Message { topic: resource(topic), properties: Vec::new(), system: Some(system), body: body.to_owned().into() }
}

pub fn system(message: &Message) -> &SystemProperties {
    message.system.as_ref().unwrap()
}

pub fn text(message: &Message) -> &str {
    str::from_utf8(&message.body).unwrap()
}

pub fn code(status: &Option<Status>) -> i32 {
    status.as_ref().unwrap().code
}

/// For a simple consumer, or with no `invisible_for` for a push consumer.
pub fn wish(group: &str, topic: &str, invisible_for: Option<u64>, wait: u64) -> ReceiveRequest {
    ReceiveRequest {
        group: resource(group),
        queue: Some(AnyQueue { topic: resource(topic) }),
        batch_size: 32,
        invisible_for: invisible_for.map(duration),
        auto_renew: invisible_for.is_none(),
        wait: Some(duration(wait)),
        ..ReceiveRequest::default()
    }
}

#[derive(Clone)]
pub struct Grpc {
    pub headers: Vec<(&'static str, String)>,
    sender: SendRequest<Bytes>,
}

pub struct Stream {
    /// Dropping it would end the call.
    _requests: SendStream<Bytes>,
    pub responses: RecvStream,
    unread: BytesMut,
}

impl Stream {
    pub async fn next<M: prost::Message + Default>(&mut self) -> Option<M> {
        let len = |unread: &[u8]| Some(5 + u32::from_be_bytes(*unread.get(1..)?.first_chunk()?) as usize);
        while len(&self.unread).is_none_or(|len| len > self.unread.len()) {
            let data = tokio::time::timeout(PATIENCE, self.responses.data()).await.unwrap()?.unwrap();
            self.responses.flow_control().release_capacity(data.len()).unwrap();
            self.unread.extend(data);
        }
        let mut bytes = self.unread.split_to(len(&self.unread)?);
        bytes.advance(5);
        Some(M::decode(bytes.freeze()).unwrap())
    }
}

impl Grpc {
    pub async fn connect(broker: &Broker, id: &str) -> Self {
        Self::at(broker.address_of("grpc"), id).await
    }

    pub async fn at(address: std::net::SocketAddr, id: &str) -> Self {
        let socket = tokio::net::TcpStream::connect(address).await.unwrap();
        socket.set_nodelay(true).unwrap();
        let (sender, connection) = h2::client::handshake(socket).await.unwrap();
        tokio::spawn(connection);
        Self { headers: vec![("x-mq-client-id", id.into())], sender }
    }

    /// Sends the start of a call, and leaves it open.
    pub async fn begin(&self, method: &str, bytes: Bytes) -> (h2::client::ResponseFuture, SendStream<Bytes>) {
        let head = hyper::Request::post(format!("http://broker/apache.rocketmq.v2.MessagingService/{method}"));
        let head = self.headers.iter().fold(head, |head, (name, value)| head.header(*name, value));
        let mut sender = self.sender.clone().ready().await.unwrap();
        let (response, mut requests) = sender.send_request(head.body(()).unwrap(), false).unwrap();
        requests.send_data(bytes, method != "Telemetry").unwrap();
        (response, requests)
    }

    pub async fn open(&self, method: &str, bytes: Bytes) -> Stream {
        let (response, requests) = self.begin(method, bytes).await;
        Stream { _requests: requests, responses: response.await.unwrap().into_body(), unread: BytesMut::new() }
    }

    pub async fn call<M: prost::Message + Default>(&self, method: &str, request: &impl prost::Message) -> M {
        self.open(method, framed(request)).await.next().await.unwrap()
    }

    pub async fn status(&self, method: &str, request: &impl prost::Message) -> Status {
        self.call::<Outcome>(method, request).await.status.unwrap()
    }

    pub async fn try_send(&self, messages: &[Message]) -> SendResponse {
        let messages = messages.iter().map(|message| message.encode_to_vec().into()).collect();
        self.call("SendMessage", &types::SendRequest { messages }).await
    }

    pub async fn send(&self, message: Message) -> SendResult {
        let mut response = self.try_send(&[message]).await;
        assert_eq!(code(&response.status), OK, "{response:?}");
        response.results.remove(0)
    }

    pub async fn end(&self, topic: &str, id: &str, resolution: i32, source: i32) -> i32 {
        let request = EndRequest { topic: resource(topic), transaction_id: id.into(), resolution, source };
        self.status("EndTransaction", &request).await.code
    }

    /// With the broker's answer to the settings.
    pub async fn telemetry(&self, settings: Settings) -> (Stream, Telemetry) {
        let command = Telemetry { settings: Some(settings), ..Telemetry::default() };
        let mut stream = self.open("Telemetry", framed(&command)).await;
        let answer = stream.next().await.unwrap();
        (stream, answer)
    }

    pub async fn try_receive(&self, request: &ReceiveRequest) -> (Status, Vec<Message>) {
        let (mut stream, mut messages) = (self.open("ReceiveMessage", framed(request)).await, Vec::new());
        let status = stream.next::<ReceiveResponse>().await.unwrap().status.unwrap();
        while let Some(response) = stream.next::<ReceiveResponse>().await {
            messages.extend(response.message);
        }
        (status, messages)
    }

    pub async fn receive(&self, request: &ReceiveRequest) -> Vec<Message> {
        let (status, messages) = self.try_receive(request).await;
        assert_eq!(status.code, if messages.is_empty() { 40401 } else { OK }, "{status:?}");
        messages
    }

    /// Sorted by body.
    pub async fn gather(&self, request: &ReceiveRequest, count: usize) -> Vec<Message> {
        let (mut all, request) = (Vec::new(), ReceiveRequest { wait: Some(duration(50_000)), ..request.clone() });
        while all.len() < count {
            let more = self.receive(&request).await;
            assert!(!more.is_empty(), "only {} of {count} came", all.len());
            all.extend(more);
        }
        all.sort_by(|a, b| a.body.cmp(&b.body));
        all
    }

    pub async fn ack_handle(&self, group: &str, receipt: &str) -> i32 {
        let entries = vec![AckEntry { message_id: String::new(), receipt: receipt.into() }];
        self.status("AckMessage", &AckRequest { group: resource(group), entries }).await.code
    }

    pub async fn ack(&self, group: &str, message: &Message) -> i32 {
        self.ack_handle(group, system(message).receipt()).await
    }

    pub async fn postpone(&self, group: &str, message: &Message, delay: u64) -> i32 {
        let (receipt, invisible_for) = (system(message).receipt().to_owned(), Some(duration(delay)));
        let request = ChangeRequest { group: resource(group), receipt, invisible_for };
        let response: ChangeResponse = self.call("ChangeInvisibleDuration", &request).await;
        assert_eq!(response.receipt, request.receipt);
        code(&response.status)
    }
}
