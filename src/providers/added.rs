//! Network providers that admins add while the server runs. Their settings are encrypted, and never read back.

use std::collections::HashMap;
use std::num::NonZeroU32;

use base64::prelude::{BASE64_STANDARD, Engine};
use chacha20poly1305::XChaCha20Poly1305;
use chacha20poly1305::aead::{Aead, KeyInit, Payload};
use secrecy::{ExposeSecret, SecretString};
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::{Map, Value};
use sha2::{Digest, Sha256};
use tokio::sync::Mutex;
use utoipa::ToSchema;

use super::Provider;
use super::Providers;
use crate::accounts::Users;
use crate::config::{DataDir, Environment, Names, PRESETS, ProviderSettings};
use crate::model::{Act, Allow, AuditEntry, Invalidation, UserId, is_same_name};
use crate::notify::Peers;
use crate::protocols::{APIS, Api, ApiKind};
use crate::store::Store;
use crate::store::{StoreError, Write};
use std::sync::Arc;

const NONCE_SIZE: usize = 24;

pub struct AddedProviders {
    providers: Arc<Providers>,
    store: Store,
    peers: Peers,
    cipher: XChaCha20Poly1305,
    /// As the store has them, sealed. Held while they are read and applied.
    known: Mutex<HashMap<String, String>>,
    /// Held from a change's checks until it is applied.
    changing: Mutex<()>,
}

/// A provider's settings, or the ones to change. A field that is left out keeps its value.
///
/// What could run a program or read the server's variables comes only from the config file.
#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct ProviderChange {
    /// Required for a new provider, as is `base_url`.
    api: Option<String>,
    base_url: Option<String>,
    /// The present key stays only at the same `base_url`. Empty means none.
    api_key: Option<String>,
    /// Null means that the provider is asked for them.
    #[serde(default, deserialize_with = "nullable")]
    #[schema(value_type = Option<Names>)]
    models: Option<Option<Names>>,
    /// Null changes nothing, so that no client opens a provider by accident. Send `"everyone"` for that.
    allow: Option<Names>,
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

/// What is sealed and stored.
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

