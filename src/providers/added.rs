//! Network providers that admins add while the server runs.
//!
//! Their settings are stored *sealed*, which means encrypted with the server's secret key, and
//! the API never shows them again.

use std::collections::HashMap;
use std::num::NonZeroU32;
use std::sync::Arc;

use secrecy::SecretString;
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::{Map, Value};
use tokio::sync::Mutex;
use url::Url;
use utoipa::ToSchema;

use super::admission::Providers;
use super::build::build;
use super::provider::Provider;
use super::sealing::Sealer;
use crate::accounts::Users;
use crate::config::{DataDir, Environment, Names, PRESETS, ProviderSettings};
use crate::model::{Allow, AuditAction, AuditEntry, Invalidation, UserId, is_same_name};
use crate::notify::Peers;
use crate::protocols::{APIS, ApiKind};
use crate::store::{Store, StoreError, Write};

/// Adds, changes and removes providers, and keeps the catalog in step with the store.
///
/// A change must be awaited to its end, or the store and the catalog would disagree.
pub struct AddedProviders {
    providers: Arc<Providers>,
    store: Store,
    /// The other nodes of a cluster, whose catalogs must learn of each change.
    peers: Peers,
    sealer: Sealer,
    /// Each provider's sealed settings, as they were last read from the store. Locked for the whole of a refresh.
    sealed: Mutex<HashMap<String, String>>,
    /// Locked from a change's checks until it has been applied.
    changing: Mutex<()>,
}

/// A provider's settings, or the ones to change. A field that is left out keeps its value.
///
/// Settings that could run a program or read the server's variables can come only from the config file.
#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct ProviderChange {
    /// Required for a new provider, as is `base_url`.
    api: Option<String>,
    base_url: Option<String>,
    /// Empty means no key. The present key is kept only while `base_url` stays the same.
    api_key: Option<String>,
    /// Null means that the provider is asked for its models.
    #[serde(default, deserialize_with = "nullable")]
    #[schema(value_type = Option<Names>)]
    models: Option<Option<Names>>,
    /// Null changes nothing, so that no client opens a provider by accident. Send `"everyone"` for that.
    // `allow` lists who may use the provider, and to open a provider is to let everyone use it.
    allow: Option<Names>,
    // Fields that are added to the body of each request to the provider.
    #[schema(value_type = Option<Object>)]
    extra_body: Option<Map<String, Value>>,
    /// Null means no limit.
    #[serde(default, deserialize_with = "nullable")]
    #[schema(value_type = Option<u32>, minimum = 1)]
    max_concurrency: Option<Option<NonZeroU32>>,
}

/// Reads a null as `Some(None)`, to tell it from a field that is left out.
fn nullable<'de, T: Deserialize<'de>, D: Deserializer<'de>>(input: D) -> Result<Option<Option<T>>, D::Error> {
    Option::deserialize(input).map(Some)
}

/// An added provider's settings, as they are sealed and stored.
#[derive(Clone, Default, Serialize, Deserialize)]
struct AddedSettings {
    api: String,
    base_url: String,
    api_key: Option<String>,
    models: Option<Names>,
    allow: Option<Names>,
    #[serde(default)]
    extra_body: Map<String, Value>,
    max_concurrency: Option<NonZeroU32>,
}

/// Why a provider was not added, changed or removed.
#[derive(Debug, thiserror::Error)]
pub enum AddError {
    #[error("{0}")]
    Invalid(String),
    /// There is no provider of that name. Holds the message.
    #[error("{0}")]
    Unknown(String),
    #[error("this provider comes from the config file. Change it there, or choose another name")]
    Configured,
    #[error(transparent)]
    Store(#[from] StoreError),
}

impl ProviderChange {
    /// Returns the settings after this change. `old` is `None` for a new provider.
    fn apply_to(self, old: Option<AddedSettings>, users: &Users) -> Result<AddedSettings, AddError> {
        let old = match old {
            Some(old) => old,
            None if self.api.is_some() && self.base_url.is_some() => AddedSettings::default(),
            None => return Err(AddError::Invalid("a new provider needs `api` and `base_url`".into())),
        };
        let changes_address = self.base_url.as_ref().is_some_and(|url| *url != old.base_url);
        let keeps_key = self.api_key.is_none() && old.api_key.as_ref().is_some_and(|key| !key.is_empty());
        if changes_address && keeps_key {
            let why = "a key never follows a changed `base_url`. Send `api_key` again, or an empty one";
            return Err(AddError::Invalid(why.into()));
        }
        Ok(AddedSettings {
            api: self.api.unwrap_or(old.api),
            base_url: self.base_url.unwrap_or(old.base_url),
            api_key: self.api_key.or(old.api_key),
            models: self.models.unwrap_or(old.models),
            allow: self.allow.map(|names| with_namesakes_by_id(&names, users)).or(old.allow),
            extra_body: self.extra_body.unwrap_or(old.extra_body),
            max_concurrency: self.max_concurrency.unwrap_or(old.max_concurrency),
        })
    }
}

/// Replaces the name of each *namesake* with `id:ID`. A namesake is a person who has a removed person's name.
///
/// Lists such as `allow` do not match a namesake by name, since an old list meant the removed person. But an admin
/// who types the name now means the namesake.
fn with_namesakes_by_id(names: &Names, users: &Users) -> Names {
    let resolve = |name: &str| match users.namesake(name) {
        Some(person) => format!("id:{}", person.id),
        None => name.to_owned(),
    };
    Names::List(names.as_written().into_iter().map(resolve).collect())
}

impl AddedSettings {
    fn build(&self, id: &str) -> Result<Provider, AddError> {
        let Self { api, base_url, api_key, models, allow, extra_body, max_concurrency } = self.clone();
        if let Some(known) = APIS.iter().find(|known| is_same_name(known.name, &api))
            && matches!(known.kind, ApiKind::Child(_))
        {
            let why =
                format!("an `{}` provider runs a program, so it comes only from the config file", known.name);
            return Err(AddError::Invalid(why));
        }
        // A preset is the built-in settings of a well-known vendor. Only its preferred model is used here.
        let preset = PRESETS.iter().find(|preset| preset.base_url == base_url);
        let settings = ProviderSettings {
            preferred_model: preset.and_then(|preset| preset.preferred_model),
            api,
            base_url: Some(base_url),
            api_key: api_key.map(Into::into),
            models,
            allow,
            extra_body,
            max_concurrency,
            ..Default::default()
        };
        // The environment is empty, so that an added provider can read none of the server's variables.
        let built = build(id, &settings, &Environment::new(), &DataDir::new(None));
        let mut provider = built.map_err(|error| AddError::Invalid(error.to_string()))?;
        provider.added = true;
        Ok(provider)
    }
}

impl AddedProviders {
    /// Puts the stored providers into the catalog.
    pub async fn load(
        providers: Arc<Providers>,
        store: Store,
        peers: Peers,
        secret_key: &SecretString,
    ) -> Result<Self, StoreError> {
        let sealer = Sealer::new(secret_key);
        let added =
            Self { providers, store, peers, sealer, sealed: Mutex::default(), changing: Mutex::default() };
        added.refresh().await?;
        Ok(added)
    }

