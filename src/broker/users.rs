//! Managing users, and reading the audit trail.

use std::sync::Arc;

use super::Client;
use crate::model::{Grant, Refusal, ShardId, limits, names};
use crate::shard::Query;
use crate::state::change::Change;
use crate::state::{User, UserEdit};

/// How an edit is named in the audit trail. It is refused here if it cannot be logged.
pub fn describe_edit(name: &str, edit: &UserEdit) -> Result<String, Refusal> {
    names::check("user", name, limits::USER_NAME_BYTES)?;
    let list = |grants: &[Grant]| {
        Refusal::unless_room(grants.len(), limits::GRANTS + 1, "grants of one user")?;
        Ok::<_, Refusal>(Vec::from_iter(grants.iter().map(Grant::to_string)).join(" "))
    };
    Ok(match edit {
        UserEdit::Add { grants, .. } => format!("add user {name} with [{}]", list(grants)?),
        UserEdit::SetSecret(_) => format!("change the secret of user {name}"),
        UserEdit::Allow(grants) => format!("allow user {name} [{}]", list(grants)?),
        UserEdit::Revoke(grants) => format!("revoke from user {name} [{}]", list(grants)?),
        UserEdit::Delete => format!("delete user {name}"),
    })
}

impl Client {
    pub fn edit_user(&self, token: u32, name: &str, edit: UserEdit) -> Result<(), Refusal> {
        let action = describe_edit(name, &edit)?;
        self.audited_change(ShardId::CATALOG, token, |bytes| Change::EditUser { name, edit }.encode(bytes), action);
        Ok(())
    }

    /// By name.
    pub fn users(&self) -> Result<Vec<Arc<User>>, Refusal> {
        self.check_role(Grant::Admin).map(|()| self.core.gate.users().all().cloned().collect())
    }

    /// Replies with a page of the entries behind that number. The last page is empty.
    pub fn audit_trail(&self, token: u32, after: u64) {
        self.query(ShardId::CATALOG, token, Query::Audit { after });
    }
}
