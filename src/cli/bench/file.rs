//! Reads a scenario file. Its plain keys are parsed as the flags of the same names, so that each setting is
//! defined and checked in one place.
//!
//! A *scenario file* gives the settings of a load test in TOML. Its *plain keys* are all but the tables of
//! [`ScenarioTables`].

use std::path::Path;

use anyhow::{Context, anyhow, bail};
use clap::{CommandFactory, Parser};
use toml::{Table, Value};

use super::options::Options;
use super::target::RequestSettings;
use crate::bench::Script;

/// The flags that name a file to read. In a scenario file, their paths are relative to that file.
const INPUT_PATH_FLAGS: [&str; 3] = ["dataset", "config", "baseline"];

/// The parts of a scenario file that have no flag.
#[derive(Default)]
pub struct ScenarioTables {
    /// `[[approvals]]` and `[[questions]]`: how simulated users settle an agent's cards.
    pub script: Script,
    /// `[extra_body]` and `[headers]`: what is added to each HTTP request.
    pub request: RequestSettings,
}

/// Reads the file at `path`, and then overrides its options with those on this process's command line.
pub fn merge(path: &Path) -> anyhow::Result<(Options, ScenarioTables)> {
    let text = std::fs::read_to_string(path)
        .with_context(|| format!("cannot read {}. Save it as UTF-8", path.display()))?;
    let (mut options, tables) =
        parse(&text, path.parent().unwrap_or(path)).with_context(|| path.display().to_string())?;
    // `--keep-sessions` leaves agents' sessions in place after the load test.
    let keeps_sessions = options.scenario.keep_sessions;
    // Updating resets a flag that takes no value, if the command line does not have that flag. So the file's
    // `keep_sessions` is put back afterwards. The first argument is skipped so that `bench` takes the place of the
    // program's name.
    options.try_update_from(std::env::args_os().skip(1))?;
    options.scenario.keep_sessions |= keeps_sessions;
    Ok((options, tables))
}

/// Parses the text of a scenario file that is in `folder`.
fn parse(text: &str, folder: &Path) -> anyhow::Result<(Options, ScenarioTables)> {
    let mut table: Table = text.parse().map_err(|error| describe_syntax_error(text, &error))?;
    let script = take_keys(&mut table, ["approvals", "questions"]).try_into()?;
    let request = take_keys(&mut table, ["extra_body", "headers"])
        .try_into()
        .map_err(|_| anyhow!("`extra_body` and `headers` must be tables, and a header text"))?;

    let options = Options::try_parse_from(to_arguments(table, folder)?).map_err(|error| {
        // The later paragraphs of clap's message are about using the command line.
        let message = error.to_string();
        let first_paragraph = message.trim_start_matches("error: ").split("\n\n").next().unwrap_or_default();
        anyhow!("{first_paragraph}")
    })?;
    Ok((options, ScenarioTables { script, request }))
}

/// Gives only the line's number. The `toml` crate's own message quotes the line, which may contain an API key.
fn describe_syntax_error(text: &str, error: &toml::de::Error) -> anyhow::Error {
    let offset = error.span().map_or(0, |span| span.start);
    let line = text[..offset].matches('\n').count() + 1;
    anyhow!("line {line}: {}", error.message())
}

/// Moves `keys` out of `table`, into a table of their own.
fn take_keys(table: &mut Table, keys: [&str; 2]) -> Table {
    keys.into_iter().filter_map(|key| table.remove_entry(key)).collect()
}

/// Turns the file's keys into a command line. An array gives its flag once for each item.
fn to_arguments(table: Table, folder: &Path) -> anyhow::Result<Vec<String>> {
    let program_name = String::new();
    let mut arguments = vec![program_name];
    for (key, value) in table {
        let flag = key.replace('_', "-");
        if Options::command().get_arguments().all(|known| known.get_long() != Some(&flag)) {
            bail!("`{key}` is not a key. The keys are the flags in `greenroom bench --help`");
        }
        let values = match value {
            Value::Array(items) => items,
            single => vec![single],
        };
        for value in values {
            match value {
                Value::Boolean(true) => arguments.push(format!("--{flag}")),
                Value::Boolean(false) => {}
                Value::String(path) if INPUT_PATH_FLAGS.contains(&flag.as_str()) => {
                    arguments.push(format!("--{flag}={}", folder.join(path).display()));
                }
                Value::String(text) => arguments.push(format!("--{flag}={text}")),
                other => arguments.push(format!("--{flag}={other}")),
            }
        }
    }
    Ok(arguments)
}
