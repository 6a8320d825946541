//! The operator's calls about the settings and the dead letters of consumer groups.

use std::ops::Range;
use std::sync::Arc;

use super::connection::Frame;
use super::{Client, Error, Received};
use crate::model::{GroupSettings, names};
use crate::wire;

impl Client {
    pub async fn group_settings(&self, group: &str) -> Result<GroupSettings, Error> {
        self.configure_group(group, None, None).await
    }

    /// Sets those that are given, and returns all.
    pub async fn configure_group(
        &self,
        group: &str,
        fifo: Option<bool>,
        max_retries: Option<u16>,
    ) -> Result<GroupSettings, Error> {
        let reply = self.connection.call(|builder| {
            let group = Some(builder.create_string(group));
            wire::ConfigureGroup::create(builder, &wire::ConfigureGroupArgs { group, fifo, max_retries })
        });
        let settings =
            |it: wire::GroupSettings<'_>| GroupSettings { is_fifo: it.fifo(), max_retries: it.max_retries() };
        reply.await?.read().map(settings)
    }

    /// Takes its offsets and settings, and leaves its retries and dead letters. It must have no members.
    pub async fn delete_group(&self, group: &str) -> Result<(), Error> {
        let reply = self.connection.call(|builder| {
            let group = Some(builder.create_string(group));
            wire::DeleteGroup::create(builder, &wire::DeleteGroupArgs { group })
        });
        reply.await?.done()
    }

    /// The first `limit` of those among `offsets` that have not been sent again.
    pub async fn dead_letters(&self, group: &str, offsets: Range<u64>, limit: usize) -> Result<Vec<Received>, Error> {
        let topic = Arc::<str>::from(format!("{}{group}", names::DEAD_LETTER_PREFIX));
        let (mut all, mut rest) = (Vec::new(), Some(offsets));
        while let Some(offsets) = rest.filter(|_| all.len() < limit) {
            let reply = self.get_dead_letters(group, offsets, false).await?;
            let page: wire::DeadLetters<'_> = reply.read()?;
            for message in page.messages().into_iter().flatten().take(limit - all.len()) {
                all.push(Received::read(&message, &reply.bytes, topic.clone(), 0)?);
            }
            rest = page.rest().map(Into::into);
        }
        Ok(all)
    }

    /// Gives those among `offsets` to the group's RocketMQ consumers again, and returns their offsets. One that dies
    /// again meanwhile is not sent twice.
    pub async fn resend_dead_letters(&self, group: &str, offsets: Range<u64>) -> Result<Vec<u64>, Error> {
        let (mut all, mut rest) = (Vec::new(), Some(offsets));
        while let Some(offsets) = rest {
            let reply = self.get_dead_letters(group, offsets, true).await?;
            let page: wire::DeadLetters<'_> = reply.read()?;
            all.extend(page.resent().into_iter().flatten());
            rest = page.rest().map(Into::into);
        }
        Ok(all)
    }

    async fn get_dead_letters(&self, group: &str, offsets: Range<u64>, resend: bool) -> Result<Frame, Error> {
        let reply = self.connection.call(|builder| {
            let (group, offsets) = (Some(builder.create_string(group)), offsets.into());
            wire::GetDeadLetters::create(builder, &wire::GetDeadLettersArgs { group, offsets: Some(&offsets), resend })
        });
        reply.await
    }
}
