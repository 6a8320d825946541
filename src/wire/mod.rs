//! The native protocol's frames, for the broker and the client alike. `schema/halfpipe.fbs` defines them.

mod chart;
mod convert;
#[allow(unsafe_code, unsafe_op_in_unsafe_fn, clippy::all, reason = "flatc wrote it; its accessors rely on `read`")]
#[rustfmt::skip]
mod generated;

use bytes::BufMut;
use flatbuffers::{FlatBufferBuilder, Follow, Verifiable, VerifierOptions, WIPOffset};

pub use chart::cluster;
pub use generated::halfpipe::*;

use crate::model::Secret;

pub const VERSION: u32 = 1;
pub const HEADER_BYTES: usize = size_of::<Header>();
/// The limit for a frame to the broker.
pub const REQUEST_BYTES: usize = 16 << 20;
/// The limit for a frame from the broker. A check repeats a whole request, and may lay it out less tightly.
pub const REPLY_BYTES: usize = 4 * REQUEST_BYTES;

pub type Builder = FlatBufferBuilder<'static>;

/// A table that can be the root of a frame.
pub trait Root<'a>: Follow<'a, Inner = Self> + Verifiable + 'a {
    const KIND: Kind;
}

macro_rules! roots {
    ($($table:ident)*) => { $(impl<'a> Root<'a> for $table<'a> { const KIND: Kind = Kind::$table; })* };
}

roots! {
    Hello Welcome Failure Done Ping Login EditUser ListUsers Users GetAudit Audit Send Sent Prepared Decide Decided OfferChecks Check
    Subscribe Credit Delivery Join GetMembers Claim Claimed Rebalance GetOffset Offset CommitOffset
    GetTopic DeleteTopic ListTopics Topics ListGroups GetGroupTopics Names
    GetTransaction ListTransactions Transactions ListConflicts Conflicts SetRetention FindMessages Found
    InitProducer SendOffsets EndTransaction NextEpoch GetBounds Bounds
    ConfigureGroup GroupSettings DeleteGroup GetDeadLetters DeadLetters GetCluster Cluster ChangeNodes
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum WireError {
    #[error("a frame of {len} bytes is over the limit of {limit}; is the other side speaking another protocol?")]
    TooLong { len: usize, limit: usize },
    #[error("a {kind:?} frame is malformed: {cause}")]
    Malformed { kind: Kind, cause: String },
    #[error("a {found:?} frame came where a {expected:?} belongs; is the other side speaking another protocol?")]
    Unexpected { found: Kind, expected: Kind },
}

/// The header at the start of `input`, if that much is there.
pub fn header(input: &[u8], limit: usize) -> Result<Option<Header>, WireError> {
    match input.first_chunk().map(|bytes| Header(*bytes)) {
        Some(header) if header.length() as usize > limit => {
            Err(WireError::TooLong { len: header.length() as usize, limit })
        }
        header => Ok(header),
    }
}

impl Header {
    pub fn frame_len(&self) -> usize {
        HEADER_BYTES + self.length() as usize
    }
}

/// Verifies a frame's table. Parts that are shared count each time, so the work is bounded by the frame's own size.
pub fn read<'a, T: Root<'a>>(kind: Kind, bytes: &'a [u8]) -> Result<T, WireError> {
    if kind != T::KIND {
        return Err(WireError::Unexpected { found: kind, expected: T::KIND });
    }
    let limits = VerifierOptions {
        max_depth: 8,
        max_tables: 16 + bytes.len() / 8,
        max_apparent_size: 1024 + 8 * bytes.len(),
        ignore_missing_null_terminator: false,
    };
    let malformed = |error: flatbuffers::InvalidFlatbuffer| error.to_string().lines().next().unwrap_or("").to_owned();
    flatbuffers::root_with_opts::<T>(&limits, bytes)
        .map_err(|error| WireError::Malformed { kind, cause: malformed(error) })
}

/// Builds a table, and returns its frame's two parts.
pub fn build<T: Root<'static>>(
    builder: &mut Builder,
    id: u64,
    table: impl FnOnce(&mut Builder) -> WIPOffset<T>,
) -> (Header, &[u8]) {
    builder.reset();
    let root = table(builder);
    builder.finish_minimal(root);
    (Header::new(builder.finished_data().len() as u32, T::KIND, id), builder.finished_data())
}

/// Appends a frame to `out`, and returns the length of its table.
pub fn write<T: Root<'static>>(
    builder: &mut Builder,
    out: &mut impl BufMut,
    id: u64,
    table: impl FnOnce(&mut Builder) -> WIPOffset<T>,
) -> usize {
    let (header, bytes) = build(builder, id, table);
    out.put_slice(&header.0);
    out.put_slice(bytes);
    bytes.len()
}

pub type Strings = WIPOffset<flatbuffers::Vector<'static, flatbuffers::ForwardsUOffset<&'static str>>>;

pub fn strings(builder: &mut Builder, texts: impl IntoIterator<Item = impl AsRef<str>>) -> Strings {
    let texts: Vec<_> = texts.into_iter().map(|text| builder.create_string(text.as_ref())).collect();
    builder.create_vector(&texts)
}

/// What a Login has to show.
pub fn proof(secret: &Secret, challenge: &[u8]) -> ring::hmac::Tag {
    let key = ring::hmac::Key::new(ring::hmac::HMAC_SHA256, secret.expose().as_bytes());
    ring::hmac::sign(&key, &[b"halfpipe login", challenge].concat())
}
