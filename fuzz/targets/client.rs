//! The Rust client against a broker on loopback whose frames are changed on their way.

#![no_main]

use std::cell::RefCell;
use std::sync::LazyLock;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use halfpipe::client::{Client, Error, Message, Outcome, TxnFilter, Verdict};
use halfpipe::wire;
use halfpipe_fuzz::broker::Broker;
use halfpipe_fuzz::connection::Connection;
use halfpipe_fuzz::draw::Draw;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::time::timeout;

/// One for all runs, so that a client can only ever reconnect to this process.
static LISTENER: LazyLock<std::net::TcpListener> = LazyLock::new(|| {
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    listener.set_nonblocking(true).unwrap();
    listener
});

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    // The last run may have left a connection waiting.
    while LISTENER.accept().is_ok() {}
    let mut draw = Draw(bytes);
    let (errand, draw, broker) = (draw.below(4), RefCell::new(draw), Broker::default());
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().start_paused(true).build().unwrap();
    runtime.block_on(async {
        tokio::select! {
            biased;
            _ = timeout(Duration::from_secs(5), run(errand, &broker)) => {}
            () = serve(&broker, &draw) => {}
        }
    });
});

/// Between them, the errands read every kind of frame. Any error will do.
async fn run(errand: usize, broker: &Broker) -> Result<(), Error> {
    let client = Client::connect(LISTENER.local_addr().unwrap().to_string()).await?;
    let message = Message::new("orders", "body").with_key("k").with_tag("t").with_property("a", "b");
    let shop = client.producer("shop");
    client.create_topic("orders", 1).await?;
    match errand {
        0 => {
            shop.send(&message).await?;
            shop.send(&message).await?;
            let mut consumer = client.consumer(["orders"]).group("warehouse").subscribe().await?;
            while consumer.recv_until_end().await?.is_some() {}
            consumer.close().await
        }
        1 => {
            client.commit_offset("warehouse", "orders", 0, 0).await?;
            shop.send(&message).await?;
            client.find("orders", "k").await?;
            client.topics().await?;
            client.groups().await?;
            client.group_offsets("warehouse").await?;
            client.delete_topic("orders").await
        }
        2 => {
            let transaction = shop.begin(&[message]).await?;
            let id = transaction.id();
            client.resume(id).await?;
            client.transaction(id).await?;
            client.transactions(&TxnFilter::default(), drop).await?;
            transaction.rollback().await?;
            client.settle(id, Outcome::Committed).await.ok();
            client.conflicts().await.map(drop)
        }
        _ => {
            let _checker = shop.check_with(async |_| Verdict::Commit).await?;
            let transaction = shop.begin(&[message]).await?;
            broker.wait(7000).unwrap();
            client.topic("orders").await?;
            transaction.commit().await
        }
    }
}

async fn serve(broker: &Broker, draw: &RefCell<Draw<'_>>) {
    let listener = TcpListener::from_std(LISTENER.try_clone().unwrap()).unwrap();
    let mut connections = FuturesUnordered::new();
    loop {
        tokio::select! {
            biased;
            Some(_) = connections.next() => {}
            accepted = listener.accept() => connections.push(relay(accepted.unwrap().0, broker, draw)),
        }
    }
}

async fn relay(mut socket: TcpStream, broker: &Broker, draw: &RefCell<Draw<'_>>) -> std::io::Result<()> {
    // Closed connections must not linger, or the ports would run out.
    socket.set_zero_linger().and(socket.set_nodelay(true))?;
    let mut connection = Connection::native(broker);
    while socket.read_buf(&mut connection.input).await? > 0 {
        let mut out = connection.exchange(broker).unwrap();
        let mut rest = &mut out[..];
        while let Some(header) = wire::header(rest, wire::REPLY_BYTES).unwrap() {
            draw.borrow_mut().mangle(rest.split_off_mut(..header.frame_len()).unwrap());
        }
        socket.write_all(&out).await?;
    }
    Ok(())
}
