use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::ensure;

use crate::config::{self, DataDir, Settings};
use crate::store::{self, Location};

#[derive(clap::Args)]
#[command(
    after_help = "To restore, put the copy in an empty data folder, named greenroom.db, with the old folder's secret.key; \
                  or `greenroom import` it into PostgreSQL."
)]
pub struct Options {
    /// The copy. It must not exist yet
    file: PathBuf,
    /// The server's TOML file of settings
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// The server's data folder
    #[arg(long, value_name = "DIR")]
    data_dir: Option<PathBuf>,
}

pub async fn run(options: Options) -> anyhow::Result<ExitCode> {
    let settings = Settings::load(options.config.as_deref(), &config::environment(), &[])?;
    let data_dir = DataDir::new(options.data_dir.or(settings.data_dir.clone()));
    let store = settings.store(&data_dir)?;
    let is_missing = matches!(&store, Location::File(path) if !path.exists());
    ensure!(!is_missing, "there is no store at {store}. Give the server's --data-dir or --config");
    store::back_up(&store, &options.file).await?;
    say!("Copied {store} to {}", options.file.display());
    Ok(ExitCode::SUCCESS)
}
