//! The configuration file: TOML whose keys are the names of flags.

use std::error::Error;
use std::path::Path;

use clap::{Arg, ArgAction, Command};
use toml::{Table, Value};

use crate::model::names::excerpt;

/// Makes the file's values the command's defaults.
pub(super) fn apply(path: &Path, command: Command) -> Result<Command, String> {
    let text = std::fs::read_to_string(path).map_err(|error| format!("cannot read it as UTF-8 text: {error}"))?;
    apply_text(&text, command)
}

pub fn apply_text(text: &str, mut command: Command) -> Result<Command, String> {
    let table: Table = text.parse().map_err(|error: toml::de::Error| {
        let line = text[..error.span().map_or(0, |span| span.start)].matches('\n').count() + 1;
        format!("line {line} is not TOML: {}", error.message())
    })?;
    let mut seen = Vec::new();
    for (key, value) in table {
        let id = key.replace('-', "_");
        let flag = command.get_arguments().find(|flag| *flag.get_id() == id && id != "config");
        let flag =
            flag.ok_or_else(|| format!("unknown key {}; `halfpipe serve --help` lists the names", excerpt(&key)))?;
        if seen.contains(&id) {
            return Err(format!("key {key} is given twice"));
        }
        let values = match value {
            Value::Array(values) if matches!(flag.get_action(), ArgAction::Append) => values,
            value => vec![value],
        };
        let values = values.into_iter().map(|value| checked(&key, flag, value)).collect::<Result<Vec<_>, _>>()?;
        command = command.mut_arg(&id, |flag| flag.default_values(values));
        seen.push(id);
    }
    Ok(command)
}

fn checked(key: &str, flag: &Arg, value: Value) -> Result<String, String> {
    let value = match value {
        Value::String(text) => text,
        Value::Integer(number) => number.to_string(),
        Value::Boolean(flag) => flag.to_string(),
        other => return Err(format!("key {key} cannot be of type {}", other.type_str())),
    };
    // Tried alone, so that the error can name the key.
    let trial = Command::new("").no_binary_name(true).arg(flag.clone().long("key").env(None));
    trial.try_get_matches_from([format!("--key={value}")]).map(|_| value.clone()).map_err(|error| {
        let cause = error.source().map_or_else(|| error.kind().to_string(), ToString::to_string);
        format!("key {key} cannot be {}: {cause}", excerpt(&value))
    })
}
