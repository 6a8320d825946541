//! A Kafka client that sends exactly what a test says. The `kafka-protocol` crate writes and reads all its bytes.

use std::io::{self, Read, Write};
use std::net::{SocketAddr, TcpStream};

use bytes::Bytes;
use kafka_protocol::messages::create_topics_request::{CreatableTopic, CreatableTopicConfig};
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use kafka_protocol::messages::fetch_response::PartitionData;
use kafka_protocol::messages::list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic};
use kafka_protocol::messages::offset_fetch_request::OffsetFetchRequestTopic;
use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use kafka_protocol::messages::txn_offset_commit_request::{
    TxnOffsetCommitRequestPartition, TxnOffsetCommitRequestTopic,
};
use kafka_protocol::messages::*;
use kafka_protocol::protocol::{Decodable, Encodable, HeaderVersion, Request, StrBytes};
use kafka_protocol::records::{
    Compression, Record, RecordBatchDecoder, RecordBatchEncoder, RecordEncodeOptions, TimestampType,
};

pub const TOPIC: &str = "shop.orders";
pub const GROUP: &str = "the warehouse";

pub fn text<T: From<StrBytes>>(text: &str) -> T {
    StrBytes::from(text.to_owned()).into()
}

/// A producer as its coordinator last described it.
#[derive(Clone, Debug, PartialEq)]
pub struct Producer {
    pub name: Option<String>,
    pub id: i64,
    pub epoch: i16,
    /// Whether it follows the second version of transactions.
    pub is_new: bool,
}

pub const NOBODY: Producer = Producer { name: None, id: -1, epoch: -1, is_new: false };

impl Producer {
    /// A value before a colon is the record's key.
    pub fn records(&self, sequence: i32, values: &[&str]) -> Vec<Record> {
        let record = |(index, value): (i32, &&str)| Record {
            transactional: self.name.is_some(),
            control: false,
            delete_horizon: false,
            partition_leader_epoch: -1,
            producer_id: self.id,
            producer_epoch: self.epoch,
            timestamp_type: TimestampType::Creation,
            offset: index.into(),
            sequence: sequence + index,
            timestamp: 1000,
            key: value.split_once(':').map(|(key, _)| key.to_owned().into()),
            value: Some(value.to_string().into()),
            headers: Default::default(),
        };
        (0..).zip(values).map(record).collect()
    }

    pub fn request(&self, partitions: impl IntoIterator<Item = (i32, Bytes)>) -> ProduceRequest {
        let data = |(index, batch)| PartitionProduceData::default().with_index(index).with_records(Some(batch));
        let topic = TopicProduceData::default()
            .with_name(text(TOPIC))
            .with_partition_data(partitions.into_iter().map(data).collect());
        ProduceRequest::default()
            .with_transactional_id(self.name.as_deref().map(text))
            .with_acks(-1)
            .with_topic_data(vec![topic])
    }

    pub fn end_request(&self, commits: bool) -> EndTxnRequest {
        let request = EndTxnRequest::default().with_transactional_id(self.transactional_id()).with_committed(commits);
        request.with_producer_id(self.id.into()).with_producer_epoch(self.epoch)
    }

    fn transactional_id(&self) -> TransactionalId {
        text(self.name.as_ref().unwrap())
    }
}

pub fn batch(records: &[Record]) -> Bytes {
    let mut bytes = Vec::new();
    RecordBatchEncoder::encode(
        &mut bytes,
        records,
        &RecordEncodeOptions { version: 2, compression: Compression::None },
    )
    .unwrap();
    bytes.into()
}

pub fn records(partition: &PartitionData) -> Vec<Record> {
    let sets = RecordBatchDecoder::decode_all(&mut partition.records.clone().unwrap()).unwrap();
    sets.into_iter().flat_map(|set| set.records).collect()
}

pub fn fetch_request(from: &[(i32, i64)], committed: bool, wait: i32) -> FetchRequest {
    let partition = |&(number, offset)| {
        FetchPartition::default().with_partition(number).with_fetch_offset(offset).with_partition_max_bytes(1 << 20)
    };
    let topic = FetchTopic::default().with_topic(text(TOPIC)).with_partitions(from.iter().map(partition).collect());
    FetchRequest::default()
        .with_topics(vec![topic])
        .with_isolation_level(committed.into())
        .with_max_wait_ms(wait)
        .with_min_bytes(1)
}

pub struct Kafka {
    pub stream: TcpStream,
    sent: i32,
    read: i32,
}