#[derive(Debug, thiserror::Error)]
pub enum AddError {
    #[error("{0}")]
    Invalid(String),
    #[error("{0}")]
    Unknown(String),
    #[error("this provider comes from the config file. Change it there, or choose another name")]
    Configured,
    #[error(transparent)]
    Store(#[from] StoreError),
}

impl ProviderChange {
    fn apply_to(self, old: Option<AddedSettings>, users: &Users) -> Result<AddedSettings, AddError> {
        let old = match old {
            Some(old) => old,
            None if self.api.is_some() && self.base_url.is_some() => AddedSettings::default(),
            None => return Err(AddError::Invalid("a new provider needs `api` and `base_url`".into())),
        };
        let moves = self.base_url.as_ref().is_some_and(|url| *url != old.base_url);
        if moves && self.api_key.is_none() && old.api_key.as_ref().is_some_and(|key| !key.is_empty()) {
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

/// An admin who types a removed person's name now means the namesake, whom lists match only by id.
fn with_namesakes_by_id(names: &Names, users: &Users) -> Names {
    let resolve = |name: &str| match users.namesake(name) {
        Some(person) => format!("id:{}", person.id),
        None => name.to_owned(),
    };
    Names::List(match names {
        Names::List(names) => names.iter().map(|name| resolve(name)).collect(),
        Names::Commas(names) => names.split(',').map(resolve).collect(),
    })
}

impl AddedSettings {
    fn build(&self, id: &str) -> Result<Provider, AddError> {
        let Self { api, base_url, api_key, models, allow, extra_body, max_concurrency } = self.clone();
        let is_child = |known: &&Api| matches!(known.kind, ApiKind::Child(_));
        if let Some(Api { name, .. }) =
            APIS.iter().filter(is_child).find(|known| is_same_name(known.name, &api))
        {
            let why = format!("an `{name}` provider runs a program, so it comes only from the config file");
            return Err(AddError::Invalid(why));
        }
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
        let built = settings.build(id, &Environment::new(), &DataDir::new(None));
        let mut provider = built.map_err(|fault| AddError::Invalid(fault.to_string()))?;
        provider.added = true;
        Ok(provider)
    }
}

/// A change must be awaited to its end, or the store and the catalog would disagree.
impl AddedProviders {
    pub async fn load(
        providers: Arc<Providers>,
        store: Store,
        peers: Peers,
        secret_key: &SecretString,
    ) -> Result<Self, StoreError> {
        let cipher = XChaCha20Poly1305::new(&Sha256::digest(secret_key.expose_secret().trim()));
        let added =
            Self { providers, store, peers, cipher, known: Mutex::default(), changing: Mutex::default() };
        added.refresh().await.map(|()| added)
    }

    pub async fn set(&self, by: &UserId, id: &str, change: ProviderChange) -> Result<(), AddError> {
        let _changing = (self.changing.lock().await, self.peers.exclusive(&self.store).await?);
        if self.is_configured(id) {
            return Err(AddError::Configured);
        }
        let sealed = self.known.lock().await.get(id).cloned();
        let old = sealed.as_ref().and_then(|sealed| self.open(id, sealed));
        if sealed.is_some() && old.is_none() && change.allow.is_none() {
            let why = "this provider's settings cannot be read with the server's secret key. Send all of them \
                       again, including `allow`";
            return Err(AddError::Invalid(why.into()));
        }
        let keeps_allow = change.allow.is_none();
        let new = change.apply_to(old, &self.providers.accounts.users)?;
        let provider = new.build(id)?;
        // With no `allow`, an agent is for admins, and an LLM for everyone.
        let was_restricted =
            self.providers.catalog.get(id).is_ok_and(|present| present.allow != Allow::Everyone);
        if keeps_allow && was_restricted && provider.allow == Allow::Everyone {
            return Err(AddError::Invalid(
                "this `api` would open the provider to everyone. Send `allow` too".into(),
            ));
        }
        let address =
            url::Url::parse(&new.base_url).map(|url| url.origin().ascii_serialization()).unwrap_or_default();
        let entry = AuditEntry::new(by, Act::ProviderSet, id, format!("{} at {address}", provider.api));
        self.commit(Write::default().provider(id, &self.seal(id, &new)).audit(&entry)).await
    }

    pub async fn remove(&self, by: &UserId, id: &str) -> Result<(), AddError> {
        let _changing = (self.changing.lock().await, self.peers.exclusive(&self.store).await?);
        if !self.providers.catalog.get(id).map_err(|error| AddError::Unknown(error.to_string()))?.added {
            return Err(AddError::Configured);
        }
        let entry = AuditEntry::new(by, Act::ProviderRemoved, id, "");
        self.commit(Write::default().delete_provider(id).audit(&entry)).await
    }

    async fn commit(&self, write: Write) -> Result<(), AddError> {
        self.peers.publish(&self.store, write, &Invalidation::Providers).await?;
        Ok(self.refresh().await?)
    }

    /// Brings the catalog in line with the store.
    pub async fn refresh(&self) -> Result<(), StoreError> {
        let (mut known, stored) = (self.known.lock().await, self.store.providers().await?);
        for (id, _) in known.extract_if(|id, _| stored.iter().all(|(other, _)| other != id)) {
            if !self.is_configured(&id) {
                self.providers.catalog.replace(&id, None);
            }
        }
        for (id, sealed) in stored {
            if known.insert(id.clone(), sealed.clone()).is_some_and(|old| old == sealed) {
                continue;
            }
            if self.is_configured(&id) {
                tracing::warn!(provider = id, "the config file's provider hides an added one");
                continue;
            }
            let provider = self.open(&id, &sealed).and_then(|settings| settings.build(&id).ok());
            if provider.is_none() {
                let fix = "Give the server the secret key that it was stored under";
                tracing::error!(provider = id, "an added provider cannot be read. {fix}");
            }
            self.providers.catalog.replace(&id, provider);
        }
        Ok(())
    }

    fn seal(&self, id: &str, settings: &AddedSettings) -> String {
        let (nonce, plain) = (
            rand::random::<[u8; NONCE_SIZE]>(),
            serde_json::to_vec(settings).expect("settings came as JSON"),
        );
        let sealed = self.cipher.encrypt(&nonce.into(), Payload { msg: &plain, aad: id.as_bytes() });
        BASE64_STANDARD
            .encode([&nonce[..], &sealed.expect("a request is far below the cipher's limit")].concat())
    }

    fn open(&self, id: &str, sealed: &str) -> Option<AddedSettings> {
        let bytes = BASE64_STANDARD.decode(sealed).ok()?;
        let (nonce, msg) = bytes.split_first_chunk::<NONCE_SIZE>()?;
        serde_json::from_slice(
            &self.cipher.decrypt(&(*nonce).into(), Payload { msg, aad: id.as_bytes() }).ok()?,
        )
        .ok()
    }

    fn is_configured(&self, id: &str) -> bool {
        self.providers.catalog.get(id).is_ok_and(|provider| !provider.added)
    }
}
