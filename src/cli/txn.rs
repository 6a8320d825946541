use std::collections::{BTreeSet, HashMap};
use std::io;
use std::time::Duration;

use anyhow::ensure;
use clap::{Subcommand, ValueEnum};
use futures_util::future::try_join_all;
use serde_json::{Value, json};

use super::output::{self, Output, counter, message_object, printable, span};
use crate::client::{
    Answer, Bounds, Client, Decider, ErrorCode, Outcome, TxnFilter, TxnId, TxnInfo, TxnKind, TxnState, Verdict, Waiting,
};
use crate::model::names;
use crate::protocol::http::json::{self, word};

const SHOWN_BODY_BYTES: usize = 200;

#[derive(Clone, Copy, ValueEnum)]
pub(super) enum State {
    Pending,
    Parked,
    Withdrawn,
    Delayed,
}

#[derive(Subcommand)]
pub(super) enum Command {
    /// List the open transactions, oldest first: half messages, and those of Kafka's kind
    #[command(after_help = "Examples:\n  halfpipe txn list --state parked\n  halfpipe txn list --key order-7 --json")]
    List {
        /// [default: all but delayed]
        #[arg(long, ignore_case = true)]
        state: Option<State>,
        /// The producer group, or the transactional id
        #[arg(long)]
        group: Option<String>,
        #[arg(long)]
        topic: Option<String>,
        /// A message's key, or the id that its client gave it
        #[arg(long, visible_alias = "message-id")]
        key: Option<String>,
    },
    /// Tell the story of a transaction, and why it is still open
    #[command(after_help = "Example:\n  halfpipe txn show order-7")]
    Show {
        /// Its id or, while it is open, its transactional id, a message's key or the id that its client gave it
        id: String,
    },
    /// Deliver its messages
    Commit { id: TxnId },
    /// Drop its messages for good; one of Kafka's kind is aborted as by its timeout
    Rollback { id: TxnId },
    /// Give it all its checks anew, the first at once
    Resume { id: TxnId },
    /// List the answers that contradicted earlier ones
    Conflicts,
}

impl Command {
    pub async fn run(self, client: &Client, output: &mut Output) -> anyhow::Result<()> {
        let (id, state) = match self {
            Self::List { state, group, topic, key } => {
                return list(client, &TxnFilter { state: state.map(TxnState::from), group, topic, label: key }, output)
                    .await;
            }
            Self::Show { id } => return show(client, id, output).await,
            Self::Conflicts => return conflicts(client, output).await,
            Self::Commit { id } => (id, client.settle(id, Outcome::Committed).await.map(|()| TxnState::Committed)?),
            Self::Rollback { id } => (id, client.settle(id, Outcome::RolledBack).await.map(|()| TxnState::RolledBack)?),
            Self::Resume { id } => (id, client.resume(id).await.map(|()| TxnState::Pending)?),
        };
        Ok(output
            .result(&json!({"id": id.to_string(), "state": word(state)}), format!("Transaction {id} is {state}."))?)
    }
}

impl From<State> for TxnState {
    fn from(state: State) -> Self {
        match state {
            State::Pending => Self::Pending,
            State::Parked => Self::Parked,
            State::Withdrawn => Self::Withdrawn,
            State::Delayed => Self::Delayed,
        }
    }
}

async fn search(client: &Client, filter: &TxnFilter) -> anyhow::Result<Vec<TxnInfo>> {
    let found = counter("transactions found");
    Ok(client.transactions(filter, |count| found.set_position(count as u64)).await?)
}

async fn list(client: &Client, filter: &TxnFilter, output: &mut Output) -> anyhow::Result<()> {
    let columns = [
        ("ID", "id"),
        ("KIND", "kind"),
        ("STATE", "state"),
        ("TOPIC", "topic"),
        ("GROUP", "group"),
        ("KEY", "key"),
        ("AGE", "age_ms"),
        ("CHECKS", "checks"),
        ("WAITING FOR", "waiting_for"),
    ];
    let found = search(client, filter).await?;
    let blocks = Blocks::of(client, &found).await?;
    output.table(&columns, found.iter().map(|txn| summary(txn, &blocks)), "No such transactions are open.")?;
    Ok(found.iter().try_for_each(|txn| blocks.tell(txn.id, output))?)
}

/// Says which transaction the readers of a partition wait for, if they do.
pub(super) fn tell_block(topic: &str, partition: u32, bounds: &Bounds, output: &mut Output) -> io::Result<()> {
    let (Some(txn), offset) = (bounds.blocked_by, bounds.stable_end) else { return Ok(()) };
    output.say(format!("Transaction {txn} blocks the readers of {topic} partition {partition} at offset {offset}."))
}

