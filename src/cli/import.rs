//! `greenroom import`: copies a SQLite store into an empty PostgreSQL database.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{bail, ensure};

use super::settings::StoreFlags;
use crate::config::Location;
use crate::store;

#[derive(clap::Args)]
#[command(
    after_help = "Stop the server first, or import a backup. The database is `store.url`, and must be empty."
)]
pub struct Options {
    /// The SQLite store [default: greenroom.db in the data folder]
    file: Option<PathBuf>,
    #[command(flatten)]
    store: StoreFlags,
}

pub async fn run(options: Options) -> anyhow::Result<ExitCode> {
    // `target` is the store that the server's settings name: a SQLite file or a PostgreSQL URL.
    let (target, data_dir) = options.store.locate()?;
    let file = options.file.unwrap_or_else(|| data_dir.store_path());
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
