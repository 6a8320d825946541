use std::path::PathBuf;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use clap::{Args, Subcommand};
use serde_json::json;

use super::login::{Login, read_secret};
use super::output::{Output, time};
use crate::client::{Client, Grant, Secret};
use crate::model::names::ANONYMOUS;
use crate::model::random_bytes;

const GRANTS: &str = "A grant is `admin`, `monitor`, or ACTION:KIND:PATTERN:
  ACTION   describe, produce, consume or administer
  KIND     topic, group or transactional-id
  PATTERN  a name, or the start of names and then *

Examples:
  halfpipe user add root admin --data-dir /var/lib/halfpipe
  halfpipe user add shop 'produce:topic:orders*' produce:group:shop
  halfpipe user allow warehouse consume:topic:orders consume:group:warehouse";

#[derive(Subcommand)]
pub(super) enum Command {
    /// Add a user and print its secret. The first must be an admin, and from then on clients need a login
    #[command(after_help = GRANTS)]
    Add {
        name: String,
        grants: Vec<Grant>,
        #[command(flatten)]
        secret: SecretSource,
        /// Write to this directory, whose broker is stopped or has never run
        #[arg(long, value_name = "DIR")]
        data_dir: Option<PathBuf>,
    },
    /// List the users and their grants
    List,
    /// Give a user more grants
    #[command(after_help = GRANTS)]
    Allow {
        name: String,
        #[arg(required = true)]
        grants: Vec<Grant>,
    },
    /// Take grants away, also from the user's open connections
    Revoke {
        name: String,
        #[arg(required = true)]
        grants: Vec<Grant>,
    },
    /// Give a user a new secret, and print it
    NewSecret {
        name: String,
        #[command(flatten)]
        secret: SecretSource,
    },
    /// Delete a user, whose open connections can then do nothing
    Delete { name: String },
}

#[derive(Args)]
pub(super) struct SecretSource {
    /// Take the secret from this file [default: a random one]
    #[arg(long, value_name = "FILE")]
    new_secret_file: Option<PathBuf>,
}

impl SecretSource {
    fn get(&self) -> anyhow::Result<Secret> {
        match &self.new_secret_file {
            Some(path) => read_secret(path),
            // It starts with a letter, so that no program takes it for a flag.
            None => Ok(Secret::new(&format!("hp{}", BASE64_URL_SAFE_NO_PAD.encode(random_bytes())))?),
        }
    }

    fn tell(&self, name: &str, secret: &Secret, done: String, output: &mut Output) -> std::io::Result<()> {
        let shown = (self.new_secret_file.is_none() && name != ANONYMOUS).then_some(secret.expose());
        let text = shown.map_or(String::new(), |secret| format!(" Its secret is shown only now: {secret}"));
        output.result(&json!({"user": name, "secret": shown}), done + &text)
    }
}

impl Command {
    pub async fn run(self, login: &Login, output: &mut Output) -> anyhow::Result<()> {
        match self {
            Self::Add { name, grants, secret: source, data_dir } => {
                let secret = source.get()?;
                match data_dir {
                    Some(path) => crate::server::add_user(&path, &name, secret.clone(), grants)?,
                    None => login.connect().await?.add_user(&name, &secret, &grants).await?,
                }
                source.tell(&name, &secret, format!("Added user {name}."), output)?;
            }
            Self::NewSecret { name, secret: source } => {
                let secret = source.get()?;
                login.connect().await?.set_secret(&name, &secret).await?;
                source.tell(&name, &secret, format!("User {name} has a new secret."), output)?;
            }
            Self::List => {
                let users = login.connect().await?.users().await?;
                let rows = users.iter().map(|user| {
                    let grants = Vec::from_iter(user.grants.iter().map(Grant::to_string));
                    json!({"user": user.name, "grants": if output.is_json { json!(grants) } else { json!(grants.join(" ")) }})
                });
                let (rows, hint) =
                    (Vec::from_iter(rows), "No users, so everybody may do all. See `halfpipe user add --help`.");
                output.table(&[("USER", "user"), ("GRANTS", "grants")], rows, hint)?;
            }
            Self::Allow { name, grants } => {
                login.connect().await?.allow(&name, &grants).await?;
                output.result(&json!({"user": name}), format!("User {name} has these grants now."))?;
            }
            Self::Revoke { name, grants } => {
                login.connect().await?.revoke(&name, &grants).await?;
                output.result(&json!({"user": name}), format!("User {name} has these grants no more."))?;
            }
            Self::Delete { name } => {
                login.connect().await?.delete_user(&name).await?;
                output.result(&json!({"user": name, "deleted": true}), format!("Deleted user {name}."))?;
            }
        }
        Ok(())
    }
}

#[derive(Args)]
pub(super) struct Audit {
    /// Only the entries behind this number
    #[arg(long, value_name = "N", default_value = "0")]
    after: u64,
}

impl Audit {
    pub async fn run(self, client: Client, output: &mut Output) -> anyhow::Result<()> {
        let rows = client.audit_trail(self.after).await?.into_iter().map(|it| {
            json!({"number": it.number, "time": time(it.time), "user": it.user, "peer": it.peer, "action": it.action})
        });
        let columns =
            [("NUMBER", "number"), ("TIME", "time"), ("USER", "user"), ("FROM", "peer"), ("ACTION", "action")];
        Ok(output.table(&columns, rows, "No operator has changed anything.")?)
    }
}
