//! The command line. It exits 0 on success, 1 on a failure and 2 on a wrong call.

mod config_file;

use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::{CommandFactory, FromArgMatches, Parser};
use tracing_appender::non_blocking::NonBlockingBuilder;

use crate::server;

/// Log lines that may wait for a slow reader. Later ones are dropped, so that logging never stalls a shard.
const WAITING_LOG_LINES: usize = 16_384;

/// A message broker whose messages commit together with the sender's database transaction
#[derive(Parser)]
#[command(name = "halfpipe", version)]
enum Command {
    /// Run the broker
    #[command(after_help = "A flag overrides its variable, and a variable overrides the configuration file.")]
    Serve {
        /// A TOML file whose keys are the names of these flags
        #[arg(long, env = "HALFPIPE_CONFIG", value_name = "FILE")]
        config: Option<PathBuf>,
        #[command(flatten)]
        settings: server::Settings,
    },
}

pub fn main() -> ExitCode {
    let Command::Serve { settings, .. } = parse().unwrap_or_else(|error| error.exit());
    // A panic would otherwise end one core's thread, and leave the others serving.
    let report_panic = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        report_panic(panic);
        std::process::abort();
    }));
    let (log, flush_on_drop) =
        NonBlockingBuilder::default().buffered_lines_limit(WAITING_LOG_LINES).finish(std::io::stderr());
    tracing_subscriber::fmt().with_writer(log).with_target(false).init();
    let result = server::serve(settings);
    drop(flush_on_drop);
    match result {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            writeln!(std::io::stderr(), "error: {error}").ok();
            ExitCode::FAILURE
        }
    }
}

/// The file's values become the defaults of a second pass, which flags and variables then override.
fn parse() -> Result<Command, clap::Error> {
    let first_pass = Command::try_parse()?;
    let Command::Serve { config: Some(path), .. } = &first_pass else { return Ok(first_pass) };
    let command = Command::command();
    let serve = command.find_subcommand("serve").expect("it is declared above");
    let serve = config_file::apply(path, serve.clone()).map_err(|cause| {
        clap::Error::raw(clap::error::ErrorKind::InvalidValue, format!("{}: {cause}\n", path.display()))
    })?;
    Command::from_arg_matches(&command.mut_subcommand("serve", |_| serve).try_get_matches()?)
}