/// The partitions whose readers wait for each transaction.
#[derive(Default)]
struct Blocks<'a>(HashMap<TxnId, Vec<(&'a str, u32, Bounds)>>);

impl<'a> Blocks<'a> {
    async fn of(client: &Client, txns: &'a [TxnInfo]) -> anyhow::Result<Self> {
        let partitions: BTreeSet<_> = txns.iter().flat_map(|txn| &txn.partitions).collect();
        let look = async |(topic, partition): &'a (String, u32)| match client.bounds(topic, *partition).await {
            // The topic has been deleted, and perhaps created again with fewer partitions.
            Err(error) if error.code().is_some() => Ok(None),
            bounds => bounds.map(|bounds| Some((&**topic, *partition, bounds))),
        };
        let mut blocks = Self::default();
        for place in try_join_all(partitions.into_iter().map(look)).await?.into_iter().flatten() {
            place.2.blocked_by.into_iter().for_each(|txn| blocks.0.entry(txn).or_default().push(place));
        }
        Ok(blocks)
    }

    fn by(&self, txn: TxnId) -> impl Iterator<Item = &(&'a str, u32, Bounds)> {
        self.0.get(&txn).into_iter().flatten()
    }

    fn tell(&self, txn: TxnId, output: &mut Output) -> io::Result<()> {
        self.by(txn).try_for_each(|(topic, partition, bounds)| tell_block(topic, *partition, bounds, output))
    }
}

async fn show(client: &Client, name: String, output: &mut Output) -> anyhow::Result<()> {
    // A Java client's message id has the shape of a transaction id.
    if let Ok(id) = name.parse() {
        match client.transaction(id).await {
            Err(error) if error.code() == Some(ErrorCode::UnknownTransaction) => {}
            found => return tell(client, &found?, output).await,
        }
    }
    let mut found = Vec::new();
    // A key may be what no transactional id can be.
    if names::check_free("transactional id", &name).is_ok() {
        found = search(client, &TxnFilter { group: Some(name.clone()), ..TxnFilter::default() }).await?;
        found.retain(|txn| txn.kind == Some(TxnKind::Kafka));
    }
    for state in [None, Some(TxnState::Delayed)] {
        found.extend(search(client, &TxnFilter { state, label: Some(name.clone()), ..TxnFilter::default() }).await?);
    }
    ensure!(
        !found.is_empty(),
        "no transaction has the id {name:?}, and no open one has that key, message id or transactional id. `halfpipe txn list` shows them all"
    );
    for (index, listed) in found.iter().enumerate() {
        if index > 0 {
            output.say("")?;
        }
        tell(client, &client.transaction(listed.id).await?, output).await?;
    }
    Ok(())
}

async fn tell(client: &Client, txn: &TxnInfo, output: &mut Output) -> anyhow::Result<()> {
    let blocks = Blocks::of(client, std::slice::from_ref(txn)).await?;
    if output.is_json {
        let mut object = summary(txn, &blocks);
        object["messages"] = txn.messages.iter().map(message_object).collect();
        object["answers"] = txn.answers.iter().map(json::answer).collect();
        return Ok(output.object(&object)?);
    }
    output.say(format!("Transaction {} is {}.", txn.id, txn.state))?;
    if let TxnInfo { sent_at: Some(at), age: Some(age), group: Some(group), .. } = txn {
        let origin = match &txn.sender {
            Some(sender) => format!("sent from {sender} by group {group}"),
            None => format!("begun by transactional id {group}"),
        };
        output.say(format!("  {}  {origin}, {} ago", output::time(*at), span(*age)))?;
    }
    let remembered =
        txn.answers.iter().filter(|answer| (answer.by, answer.verdict) == (Decider::Checker, Verdict::Unknown));
    if let forgotten @ 1.. = usize::from(txn.checks).saturating_sub(remembered.count()) {
        output.say(format!("  {:24}  {forgotten} checks were answered \"unknown\"", "earlier"))?;
    }
    for answer in &txn.answers {
        output.say(format!("  {}  {}", json::time(answer.time), deed(answer)))?;
    }
    if let Some(waiting) = txn.waiting {
        output.say(reason(txn, waiting))?;
    }
    for (topic, partition) in &txn.partitions {
        output.say(format!("It writes to {topic} partition {partition}."))?;
    }
    blocks.tell(txn.id, output)?;
    for message in &txn.messages {
        let labels = [
            ("key", &message.key),
            ("tag", &message.tag),
            ("id", &message.message_id),
            ("order key", &message.order_key),
        ];
        let labels: String =
            labels.iter().filter_map(|(name, value)| Some(format!(", {name} {}", value.as_ref()?))).collect();
        let (body, partition) = (&message.body, message.partition.unwrap_or(0));
        output.say(format!("Message for {} partition {partition}{labels}, {} bytes:", message.topic, body.len()))?;
        let more = if body.len() > SHOWN_BODY_BYTES { "... (--json gives it whole)" } else { "" };
        output.say(format!("  {}{more}", printable(&body[..body.len().min(SHOWN_BODY_BYTES)])))?;
    }
    Ok(())
}

