//! What the simulator holds the broker to. A failure names one of these.

#[derive(Clone, Copy, Debug)]
pub enum Promise {
    AcknowledgedIsDurable,
    OffsetsKeepTheirMeaning,
    CommittedExactlyOnce,
    InCommitOrder,
    OnlyCommittedIsDelivered,
    DecisionsFollowTheTable,
    AllOrNothing,
    FencedChangesNothing,
    NoTransactionHangs,
    DelaysNeverEndEarly,
    RetentionIsKept,
    CompactionKeepsTheLatest,
    RefusalsAreTrue,
    NoHalfMessageIsGivenUp,
    AcknowledgedIsNotLentAgain,
    LentOnceAtATime,
    AttemptsAreCounted,
    FifoKeepsOrder,
    StaleReceiptsChangeNothing,
    AllIsLent,
    DeletedStaysDeleted,
    DamageIsNeverServed,
    OnlyAFaultStopsTheBroker,
    DiskUseIsBounded,
    WorkFinishes,
    AnsweredInTime,
    CopiesAreWhereTheyBelong,
}

macro_rules! broken {
    ($promise:ident, $($how:tt)+) => {
        panic!("{:?}: {}", $crate::promise::Promise::$promise, format_args!($($how)+))
    };
}

macro_rules! ensure {
    ($holds:expr, $promise:ident, $($how:tt)+) => {
        match $holds {
            true => {}
            false => broken!($promise, $($how)+),
        }
    };
}
