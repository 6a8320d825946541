use std::fs;
use std::path::Path;

use halfpipe::client::{Client, Message, Options, Security};

use crate::support::Broker;
use crate::support::commands::output;
use crate::support::native::read_all;
use crate::support::process::{scratch, serve};

/// Writes NAME.pem and NAME.key as Windows would, and returns the certificate.
fn certify(folder: &Path, name: &str) -> String {
    let made = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
    for (extension, text) in [("pem", made.cert.pem()), ("key", made.signing_key.serialize_pem())] {
        fs::write(folder.join(name).with_extension(extension), format!("\u{feff}{}\r\n", text.replace('\n', "\r\n")))
            .unwrap();
    }
    made.cert.pem()
}

#[tokio::test]
async fn large_and_small_messages_cross_tls_both_ways_and_plaintext_and_other_authorities_are_refused() {
    let folder = scratch();
    let (own, other) = (certify(folder.path(), "own"), certify(folder.path(), "other"));
    let broker = Broker::start(&format!(
        "--tls-cert {0}/own.pem --tls-key {0}/own.key --plaintext nobody",
        folder.path().display()
    ));
    let connect = |pem| {
        Client::connect_securely(
            broker.native.to_string(),
            Options::default(),
            Security::default().tls(Some(pem)).unwrap(),
        )
    };
    let (client, mut random) = (connect(&own).await.unwrap(), fastrand::Rng::with_seed(1));
    let sizes = [0, 1, 16_384, 16_385, 4 << 20, 70_000, 4 << 20].into_iter().chain(1..300);
    let sent = Vec::from_iter(sizes.map(|size| Message::new("t", vec![random.u8(..); size]).with_partition(0)));
    let producer = client.producer("p");
    futures_util::future::try_join_all(sent.iter().map(|message| producer.send(message))).await.unwrap();
    assert!(read_all(&client, "t").await.iter().map(|it| &it.message.body).eq(sent.iter().map(|it| &it.body)));

    assert!(connect(&other).await.is_err());
    assert!(Client::connect(broker.native.to_string()).await.err().unwrap().to_string().contains("TLS"));
    assert_eq!(broker.logged("does not use TLS").len(), 1);
    assert_eq!(output(broker.command("topic list").arg("--tls-ca").arg(folder.path().join("own.pem")), b"").0, Some(0));
    let (_, _, errors) = output(broker.command("topic list").arg("--tls-ca").arg(folder.path().join("other.pem")), b"");
    assert!(errors.contains("Give its authority with --tls-ca"), "{errors}");
}

#[test]
fn a_bad_certificate_or_key_stops_the_start_with_the_file_and_the_cause() {
    let folder = scratch();
    ["own", "other"].iter().for_each(|name| drop(certify(folder.path(), name)));
    for (flags, expected) in [
        ("--tls-cert missing.pem --tls-key own.key", ["missing.pem", "No such file"]),
        ("--tls-cert own.key --tls-key own.key", ["own.key", "no well-formed certificate"]),
        ("--tls-cert own.pem --tls-key own.pem", ["own.pem", "no well-formed private key"]),
        ("--tls-cert own.pem --tls-key other.key", ["other.key", "not the key of"]),
        ("--tls-cert own.pem", ["--tls-key", "together"]),
        ("--plaintext nobody", ["--tls-cert", "needs both"]),
    ] {
        let (status, _, errors) =
            output(serve(Path::new("data")).current_dir(folder.path()).args(flags.split(' ')), b"");
        assert!(status == Some(1) && expected.iter().all(|text| errors.contains(text)), "{flags}: {errors}");
    }
}
