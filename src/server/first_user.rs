//! Adding a user while no broker runs: the first one, or an admin for those who have lost their secret.
//!
//! Only shard 0 is opened, and it is stopping from the start. So no timer fires and no retention runs, whose settings are
//! not known here.

use std::future::poll_fn;
use std::path::Path;
use std::task::Poll;

use super::{ServerError, Settings, worker};
use crate::broker::{UserEdit, describe_edit};
use crate::model::{ClientId, Grant, Refusal, Secret, ShardId, limits};
use crate::runtime::{Alarm, Clock, Executor};
use crate::shard::{Caller, Output, Request, Shard};
use crate::state::Deed;
use crate::state::change::Change;
use crate::storage::Directory;

pub fn add_user(data_dir: &Path, name: &str, secret: Secret, grants: Vec<Grant>) -> Result<(), ServerError> {
    let edit = UserEdit::Add { secret, grants };
    let changes = [
        Change::Audit(Deed::new("-", "the data directory", &describe_edit(name, &edit)?)),
        Change::EditUser { name, edit },
    ];
    let settings = Settings::defaults_in(data_dir)?;
    let cores = std::thread::available_parallelism()?.get().min(limits::SHARDS.into()) as u16;
    let directory = Directory::open(data_dir, settings.shards.or(settings.cores).unwrap_or(cores))?;
    Executor::new(None)?.run_and_clean_up(async {
        let mut catalog = worker::open_shard(&directory, &settings, ShardId::CATALOG).await?;
        if directory.is_new() {
            for id in (1..directory.shards()).map(ShardId) {
                settle(&mut worker::open_shard(&directory, &settings, id).await?).await?;
            }
            directory.finish()?;
        }
        for change in changes {
            let (mut record, caller) = (Vec::new(), Caller { client: ClientId::NOBODY, token: 0, cost: 0 });
            change.encode(&mut record);
            catalog.request(caller, Request::Write { urgent: true }, &record, catalog.time());
        }
        settle(&mut catalog).await?;
        let refusal: Option<Refusal> =
            catalog.outputs().find_map(|output| if let Output::Reply(_, reply) = output { reply.err() } else { None });
        Ok(refusal.map_or(Ok(()), Err)?)
    })?
}

async fn settle(shard: &mut Shard) -> Result<(), ServerError> {
    let clock = Clock::start_after(shard.time());
    let mut alarm = Alarm::new(clock)?;
    poll_fn(|cx| {
        if shard.poll_stop(cx, clock.now())? {
            return Poll::Ready(Ok(()));
        }
        shard.deadline().map_or(Ok(()), |deadline| alarm.wake_by(cx, deadline))?;
        Poll::Pending
    })
    .await
}
