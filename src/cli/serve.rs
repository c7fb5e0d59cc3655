use std::io::IsTerminal;
use std::num::NonZeroU16;
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use futures_util::future::OptionFuture;
use secrecy::{ExposeSecret, SecretString};
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;
use url::Url;

use super::Sources;
use crate::accounts::Accounts;
use crate::activity::{Activity, Capacity};
use crate::actors::{ConversationSettings, Dependencies, Directory, HostingRules, Leases, SoleHost};
use crate::cluster::{Bus, Candidate, Cluster, LocalServer, NODE_HOSTING_RULES, NodeLeases};
use crate::config::{ADMIN_TOKEN_VARIABLE, CLIENT_TOKEN_VARIABLE, DataDir, Environment, Settings};
use crate::conversations::Conversations;
use crate::model::NodeId;
use crate::notify::Notifier;
use crate::providers::{AddedProviders, Catalog, Providers};
use crate::relay::Approvers;
use crate::server::{Server, Site};
use crate::store::{Location, OpenError, Store, lock_file};
use crate::turn::SystemPrompt;
use crate::{config, server};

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

pub async fn run(options: Options) -> anyhow::Result<ExitCode> {
    let env = config::environment();
    let settings = options.sources.load(&env)?;
    let data_dir = DataDir::new(options.data_dir.or(settings.data_dir.clone()));
    let catalog = catalog(&settings, &env, &data_dir)?;
    let cores = std::thread::available_parallelism().map_or(1, usize::from).min(MAX_WORKERS);
    let workers = options.workers.or(settings.workers).map_or(cores, |workers| workers.get().into());
    ensure!(workers <= MAX_WORKERS, "`workers` may be at most {MAX_WORKERS}");

    // A node keeps nothing of its own on disk.
    let (location, nats) = (settings.store(&data_dir)?, settings.nats()?);
    let insecurities: Vec<_> = settings.cluster_insecurities(&env)?.iter().map(ToString::to_string).collect();
    ensure!(insecurities.is_empty(), insecurities.join(".\n"));
    let claim = nats.is_none().then(|| lock_data_dir(&data_dir)).transpose()?;
    let own_folder = claim.as_ref().map(|_| &data_dir);
    let (listener, url) = super::listen(options.listen.as_ref().unwrap_or(&settings.listen))?;
    let (token, origin) = owner_token(&env, own_folder)?;
    let bus = OptionFuture::from(nats.as_ref().map(Bus::connect)).await.transpose()?;
    let (store, writer) = Store::open(&location, bus.is_some()).await?;
    let (candidate, peers) = Candidate::new(bus, &store).await?;
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);

    // Unless it is caught, a limit on file size ends the process rather than failing the write.
    let _file_too_large = signal(SignalKind::from_raw(rustix::process::Signal::XFSZ.as_raw()))?;

    let accounts =
        Arc::new(Accounts::load(&store, peers.clone(), token.expose_secret(), settings.limits).await?);
    let notifier = Arc::new(Notifier::new(store.clone(), peers.clone()));
    let descriptors = rlimit::Resource::NOFILE.get_soft()? as usize;
    let activity = Arc::new(Activity::new(Capacity::new(descriptors, workers, settings.max_turns.get())));
    let providers =
        Arc::new(Providers::with_catalog(catalog, accounts.clone(), store.clone(), activity.clone()));
    let secret_key = match (settings.secret_key, own_folder) {
        (Some(given), _) => given,
        (None, Some(folder)) => folder
            .secret_key()
            .with_context(|| format!("cannot keep a secret key in {}", folder.0.display()))?,
        (None, None) => token.clone(),
    };
    let added = Arc::new(AddedProviders::load(providers.clone(), store.clone(), peers, &secret_key).await?);
    let approvers = Arc::new(Approvers {
        store: store.clone(),
        accounts: accounts.clone(),
        providers: providers.clone(),
        notifier: notifier.clone(),
        webhook: settings.webhook,
    });
    let (hosting, leases): (_, Box<dyn Leases>) = if candidate.is_some() {
        let leases =
            NodeLeases { store: store.clone(), notifier: notifier.clone(), activity: activity.clone() };
        (NODE_HOSTING_RULES, Box::new(leases))
    } else {
        (HostingRules::default(), Box::new(SoleHost))
    };
    let dependencies = Dependencies {
        store: store.clone(),
        accounts: accounts.clone(),
        providers: providers.clone(),
        notifier: notifier.clone(),
        activity: activity.clone(),
        settings: ConversationSettings {
            prompt: SystemPrompt { text: settings.system_prompt, reply_language: settings.reply_language },
            idle_timeout: Duration::from_secs(settings.idle_seconds.get().into()),
            hosting,
        },
    };
    let directory = Directory::start(dependencies, approvers.clone(), leases, workers)?;
    let local = LocalServer {
        store: store.clone(),
        directory: directory.clone(),
        notifier: notifier.clone(),
        activity: activity.clone(),
        accounts: accounts.clone(),
        added: added.clone(),
    };
    let cluster = Cluster::start(local, candidate).await?;
    let conversations = Conversations::start(cluster.clone(), approvers.clone());
    if let Some(days) = settings.retention_days {
        actix::spawn(conversations.clone().retain_for(Duration::from_hours(24 * u64::from(days.get()))));
    }
    let closing = CancellationToken::new();
    let site = Site {
        public_url: settings.public_url,
        allowed_origins: settings.allowed_origins,
        oidc: settings.oidc,
    };
    let server = Server {
        conversations,
        directory,
        cluster: cluster.clone(),
        store: store.clone(),
        accounts,
        providers: providers.clone(),
        added,
        notifier,
        activity: activity.clone(),
        site,
        closing: closing.clone(),
        fairness: Default::default(),
    };
    let mut http = actix::spawn(server::run(server, listener, crate::gateway::routes));
    if let Some(mut lock) = claim.as_ref() {
        std::io::Write::write_all(&mut lock, url.as_str().as_bytes())
            .with_context(|| format!("cannot write in {}", data_dir.0.display()))?;
    }
    greet(&url, &data_dir, &location, store.node(), &providers.catalog, &token, origin);

    let mut stop_signal =
        async move || tokio::select! { _ = terminate.recv() => {} _ = interrupt.recv() => {} };
    tokio::select! {
        () = stop_signal() => {}
        ended = &mut http => bail!("the HTTP server stopped: {ended:?}"),
    }
    let grace = Duration::from_secs(settings.shutdown_grace_seconds.into());
    tracing::info!(
        turns = activity.turns.len(),
        ?grace,
        "stopping once the running turns end; signal again to cut them short"
    );
    let deadline = CancellationToken::new();
    let until_deadline = deadline.clone().drop_guard();
    actix::spawn(async move { drop((tokio::time::timeout(grace, stop_signal()).await, until_deadline)) });
    cluster.drain(grace, &deadline).await;
    closing.cancel();
    http.await??;
    cluster.leave().await;
    store.close().await;
    writer.await?;
    Ok(ExitCode::SUCCESS)
}

