//! The Rust client against a stand-in for a broker, whose replies are well-formed but hold numbers that none would send.

use halfpipe::client::{Client, Error};
use halfpipe::wire::{self, Builder, Header, Kind};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

/// Its topics have that many `partitions`, and each offset and total is the largest that there is.
async fn client_of_stand_in(partitions: u32) -> Client {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    tokio::spawn(async move {
        while let Ok((socket, _)) = listener.accept().await {
            tokio::spawn(serve(socket, partitions));
        }
    });
    Client::connect(address.to_string()).await.unwrap()
}

async fn serve(mut socket: TcpStream, partitions: u32) -> std::io::Result<()> {
    loop {
        let mut header = Header::default();
        socket.read_exact(&mut header.0).await?;
        let mut table = vec![0; header.length() as usize];
        socket.read_exact(&mut table).await?;
        socket.write_all(&answer(header, &table, partitions)).await?;
    }
}

fn answer(request: Header, table: &[u8], partitions: u32) -> Vec<u8> {
    let (builder, mut out, id) = (&mut Builder::new(), Vec::new(), request.id());
    match request.kind() {
        Kind::Hello => wire::write(builder, &mut out, id, |builder| {
            let release = Some(builder.create_string(""));
            wire::Welcome::create(
                builder,
                &wire::WelcomeArgs { version: wire::VERSION, release, shards: 2, ..Default::default() },
            )
        }),
        Kind::GetTopic | Kind::GetGroupTopics => wire::write(builder, &mut out, id, |builder| {
            let name = Some(builder.create_string("t"));
            let retention = Some(wire::Retention::create(builder, &wire::RetentionArgs::default()));
            let topic =
                wire::Topic::create(builder, &wire::TopicArgs { name, id: 0, partitions, retention, shards: None });
            let topics = Some(builder.create_vector(&[topic]));
            wire::Topics::create(builder, &wire::TopicsArgs { topics })
        }),
        Kind::GetOffset => wire::write(builder, &mut out, id, |builder| {
            wire::Offset::create(builder, &wire::OffsetArgs { offset: Some(u64::MAX), is_unstable: false })
        }),
        Kind::ListConflicts => wire::write(builder, &mut out, id, |builder| {
            let latest = Some(builder.create_vector::<wire::Conflict>(&[]));
            wire::Conflicts::create(builder, &wire::ConflictsArgs { total: u64::MAX, latest })
        }),
        _ => wire::write(builder, &mut out, id, |builder| wire::Done::create(builder, &wire::DoneArgs {})),
    };
    if let Ok(subscribe) = wire::read::<wire::Subscribe<'_>>(request.kind(), table) {
        wire::write(builder, &mut out, subscribe.subscription(), |builder| {
            let message = wire::Message::create(builder, &wire::MessageArgs { offset: u64::MAX, ..Default::default() });
            let messages = Some(builder.create_vector(&[message]));
            wire::Delivery::create(builder, &wire::DeliveryArgs { messages, ..Default::default() })
        });
    }
    out
}

#[tokio::test]
async fn an_impossible_number_of_partitions_is_an_error_before_any_memory_is_taken_for_them() {
    for partitions in [0, 10_001, u32::MAX] {
        let client = client_of_stand_in(partitions).await;
        for error in [client.group_offsets("g").await.err(), client.consumer(["t"]).subscribe().await.err()] {
            let expected = format!("no topic has {partitions} partitions");
            assert!(matches!(&error, Some(Error::Protocol(cause)) if *cause == expected), "{error:?}");
        }
    }
    assert_eq!(client_of_stand_in(10_000).await.topic("t").await.unwrap().partitions, 10_000);
}

#[tokio::test]
async fn the_largest_offsets_and_totals_do_not_overflow() {
    let client = client_of_stand_in(1).await;
    assert_eq!(client.conflicts().await.unwrap().0, u64::MAX);
    assert_eq!(client.consumer(["t"]).subscribe().await.unwrap().recv().await.unwrap().offset, u64::MAX);
}
