//! A scenario file. Its plain keys are read as the flags of the same names, so each rule is written once.

use std::path::Path;

use anyhow::{Context, anyhow, bail};
use clap::{CommandFactory, Parser};
use toml::{Table, Value};

use super::Options;
use super::target::RequestSettings;
use crate::bench::Script;

/// What no flag can say.
#[derive(Default)]
pub struct Tables {
    pub script: Script,
    pub request: RequestSettings,
}

/// The file's options, with those of the command line over them.
pub fn merge(path: &Path) -> anyhow::Result<(Options, Tables)> {
    let text = std::fs::read_to_string(path)
        .with_context(|| format!("cannot read {}. Save it as UTF-8", path.display()))?;
    let (mut options, tables) =
        parse(&text, path.parent().unwrap_or(path)).with_context(|| path.display().to_string())?;
    let keeps_sessions = options.scenario.keep_sessions;
    options.try_update_from(std::env::args_os().skip(1))?;
    options.scenario.keep_sessions |= keeps_sessions;
    Ok((options, tables))
}

fn parse(text: &str, folder: &Path) -> anyhow::Result<(Options, Tables)> {
    // The library would quote the line, which may hold a key.
    let line =
        |error: &toml::de::Error| text[..error.span().map_or(0, |span| span.start)].matches('\n').count() + 1;
    let mut table: Table =
        text.parse().map_err(|error| anyhow!("line {}: {}", line(&error), error.message()))?;
    let mut take =
        |keys: [&str; 2]| Table::from_iter(keys.into_iter().filter_map(|key| table.remove_entry(key)));
    let tables = Tables {
        script: take(["approvals", "questions"]).try_into()?,
        request: take(["extra_body", "headers"])
            .try_into()
            .map_err(|_| anyhow!("`extra_body` and `headers` must be tables, and a header text"))?,
    };

    let mut flags = vec![String::new()];
    for (key, value) in table {
        let flag = key.replace('_', "-");
        if Options::command().get_arguments().all(|known| known.get_long() != Some(&flag)) {
            bail!("`{key}` is not a key. The keys are the flags in `greenroom bench --help`");
        }
        for value in if let Value::Array(list) = value { list } else { vec![value] } {
            flags.extend(match value {
                Value::Boolean(is_set) => is_set.then(|| format!("--{flag}")),
                Value::String(name) if ["dataset", "config", "baseline"].contains(&&*flag) => {
                    Some(format!("--{flag}={}", folder.join(name).display()))
                }
                Value::String(text) => Some(format!("--{flag}={text}")),
                other => Some(format!("--{flag}={other}")),
            });
        }
    }
    let first_paragraph = |error: clap::Error| {
        error.to_string().trim_start_matches("error: ").split("\n\n").next().unwrap_or_default().to_owned()
    };
    Ok((Options::try_parse_from(flags).map_err(|error| anyhow!(first_paragraph(error)))?, tables))
}
