use halfpipe::client::{Client, Received, TxnFilter, TxnInfo};

/// All that the topic holds now, by partition and offset.
pub async fn read_all(client: &Client, topic: &str) -> Vec<Received> {
    let (mut consumer, mut all) = (client.consumer([topic]).subscribe().await.unwrap(), Vec::new());
    while let Some(received) = consumer.recv_until_end().await.unwrap() {
        all.push(received);
    }
    all.sort_by_key(|received| (received.partition, received.offset));
    all
}

pub fn text(received: &Received) -> String {
    String::from_utf8(received.message.body.to_vec()).unwrap()
}

/// Sorted.
pub async fn bodies(client: &Client, topic: &str) -> Vec<String> {
    let mut bodies: Vec<_> = read_all(client, topic).await.iter().map(text).collect();
    bodies.sort();
    bodies
}

pub async fn open_transactions(client: &Client) -> Vec<TxnInfo> {
    client.transactions(&TxnFilter::default(), |_| {}).await.unwrap()
}

pub async fn until(what: &str, mut is_so: impl AsyncFnMut() -> bool) {
    let waiting = async {
        while !is_so().await {
            tokio::time::sleep(std::time::Duration::from_millis(5)).await;
        }
    };
    tokio::time::timeout(super::PATIENCE, waiting).await.unwrap_or_else(|_| panic!("gave up waiting for {what}"));
}
