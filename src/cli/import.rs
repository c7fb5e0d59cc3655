use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{bail, ensure};

use crate::config::{self, DataDir, Settings};
use crate::store::{self, Location};

#[derive(clap::Args)]
#[command(
    after_help = "Stop the server first, or import a backup. The database is `store.url`, and must be empty."
)]
pub struct Options {
    /// The SQLite store [default: greenroom.db in the data folder]
    file: Option<PathBuf>,
    /// The TOML file of settings
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// The server's data folder
    #[arg(long, value_name = "DIR")]
    data_dir: Option<PathBuf>,
}

pub async fn run(options: Options) -> anyhow::Result<ExitCode> {
    let settings = Settings::load(options.config.as_deref(), &config::environment(), &[])?;
    let data_dir = DataDir::new(options.data_dir.or(settings.data_dir.clone()));
    let (file, target) = (options.file.unwrap_or_else(|| data_dir.store_path()), settings.store(&data_dir)?);
    let Location::Postgres(url) = &target else {
        bail!("name the database, as `store.url` in --config or as GREENROOM_STORE__URL=postgres://...")
    };
    ensure!(
        file.is_file(),
        "there is no store at {}. Name the file, or give the server's --data-dir",
        file.display()
    );
    let rows = store::import(&file, url).await?;
    say!("Copied {rows} rows from {} to {target}", file.display());
    say!(
        "Providers that were added through the API need the old folder's secret.key, or its text as GREENROOM_SECRET_KEY."
    );
    Ok(ExitCode::SUCCESS)
}
