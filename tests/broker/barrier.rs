//! The race between a checker and a slow local transaction, on real databases. `tools/interop` starts the two that
//! need a server, and runs their tests.

use std::time::{Duration, SystemTime};

use halfpipe::client::barrier::{Barrier, BarrierError};
use halfpipe::client::{Message, TxnId, TxnState, Verdict};
use tokio::task::JoinSet;
use tokio::time::sleep;

use crate::support::Broker;
use crate::support::native::{bodies, open_transactions, until};

fn id(sequence: u64) -> TxnId {
    TxnId::from_number(1 << 62 | sequence, 7).unwrap()
}

macro_rules! races {
    ($pool:expr) => {{
        let (pool, now) = ($pool, SystemTime::now());
        let barrier = Barrier::new(pool.clone());
        barrier.create_table().await.and(barrier.create_table().await).unwrap();

        // The checker comes first.
        assert_eq!(barrier.verdict(id(0), now).await.unwrap(), Verdict::Rollback);
        let mut local = pool.begin().await.unwrap();
        assert!(matches!(barrier.enter(&mut local, id(0)).await, Err(BarrierError::TooLate(_))));
        local.rollback().await.unwrap();

        // The checker comes while the local transaction is open.
        for (sequence, expected) in [(1, Verdict::Commit), (2, Verdict::Rollback)] {
            let mut local = pool.begin().await.unwrap();
            barrier.enter(&mut local, id(sequence)).await.unwrap();
            let checking = barrier.clone();
            let verdict = tokio::spawn(async move { checking.verdict(id(sequence), now).await.unwrap() });
            sleep(Duration::from_millis(200)).await;
            assert!(!verdict.is_finished());
            if expected == Verdict::Commit { local.commit().await } else { local.rollback().await }.unwrap();
            assert_eq!([verdict.await.unwrap(), barrier.verdict(id(sequence), now).await.unwrap()], [expected; 2]);
        }

        // A row that was cleaned up is never taken for a rollback.
        assert_eq!(barrier.clean_up().await.unwrap(), 0);
        let forgetful = barrier.clone().keeping_rows_for(Duration::from_millis(10));
        sleep(Duration::from_millis(20)).await;
        assert_eq!(forgetful.verdict(id(1), now).await.unwrap(), Verdict::Commit);
        assert_eq!(forgetful.clean_up().await.unwrap(), 3);
        assert_eq!(forgetful.verdict(id(1), now).await.unwrap(), Verdict::Unknown);

        // Senders that never tell the broker race their checks, and the topic comes to equal the table.
        sqlx::query("CREATE TABLE orders (number VARCHAR(20))").execute(&pool).await.unwrap();
        let broker = Broker::start("--check-after 150ms --check-interval 200ms --check-max 1000");
        let client = broker.connect().await;
        let producer = client.producer("shop");
        let _checker = barrier.answer_checks(&producer, |error| eprintln!("{error}")).await.unwrap();
        let mut senders = JoinSet::new();
        for number in 0..60 {
            let (pool, barrier, producer) = (pool.clone(), barrier.clone(), producer.clone());
            senders.spawn(async move {
                let id = producer.begin(&[Message::new("orders", format!("{number:02}"))]).await.unwrap().id();
                sleep(Duration::from_millis(number * 5)).await;
                let mut local = pool.begin().await?;
                barrier.enter(&mut local, id).await?;
                sqlx::query(sqlx::AssertSqlSafe(format!("INSERT INTO orders VALUES ('{number:02}')")))
                    .execute(&mut *local)
                    .await?;
                Ok::<_, BarrierError>(local.commit().await?)
            });
        }
        let saves = senders.join_all().await.iter().filter(|saved| saved.is_ok()).count();
        until("every check", async || {
            open_transactions(&client).await.iter().all(|txn| txn.state == TxnState::Withdrawn)
        })
        .await;
        let saved: Vec<String> =
            sqlx::query_scalar("SELECT number FROM orders ORDER BY number").fetch_all(&pool).await.unwrap();
        println!("{saves} of 60 local transactions came before their checks");
        assert_eq!((bodies(&client, "orders").await, saved.len()), (saved, saves));
    }};
}

#[tokio::test]
async fn on_sqlite() {
    let folder = crate::support::process::scratch();
    let options = sqlx::sqlite::SqliteConnectOptions::new().filename(folder.path().join("db")).create_if_missing(true);
    races!(sqlx::SqlitePool::connect_with(options.busy_timeout(crate::support::PATIENCE)).await.unwrap());
}

#[cfg(feature = "postgres")]
#[tokio::test]
#[ignore = "needs an empty database at DATABASE_URL"]
async fn on_postgres() {
    races!(sqlx::PgPool::connect(&std::env::var("DATABASE_URL").unwrap()).await.unwrap());
}

#[cfg(feature = "mysql")]
#[tokio::test]
#[ignore = "needs an empty database at DATABASE_URL"]
async fn on_mariadb() {
    races!(sqlx::MySqlPool::connect(&std::env::var("DATABASE_URL").unwrap()).await.unwrap());
}
