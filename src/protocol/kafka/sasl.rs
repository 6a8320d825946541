//! Logging in: SCRAM, as in RFC 5802 and without channel binding, and PLAIN over TLS.

use std::cell::RefCell;
use std::collections::HashMap;
use std::num::NonZeroU32;
use std::sync::LazyLock;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use kafka_protocol::ResponseError as Error;
use kafka_protocol::messages::{
    SaslAuthenticateRequest, SaslAuthenticateResponse, SaslHandshakeRequest, SaslHandshakeResponse,
};
use ring::{digest, hmac, pbkdf2};

use super::errors::{Failure, fail, message};
use super::line::Line;
use super::session::Fault;
use crate::broker::Client;
use crate::model::{Secret, limits, random_bytes};

/// The fewest that clients accept. The broker has to keep the secret itself anyway, so more would protect nothing there.
const ITERATIONS: NonZeroU32 = NonZeroU32::new(4096).expect("it is not zero");
const MESSAGE_BYTES: usize = 4096;
const PLAIN: &str = "PLAIN";

type Hash = (hmac::Algorithm, pbkdf2::Algorithm);

/// What the connection expects next.
#[derive(Default)]
pub enum Sasl {
    #[default]
    Handshake,
    Plain,
    FirstMessage(Hash),
    Proof(Box<Challenge>),
}

pub struct Challenge {
    hash: Hash,
    user: String,
    /// How the client's last message has to start.
    expected: String,
    /// The first two messages.
    exchange: String,
}

pub async fn handshake(line: &Line, request: SaslHandshakeRequest) -> SaslHandshakeResponse {
    let takes_plain = line.client().door().is_encrypted.get();
    let chosen = match &*request.mechanism {
        _ if line.version() == 0 => fail(Error::UnsupportedVersion, "use version 1 of SaslHandshake"),
        "SCRAM-SHA-256" => Ok(Sasl::FirstMessage((hmac::HMAC_SHA256, pbkdf2::PBKDF2_HMAC_SHA256))),
        "SCRAM-SHA-512" => Ok(Sasl::FirstMessage((hmac::HMAC_SHA512, pbkdf2::PBKDF2_HMAC_SHA512))),
        PLAIN if takes_plain => Ok(Sasl::Plain),
        _ => fail(Error::UnsupportedSaslMechanism, "use SCRAM-SHA-256, SCRAM-SHA-512, or PLAIN over TLS"),
    };
    let mechanisms = ["SCRAM-SHA-256", "SCRAM-SHA-512"].into_iter().chain(takes_plain.then_some(PLAIN));
    let response = SaslHandshakeResponse::default().with_error_code(line.code(&chosen));
    line.shared.sasl.set(chosen.unwrap_or_default());
    response.with_mechanisms(mechanisms.map(Into::into).collect())
}

/// A failure ends the connection.
pub async fn authenticate(line: &Line, request: SaslAuthenticateRequest) -> SaslAuthenticateResponse {
    let (client, text) = (line.client(), str::from_utf8(&request.auth_bytes).ok());
    let answer = match (line.shared.sasl.take(), text.filter(|text| text.len() <= MESSAGE_BYTES)) {
        (Sasl::Handshake, _) => fail(Error::IllegalSaslState, "no mechanism has been agreed on"),
        (_, None) => malformed(),
        (Sasl::Plain, Some(text)) => log_in_plainly(client, text),
        (Sasl::FirstMessage(hash), Some(text)) => challenge(hash, text).map(|(challenge, answer)| {
            line.shared.sasl.set(Sasl::Proof(challenge));
            answer
        }),
        (Sasl::Proof(challenge), Some(text)) => verify(client, &challenge, text),
    };
    if let Err(failure) = &answer {
        line.shared.fault.set(Some(Fault::Refused(failure.to_string())));
    }
    let response = SaslAuthenticateResponse::default().with_error_code(line.code(&answer));
    response.with_error_message(message(&answer)).with_auth_bytes(answer.unwrap_or_default().into())
}

fn malformed<T>() -> Result<T, Failure> {
    fail(Error::SaslAuthenticationFailed, "the SASL message is malformed, or asks for what is not supported")
}

fn log_in_plainly(client: &Client, text: &str) -> Result<String, Failure> {
    match *text.split('\0').collect::<Vec<_>>() {
        [acts_as, user, password] if acts_as.is_empty() || acts_as == user => {
            Ok(client.log_in(user, |secret| secret.is(password)).map(|()| String::new())?)
        }
        _ => malformed(),
    }
}