impl Kafka {
    pub fn connect(address: SocketAddr) -> Self {
        let stream = TcpStream::connect(address).unwrap();
        stream.set_nodelay(true).and(stream.set_read_timeout(Some(super::PATIENCE))).unwrap();
        Self { stream, sent: 0, read: 0 }
    }

    pub fn post<R: Request>(&mut self, version: i16, request: &R) {
        let mut body = Vec::new();
        request.encode(&mut body, version).unwrap();
        self.post_bytes(R::KEY, version, R::header_version(version), &body);
    }

    pub fn post_bytes(&mut self, key: i16, version: i16, header_version: i16, body: &[u8]) {
        self.sent += 1;
        let header = RequestHeader::default().with_request_api_key(key).with_request_api_version(version);
        let mut frame = Vec::new();
        header
            .with_correlation_id(self.sent)
            .with_client_id(Some("test".into()))
            .encode(&mut frame, header_version)
            .unwrap();
        self.stream
            .write_all(&[&((frame.len() + body.len()) as u32).to_be_bytes(), &frame[..], body].concat())
            .unwrap();
    }

    /// For a request that gets no response.
    pub fn skip_response(&mut self) {
        self.read += 1;
    }

    pub fn read_frame(&mut self) -> io::Result<Bytes> {
        let mut len = [0; 4];
        self.stream.read_exact(&mut len)?;
        let mut frame = vec![0; u32::from_be_bytes(len) as usize];
        self.stream.read_exact(&mut frame).map(|()| frame.into())
    }

    pub fn response<R: Decodable + HeaderVersion>(&mut self, version: i16) -> R {
        let mut frame = self.read_frame().unwrap();
        self.read += 1;
        assert_eq!(ResponseHeader::decode(&mut frame, R::header_version(version)).unwrap().correlation_id, self.read);
        let response = R::decode(&mut frame, version).unwrap();
        assert!(frame.is_empty());
        response
    }

    pub fn call<R: Request>(&mut self, version: i16, request: &R) -> R::Response {
        self.post(version, request);
        self.response(version)
    }

    /// Returns the error.
    pub fn create(&mut self, partitions: i32, configs: &[(&str, &str)]) -> i16 {
        let config =
            |&(name, value)| CreatableTopicConfig::default().with_name(text(name)).with_value(Some(text(value)));
        let topic =
            CreatableTopic::default().with_name(text(TOPIC)).with_num_partitions(partitions).with_replication_factor(3);
        let topics = vec![topic.with_configs(configs.iter().map(config).collect())];
        self.call(7, &CreateTopicsRequest::default().with_topics(topics)).topics[0].error_code
    }

    pub fn init(&mut self, name: Option<&str>, timeout: i32, is_new: bool) -> Producer {
        let request =
            InitProducerIdRequest::default().with_transactional_id(name.map(text)).with_transaction_timeout_ms(timeout);
        let response = self.call(4, &request);
        assert_eq!(response.error_code, 0);
        Producer { name: name.map(String::from), id: response.producer_id.0, epoch: response.producer_epoch, is_new }
    }

    /// The offset, or the error.
    pub fn send(&mut self, producer: &Producer, partition: i32, batch: Bytes) -> Result<i64, i16> {
        let response = self.call(if producer.is_new { 12 } else { 9 }, &producer.request([(partition, batch)]));
        let result = &response.responses[0].partition_responses[0];
        assert_eq!(result.error_code != 0, result.base_offset == -1 && result.error_message.is_some());
        if result.error_code == 0 { Ok(result.base_offset) } else { Err(result.error_code) }
    }

    pub fn produce(&mut self, producer: &Producer, partition: i32, sequence: i32, values: &[&str]) -> Result<i64, i16> {
        self.send(producer, partition, batch(&producer.records(sequence, values)))
    }

    /// As a client of the producer's version would: one of the first adds the partition.
    pub fn write(&mut self, producer: &Producer, partition: i32, sequence: i32, values: &[&str]) -> i64 {
        assert!(producer.is_new || self.add(producer, partition) == 0);
        self.produce(producer, partition, sequence, values).unwrap()
    }

