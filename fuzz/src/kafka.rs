//! Kafka requests that are mostly valid, and what a client learns from their responses.

use bytes::{Buf, Bytes};
use halfpipe::model::ProducerEpoch;
use halfpipe::model::batch::BatchWriter;
use kafka_protocol::messages::*;
use kafka_protocol::protocol::{Decodable, Encodable, HeaderVersion, Request, StrBytes};

use crate::draw::Draw;

/// No fuzzer can guess these, so requests name the ones that responses have named.
pub struct Known {
    producer: ProducerEpoch,
    member: StrBytes,
    generation: i32,
}

impl Default for Known {
    fn default() -> Self {
        Self { producer: ProducerEpoch::NONE, member: StrBytes::new(), generation: -1 }
    }
}

/// The API and the version are its correlation id too, which says how to read the response.
pub fn frame(key: i16, version: i16, body: &[u8]) -> Vec<u8> {
    let header = RequestHeader::default().with_request_api_key(key).with_request_api_version(version);
    let (header, mut bytes) = (header.with_correlation_id(i32::from(key) << 8 | i32::from(version as u8)), Vec::new());
    header
        .encode(&mut bytes, ApiKey::try_from(key).map_or(1, |api| api.request_header_version(version).max(1)))
        .unwrap();
    [&((bytes.len() + body.len()) as u32).to_be_bytes(), &bytes[..], body].concat()
}

/// Nothing if the version lacks one of its fields.
fn encode<R: Request>(draw: &mut Draw<'_>, (oldest, newest): (i16, i16), request: R) -> Vec<u8> {
    let (version, mut body) = (newest - draw.below((newest - oldest + 1) as usize) as i16, Vec::new());
    let is_encoded = request.encode(&mut body, version).is_ok();
    draw.mangle(&mut body);
    if is_encoded { frame(R::KEY, version, &body) } else { Vec::new() }
}

fn text<T: From<StrBytes>>(text: String) -> T {
    StrBytes::from(text).into()
}

fn batch(draw: &mut Draw<'_>, producer: ProducerEpoch) -> Bytes {
    let mut bytes = Vec::new();
    let mut writer = match (BatchWriter::new(&mut bytes, 0), draw.below(3)) {
        (writer, 0) => writer.in_transaction(producer).from_sequence(draw.number() as u32),
        (writer, 1) => writer.by(producer, 0).from_sequence(draw.number() as u32),
        (writer, _) => writer,
    };
    for (delta, key) in (0..).zip(draw.few(|draw| draw.maybe(Draw::bytes))) {
        let value = draw.maybe(|draw| vec![7; draw.pick(&[0, 10, 9000])]);
        let headers = [(&b"TAGS"[..], draw.bytes())].into_iter();
        writer.push(delta, draw.number() as i64 >> 2, key, value.as_deref(), headers);
    }
    writer.serve(0);
    bytes.into()
}

