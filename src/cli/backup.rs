use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::ensure;

use crate::config::{self, DataDir, Settings};

#[derive(clap::Args)]
#[command(
    after_help = "To restore, put the copy in an empty data folder, named greenroom.db, with the old folder's secret.key."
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
    let store = settings.store_path()?.map_or_else(|| data_dir.store_path(), PathBuf::from);
    ensure!(
        store.exists(),
        "there is no store at {}. Give the server's --data-dir or --config",
        store.display()
    );
    crate::store::back_up(&store, &options.file).await?;
    say!("Copied {} to {}", store.display(), options.file.display());
    Ok(ExitCode::SUCCESS)
}
