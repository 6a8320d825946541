//! How a command reaches its broker. A secret comes from a file or a variable, so that no process list shows it.

use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow};
use clap::Args;

use crate::client::{Client, Options, Secret, Security};
use crate::model::secret_file;

const SECRET_VARIABLE: &str = "HALFPIPE_SECRET";

#[derive(Args)]
#[command(next_display_order = 100)]
pub(super) struct Login {
    /// The broker's native port, or those of several nodes with commas between
    #[arg(long, global = true, env = "HALFPIPE_SERVER", value_name = "HOST:PORT", default_value = "127.0.0.1:7400")]
    server: String,
    /// Log in as this user, with the secret in --secret-file or in the variable HALFPIPE_SECRET
    #[arg(long, global = true, env = "HALFPIPE_USER", value_name = "NAME")]
    user: Option<String>,
    /// A file with the user's secret
    #[arg(long, global = true, env = "HALFPIPE_SECRET_FILE", value_name = "FILE")]
    secret_file: Option<PathBuf>,
    /// Use TLS, and trust the system's authorities
    #[arg(long, global = true, env = "HALFPIPE_TLS")]
    tls: bool,
    /// Use TLS, and trust the authorities in this PEM file
    #[arg(long, global = true, env = "HALFPIPE_TLS_CA", value_name = "FILE")]
    tls_ca: Option<PathBuf>,
}

impl Login {
    pub async fn connect(&self) -> anyhow::Result<Client> {
        let mut security = Security::default();
        if let Some(user) = &self.user {
            let missing = || anyhow!("--user needs its secret: give --secret-file, or set {SECRET_VARIABLE}");
            let secret = match &self.secret_file {
                Some(path) => read_secret(path)?,
                None => Secret::new(&std::env::var(SECRET_VARIABLE).map_err(|_| missing())?)?,
            };
            security = security.login(user, secret.expose())?;
        }
        if let Some(path) = &self.tls_ca {
            let trust = std::fs::read_to_string(path).and_then(|pem| security.tls(Some(&pem)));
            security = trust.map_err(|cause| anyhow!("cannot use {path:?} as --tls-ca: {cause}"))?;
        } else if self.tls {
            security = security.tls(None).context("the system trusts no authority; give --tls-ca")?;
        }
        Ok(Client::connect_securely(&self.server, Options::default(), security).await?)
    }
}

pub(super) fn read_secret(path: &Path) -> anyhow::Result<Secret> {
    let bad = |cause: &dyn std::fmt::Display| anyhow!("cannot use {path:?} as a secret: {cause}");
    let bytes = secret_file::read(path).map_err(|cause| bad(&cause))?;
    let text = str::from_utf8(&bytes).map_err(|_| bad(&"it is not UTF-8 text"))?;
    Secret::new(text.trim()).map_err(|cause| bad(&cause))
}