pub fn request(draw: &mut Draw<'_>, known: &Known) -> Vec<u8> {
    let (topic, group, id) =
        (text::<TopicName>(draw.topic()), text::<GroupId>(draw.group()), text::<TransactionalId>(draw.group()));
    let (partition, number, ProducerEpoch { id: producer, epoch }) =
        (draw.below(5) as i32, draw.number() as i64, known.producer);
    let (member, generation, instance) =
        (known.member.clone(), known.generation, draw.rarely().then(|| text(draw.group())));
    macro_rules! ask {
        ($versions:expr, $request:ident { $($field:ident: $value:expr),* }) => {{
            let request = with!($request { $($field: $value),* });
            encode(draw, $versions, request)
        }};
    }
    macro_rules! with {
        ($type:path { $($field:ident: $value:expr),* }) => {{
            let mut it = <$type>::default();
            $(it.$field = $value;)*
            it
        }};
    }
    match draw.below(22) {
        0 => ask!(
            (0, 13),
            MetadataRequest { topics: Some(vec![with!(metadata_request::MetadataRequestTopic { name: Some(topic) })]) }
        ),
        1 => ask!(
            (0, 5),
            InitProducerIdRequest { transactional_id: draw.flag().then_some(id), transaction_timeout_ms: 60_000 }
        ),
        2..6 => {
            let data = |draw: &mut Draw<'_>| {
                with!(produce_request::PartitionProduceData {
                    index: draw.below(5) as i32,
                    records: Some(batch(draw, known.producer))
                })
            };
            let topic_data =
                vec![with!(produce_request::TopicProduceData { name: topic, partition_data: draw.few(data) })];
            ask!((3, 12), ProduceRequest { transactional_id: Some(id), acks: -1, topic_data: topic_data })
        }
        6 | 7 => {
            let from = |draw: &mut Draw<'_>| {
                with!(fetch_request::FetchPartition {
                    partition: draw.below(5) as i32,
                    fetch_offset: draw.number() as i64,
                    partition_max_bytes: 20_000
                })
            };
            let topics = vec![with!(fetch_request::FetchTopic { topic: topic, partitions: draw.few(from) })];
            ask!(
                (4, 12),
                FetchRequest {
                    topics: topics,
                    isolation_level: draw.flag().into(),
                    min_bytes: number as i32,
                    max_wait_ms: 500
                }
            )
        }
        8 => {
            let topics = vec![with!(add_partitions_to_txn_request::AddPartitionsToTxnTopic {
                name: topic,
                partitions: vec![partition]
            })];
            ask!(
                (0, 3),
                AddPartitionsToTxnRequest {
                    v3_and_below_transactional_id: id,
                    v3_and_below_producer_id: producer.into(),
                    v3_and_below_producer_epoch: epoch,
                    v3_and_below_topics: topics
                }
            )
        }
        9 | 10 => ask!(
            (0, 5),
            EndTxnRequest {
                transactional_id: id,
                producer_id: producer.into(),
                producer_epoch: epoch,
                committed: draw.flag()
            }
        ),
        11 => {
            let partitions = vec![with!(txn_offset_commit_request::TxnOffsetCommitRequestPartition {
                partition_index: partition,
                committed_offset: number
            })];
            let topics = vec![with!(txn_offset_commit_request::TxnOffsetCommitRequestTopic {
                name: topic,
                partitions: partitions
            })];
            ask!(
                (0, 5),
                TxnOffsetCommitRequest {
                    transactional_id: id,
                    producer_id: producer.into(),
                    producer_epoch: epoch,
                    group_id: group,
                    topics: topics
                }
            )
        }
        12 | 13 => {
            let protocols = draw.few(|draw| {
                with!(join_group_request::JoinGroupRequestProtocol {
                    name: text(draw.label()),
                    metadata: draw.bytes().to_vec().into()
                })
            });
            ask!(
                (0, 9),
                JoinGroupRequest {
                    group_id: group,
                    member_id: member,
                    group_instance_id: instance,
                    protocol_type: "consumer".into(),
                    protocols: protocols,
                    session_timeout_ms: 30_000,
                    rebalance_timeout_ms: 5000
                }
            )
        }
        14 => ask!(
            (0, 5),
            SyncGroupRequest {
                group_id: group,
                member_id: member,
                generation_id: generation,
                group_instance_id: instance
            }
        ),
        15 => ask!((0, 2), LeaveGroupRequest { group_id: group, member_id: member }),
        16 => {
            let partitions = vec![with!(list_offsets_request::ListOffsetsPartition {
                partition_index: partition,
                timestamp: number.wrapping_sub(3)
            })];
            ask!(
                (1, 10),
                ListOffsetsRequest {
                    topics: vec![with!(list_offsets_request::ListOffsetsTopic { name: topic, partitions: partitions })]
                }
            )
        }
        17 => {
            let partitions = vec![with!(delete_records_request::DeleteRecordsPartition {
                partition_index: partition,
                offset: number
            })];
            ask!(
                (0, 2),
                DeleteRecordsRequest {
                    topics: vec![with!(delete_records_request::DeleteRecordsTopic {
                        name: topic,
                        partitions: partitions
                    })]
                }
            )
        }
        18 => {
            let name =
                text(draw.text(&["cleanup.policy", "retention.ms", "retention.bytes", "message.timestamp.type"]));
            let value = Some(text(draw.text(&["compact", "1000", "compact,delete", "-1", "LogAppendTime"])));
            let configs = vec![with!(create_topics_request::CreatableTopicConfig { name: name, value: value })];
            ask!(
                (2, 7),
                CreateTopicsRequest {
                    topics: vec![with!(create_topics_request::CreatableTopic {
                        name: topic,
                        num_partitions: partition,
                        replication_factor: 1,
                        configs: configs
                    })]
                }
            )
        }
        19 => ask!((1, 5), DeleteTopicsRequest { topic_names: vec![topic] }),
        20 => ask!((2, 7), OffsetFetchRequest { group_id: group, topics: None }),
        _ => frame(draw.below(70) as i16, draw.below(14) as i16, draw.bytes()),
    }
}

/// Returns how many there are.
pub fn read_responses(mut bytes: &[u8], known: &mut Known) -> usize {
    fn read<R: Decodable + HeaderVersion>(mut frame: &[u8], version: i16) -> R {
        ResponseHeader::decode(&mut frame, R::header_version(version)).unwrap();
        let response = R::decode(&mut frame, version).unwrap();
        assert!(frame.is_empty());
        response
    }
    let mut count = 0;
    while !bytes.is_empty() {
        let len = bytes.get_u32() as usize;
        let frame = bytes.split_off(..len).expect("a response is whole");
        let (api, version) = (ApiKey::try_from(i16::from(frame[2])), i16::from(frame[3]));
        match api.ok().filter(|_| frame[..2] == [0, 0] && frame[4..] != [0, 35]) {
            Some(ApiKey::Produce) if version >= 3 => drop(read::<ProduceResponse>(frame, version)),
            Some(ApiKey::Fetch) => drop(read::<FetchResponse>(frame, version)),
            Some(ApiKey::InitProducerId) => {
                let InitProducerIdResponse { producer_id, producer_epoch: epoch, .. } = read(frame, version);
                known.producer = ProducerEpoch { id: producer_id.0, epoch };
            }
            Some(ApiKey::EndTxn) => match read::<EndTxnResponse>(frame, version) {
                EndTxnResponse { producer_id: ProducerId(..0), .. } => {}
                it => known.producer = ProducerEpoch { id: it.producer_id.0, epoch: it.producer_epoch },
            },
            Some(ApiKey::JoinGroup) => {
                let JoinGroupResponse { member_id, generation_id, .. } = read(frame, version);
                (known.member, known.generation) = (member_id, generation_id);
            }
            _ => {}
        }
        count += 1;
    }
    count
}