/// Creates the data folder if need be, and keeps other servers out of it for as long as the returned file is open.
fn lock_data_dir(data_dir: &DataDir) -> Result<std::fs::File, OpenError> {
    let unusable = |error| OpenError::File(data_dir.0.clone(), error);
    data_dir.create().map_err(unusable)?;
    let lock = lock_file(&data_dir.lock_path(), &data_dir.0)?;
    // Remove the address of the last server that used the folder.
    lock.set_len(0).map_err(unusable)?;
    Ok(lock)
}

fn catalog(settings: &Settings, env: &Environment, data_dir: &DataDir) -> anyhow::Result<Catalog> {
    let (mut providers, mut faults) = (Vec::new(), Vec::new());
    for provider in crate::providers::build_all(settings, env, data_dir) {
        match provider {
            Ok(provider) => providers.push(Arc::new(provider)),
            Err(fault) => faults.push(fault.to_string()),
        }
    }
    ensure!(faults.is_empty(), faults.join("\nerror: "));
    Ok(Catalog::new(providers))
}

#[derive(Clone, Copy)]
enum TokenOrigin {
    Variable,
    File,
    Created,
}

fn owner_token(env: &Environment, data_dir: Option<&DataDir>) -> anyhow::Result<(SecretString, TokenOrigin)> {
    if let Some(token) =
        env.get(ADMIN_TOKEN_VARIABLE).map(|token| token.trim()).filter(|token| !token.is_empty())
    {
        let fits_a_header = token.chars().all(|c| c.is_ascii_graphic() || c == ' ');
        ensure!(
            fits_a_header,
            "{ADMIN_TOKEN_VARIABLE} must be printable ASCII, so that it can go in a header"
        );
        return Ok((token.into(), TokenOrigin::Variable));
    }
    let data_dir = data_dir.with_context(|| {
        format!("a node of a cluster needs {ADMIN_TOKEN_VARIABLE}, the same on every node")
    })?;
    let found_or_made = data_dir.token().and_then(|found| match found {
        Some(token) => Ok((token, TokenOrigin::File)),
        None => Ok((data_dir.create_token()?, TokenOrigin::Created)),
    });
    found_or_made.with_context(|| format!("cannot keep the token in {}", data_dir.token_path().display()))
}

fn greet(
    url: &Url,
    data_dir: &DataDir,
    store: &Location,
    node: Option<NodeId>,
    catalog: &Catalog,
    token: &SecretString,
    origin: TokenOrigin,
) {
    say!("greenroom is at {url}");
    let sign_in = format!("{url}#token={}", token.expose_secret());
    match origin {
        TokenOrigin::Variable => say!("  token      from {ADMIN_TOKEN_VARIABLE}"),
        // After the first start the link is only for a person, not for a log.
        TokenOrigin::File if !std::io::stdout().is_terminal() => {
            say!("  token      {}", data_dir.token_path().display())
        }
        TokenOrigin::File | TokenOrigin::Created => say!("  sign in    {sign_in}"),
    }
    match node {
        Some(node) => say!("  node       {node}"),
        None => say!("  data       {}", data_dir.0.display()),
    }
    if let Location::Postgres(_) = store {
        say!("  store      {store}");
    }
    for provider in &*catalog.all() {
        match provider.api {
            "sim" => say!(
                "  provider   {} (a simulator, not a model; add a real one with --provider)",
                provider.id
            ),
            api => say!("  provider   {} ({api})", provider.id),
        }
    }
    let finding_it = match origin {
        TokenOrigin::Variable => format!(" --url {url}` with that token as {CLIENT_TOKEN_VARIABLE}"),
        _ if data_dir.0 == DataDir::new(None).0 => "`".into(),
        _ => format!(" --data-dir {:?}`", std::path::absolute(&data_dir.0).unwrap_or_default()),
    };
    say!("To talk, open it in a browser, or in another terminal run `greenroom chat{finding_it}.");
}
