//! Starts the server's services, each after those that it needs, and connects them.

use std::sync::Arc;
use std::time::Duration;

use secrecy::{ExposeSecret, SecretString};
use tokio_util::sync::CancellationToken;

use crate::accounts::Accounts;
use crate::activity::{Activity, Capacity};
use crate::actors::{ConversationSettings, Dependencies, Directory, HostingRules, Leases, SoleHost};
use crate::cluster::{Bus, Candidate, Cluster, LocalServer, NODE_HOSTING_RULES, NodeLeases};
use crate::config::Settings;
use crate::conversations::Conversations;
use crate::notify::Notifier;
use crate::providers::{AddedProviders, Catalog, Providers};
use crate::relay::Approvers;
use crate::server::{Server, Site};
use crate::store::Store;
use crate::turn::SystemPrompt;

/// What the services need besides the settings.
pub struct Resources<'a> {
    pub store: Store,
    /// The connection to the other nodes. `None` for a server on its own.
    pub bus: Option<Bus>,
    /// The providers that the settings define.
    pub catalog: Catalog,
    pub owner_token: &'a SecretString,
    /// Encrypts the settings of providers that were added through the API.
    pub secret_key: SecretString,
    pub workers: usize,
}

/// Starts everything except the HTTP listener, and returns the state that its handlers use.
pub async fn start(settings: Settings, resources: Resources<'_>) -> anyhow::Result<Server> {
    let Resources { store, bus, catalog, owner_token, secret_key, workers } = resources;
    // `candidate` is this server before it joins the cluster, and is `None` for a server on its own. `peers` sends
    // events to the other nodes.
    let (candidate, peers) = Candidate::new(bus, &store).await?;

    // Load the state that all workers share.
    let accounts =
        Arc::new(Accounts::load(&store, peers.clone(), owner_token.expose_secret(), settings.limits).await?);
    let notifier = Arc::new(Notifier::new(store.clone(), peers.clone()));
    let open_file_limit = rlimit::Resource::NOFILE.get_soft()? as usize;
    // `Capacity` decides whether there is room for another connection or turn.
    let activity = Arc::new(Activity::new(Capacity::new(open_file_limit, workers, settings.max_turns.get())));
    let providers = Arc::new(Providers::new(catalog, accounts.clone(), store.clone(), activity.clone()));
    // The providers that were added through the API, and are kept in the store.
    let added = Arc::new(AddedProviders::load(providers.clone(), store.clone(), peers, &secret_key).await?);
    // Decides who may settle a card, and tells those people about it, through the webhook too if there is one.
    let approvers = Arc::new(Approvers {
        store: store.clone(),
        accounts: accounts.clone(),
        providers: providers.clone(),
        notifier: notifier.clone(),
        webhook: settings.webhook,
    });

    // Start the workers that host conversations. Only in a cluster does a conversation need a lease.
    // `hosting` is the extra precautions that an actor takes on a node. `SoleHost` grants every lease.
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

    // Join the cluster, or on a single server end the turns that a crash left open.
    let local = LocalServer {
        store: store.clone(),
        directory,
        notifier: notifier.clone(),
        activity: activity.clone(),
        accounts: accounts.clone(),
        added: added.clone(),
    };
    let cluster = Cluster::start(local, candidate).await?;
    let conversations = Conversations::start(cluster.clone(), approvers.clone());
    // Keep deleting the conversations that have been idle for longer than the retention period.
    if let Some(days) = settings.retention_days {
        actix::spawn(conversations.clone().retain_for(Duration::from_hours(24 * u64::from(days.get()))));
    }

    // The settings that concern browsers. `oidc` is sign-in through an OpenID Connect provider.
    let site = Site {
        public_url: settings.public_url,
        allowed_origins: settings.allowed_origins,
        oidc: settings.oidc,
    };
    Ok(Server {
        conversations,
        cluster,
        store,
        accounts,
        providers,
        added,
        notifier,
        activity,
        site,
        // Cancelled at shutdown, once the last turn has ended, to close the connections.
        closing: CancellationToken::new(),
        // The queues that share costly work fairly among people start empty.
        fairness: Default::default(),
    })
}
