//! Operators: the settings of consumer groups, and their dead letters.

use std::ops::Range;

use flatbuffers::WIPOffset;

use super::admin::found_messages;
use super::session::{Answer, Native};
use crate::broker::DeadLetters;
use crate::protocol::calls::Halt;
use crate::wire::{self, Builder, Header};

impl Native {
    pub(super) fn configure_group(&mut self, request: Header, configure: wire::ConfigureGroup<'_>) -> Result<(), Halt> {
        let (group, is_fifo, max_retries) = (configure.group().to_owned(), configure.fifo(), configure.max_retries());
        self.start(request, async move |client| {
            let settings = client.adjust_group(&group, is_fifo, max_retries).await?;
            let args = wire::GroupSettingsArgs { fifo: settings.is_fifo, max_retries: settings.max_retries };
            Ok(Answer::new(move |builder| wire::GroupSettings::create(builder, &args)))
        })
    }

    pub(super) fn delete_group(&mut self, request: Header, delete: wire::DeleteGroup<'_>) -> Result<(), Halt> {
        let group = delete.group().to_owned();
        self.start(request, async move |client| {
            client.remove_group(&group).await?;
            Ok(Answer::new(|builder| wire::Done::create(builder, &wire::DoneArgs {})))
        })
    }

    pub(super) fn dead_letters(&mut self, request: Header, get: wire::GetDeadLetters<'_>) -> Result<(), Halt> {
        let (group, offsets, resends) = (get.group().to_owned(), Range::from(get.offsets()), get.resend());
        self.start(request, async move |client| {
            if !resends {
                let (end, page) = (offsets.end, client.dead_letters(&group, offsets).await?);
                return Ok(Answer::new(move |builder| listed(builder, &page, end)));
            }
            let page = client.resend_dead_letters(&group, offsets).await?;
            Ok(Answer::new(move |builder| {
                let (resent, rest) = (Some(builder.create_vector(&page.offsets)), page.rest.map(Into::into));
                wire::DeadLetters::create(
                    builder,
                    &wire::DeadLettersArgs { messages: None, resent, rest: rest.as_ref() },
                )
            }))
        })
    }
}

fn listed(builder: &mut Builder, page: &DeadLetters, end: u64) -> WIPOffset<wire::DeadLetters<'static>> {
    let (messages, left_out) = found_messages(builder, page.letters());
    let rest = left_out.first().map(|first| first.offset..end).or(page.rest.clone()).map(Into::into);
    wire::DeadLetters::create(
        builder,
        &wire::DeadLettersArgs { messages: Some(messages), resent: None, rest: rest.as_ref() },
    )
}
