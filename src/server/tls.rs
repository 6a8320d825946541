//! The broker's certificate, and which connections must use it.

use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustls::ServerConfig;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};

use super::{Protocol, Settings};
use crate::model::secret_file;
use crate::protocol::{Offer, crypto_provider};

/// Who may connect without TLS once there is a certificate.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Plaintext {
    Loopback,
    Anyone,
    Nobody,
}

#[derive(Debug, thiserror::Error)]
pub enum TlsError {
    #[error("cannot use {path:?} as {what}: {cause}")]
    File { path: PathBuf, what: &'static str, cause: String },
    #[error("--tls-cert and --tls-key go together, and --plaintext nobody needs both")]
    Incomplete,
    #[error("cannot make a self-signed certificate: {0}")]
    SelfSigned(String),
}

pub(super) struct Certificate {
    /// None unless one was given.
    plain: Option<Arc<ServerConfig>>,
    /// It is self-signed if none was given, because Java's gRPC SDK starts with TLS.
    grpc: Option<Arc<ServerConfig>>,
    plaintext: Plaintext,
}

impl Certificate {
    pub fn new(settings: &Settings) -> Result<Self, TlsError> {
        let (given, plaintext) = match (&settings.tls_cert, &settings.tls_key) {
            (Some(chain), Some(key)) => (Some(read(chain, key)?), settings.plaintext),
            (None, None) if settings.plaintext != Plaintext::Nobody => (None, Plaintext::Anyone),
            _ => return Err(TlsError::Incomplete),
        };
        let mut grpc = settings.grpc_port.0.map(|_| given.clone().map_or_else(self_signed, Ok)).transpose()?;
        // gRPC's clients insist that the server chooses HTTP/2, which HTTP's own listener does not speak.
        grpc.iter_mut().for_each(|config| config.alpn_protocols = vec![b"h2".to_vec()]);
        Ok(Self { plain: given.map(Arc::new), grpc: grpc.map(Arc::new), plaintext })
    }

    pub fn offer(&self, protocol: Protocol, peer: IpAddr) -> Offer {
        let tls = if protocol == Protocol::Grpc { &self.grpc } else { &self.plain };
        let takes_plaintext = match self.plaintext {
            Plaintext::Anyone => true,
            Plaintext::Loopback => peer.is_loopback(),
            Plaintext::Nobody => false,
        };
        Offer { tls: tls.clone(), takes_plaintext }
    }
}

fn read(chain: &Path, key: &Path) -> Result<ServerConfig, TlsError> {
    let bad_chain = |cause: String| TlsError::File { path: chain.to_owned(), what: "a certificate", cause };
    let bad_key = |cause: String| TlsError::File { path: key.to_owned(), what: "the certificate's key", cause };
    let pem = secret_file::read(chain).map_err(|error| bad_chain(error.to_string()))?;
    let certificates: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(&pem).collect();
    let certificates = certificates.ok().filter(|all| !all.is_empty());
    let certificates = certificates.ok_or_else(|| bad_chain("it has no well-formed certificate in PEM".to_owned()))?;
    // The parser's errors may quote the file.
    let secret = PrivateKeyDer::from_pem_slice(&secret_file::read(key).map_err(|error| bad_key(error.to_string()))?)
        .map_err(|_| bad_key("it has no well-formed private key in PEM, or one with a passphrase".to_owned()))?;
    configure(certificates, secret).map_err(|error| match error {
        rustls::Error::InvalidCertificate(_) => bad_chain(error.to_string()),
        rustls::Error::InconsistentKeys(_) => {
            bad_key(format!("it is not the key of the first certificate in {chain:?}"))
        }
        _ => bad_key(error.to_string()),
    })
}

fn self_signed() -> Result<ServerConfig, TlsError> {
    let made = rcgen::generate_simple_self_signed(["localhost".to_owned()]);
    let made = made.map_err(|error| TlsError::SelfSigned(error.to_string()))?;
    configure(vec![made.cert.into()], made.signing_key.into()).map_err(|error| TlsError::SelfSigned(error.to_string()))
}

fn configure(chain: Vec<CertificateDer<'static>>, key: PrivateKeyDer<'static>) -> Result<ServerConfig, rustls::Error> {
    let builder = ServerConfig::builder_with_provider(crypto_provider());
    builder.with_safe_default_protocol_versions()?.with_no_client_auth().with_single_cert(chain, key)
}
