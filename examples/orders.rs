//! A shop whose orders and messages commit together, with SQLite and the barrier: `cargo run --example orders`.
//!
//! It starts a broker of its own, unless it is given the address of one.

use std::time::Duration;

use halfpipe::client::barrier::{Barrier, BarrierError};
use halfpipe::client::{Client, Message, Producer, TxnId};
use halfpipe::server::{Server, Settings};
use sqlx::sqlite::SqliteConnectOptions;
use sqlx::{Sqlite, SqlitePool};

struct Shop {
    database: SqlitePool,
    barrier: Barrier<Sqlite>,
    producer: Producer,
    topic: String,
}

/// What goes wrong with an order.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Mishap {
    None,
    DiesAfterSaving,
    DiesBeforeSaving,
    /// The checker comes first.
    IsVerySlow,
}

impl Shop {
    async fn order(&self, item: &str, mishap: Mishap) -> anyhow::Result<()> {
        let transaction = self.producer.begin(&[Message::new(&*self.topic, item.to_owned())]).await?;
        match mishap {
            Mishap::DiesBeforeSaving => return Ok(()),
            Mishap::IsVerySlow => tokio::time::sleep(Duration::from_secs(2)).await,
            Mishap::None | Mishap::DiesAfterSaving => {}
        }
        match self.save(transaction.id(), item).await {
            Ok(()) if mishap == Mishap::DiesAfterSaving => {}
            Ok(()) => transaction.commit().await?,
            // A failed commit may have gone through all the same. The checker will find out.
            Err(error) => println!("  not saved: {error}"),
        }
        Ok(())
    }

    async fn save(&self, id: TxnId, item: &str) -> Result<(), BarrierError> {
        let mut local = self.database.begin().await?;
        self.barrier.enter(&mut local, id).await?;
        sqlx::query("INSERT INTO orders VALUES (?)").bind(item).execute(&mut *local).await?;
        Ok(local.commit().await?)
    }
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let folder = tempfile::tempdir()?;
    let address = match std::env::args().nth(1) {
        Some(address) => address,
        None => Server::start(Settings::for_trial(&folder.path().join("broker")))?.addresses()[0].1.to_string(),
    };
    let options = SqliteConnectOptions::new().filename(folder.path().join("shop.db")).create_if_missing(true);
    let database = SqlitePool::connect_with(options).await?;
    sqlx::query("CREATE TABLE orders (item TEXT)").execute(&database).await?;
    let barrier = Barrier::new(database.clone());
    barrier.create_table().await?;

    let (client, topic) = (Client::connect(address).await?, format!("orders-{}", std::process::id()));
    let producer = client.producer(&topic).with_check_after(Duration::from_millis(500));
    let _checker = barrier.answer_checks(&producer, |error| eprintln!("a check failed: {error}")).await?;
    let shop = Shop { database, barrier, producer, topic };
    for (item, mishap) in [
        ("book", Mishap::None),
        ("lamp", Mishap::DiesAfterSaving),
        ("sofa", Mishap::DiesBeforeSaving),
        ("vase", Mishap::IsVerySlow),
    ] {
        println!("ordering a {item}; mishap: {mishap:?}");
        shop.order(item, mishap).await?;
    }

    let mut warehouse = client.consumer([&shop.topic]).subscribe().await?;
    let mut delivered = Vec::new();
    while let Some(received) = warehouse.recv_until_end().await? {
        delivered.push(String::from_utf8(received.message.body.to_vec())?);
    }
    delivered.sort();
    let saved: Vec<String> =
        sqlx::query_scalar("SELECT item FROM orders ORDER BY item").fetch_all(&shop.database).await?;
    println!("in the database: {saved:?}\nin the topic:    {delivered:?}");
    anyhow::ensure!(saved == delivered, "they differ");
    Ok(())
}
