//! Logging in, managing users, and the audit trail.

use flatbuffers::WIPOffset;
use subtle::ConstantTimeEq;

use super::session::{Native, Then};
use crate::broker::{AuditEntry, UserEdit};
use crate::model::{Refusal, Secret, limits};
use crate::protocol::calls::Halt;
use crate::wire::{self, Builder, Header};

const USERS_PER_PAGE: usize = 100;

impl Native {
    pub(super) fn log_in(&mut self, request: Header, login: wire::Login<'_>, out: &mut Vec<u8>) -> Result<(), Refusal> {
        let is_proven = |secret: &_| wire::proof(secret, &self.challenge).as_ref().ct_eq(login.proof().bytes()).into();
        if self.calls.client.has_users() {
            self.calls.client.log_in(login.user(), is_proven)?;
        }
        self.done(request, out);
        Ok(())
    }

    pub(super) fn edit_user(&mut self, request: Header, asked: wire::EditUser<'_>) -> Result<(), Halt> {
        let secret = || Secret::new(asked.secret().unwrap_or(""));
        let grants =
            asked.grants().into_iter().flatten().take(limits::GRANTS + 1).map(str::parse).collect::<Result<_, _>>()?;
        let edit = match asked.edit() {
            wire::UserEdit::Add => UserEdit::Add { secret: secret()?, grants },
            wire::UserEdit::SetSecret => UserEdit::SetSecret(secret()?),
            wire::UserEdit::Allow => UserEdit::Allow(grants),
            wire::UserEdit::Revoke => UserEdit::Revoke(grants),
            wire::UserEdit::Delete => UserEdit::Delete,
            other => return Err(Refusal::BadRequest(format!("{} is no UserEdit", other.0)).into()),
        };
        self.ask(request, Then::Answer, |client, token| client.edit_user(token, asked.name(), edit))
    }

    pub(super) fn list_users(
        &mut self,
        request: Header,
        list: wire::ListUsers<'_>,
        out: &mut Vec<u8>,
    ) -> Result<(), Halt> {
        let all = self.calls.client.users()?;
        let page = all.iter().filter(|user| *user.name > *list.after().unwrap_or("")).take(USERS_PER_PAGE);
        self.write(out, request.id(), |builder| {
            let users = Vec::from_iter(page.map(|user| {
                let name = Some(builder.create_string(&user.name));
                let grants = Some(wire::strings(builder, user.grants.iter().map(ToString::to_string)));
                wire::User::create(builder, &wire::UserArgs { name, grants })
            }));
            let users = Some(builder.create_vector(&users));
            wire::Users::create(builder, &wire::UsersArgs { users })
        });
        Ok(())
    }

    pub(super) fn get_audit(&mut self, request: Header, get: wire::GetAudit<'_>) -> Result<(), Halt> {
        self.ask(request, Then::Answer, |client, token| {
            client.audit_trail(token, get.after());
            Ok(())
        })
    }
}

pub(super) fn audit(builder: &mut Builder, entries: &[AuditEntry]) -> WIPOffset<wire::Audit<'static>> {
    let entries = Vec::from_iter(entries.iter().map(|&AuditEntry { number, time, ref deed }| {
        let [user, peer, action] = [&deed.user, &deed.peer, &deed.action].map(|text| Some(builder.create_string(text)));
        wire::AuditEntry::create(builder, &wire::AuditEntryArgs { number, time, user, peer, action })
    }));
    let entries = Some(builder.create_vector(&entries));
    wire::Audit::create(builder, &wire::AuditArgs { entries })
}