fn reason(txn: &TxnInfo, waiting: Waiting) -> String {
    let (due_in, group) = (span(txn.due_in.unwrap_or_default()), txn.group.as_deref().unwrap_or(""));
    match (waiting, txn.state) {
        (Waiting::Deadline, TxnState::Delayed) => format!("It will be delivered in {due_in}."),
        (Waiting::Deadline, TxnState::Withdrawn) => {
            format!("A checker said rollback. A commit overrules that for another {due_in}.")
        }
        (Waiting::Deadline, _) => format!("Its next check is due in {due_in}."),
        (Waiting::Checker, _) => {
            format!("Its check is due, but no checker of group {group} is connected. Start a producer of that group.")
        }
        (Waiting::Turn, _) => "Its check is due, and the checker has others to answer first.".to_owned(),
        (Waiting::Answer, _) => "A checker has been asked, and has not answered yet.".to_owned(),
        (Waiting::Operator, _) => {
            "It has had all its checks. Settle it with `halfpipe txn commit`, `rollback` or `resume`.".to_owned()
        }
        (Waiting::Producer, _) => {
            format!("Unless its producer ends it, it is aborted in {due_in}. `halfpipe txn rollback` does that now.")
        }
        (Waiting::TopicDeleted, _) => {
            "Its topic was deleted. Save its messages with --json, then run `halfpipe txn rollback`.".to_owned()
        }
    }
}

async fn conflicts(client: &Client, output: &mut Output) -> anyhow::Result<()> {
    let (total, latest) = client.conflicts().await?;
    let rows = latest.iter().map(|conflict| {
        let mut row = json::answer(&conflict.answer);
        (row["id"], row["state"]) = (conflict.txn.to_string().into(), word(TxnState::from(conflict.outcome)).into());
        row
    });
    let columns = [("TIME", "time"), ("ID", "id"), ("LATER ANSWER", "verdict"), ("BY", "by"), ("WHAT STANDS", "state")];
    output.table(&columns, rows, "No conflicts.")?;
    if total > latest.len() as u64 {
        output.say(format!("These are the latest of {total}."))?;
    }
    Ok(())
}

fn summary(txn: &TxnInfo, blocks: &Blocks<'_>) -> Value {
    let (first, millis) = (txn.messages.first(), |span: Duration| span.as_millis() as u64);
    let partitions = txn.partitions.iter().map(|(topic, partition)| json!({"topic": topic, "partition": partition}));
    let blocked = blocks
        .by(txn.id)
        .map(|(topic, partition, bounds)| json!({"topic": topic, "partition": partition, "offset": bounds.stable_end}));
    json!({
        "id": txn.id.to_string(),
        "kind": txn.kind.map(word),
        "state": word(txn.state),
        "topic": first.map(|message| &*message.topic).or(txn.partitions.first().map(|(topic, _)| &**topic)),
        "group": txn.group,
        "age_ms": txn.age.map(millis),
        "checks": txn.checks,
        "key": first.map(|message| &message.key),
        "message_id": first.map(|message| &message.message_id),
        "message_count": txn.message_count,
        "sent_at": txn.sent_at.map(output::time),
        "sender": txn.sender,
        "waiting_for": txn.waiting.map(word),
        "due_in_ms": txn.due_in.map(millis),
        "partitions": Value::from_iter(partitions),
        "blocks": Value::from_iter(blocked),
    })
}

fn deed(answer: &Answer) -> String {
    match (answer.by, answer.verdict) {
        (Decider::Operator, Verdict::Unknown) => "an operator resumed its checks".to_owned(),
        (Decider::Operator, verdict) => format!("an operator decided: {}", word(verdict)),
        (by, verdict) => format!("a {} answered: {}", word(by), word(verdict)),
    }
}
