use std::io::{self, Write};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use clap::error::ErrorKind;
use clap::{Args, CommandFactory, FromArgMatches, ValueEnum};
use signal_hook::consts::{SIGINT, SIGTERM};
use tracing_appender::non_blocking::NonBlockingBuilder;
use tracing_subscriber::filter::{LevelFilter, Targets};
use tracing_subscriber::prelude::*;

use super::{Command, config_file};
use crate::server::{Server, Settings};

/// Log lines that may wait for a slow reader. Later ones are dropped, so that logging never stalls a shard.
const WAITING_LOG_LINES: usize = 16_384;

/// Run the broker
#[derive(Args)]
#[command(after_help = "A flag overrides its variable, and a variable overrides the configuration file.

Examples:
  halfpipe serve
  halfpipe serve --data-dir /var/lib/halfpipe --check-after 10s")]
pub(super) struct Serve {
    /// A TOML file whose keys are the names of these flags
    #[arg(long, env = "HALFPIPE_CONFIG", value_name = "FILE")]
    config: Option<PathBuf>,
    /// How the log on standard error is written
    #[arg(long, env = "HALFPIPE_LOG_FORMAT", value_name = "FORMAT", default_value = "text", ignore_case = true)]
    log_format: LogFormat,
    #[command(flatten)]
    settings: Settings,
}

#[derive(Clone, Copy, ValueEnum)]
enum LogFormat {
    Text,
    Json,
}

impl Serve {
    pub fn run(self) -> anyhow::Result<()> {
        let Self { log_format, settings, .. } = self.with_config_file().unwrap_or_else(|error| error.exit());
        let (writer, flush_on_drop) =
            NonBlockingBuilder::default().buffered_lines_limit(WAITING_LOG_LINES).finish(io::stderr());
        let log = tracing_subscriber::fmt().with_writer(writer).with_target(false);
        // What openraft has to say is said in the broker's own words, and far less often.
        let own = Targets::new().with_default(LevelFilter::INFO).with_target("openraft", LevelFilter::OFF);
        match log_format {
            LogFormat::Text => {
                log.finish().with(own).init();
                Self::serve(settings)
            }
            LogFormat::Json => {
                log.json().flatten_event(true).finish().with(own).init();
                // The last words are JSON too.
                Self::serve(settings).or_else(|error| {
                    tracing::error!("{}", super::with_advice(&error));
                    drop(flush_on_drop);
                    std::process::exit(1)
                })
            }
        }
    }

    fn serve(settings: Settings) -> anyhow::Result<()> {
        // Nothing has been served yet, and recovery may be cut short at any point.
        let is_starting = Arc::new(AtomicBool::new(true));
        for signal in [SIGTERM, SIGINT] {
            signal_hook::flag::register_conditional_shutdown(signal, 0, is_starting.clone())?;
        }
        let server = Server::start(settings)?;
        server.stop_on_signals()?;
        is_starting.store(false, Ordering::SeqCst);

        let listening: String =
            server.addresses().iter().map(|(protocol, address)| format!("listening {protocol} {address}\n")).collect();
        // Whoever started the broker may have closed its output, which is no reason to stop.
        writeln!(io::stdout(), "{listening}ready").ok();
        Ok(server.wait()?)
    }

    /// The file's values become the defaults of a second pass, which flags and variables then override.
    fn with_config_file(self) -> Result<Self, clap::Error> {
        let Some(path) = &self.config else { return Ok(self) };
        let command = Command::command();
        let serve = command.find_subcommand("serve").expect("this is it").clone();
        let serve = config_file::apply(path, serve)
            .map_err(|cause| clap::Error::raw(ErrorKind::InvalidValue, format!("{}: {cause}\n", path.display())))?;
        let matches = command.mut_subcommand("serve", |_| serve).try_get_matches()?;
        Self::from_arg_matches(matches.subcommand_matches("serve").expect("this is it"))
    }
}