    pub fn add(&mut self, producer: &Producer, partition: i32) -> i16 {
        let topic = add_partitions_to_txn_request::AddPartitionsToTxnTopic::default().with_name(text(TOPIC));
        let request = AddPartitionsToTxnRequest::default()
            .with_v3_and_below_transactional_id(producer.transactional_id())
            .with_v3_and_below_producer_id(producer.id.into())
            .with_v3_and_below_producer_epoch(producer.epoch)
            .with_v3_and_below_topics(vec![topic.with_partitions(vec![partition])]);
        self.call(3, &request).results_by_topic_v3_and_below[0].results_by_partition[0].partition_error_code
    }

    /// For partition 0, by that member in that generation.
    pub fn send_offset(&mut self, producer: &Producer, offset: i64, (member, generation): (&str, i32)) -> i16 {
        if !producer.is_new {
            let add = AddOffsetsToTxnRequest::default()
                .with_transactional_id(producer.transactional_id())
                .with_group_id(text(GROUP));
            assert_eq!(
                self.call(3, &add.with_producer_id(producer.id.into()).with_producer_epoch(producer.epoch)).error_code,
                0
            );
        }
        let partitions = vec![TxnOffsetCommitRequestPartition::default().with_committed_offset(offset)];
        let request = TxnOffsetCommitRequest::default()
            .with_transactional_id(producer.transactional_id())
            .with_producer_id(producer.id.into())
            .with_producer_epoch(producer.epoch)
            .with_group_id(text(GROUP))
            .with_member_id(text(member))
            .with_generation_id_or_member_epoch(generation)
            .with_topics(vec![
                TxnOffsetCommitRequestTopic::default().with_name(text(TOPIC)).with_partitions(partitions),
            ]);
        self.call(if producer.is_new { 5 } else { 3 }, &request).topics[0].partitions[0].error_code
    }

    /// Returns the producer as it goes on, or the error.
    pub fn end(&mut self, producer: &Producer, commits: bool) -> Result<Producer, i16> {
        match self.call(if producer.is_new { 5 } else { 3 }, &producer.end_request(commits)) {
            response if response.error_code != 0 => Err(response.error_code),
            response if producer.is_new => {
                Ok(Producer { id: response.producer_id.0, epoch: response.producer_epoch, ..producer.clone() })
            }
            _ => Ok(producer.clone()),
        }
    }

    /// The group's stable offset in partition 0, or the error.
    pub fn group_offset(&mut self) -> Result<i64, i16> {
        let topics = vec![OffsetFetchRequestTopic::default().with_name(text(TOPIC)).with_partition_indexes(vec![0])];
        let request = OffsetFetchRequest::default()
            .with_group_id(text(GROUP))
            .with_topics(Some(topics))
            .with_require_stable(true);
        let found = self.call(7, &request).topics.remove(0).partitions.remove(0);
        if found.error_code == 0 { Ok(found.committed_offset) } else { Err(found.error_code) }
    }

    /// With its timestamp.
    pub fn offset_at(&mut self, partition: i32, timestamp: i64, committed: bool) -> (i64, i64) {
        let partition = ListOffsetsPartition::default().with_partition_index(partition).with_timestamp(timestamp);
        let topics = vec![ListOffsetsTopic::default().with_name(text(TOPIC)).with_partitions(vec![partition])];
        let request = ListOffsetsRequest::default().with_topics(topics).with_isolation_level(committed.into());
        let found = self.call(7, &request).topics.remove(0).partitions.remove(0);
        assert_eq!(found.error_code, 0);
        (found.offset, found.timestamp)
    }

    pub fn fetch(&mut self, partition: i32, offset: i64, committed: bool) -> PartitionData {
        self.call(12, &fetch_request(&[(partition, offset)], committed, 0)).responses.remove(0).partitions.remove(0)
    }

    /// All records that are no markers, up to where that kind of reader may go.
    pub fn read(&mut self, partition: i32, committed: bool) -> Vec<Record> {
        let (mut all, mut offset) = (Vec::new(), self.offset_at(partition, -2, committed).0);
        loop {
            let fetched = self.fetch(partition, offset, committed);
            assert_eq!(fetched.error_code, 0);
            if offset >= if committed { fetched.last_stable_offset } else { fetched.high_watermark } {
                return all;
            }
            let (records, from) = (records(&fetched), offset);
            offset = (records.last().unwrap().offset + 1).max(offset + 1);
            all.extend(records.into_iter().filter(|record| !record.control && record.offset >= from));
        }
    }

    pub fn values(&mut self, partition: i32, committed: bool) -> Vec<String> {
        let value = |record: Record| String::from_utf8(record.value.unwrap_or_default().into()).unwrap();
        self.read(partition, committed).into_iter().map(value).collect()
    }
}