/// It is the same whether or not there is such a user.
fn challenge(hash: Hash, text: &str) -> Result<(Box<Challenge>, String), Failure> {
    let [binding @ ("n" | "y"), acts_as, bare] = *text.splitn(3, ',').collect::<Vec<_>>() else { return malformed() };
    let mut attributes = bare.split(',');
    let mut take = |name| attributes.next().and_then(|attribute: &str| attribute.strip_prefix(name));
    let Some((user, nonce)) = take("n=").zip(take("r=")) else { return malformed() };
    if !acts_as.is_empty() && acts_as.strip_prefix("a=") != Some(user) {
        return malformed();
    }
    let (own, salt) = (const_hex::encode(random_bytes()), BASE64_STANDARD.encode(salt_of(user)));
    let answer = format!("r={nonce}{own},s={salt},i={ITERATIONS}");
    let expected = format!("c={},r=", BASE64_STANDARD.encode(format!("{binding},{acts_as},")));
    let (user, exchange) = (user.to_owned(), format!("{bare},{answer}"));
    Ok((Box::new(Challenge { hash, user, expected, exchange }), answer))
}

fn verify(client: &Client, challenge: &Challenge, text: &str) -> Result<String, Failure> {
    // The proof covers the broker's nonce in the exchange. Older librdkafka repeats it with its own in front.
    let Some((start, proof)) = text.rsplit_once(",p=").filter(|_| text.starts_with(&challenge.expected)) else {
        return malformed();
    };
    let Ok(proof) = BASE64_STANDARD.decode(proof) else { return malformed() };
    let (signed, mut signature) = (format!("{},{start}", challenge.exchange), String::new());
    client.log_in(&challenge.user, |secret| {
        let (expected, own) = sign(challenge.hash.0, &stretched(challenge, secret), &signed);
        signature = BASE64_STANDARD.encode(own);
        subtle::ConstantTimeEq::ct_eq(&expected[..], &proof).into()
    })?;
    Ok(format!("v={signature}"))
}

/// It lasts as long as the process, so that a secret has to be stretched only once.
fn salt_of(user: &str) -> Vec<u8> {
    static SEED: LazyLock<[u8; 16]> = LazyLock::new(random_bytes);
    [&SEED[..], user.as_bytes()].concat()
}

/// Stretching holds a core for milliseconds.
fn stretched(Challenge { hash: (mac, stretch), user, .. }: &Challenge, secret: &Secret) -> Vec<u8> {
    type Known = HashMap<(String, usize), (Secret, Vec<u8>)>;
    thread_local!(static KNOWN: RefCell<Known> = RefCell::default());
    KNOWN.with_borrow_mut(|known| {
        if known.len() > 2 * limits::USERS {
            known.clear();
        }
        let len = mac.digest_algorithm().output_len();
        let (of, salted) = known.entry((user.clone(), len)).or_insert_with(|| (secret.clone(), Vec::new()));
        if salted.is_empty() || of != secret {
            (*of, *salted) = (secret.clone(), vec![0; len]);
            pbkdf2::derive(*stretch, ITERATIONS, &salt_of(user), secret.expose().as_bytes(), salted);
        }
        salted.clone()
    })
}

/// The client's proof, and the broker's signature.
fn sign(mac: hmac::Algorithm, salted: &[u8], signed: &str) -> (Vec<u8>, hmac::Tag) {
    let mac_of = |key: &[u8], text: &str| hmac::sign(&hmac::Key::new(mac, key), text.as_bytes());
    let client_key = mac_of(salted, "Client Key");
    let mask = mac_of(digest::digest(mac.digest_algorithm(), client_key.as_ref()).as_ref(), signed);
    let proof = client_key.as_ref().iter().zip(mask.as_ref()).map(|(key, mask)| key ^ mask).collect();
    (proof, mac_of(mac_of(salted, "Server Key").as_ref(), signed))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_proof_and_the_signature_are_those_that_pythons_hashlib_gives() {
        let mut salted = [0; 32];
        pbkdf2::derive(pbkdf2::PBKDF2_HMAC_SHA256, ITERATIONS, &[7; 16], b"correct horse", &mut salted);
        let (proof, signature) = sign(hmac::HMAC_SHA256, &salted, "exchange");
        assert_eq!(
            [BASE64_STANDARD.encode(proof), BASE64_STANDARD.encode(signature)],
            ["Nig6oUog7c3oBIzmccnqC60SYhr5TLEh5TJXXaHj6qI=", "5lt4nmFOKshd426b4RTeX36rAelaMTu4ITPE6SiusOg="]
        );
    }
}
