use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use halfpipe::client::{Client, Options};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Notify;

/// Stands between native clients and their broker, to lose replies and connections.
pub struct Relay {
    address: SocketAddr,
    is_muted: AtomicBool,
    cuts: Notify,
}

impl Relay {
    pub async fn to(broker: SocketAddr) -> Arc<Self> {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let relay =
            Arc::new(Self { address: listener.local_addr().unwrap(), is_muted: false.into(), cuts: Notify::new() });
        let shared = relay.clone();
        tokio::spawn(async move {
            while let Ok((client, _)) = listener.accept().await {
                tokio::spawn(shared.clone().carry(client, broker));
            }
        });
        relay
    }

    pub async fn connect(&self, timeout: Duration) -> Client {
        let mut options = Options::default();
        options.timeout = timeout;
        Client::connect_with(self.address.to_string(), options).await.unwrap()
    }

    /// Requests still reach the broker, but no reply comes back until the next cut.
    pub fn mute(&self) {
        self.is_muted.store(true, Ordering::Relaxed);
    }

    pub fn cut(&self) {
        self.cuts.notify_waiters();
        self.is_muted.store(false, Ordering::Relaxed);
    }

    async fn carry(self: Arc<Self>, mut client: TcpStream, broker: SocketAddr) -> std::io::Result<()> {
        let (cut, mut broker) = (self.cuts.notified(), TcpStream::connect(broker).await?);
        client.set_nodelay(true).and(broker.set_nodelay(true))?;
        let ((mut from_client, mut to_client), (mut from_broker, mut to_broker)) = (client.split(), broker.split());
        let replies = async {
            let mut bytes = vec![0; 64 << 10];
            while let len @ 1.. = from_broker.read(&mut bytes).await? {
                if !self.is_muted.load(Ordering::Relaxed) {
                    to_client.write_all(&bytes[..len]).await?;
                }
            }
            Ok(())
        };
        tokio::select! {
            biased;
            () = cut => Ok(()),
            copied = tokio::io::copy(&mut from_client, &mut to_broker) => copied.map(drop),
            result = replies => result,
        }
    }
}
