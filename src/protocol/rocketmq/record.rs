//! A message as clients read it in pulls and checks, and the id that they make from it.

use std::net::{IpAddr, SocketAddr};

use bytes::BufMut;
use smallstr::SmallString;

use super::codes::system_flag;
use super::writer::put_sized;
use crate::model::{Compression, Handle, Message, Millis, Topic, limits};

const MAGIC: u32 = 0xDAA3_20A7;

/// Long enough for an offset id, or the id that a stock client makes, on IPv6.
pub type Id = SmallString<[u8; 64]>;

pub struct Record<'a> {
    pub message: Message<'a>,
    pub topic: &'a str,
    pub queue: u32,
    pub queue_offset: u64,
    /// The number by which the client may name the message later.
    pub physical_offset: u64,
    /// [`system_flag::PREPARED`] or [`system_flag::COMMIT`], for a transactional message.
    pub stage: u32,
    pub stored_at: Millis,
    pub store_host: SocketAddr,
}

impl<'a> Record<'a> {
    pub fn delivered(
        message: Message<'a>,
        (topic, queue): (&'a Topic, u32),
        (offset, time): (u64, Millis),
        store_host: SocketAddr,
    ) -> Self {
        Self {
            message,
            topic: &topic.name,
            queue,
            queue_offset: offset,
            physical_offset: Handle::new(topic.partitions[queue as usize].id, offset).0,
            stage: system_flag::COMMIT,
            stored_at: time,
            store_host,
        }
    }

    pub fn encode(&self, out: &mut Vec<u8>) {
        let (message, start) = (&self.message, out.len());
        out.put_u32(0);
        out.put_u32(MAGIC);
        out.put_u32(crc32fast::hash(message.body) & 0x7FFF_FFFF);
        out.put_u32(self.queue);
        out.put_i32(message.user_flag);
        out.put_u64(self.queue_offset);
        out.put_u64(self.physical_offset);
        out.put_u32(self.system_flag());
        out.put_i64(message.born_at);
        put_host(out, message.born_host);
        out.put_u64(self.stored_at);
        put_host(out, self.store_host);
        out.put_u32(message.redeliveries);
        out.put_u64(0);
        put_sized::<4>(out, message.body);
        // One that another protocol has made may be too long for this.
        put_sized::<1>(out, &self.topic.as_bytes()[..self.topic.len().min(limits::ROCKETMQ_TOPIC_NAME_BYTES)]);
        put_sized::<2>(out, message.properties.as_bytes());
        let size = (out.len() - start) as u32;
        out[start..start + 4].copy_from_slice(&size.to_be_bytes());
    }

    fn system_flag(&self) -> u32 {
        let when = |condition: bool, bits: u32| if condition { bits } else { 0 };
        let compression = match self.message.compression {
            Compression::None => 0,
            Compression::Zlib => system_flag::COMPRESSED | system_flag::ZLIB,
            Compression::Lz4 => system_flag::COMPRESSED | system_flag::LZ4,
            Compression::Zstd => system_flag::COMPRESSED | system_flag::ZSTD,
        };
        compression
            | when(self.message.transactional, self.stage)
            | when(self.message.born_host.is_ipv6(), system_flag::BORN_HOST_V6)
            | when(self.store_host.is_ipv6(), system_flag::STORE_HOST_V6)
    }
}

fn put_host(out: &mut impl BufMut, host: SocketAddr) {
    match host.ip() {
        IpAddr::V4(ip) => out.put_slice(&ip.octets()),
        IpAddr::V6(ip) => out.put_slice(&ip.octets()),
    }
    out.put_u32(host.port().into());
}

/// The store's address and a physical offset, in hexadecimal.
pub fn offset_id(store_host: SocketAddr, physical_offset: u64) -> Id {
    let (mut bytes, mut digits) = ([0; 28], [0; 56]);
    let mut rest = &mut bytes[..];
    put_host(&mut rest, store_host);
    rest.put_u64(physical_offset);
    let len = 28 - rest.len();
    const_hex::encode_to_str_upper(&bytes[..len], &mut digits[..2 * len]).map(|id| Id::from(&*id)).expect("it fits")
}

/// The physical offset in an [`offset_id`].
pub fn physical_offset(id: &str) -> Option<u64> {
    let bytes = const_hex::decode(id).ok().filter(|bytes| matches!(bytes.len(), 16 | 28))?;
    bytes.last_chunk().copied().map(u64::from_be_bytes)
}
