//! TLS between nodes. All derive one key from the cluster's secret, and each trusts that key alone.

use std::error::Error;
use std::path::Path;
use std::sync::Arc;

use ring::hkdf::{HKDF_SHA256, Salt};
use rustls::client::Resumption;
use rustls::pki_types::{CertificateDer, PrivatePkcs8KeyDer};
use rustls::server::WebPkiClientVerifier;
use rustls::version::TLS13;
use rustls::{ClientConfig, ClientConnection, Connection, RootCertStore, ServerConfig, ServerConnection};

use super::PeersError;
use crate::model::secret_file;
use crate::protocol::crypto_provider;

/// Anyone who can connect sees the public key, and can try guesses against it at leisure.
const FEWEST_SECRET_BYTES: usize = 32;
const NAME: &str = "node.halfpipe.invalid";
/// What comes before an Ed25519 seed in PKCS #8; see RFC 8410.
const SEED_PREFIX: [u8; 16] = [0x30, 0x2e, 2, 1, 0, 0x30, 5, 6, 3, 0x2b, 0x65, 0x70, 4, 0x22, 4, 0x20];

pub(super) struct Key {
    client: Arc<ClientConfig>,
    server: Arc<ServerConfig>,
}

impl Key {
    pub fn read(path: &Path) -> Result<Self, PeersError> {
        let read = || {
            let secret = secret_file::read(path)?;
            if secret.len() < FEWEST_SECRET_BYTES {
                let advice = "Make one with `openssl rand -hex 32`";
                return Err(format!("it has fewer than {FEWEST_SECRET_BYTES} bytes. {advice}").into());
            }
            Self::derive(&secret)
        };
        read().map_err(|cause| PeersError::Secret(path.to_owned(), cause.to_string()))
    }

    fn derive(secret: &[u8]) -> Result<Self, Box<dyn Error>> {
        let (material, mut seed) = (Salt::new(HKDF_SHA256, b"halfpipe cluster").extract(secret), [0; 32]);
        material.expand(&[b"node key"], HKDF_SHA256).and_then(|it| it.fill(&mut seed)).expect("it is one hash long");
        let key = PrivatePkcs8KeyDer::from([&SEED_PREFIX[..], &seed].concat());
        let pair = rcgen::KeyPair::from_pkcs8_der_and_sign_algo(&key, &rcgen::PKCS_ED25519)?;
        let certificate: CertificateDer = rcgen::CertificateParams::new([NAME.to_owned()])?.self_signed(&pair)?.into();
        let mut roots = RootCertStore::empty();
        roots.add(certificate.clone())?;

        let verifier =
            WebPkiClientVerifier::builder_with_provider(Arc::new(roots.clone()), crypto_provider()).build()?;
        let mut server = ServerConfig::builder_with_provider(crypto_provider())
            .with_protocol_versions(&[&TLS13])?
            .with_client_cert_verifier(verifier)
            .with_single_cert(vec![certificate.clone()], key.clone_key().into())?;
        server.send_tls13_tickets = 0;
        let mut client = ClientConfig::builder_with_provider(crypto_provider())
            .with_protocol_versions(&[&TLS13])?
            .with_root_certificates(roots)
            .with_client_auth_cert(vec![certificate], key.into())?;
        client.resumption = Resumption::disabled();
        Ok(Self { client: Arc::new(client), server: Arc::new(server) })
    }

    pub fn for_calling(&self) -> Result<Connection, rustls::Error> {
        Ok(ClientConnection::new(self.client.clone(), NAME.try_into().expect("it is a host name"))?.into())
    }

    pub fn for_answering(&self) -> Result<Connection, rustls::Error> {
        Ok(ServerConnection::new(self.server.clone())?.into())
    }
}
