//! Reading the URLs and the secret. No error repeats a URL, as it may have a token in it.

use std::io;
use std::path::{Path, PathBuf};

use hyper::Uri;
use ring::hmac;

use crate::model::{Refusal, names, secret_file};

const SHORTEST_SECRET: usize = 16;

#[derive(Debug, thiserror::Error)]
pub enum SetupError {
    #[error("give each --check-url as GROUP=URL")]
    Shape,
    #[error("--check-url: {0}")]
    Group(#[from] Refusal),
    #[error("the --check-url of group {0} {1}")]
    Url(String, String),
    #[error("--check-url needs --check-secret-file, to sign its requests with. `openssl rand -hex 32` makes a secret")]
    NoSecret,
    #[error("cannot read --check-secret-file {}: {}", .0.display(), .1)]
    Secret(PathBuf, io::Error),
    #[error("--check-secret-file {} has fewer than {SHORTEST_SECRET} bytes", .0.display())]
    ShortSecret(PathBuf),
    #[error("an https --check-url needs root certificates: {0}. Install ca-certificates, or set SSL_CERT_FILE")]
    Roots(io::Error),
    #[error("cannot start the thread for --check-url: {0}")]
    Thread(io::Error),
}

pub struct Target {
    pub group: String,
    pub url: Uri,
}

impl Target {
    pub fn read_all(settings: &[String]) -> Result<Vec<Self>, SetupError> {
        let mut all = Vec::<Self>::new();
        for setting in settings.iter().filter(|setting| !setting.is_empty()) {
            let (group, url) =
                setting.split_once('=').filter(|(group, _)| !group.contains(':')).ok_or(SetupError::Shape)?;
            names::check_group(group)?;
            let url = match all.iter().any(|other| other.group == group) {
                true => Err("is given twice".to_owned()),
                false => read_url(url),
            };
            all.push(Self {
                group: group.to_owned(),
                url: url.map_err(|cause| SetupError::Url(group.to_owned(), cause))?,
            });
        }
        Ok(all)
    }
}

fn read_url(text: &str) -> Result<Uri, String> {
    let url: Uri = text.parse().map_err(|cause| format!("is no URL: {cause}"))?;
    let fault = match (url.scheme_str(), url.authority()) {
        (Some("http" | "https"), Some(authority)) => match authority.as_str().strip_prefix(authority.host()) {
            _ if authority.as_str().contains('@') => "must have no user or password; its requests are signed",
            _ if authority.host().is_empty() => "has no host",
            Some("") => return Ok(url),
            _ if authority.port_u16().is_some_and(|port| port > 0) => return Ok(url),
            _ => "must have a port from 1 to 65535, or none",
        },
        _ => "must begin with http:// or https://",
    };
    Err(fault.to_owned())
}

pub fn read_secret(path: Option<&Path>) -> Result<hmac::Key, SetupError> {
    let path = path.ok_or(SetupError::NoSecret)?;
    let secret = secret_file::read(path).map_err(|cause| SetupError::Secret(path.to_owned(), cause))?;
    if secret.len() < SHORTEST_SECRET {
        return Err(SetupError::ShortSecret(path.to_owned()));
    }
    Ok(hmac::Key::new(hmac::HMAC_SHA256, &secret))
}
