//! A worker that turns each order into one invoice, whatever happens to it: `cargo run --example exactly_once`.
//!
//! It starts a broker of its own, unless it is given the address of one.

use halfpipe::client::{Client, Consumer, Error, Message, TransactionalProducer};
use halfpipe::server::{Server, Settings};

const ORDERS_PER_TRANSACTION: usize = 2;

struct Worker {
    consumer: Consumer,
    producer: TransactionalProducer,
    invoices: String,
}

/// What goes wrong with a transaction.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Mishap {
    None,
    SendFails,
    DiesBeforeCommit,
}

impl Worker {
    async fn start(client: &Client, orders: &str, invoices: &str) -> Result<Self, Error> {
        // This aborts what the last worker of this id left open, so that the consumer need not wait for its timeout.
        let mut producer = client.transactional_producer(invoices);
        producer.init().await?;
        let consumer = client.consumer([orders]).group(invoices).transactional().subscribe().await?;
        Ok(Self { consumer, producer, invoices: invoices.to_owned() })
    }

    async fn work(&mut self, mishap: Mishap) -> Result<(), Error> {
        self.producer.begin()?;
        match self.bill(mishap).await {
            Err(Error::Abortable(cause)) => {
                println!("  aborted: {cause}");
                self.consumer.rewind();
                self.producer.abort().await
            }
            result => result,
        }
    }

    async fn bill(&mut self, mishap: Mishap) -> Result<(), Error> {
        for _ in 0..ORDERS_PER_TRANSACTION {
            let order = self.consumer.recv().await?.message.body;
            println!("  billing a {}", order.escape_ascii());
            self.producer.send(Message::new(&*self.invoices, order)).await?;
        }
        if mishap == Mishap::SendFails {
            self.producer.send(Message::new("no such topic!", "")).await?;
        }
        self.producer.send_offsets(&mut self.consumer).await?;
        if mishap == Mishap::DiesBeforeCommit { Ok(()) } else { self.producer.commit().await }
    }
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let folder = tempfile::tempdir()?;
    let address = match std::env::args().nth(1) {
        Some(address) => address,
        None => Server::start(Settings::for_trial(&folder.path().join("broker")))?.addresses()[0].1.to_string(),
    };
    let client = Client::connect(address).await?;
    let [orders, invoices] = ["orders", "invoices"].map(|name| format!("{name}-{}", std::process::id()));
    let ordered = ["book", "desk", "lamp", "rug", "sofa", "vase"];
    for item in ordered {
        client.producer("shop").send(&Message::new(&*orders, item)).await?;
    }

    let mut worker = Worker::start(&client, &orders, &invoices).await?;
    for mishap in [Mishap::None, Mishap::SendFails, Mishap::None, Mishap::DiesBeforeCommit, Mishap::None] {
        println!("a transaction; mishap: {mishap:?}");
        worker.work(mishap).await?;
        if mishap == Mishap::DiesBeforeCommit {
            // Dropping the producer would abort, which a process that is killed cannot.
            std::mem::forget(worker.producer);
            drop(worker.consumer);
            worker = Worker::start(&client, &orders, &invoices).await?;
        }
    }
    worker.producer.close().await?;

    let (mut accounts, mut billed) = (client.consumer([&invoices]).subscribe().await?, Vec::new());
    while let Some(received) = accounts.recv_until_end().await? {
        billed.push(String::from_utf8(received.message.body.to_vec())?);
    }
    billed.sort();
    println!("ordered: {ordered:?}\nbilled:  {billed:?}");
    anyhow::ensure!(billed == ordered, "they differ");
    Ok(())
}
