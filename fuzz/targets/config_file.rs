//! The configuration file, and through it the parser of each setting.

#![no_main]

use std::sync::LazyLock;

use clap::{Args, Command, FromArgMatches};
use halfpipe::cli::config_file;
use halfpipe::server::Settings;

static SERVE: LazyLock<Command> =
    LazyLock::new(|| Settings::augment_args(Command::new("serve")).mut_args(|flag| flag.env(None)));

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let Some((&choice, rest)) = bytes.split_first() else { return };
    let rest = String::from_utf8_lossy(rest);
    let text = match SERVE.get_arguments().nth(usize::from(choice / 2)) {
        Some(flag) if choice % 2 == 0 => format!("{} = '{rest}'", flag.get_id()),
        Some(flag) => format!("{} = {rest}", flag.get_id()),
        None => rest.into_owned(),
    };
    // A file that is accepted must not fail later, where the error could not name its key.
    if let Ok(command) = config_file::apply_text(&text, SERVE.clone()) {
        Settings::from_arg_matches(&command.try_get_matches_from(["serve"]).unwrap()).unwrap();
    }
});
