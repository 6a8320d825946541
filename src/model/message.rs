//! A message, and the bytes that it is stored as.

use std::net::{IpAddr, Ipv6Addr, SocketAddr};

use zerocopy::little_endian::{I32, I64, U16, U32};
use zerocopy::{Immutable, IntoBytes, KnownLayout, TryFromBytes, Unaligned};

use super::{Refusal, limits};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Message<'a> {
    /// As the producer sent it, compressed or not.
    pub body: &'a [u8],
    pub compression: Compression,
    /// See [`super::properties`].
    pub properties: &'a str,
    pub tag_hash: TagHash,
    /// Whether it was sent as a half message.
    pub transactional: bool,
    pub user_flag: i32,
    pub redeliveries: u32,
    /// By the producer's clock. It is handed on to consumers, and only ever compared with that of a twin.
    pub born_at: i64,
    pub born_host: SocketAddr,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, TryFromBytes, IntoBytes, KnownLayout, Immutable, Unaligned)]
#[repr(u8)]
pub enum Compression {
    None = 0,
    Zlib = 1,
    Lz4 = 2,
    Zstd = 3,
}

/// A digest of a message's tag, small enough for the index.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[cfg_attr(feature = "broker", derive(serde::Serialize, serde::Deserialize))]
pub struct TagHash(pub u16);

impl TagHash {
    pub fn of(tag: Option<&str>) -> Self {
        Self(tag.map_or(0, |tag| crc32c::crc32c(tag.as_bytes()) as u16))
    }

    /// For a set of tags in 64 bits.
    pub fn bit(self) -> u64 {
        1 << (self.0 % 64)
    }
}

#[derive(Clone, Copy, TryFromBytes, IntoBytes, KnownLayout, Immutable, Unaligned)]
#[repr(u8)]
enum Encoding {
    /// This header, the properties, the body.
    Properties = 1,
}

#[derive(TryFromBytes, IntoBytes, KnownLayout, Immutable, Unaligned)]
#[repr(C)]
struct Header {
    encoding: Encoding,
    compression: Compression,
    transactional: bool,
    tag_hash: U16,
    properties_len: U16,
    body_len: U32,
    user_flag: I32,
    redeliveries: U32,
    born_at: I64,
    born_ip: [u8; 16],
    born_port: U16,
}

impl<'a> Message<'a> {
    /// One that is neither compressed nor a half message. Its `tag` must be that among its `properties`.
    pub fn new(body: &'a [u8], properties: &'a str, tag: Option<&str>, born_at: i64, born_host: SocketAddr) -> Self {
        Self {
            body,
            compression: Compression::None,
            properties,
            tag_hash: TagHash::of(tag),
            transactional: false,
            user_flag: 0,
            redeliveries: 0,
            born_at,
            born_host,
        }
    }

    pub fn check_size(&self) -> Result<(), Refusal> {
        let check = |part: &str, len: usize, limit: usize| match len <= limit {
            true => Ok(()),
            false => Err(Refusal::IllegalMessage(format!("{len} bytes of {part} are over the limit of {limit}"))),
        };
        check("body", self.body.len(), limits::BODY_BYTES)?;
        check("properties", self.properties.len(), limits::PROPERTY_BYTES)
    }

    /// The message must have passed [`Self::check_size`].
    pub fn encode(&self, out: &mut Vec<u8>) {
        let born_ip = match self.born_host.ip() {
            IpAddr::V4(ip) => ip.to_ipv6_mapped(),
            IpAddr::V6(ip) => ip,
        };
        let header = Header {
            encoding: Encoding::Properties,
            compression: self.compression,
            transactional: self.transactional,
            tag_hash: self.tag_hash.0.into(),
            properties_len: (self.properties.len() as u16).into(),
            body_len: (self.body.len() as u32).into(),
            user_flag: self.user_flag.into(),
            redeliveries: self.redeliveries.into(),
            born_at: self.born_at.into(),
            born_ip: born_ip.octets(),
            born_port: self.born_host.port().into(),
        };
        for part in [header.as_bytes(), self.properties.as_bytes(), self.body] {
            out.extend_from_slice(part);
        }
    }

    /// Reads the message at the start of `bytes`, and returns what follows it.
    pub fn split_from(bytes: &'a [u8]) -> Option<(Self, &'a [u8])> {
        let (header, rest) = Header::try_ref_from_prefix(bytes).ok()?;
        let (properties, rest) = rest.split_at_checked(header.properties_len.get().into())?;
        let (body, rest) = rest.split_at_checked(header.body_len.get() as usize)?;
        let message = Self {
            body,
            compression: header.compression,
            properties: str::from_utf8(properties).ok()?,
            tag_hash: TagHash(header.tag_hash.get()),
            transactional: header.transactional,
            user_flag: header.user_flag.get(),
            redeliveries: header.redeliveries.get(),
            born_at: header.born_at.get(),
            born_host: SocketAddr::new(Ipv6Addr::from(header.born_ip).to_canonical(), header.born_port.get()),
        };
        Some((message, rest))
    }

    /// What follows the message at the start of `bytes`.
    pub(super) fn skip(bytes: &[u8]) -> Option<&[u8]> {
        let (header, rest) = Header::try_ref_from_prefix(bytes).ok()?;
        rest.get(usize::from(header.properties_len.get()) + header.body_len.get() as usize..)
    }

    #[cfg(test)]
    pub fn plain(body: &'a [u8]) -> Self {
        Self::new(body, "", None, 0, SocketAddr::from(([127, 0, 0, 1], 1)))
    }
}
