//! `greenroom serve`: checks the settings, starts the server, and runs it until a signal stops it.
//!
//! - `folder` locks the data folder, and finds the owner's token and the key that encrypts providers' settings.
//! - `services` starts the parts of the server, and connects them.
//! - `greeting` is what the server prints once it listens.
//! - `shutdown` catches the signals.

mod folder;
mod greeting;
mod services;
mod shutdown;

use std::num::NonZeroU16;
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{bail, ensure};

use super::{Sources, listen};
use crate::cluster::Bus;
use crate::config::{self, DataDir, Environment, Settings};
use crate::providers::{self, Catalog};
use crate::store::Store;
use crate::{gateway, server};
use folder::LockedFolder;
use greeting::Greeting;
use services::Resources;
use shutdown::Signals;

const MAX_WORKERS: usize = 256;

#[derive(clap::Args)]
pub struct Options {
    #[command(flatten)]
    sources: Sources,
    /// The address to serve on [default: 127.0.0.1:7420]
    #[arg(long, value_name = "ADDR")]
    listen: Option<String>,
    /// The folder for the store and the token [default: greenroom, in your user's data folder]
    #[arg(long, value_name = "DIR")]
    data_dir: Option<PathBuf>,
    /// Threads for conversations and HTTP [default: one per core]
    #[arg(long, value_name = "N")]
    workers: Option<NonZeroU16>,
}

/// Runs the server. Returns once it has shut down.
pub async fn run(options: Options) -> anyhow::Result<ExitCode> {
    // Check all settings before anything is opened or created.
    let env = config::environment();
    let settings = options.sources.load(&env)?;
    let data_dir = DataDir::new(options.data_dir.or(settings.data_dir.clone()));
    let catalog = build_catalog(&settings, &env, &data_dir)?;
    let workers = worker_count(options.workers.or(settings.workers))?;
    refuse_insecure_cluster(&settings, &env)?;
    let location = settings.store(&data_dir)?;
    // Only a node of a cluster has settings for NATS, over which it reaches the other nodes.
    let nats = settings.nats()?;
    // How long running turns may go on after a signal to stop.
    let grace = Duration::from_secs(settings.shutdown_grace_seconds.into());

    // Take the data folder, the port and the store. A node of a cluster keeps nothing of its own on disk.
    let locked_folder = if nats.is_none() { Some(LockedFolder::lock(&data_dir)?) } else { None };
    let (listener, url) = listen(options.listen.as_ref().unwrap_or(&settings.listen))?;
    let owner_token = folder::owner_token(&env, locked_folder.as_ref())?;
    let secret_key = folder::secret_key(&settings, locked_folder.as_ref(), &owner_token)?;
    let bus = match &nats {
        Some(nats) => Some(Bus::connect(nats).await?),
        None => None,
    };
    let is_cluster_node = bus.is_some();
    // `store_writer` is the task that commits the writes. It ends once the store is closed.
    let (store, store_writer) = Store::open(&location, is_cluster_node).await?;
    let mut signals = Signals::catch()?;

    // Start the services and the HTTP server, and tell clients and the operator where it is.
    let resources = Resources {
        store: store.clone(),
        bus,
        catalog,
        owner_token: &owner_token.secret,
        secret_key,
        workers,
    };
    let server = services::start(settings, resources).await?;
    let cluster = server.cluster.clone();
    let activity = server.activity.clone();
    let close_connections = server.closing.clone();
    let providers = server.providers.catalog.all();
    let mut http = actix::spawn(server::run(server, listener, gateway::routes));
    if let Some(folder) = &locked_folder {
        // Writes the address in the lock file, where `greenroom chat` looks for it.
        folder.announce(&url)?;
    }
    // This node's id, or `None` outside a cluster.
    let node = store.node();
    Greeting { url: &url, data_dir: &data_dir, store: &location, node, providers, token: &owner_token }
        .print();

    tokio::select! {
        () = signals.stop_requested() => {}
        ended = &mut http => bail!("the HTTP server stopped: {ended:?}"),
    }

    // Let the running turns end, and then close everything, the store last.
    tracing::info!(
        turns = activity.turns.len(),
        ?grace,
        "stopping once the running turns end; signal again to cut them short"
    );
    // A server on its own has a `cluster` too. `drain` waits for the turns until the deadline, and `leave` tells any
    // other nodes that this one has stopped.
    cluster.drain(grace, &signals.deadline_after(grace)).await;
    close_connections.cancel();
    http.await??;
    cluster.leave().await;
    store.close().await;
    store_writer.await?;
    Ok(ExitCode::SUCCESS)
}

/// Builds every provider. The error names all that have a mistake, and not only the first.
fn build_catalog(settings: &Settings, env: &Environment, data_dir: &DataDir) -> anyhow::Result<Catalog> {
    let mut built = Vec::new();
    let mut errors = Vec::new();
    for provider in providers::build_all(settings, env, data_dir) {
        match provider {
            Ok(provider) => built.push(Arc::new(provider)),
            Err(error) => errors.push(error.to_string()),
        }
    }
    // `main` prints "error: " before the first of them.
    ensure!(errors.is_empty(), errors.join("\nerror: "));
    Ok(Catalog::new(built))
}

/// The number of worker threads. By default there is one for each core.
fn worker_count(chosen: Option<NonZeroU16>) -> anyhow::Result<usize> {
    let workers = match chosen {
        Some(chosen) => chosen.get().into(),
        None => std::thread::available_parallelism().map_or(1, usize::from).min(MAX_WORKERS),
    };
    ensure!(workers <= MAX_WORKERS, "`workers` may be at most {MAX_WORKERS}");
    Ok(workers)
}

/// Fails, with every reason, if the settings are those of a cluster node and are not secure enough for one.
fn refuse_insecure_cluster(settings: &Settings, env: &Environment) -> anyhow::Result<()> {
    let reasons: Vec<_> = settings.cluster_insecurities(env)?.iter().map(ToString::to_string).collect();
    ensure!(reasons.is_empty(), reasons.join(".\n"));
    Ok(())
}
