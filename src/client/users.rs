//! An admin's calls: users, and the audit trail.

use std::time::SystemTime;

use super::message::time;
use super::{Client, Error};
use crate::model::{Grant, Secret};
use crate::wire::{self, UserEdit};

#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct UserInfo {
    pub name: String,
    pub grants: Vec<Grant>,
}

/// What an operator was allowed to ask for. It is written first, so the action may have failed.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct AuditEntry {
    /// From 1.
    pub number: u64,
    pub time: SystemTime,
    pub user: String,
    /// The address that it came from.
    pub peer: String,
    pub action: String,
}

impl Client {
    /// The first has to be an admin. From then on the broker lets nobody in without a login.
    pub async fn add_user(&self, name: &str, secret: &Secret, grants: &[Grant]) -> Result<(), Error> {
        self.edit_user(name, UserEdit::Add, Some(secret), grants).await
    }

    /// Connections that logged in with the old one can do nothing more.
    pub async fn set_secret(&self, user: &str, secret: &Secret) -> Result<(), Error> {
        self.edit_user(user, UserEdit::SetSecret, Some(secret), &[]).await
    }

    pub async fn allow(&self, user: &str, grants: &[Grant]) -> Result<(), Error> {
        self.edit_user(user, UserEdit::Allow, None, grants).await
    }

    pub async fn revoke(&self, user: &str, grants: &[Grant]) -> Result<(), Error> {
        self.edit_user(user, UserEdit::Revoke, None, grants).await
    }

    pub async fn delete_user(&self, name: &str) -> Result<(), Error> {
        self.edit_user(name, UserEdit::Delete, None, &[]).await
    }

    async fn edit_user(
        &self,
        name: &str,
        edit: UserEdit,
        secret: Option<&Secret>,
        grants: &[Grant],
    ) -> Result<(), Error> {
        if secret.is_some() && !self.connection.admit_secret() {
            let cause = "a new secret is sent only over TLS, or to a broker on this machine's loopback";
            return Err(Error::bad_request(cause));
        }
        let reply = self.connection.call(|builder| {
            let (name, secret) =
                (Some(builder.create_string(name)), secret.map(|it| builder.create_string(it.expose())));
            let grants = Some(wire::strings(builder, grants.iter().map(Grant::to_string)));
            wire::EditUser::create(builder, &wire::EditUserArgs { name, edit, secret, grants })
        });
        reply.await?.done()
    }

    /// By name.
    pub async fn users(&self) -> Result<Vec<UserInfo>, Error> {
        let mut all = Vec::<UserInfo>::new();
        loop {
            let reply = self.connection.call(|builder| {
                let after = all.last().map(|last| builder.create_string(&last.name));
                wire::ListUsers::create(builder, &wire::ListUsersArgs { after })
            });
            let reply = reply.await?;
            let page = reply.read::<wire::Users<'_>>()?.users();
            if page.is_empty() {
                return Ok(all);
            }
            for user in page {
                let grants =
                    user.grants().iter().map(str::parse).collect::<Result<_, _>>().map_err(Error::senseless)?;
                all.push(UserInfo { name: user.name().to_owned(), grants });
            }
        }
    }

    /// The entries behind that number, oldest first.
    pub async fn audit_trail(&self, after: u64) -> Result<Vec<AuditEntry>, Error> {
        let mut all = Vec::<AuditEntry>::new();
        loop {
            let args = wire::GetAuditArgs { after: all.last().map_or(after, |last| last.number) };
            let reply = self.connection.call(|builder| wire::GetAudit::create(builder, &args)).await?;
            let page = reply.read::<wire::Audit<'_>>()?.entries();
            if page.is_empty() {
                return Ok(all);
            }
            all.extend(page.iter().map(|it| {
                let [user, peer, action] = [it.user(), it.peer(), it.action()].map(String::from);
                AuditEntry { number: it.number(), time: time(it.time()), user, peer, action }
            }));
        }
    }
}
