//! Who a client is, and whether its connection is encrypted.

use std::io;

use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;

use super::Error;
use crate::model::Secret;

/// By default there is no login and no TLS.
#[derive(Clone, Debug, Default)]
pub struct Security {
    pub(super) login: Option<(String, Secret)>,
    #[cfg(feature = "tls")]
    tls: Option<std::sync::Arc<tokio_rustls::rustls::ClientConfig>>,
}

pub(super) struct Socket {
    pub reader: Box<dyn AsyncRead + Send + Sync + Unpin>,
    pub writer: Box<dyn AsyncWrite + Send + Sync + Unpin>,
    /// Whether nobody else can read what it carries.
    pub is_private: bool,
}

impl Security {
    /// The secret itself is never sent.
    pub fn login(mut self, user: &str, secret: &str) -> Result<Self, Error> {
        self.login = Some((user.to_owned(), Secret::new(secret).map_err(|refusal| Error::refused(&refusal))?));
        Ok(self)
    }

    pub(super) async fn connect(&self, address: &str) -> io::Result<Socket> {
        let socket = TcpStream::connect(address).await?;
        socket.set_nodelay(true)?;
        #[cfg(feature = "tls")]
        if let Some(config) = &self.tls {
            let host = address.rsplit_once(':').map_or(address, |(host, _)| host).trim_matches(['[', ']']);
            let name = host.to_owned().try_into().map_err(io::Error::other)?;
            let (reader, writer) =
                tokio::io::split(tokio_rustls::TlsConnector::from(config.clone()).connect(name, socket).await?);
            return Ok(Socket { reader: Box::new(reader), writer: Box::new(writer), is_private: true });
        }
        let is_private = socket.peer_addr()?.ip().to_canonical().is_loopback();
        let (reader, writer) = socket.into_split();
        Ok(Socket { reader: Box::new(reader), writer: Box::new(writer), is_private })
    }

    /// The broker's certificate has to be for the host in its address, and be signed by one of the `authorities`, which
    /// are certificates in PEM, or else by one that the system trusts.
    #[cfg(feature = "tls")]
    pub fn tls(self, authorities: Option<&str>) -> io::Result<Self> {
        use tokio_rustls::rustls::pki_types::CertificateDer;
        use tokio_rustls::rustls::pki_types::pem::PemObject;
        use tokio_rustls::rustls::{ClientConfig, RootCertStore, crypto};

        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(match authorities {
            Some(pem) => {
                CertificateDer::pem_slice_iter(pem.trim_start_matches('\u{feff}').as_bytes()).flatten().collect()
            }
            None => rustls_native_certs::load_native_certs().certs,
        });
        if roots.is_empty() {
            return Err(io::Error::other("found no certificate of an authority in PEM"));
        }
        #[allow(deprecated, reason = "it lacks post-quantum key exchange, and builds without a large C library")]
        let builder = ClientConfig::builder_with_provider(crypto::ring::default_provider().into());
        let builder = builder.with_safe_default_protocol_versions().map_err(io::Error::other)?;
        Ok(Self { tls: Some(builder.with_root_certificates(roots).with_no_client_auth().into()), ..self })
    }
}