    /// Adds the provider `id`, or changes it. `by` is the admin, for the audit log.
    pub async fn set(&self, by: &UserId, id: &str, change: ProviderChange) -> Result<(), AddError> {
        let _node_lock = self.changing.lock().await;
        let _cluster_lock = self.peers.lock_settings(&self.store).await?;
        if self.is_configured(id) {
            return Err(AddError::Configured);
        }
        let sealed = self.sealed.lock().await.get(id).cloned();
        let old = sealed.as_ref().and_then(|sealed| self.sealer.open(id, sealed));
        // Unreadable settings can be replaced, but an `allow` that was lost with them must not become "everyone".
        let is_unreadable = sealed.is_some() && old.is_none();
        if is_unreadable && change.allow.is_none() {
            let why = "this provider's settings cannot be read with the server's secret key. Send all of them \
                       again, including `allow`";
            return Err(AddError::Invalid(why.into()));
        }
        let keeps_allow = change.allow.is_none();
        let new = change.apply_to(old, &self.providers.accounts.users)?;
        let provider = new.build(id)?;
        // With no `allow`, an agent is for admins, and an LLM for everyone.
        // So a change of `api` alone could open the provider to everyone.
        let was_restricted =
            self.providers.catalog.get(id).is_ok_and(|present| present.allow != Allow::Everyone);
        if keeps_allow && was_restricted && provider.allow == Allow::Everyone {
            return Err(AddError::Invalid(
                "this `api` would open the provider to everyone. Send `allow` too".into(),
            ));
        }
        // The audit entry has only the URL's origin, since the rest of a URL can hold a secret.
        let address =
            Url::parse(&new.base_url).map(|url| url.origin().ascii_serialization()).unwrap_or_default();
        let entry =
            AuditEntry::new(by, AuditAction::ProviderSet, id, format!("{} at {address}", provider.api));
        self.commit(Write::default().provider(id, &self.sealer.seal(id, &new)).audit(&entry)).await
    }

    /// Removes the provider `id`. `by` is the admin, for the audit log.
    pub async fn remove(&self, by: &UserId, id: &str) -> Result<(), AddError> {
        let _node_lock = self.changing.lock().await;
        let _cluster_lock = self.peers.lock_settings(&self.store).await?;
        let provider =
            self.providers.catalog.get(id).map_err(|error| AddError::Unknown(error.to_string()))?;
        if !provider.added {
            return Err(AddError::Configured);
        }
        let entry = AuditEntry::new(by, AuditAction::ProviderRemoved, id, "");
        self.commit(Write::default().delete_provider(id).audit(&entry)).await
    }

    /// Stores a change, tells the other nodes, and applies it here.
    async fn commit(&self, write: Write) -> Result<(), AddError> {
        self.peers.publish(&self.store, write, &Invalidation::Providers).await?;
        Ok(self.refresh().await?)
    }

    /// Brings the catalog in line with the store.
    pub async fn refresh(&self) -> Result<(), StoreError> {
        let mut known = self.sealed.lock().await;
        let stored = self.store.providers().await?;
        for id in known.keys() {
            let was_removed = stored.iter().all(|(other, _)| other != id);
            if was_removed && !self.is_configured(id) {
                // Replacing a provider with `None` takes it out of the catalog.
                self.providers.catalog.replace(id, None);
            }
        }
        for (id, sealed) in &stored {
            if known.get(id) != Some(sealed) {
                self.install(id, sealed);
            }
        }
        *known = stored.into_iter().collect();
        Ok(())
    }

    /// Builds a provider from its stored settings, and puts it in the catalog in place of any earlier version.
    fn install(&self, id: &str, sealed: &str) {
        if self.is_configured(id) {
            tracing::warn!(provider = id, "the config file's provider hides an added one");
            return;
        }
        let settings: Option<AddedSettings> = self.sealer.open(id, sealed);
        let provider = settings.and_then(|settings| settings.build(id).ok());
        if provider.is_none() {
            let fix = "Give the server the secret key that it was stored under";
            tracing::error!(provider = id, "an added provider cannot be read. {fix}");
        }
        self.providers.catalog.replace(id, provider);
    }

    /// Whether the config file has a provider or assistant of this name.
    fn is_configured(&self, id: &str) -> bool {
        self.providers.catalog.get(id).is_ok_and(|provider| !provider.added)
    }
}
