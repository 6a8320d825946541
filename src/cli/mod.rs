//! The command line. It exits 0 on success, 1 on a failure and 2 on a wrong call.

mod bench;
mod cluster;
pub mod config_file;
mod consume;
mod dead_letter;
mod demo;
mod findings;
mod group;
mod login;
mod output;
mod produce;
mod serve;
mod storage;
mod topic;
mod txn;
mod user;

use std::io::{self, Write};
use std::process::ExitCode;

use anyhow::anyhow;
use clap::{Args, CommandFactory, Parser};

use crate::client::{self, Client, ErrorCode};
use crate::server::ServerError;
use output::{Output, printable};

const AFTER_DAMAGE: &str =
    "`halfpipe verify DATA_DIR` says what is affected. Restore a backup, or keep what is left with `halfpipe salvage`.";

/// A message broker whose messages commit together with the sender's database transaction
#[derive(Parser)]
#[command(name = "halfpipe", version, after_help = "New here? Try `halfpipe demo`.")]
enum Command {
    /// Show commit, rollback and check-back on a broker of its own
    Demo,
    Serve(serve::Serve),
    /// Create, change, list, search and delete topics
    Topic(Remote<Nested<topic::Command>>),
    /// Send each line of standard input as a message
    Produce(Remote<produce::Produce>),
    /// Print the body of each message on a line
    Consume(Remote<consume::Consume>),
    /// Find out why transactions are open, and settle them
    Txn(Remote<Nested<txn::Command>>),
    /// List, describe, configure, reset and delete consumer groups
    Group(Remote<Nested<group::Command>>),
    /// List the messages that a group has given up on, and send them again
    DeadLetter(Remote<Nested<dead_letter::Command>>),
    /// Show a cluster's nodes and shards, and add and remove nodes
    Cluster(Remote<Nested<cluster::Command>>),
    /// Add users, and say what they may do
    User(Remote<Nested<user::Command>>),
    /// Show what operators have done
    Audit(Remote<user::Audit>),
    /// Measure the rate and latency of transactions
    Bench(Remote<bench::Bench>),
    /// Check every checksum in a stopped broker's directory, and say what any damage has taken
    Verify(storage::Verify),
    /// Copy a broker's directory, while it runs or not, as it is at one moment
    #[command(after_help = "Example:\n  halfpipe backup /var/lib/halfpipe /backups/halfpipe-monday")]
    Backup(storage::Copy),
    /// Write all that is left of a damaged directory into a new one, and say what is given up
    #[command(
        after_help = "`halfpipe verify` says beforehand what is lost.\n\nExample:\n  halfpipe salvage /var/lib/halfpipe /var/lib/halfpipe-salvaged"
    )]
    Salvage(storage::Copy),
    /// Print a script that completes commands in a shell
    #[command(after_help = "Example:\n  source <(halfpipe completions bash)")]
    Completions {
        shell: clap_complete::Shell,
    },
}

#[derive(Args)]
struct Nested<C: clap::Subcommand> {
    #[command(subcommand)]
    command: C,
}

#[derive(Args)]
struct Remote<C: Args> {
    #[command(flatten)]
    command: C,
    #[command(flatten)]
    login: login::Login,
    /// Print one JSON object per line
    #[arg(long, global = true, display_order = 110)]
    json: bool,
}

impl<C: Args> Remote<C> {
    fn run(self, run: impl AsyncFnOnce(C, Client, &mut Output) -> anyhow::Result<()>) -> anyhow::Result<()> {
        self.run_unconnected(async |command, login, output| run(command, login.connect().await?, output).await)
    }

    fn run_unconnected(
        self,
        run: impl AsyncFnOnce(C, &login::Login, &mut Output) -> anyhow::Result<()>,
    ) -> anyhow::Result<()> {
        block_on(async {
            let mut output = Output::new(self.json);
            let result = run(self.command, &self.login, &mut output).await;
            result.and(output.flush().map_err(Into::into))
        })
    }
}

