//! What tells the attempts at sending one message from all others, and from each other.

use serde::{Deserialize, Serialize};

const DIGEST_BITS: u32 = 96;

/// A digest that is equal for twins and for no others, below the low bits of the attempt's time by its sender's clock.
/// In two halves, as a `u128` would widen each held message to its alignment.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Fingerprint([u64; 2]);

impl Fingerprint {
    /// For a message without an id.
    pub const NONE: Self = Self::from_bits(0);

    pub const fn new(digest: u128, born_at: i64) -> Self {
        Self::from_bits((born_at as u128) << DIGEST_BITS | Self::from_bits(digest).digest())
    }

    pub(super) const fn from_bits(bits: u128) -> Self {
        Self([bits as u64, (bits >> 64) as u64])
    }

    pub(super) const fn bits(self) -> u128 {
        (self.0[1] as u128) << 64 | self.0[0] as u128
    }

    pub(super) const fn digest(self) -> u128 {
        self.bits() % (1 << DIGEST_BITS)
    }

    pub(super) fn birth(self) -> u32 {
        (self.bits() >> DIGEST_BITS) as u32
    }

    pub(super) fn may_have_twins(self) -> bool {
        self != Self::NONE
    }
}
