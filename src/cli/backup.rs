//! `greenroom backup`: copies the store to a SQLite file, even while the server runs.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::ensure;

use super::settings::StoreFlags;
use crate::config::Location;
use crate::store;

#[derive(clap::Args)]
#[command(
    after_help = "To restore, put the copy in an empty data folder, named greenroom.db, with the old folder's secret.key and token; \
                  or `greenroom import` it into PostgreSQL."
)]
pub struct Options {
    /// The copy. It must not exist yet
    file: PathBuf,
    #[command(flatten)]
    store: StoreFlags,
}

pub async fn run(options: Options) -> anyhow::Result<ExitCode> {
    // `store` is where the store is, by the server's settings: a SQLite file or a PostgreSQL URL.
    let (store, _data_dir) = options.store.locate()?;
    let is_missing = matches!(&store, Location::File(path) if !path.exists());
    ensure!(!is_missing, "there is no store at {store}. Give the server's --data-dir or --config");
    store::back_up(&store, &options.file).await?;
    say!("Copied {store} to {}", options.file.display());
    Ok(ExitCode::SUCCESS)
}