pub fn main() -> ExitCode {
    let result = match Command::parse() {
        Command::Demo => demo::run(),
        Command::Serve(serve) => serve.run(),
        Command::Topic(remote) => remote.run(async |nested, client, output| nested.command.run(&client, output).await),
        Command::Txn(remote) => remote.run(async |nested, client, output| nested.command.run(&client, output).await),
        Command::Group(remote) => remote.run(async |nested, client, output| nested.command.run(&client, output).await),
        Command::Cluster(remote) => {
            remote.run(async |nested, client, output| nested.command.run(&client, output).await)
        }
        Command::DeadLetter(remote) => {
            remote.run(async |nested, client, output| nested.command.run(&client, output).await)
        }
        Command::Produce(remote) => remote.run(produce::Produce::run),
        Command::Consume(remote) => remote.run(consume::Consume::run),
        Command::Bench(remote) => remote.run(bench::Bench::run),
        Command::User(remote) => {
            remote.run_unconnected(async |nested, login, output| nested.command.run(login, output).await)
        }
        Command::Audit(remote) => remote.run(user::Audit::run),
        Command::Verify(verify) => verify.run(),
        Command::Backup(copy) => copy.backup(),
        Command::Salvage(copy) => copy.salvage(),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Command::command(), "halfpipe", &mut script);
            io::stdout().write_all(&script).map_err(Into::into)
        }
    };
    match result {
        Ok(()) => ExitCode::SUCCESS,
        // Whoever read the output has seen enough.
        Err(error)
            if error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe) =>
        {
            ExitCode::SUCCESS
        }
        Err(error) => {
            writeln!(io::stderr(), "error: {}", with_advice(&error)).ok();
            ExitCode::FAILURE
        }
    }
}

fn with_advice(error: &anyhow::Error) -> String {
    let is_damage = error.downcast_ref().is_some_and(ServerError::is_damage);
    let advice = error.downcast_ref().and_then(advice).or(is_damage.then_some(AFTER_DAMAGE));
    printable(error.to_string().as_bytes()) + &advice.map_or(String::new(), |advice| format!("\n{advice}"))
}

/// For a mistake in the flags that the parser cannot see.
fn wrong_call(cause: impl std::fmt::Display) -> ! {
    clap::Error::raw(clap::error::ErrorKind::InvalidValue, format!("{cause}\n")).exit()
}

fn advice(error: &client::Error) -> Option<&'static str> {
    match (error, error.code()) {
        (client::Error::Connect { source, .. }, _)
            if matches!(
                source.get_ref().and_then(|it| it.downcast_ref()),
                Some(rustls::Error::InvalidCertificate(_))
            ) =>
        {
            Some("Give its authority with --tls-ca FILE. Its certificate must be for this host, and say CA:FALSE.")
        }
        (client::Error::Connect { .. }, _) => {
            Some("Start one with `halfpipe serve`, or name its native port with --server HOST:PORT.")
        }
        (client::Error::Unknown { .. }, _) => {
            Some("Look at the broker's log, and see whether the command took effect before you repeat it.")
        }
        (_, Some(ErrorCode::UnknownTopic)) => Some("`halfpipe topic list` shows the topics that exist."),
        (_, Some(ErrorCode::UnknownTransaction)) => {
            Some("`halfpipe txn list` shows the open transactions and their ids.")
        }
        (_, Some(ErrorCode::Unauthenticated)) => Some("Log in with --user NAME and --secret-file FILE."),
        (_, Some(ErrorCode::Denied)) => Some("An admin can give it with `halfpipe user allow`."),
        (_, Some(ErrorCode::WrongVersion)) => Some("Use the `halfpipe` command of the broker's release."),
        _ => None,
    }
}

fn block_on(work: impl Future<Output = anyhow::Result<()>>) -> anyhow::Result<()> {
    // A second thread pays only where the broker leaves cores free.
    let mut builder = match std::thread::available_parallelism().map_or(1, usize::from) {
        ..=3 => tokio::runtime::Builder::new_current_thread(),
        _ => tokio::runtime::Builder::new_multi_thread(),
    };
    builder.enable_all().build().map_err(|error| anyhow!("cannot start the client's runtime: {error}"))?.block_on(work)
}
