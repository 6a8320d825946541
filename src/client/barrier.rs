//! The barrier closes a race that no broker can: a checker finds no row and says rollback, and then the slow local
//! transaction commits.
//!
//! Both insert a row under the transaction's id, and the database's unique key lets one of them win. If the local
//! transaction wins, the checker waits for it and reads its row. If the checker wins, the local transaction fails. So
//! the checker's answer makes itself true. `docs/barrier.md` has the SQL, for other languages.

use std::time::{Duration, SystemTime};

use sqlx::{Database, Pool, Transaction};

use super::{Check, Checker, Producer, TxnId, Verdict};

/// The second key is there as an index for the clean-up, in a form that all three databases take.
const CREATE: &str = "CREATE TABLE IF NOT EXISTS halfpipe_barrier (
    txn_id VARCHAR(64) PRIMARY KEY, committed BOOLEAN NOT NULL, created_ms BIGINT NOT NULL,
    UNIQUE (created_ms, txn_id))";

#[derive(Debug, thiserror::Error)]
pub enum BarrierError {
    #[error(
        "transaction {0} is settled: a checker has rolled it back, or it was entered before. Roll back the local transaction"
    )]
    TooLate(TxnId),
    #[error(transparent)]
    Database(#[from] sqlx::Error),
}

/// The table `halfpipe_barrier`, in the database of the application's own transactions.
pub struct Barrier<DB: Database> {
    pool: Pool<DB>,
    keep: Duration,
}

impl<DB: Database> Clone for Barrier<DB> {
    fn clone(&self) -> Self {
        Self { pool: self.pool.clone(), keep: self.keep }
    }
}

impl<DB: Database> Barrier<DB> {
    pub fn new(pool: Pool<DB>) -> Self {
        Self { pool, keep: Duration::from_secs(14 * 24 * 3600) }
    }

    /// How long rows are kept, 14 days by default. All who use one table must agree on it.
    pub fn keeping_rows_for(self, keep: Duration) -> Self {
        Self { keep, ..self }
    }

    /// Half of it, so that clocks may differ.
    fn may_have_cleaned(&self, sent_at: SystemTime) -> bool {
        sent_at.elapsed().is_ok_and(|age| age > self.keep / 2)
    }
}

fn millis_ago(span: Duration) -> i64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().saturating_sub(span).as_millis() as i64
}

macro_rules! barrier {
    ($feature:literal, $database:ty, [$first:literal, $second:literal], $unless_present:literal) => {
        #[cfg(feature = $feature)]
        impl Barrier<$database> {
            /// Creates the table if it is missing.
            pub async fn create_table(&self) -> Result<(), sqlx::Error> {
                sqlx::query(CREATE).execute(&self.pool).await.map(drop)
            }

            /// Call it first in the local transaction, so that a checker waits for that instead of overtaking it.
            pub async fn enter(&self, local: &mut Transaction<'_, $database>, id: TxnId) -> Result<(), BarrierError> {
                let insert = concat!("INSERT INTO halfpipe_barrier VALUES (", $first, ", TRUE, ", $second, ")");
                match sqlx::query(insert).bind(id.to_string()).bind(millis_ago(Duration::ZERO)).execute(&mut **local).await {
                    Err(sqlx::Error::Database(error)) if error.is_unique_violation() => Err(BarrierError::TooLate(id)),
                    other => Ok(other.map(drop)?),
                }
            }

            /// The true answer to a check. For a transaction so old that its row may have been cleaned up, a missing
            /// row proves nothing, and the answer is unknown.
            pub async fn verdict(&self, id: TxnId, sent_at: SystemTime) -> Result<Verdict, sqlx::Error> {
                if !self.may_have_cleaned(sent_at) {
                    let insert = concat!("INSERT INTO halfpipe_barrier VALUES (", $first, ", FALSE, ", $second, ") ", $unless_present);
                    sqlx::query(insert).bind(id.to_string()).bind(millis_ago(Duration::ZERO)).execute(&self.pool).await?;
                }
                let select = concat!("SELECT committed FROM halfpipe_barrier WHERE txn_id = ", $first);
                Ok(match sqlx::query_scalar(select).bind(id.to_string()).fetch_optional(&self.pool).await? {
                    Some(true) => Verdict::Commit,
                    Some(false) => Verdict::Rollback,
                    None => Verdict::Unknown,
                })
            }

            /// Answers the producer's checks by [`Self::verdict`]. If the database fails, `report` is told and the check
            /// is answered "unknown".
            pub async fn answer_checks(
                &self,
                producer: &Producer,
                report: impl Fn(sqlx::Error) + Clone + Send + Sync + 'static,
            ) -> Result<Checker, super::Error> {
                let barrier = self.clone();
                let answer = move |check: Check| {
                    let (barrier, report) = (barrier.clone(), report.clone());
                    async move { barrier.verdict(check.id, check.sent_at).await.map_err(report).unwrap_or(Verdict::Unknown) }
                };
                producer.check_with(answer).await
            }

            /// Deletes the rows that have been kept long enough, and returns how many. Call it now and then.
            pub async fn clean_up(&self) -> Result<u64, sqlx::Error> {
                let delete = concat!("DELETE FROM halfpipe_barrier WHERE created_ms < ", $first);
                Ok(sqlx::query(delete).bind(millis_ago(self.keep)).execute(&self.pool).await?.rows_affected())
            }
        }
    };
}

barrier!("postgres", sqlx::Postgres, ["$1", "$2"], "ON CONFLICT DO NOTHING");
barrier!("mysql", sqlx::MySql, ["?", "?"], "ON DUPLICATE KEY UPDATE txn_id = txn_id");
barrier!("sqlite", sqlx::Sqlite, ["?", "?"], "ON CONFLICT DO NOTHING");
