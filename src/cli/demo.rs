//! A tour of half messages, on a broker that lasts as long as the tour.

use std::collections::HashSet;
use std::io::{self, Write};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use anyhow::{anyhow, ensure};
use tokio::sync::mpsc;

use super::block_on;
use super::output::printable;
use crate::client::{Client, Consumer, Message, Verdict};
use crate::server::{Server, Settings};

pub(super) fn run() -> anyhow::Result<()> {
    let folder = tempfile::TempDir::with_prefix("halfpipe-demo-")
        .map_err(|error| anyhow!("cannot make a temporary directory: {error}"))?;
    let server = Server::start(Settings::for_trial(folder.path()))?;
    let address = server.addresses()[0].1.to_string();
    let toured = block_on(tour(address));
    server.stop();
    server.wait()?;
    toured
}

fn say(text: impl AsRef<str>) -> io::Result<()> {
    writeln!(io::stdout(), "{}", text.as_ref())
}

async fn tour(address: String) -> anyhow::Result<()> {
    let client = Client::connect(&address).await?;
    let (shop, mut warehouse) = (client.producer("shop"), client.consumer(["orders"]).subscribe().await?);
    let order = |number: u32| [Message::new("orders", format!("order {number}"))];
    let database = Arc::new(Mutex::new(HashSet::new()));
    let save = |id| database.lock().unwrap_or_else(PoisonError::into_inner).insert(id);
    say(format!("A broker is running at {address}, in a temporary directory."))?;

    say("\n1. Commit")?;
    let transaction = shop.begin(&order(1)).await?;
    say("   The shop sends order 1 as a half message. It is on disk, and nobody can read it.")?;
    save(transaction.id());
    transaction.commit().await?;
    say("   The shop saves the order in its database, and commits.")?;
    receive(&mut warehouse).await?;

    say("\n2. Rollback")?;
    shop.begin(&order(2)).await?.rollback().await?;
    say("   The shop sends order 2. Its database refuses it, so it rolls back.")?;

    say("\n3. Check-back")?;
    save(shop.begin(&order(3)).await?.id());
    drop(shop.begin(&order(4)).await?);
    say("   The shop sends orders 3 and 4, saves only order 3, and crashes before it tells the broker.")?;
    say("   It starts again. After a second, the broker asks what became of them.")?;
    let (answered, mut answers) = mpsc::unbounded_channel();
    let rows = database.clone();
    let _checker = shop
        .check_with(move |check| {
            let is_saved = rows.lock().unwrap_or_else(PoisonError::into_inner).contains(&check.id);
            answered.send((printable(&check.messages[0].body), is_saved)).ok();
            std::future::ready(if is_saved { Verdict::Commit } else { Verdict::Rollback })
        })
        .await?;
    for _ in 0..2 {
        let (order, is_saved) = answers.recv().await.ok_or_else(|| anyhow!("the checker stopped"))?;
        let answer = if is_saved { "finds it in its database: commit" } else { "does not find it: rollback" };
        say(format!("   Asked about {order}, the shop {answer}."))?;
    }
    receive(&mut warehouse).await?;

    let more = tokio::time::timeout(Duration::from_millis(300), warehouse.recv()).await;
    ensure!(more.is_err(), "the warehouse received a message that it should not have: {more:?}");
    Ok(say(
        "\nThe warehouse got the orders that are in the database, once each, and no others.\nRun your own broker with `halfpipe serve`.",
    )?)
}

async fn receive(warehouse: &mut Consumer) -> anyhow::Result<()> {
    Ok(say(format!("   The warehouse receives {}.", printable(&warehouse.recv().await?.message.body)))?)
}
