use super::{Millis, Refusal};

/// What a topic keeps. Undecided and delayed messages are no part of it yet, and stay whatever it says.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "broker", derive(serde::Serialize, serde::Deserialize))]
pub struct Retention {
    /// From when a message got its offset. None is the broker's setting, or for a compacted topic [`Self::FOREVER`].
    pub time: Option<Millis>,
    /// For each partition.
    pub bytes: Option<u64>,
    /// Whether a message replaces the earlier ones with its key. It is fixed when the topic is created.
    pub compact: bool,
}

impl std::fmt::Display for Retention {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self.time {
            None => f.write_str("the default retention")?,
            Some(Self::FOREVER) => f.write_str("retention for ever")?,
            Some(time) => write!(f, "retention for {time} ms")?,
        }
        self.bytes.map_or(Ok(()), |bytes| write!(f, ", at most {bytes} bytes"))?;
        if self.compact { f.write_str(", compacted") } else { Ok(()) }
    }
}

impl Retention {
    pub const FOREVER: Millis = Millis::MAX;

    /// Zero means "no limit" to some programs, and would remove every message here.
    pub fn check(self) -> Result<(), Refusal> {
        match self.time == Some(0) || self.bytes == Some(0) {
            true => Err(Refusal::BadRequest("a retention of 0 would keep no message".to_owned())),
            false => Ok(()),
        }
    }

    pub fn time_or(self, default: Millis) -> Millis {
        self.time.unwrap_or(if self.compact { Self::FOREVER } else { default })
    }
}
