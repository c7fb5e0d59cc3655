//! Network providers that admins add while the server runs. Their settings are encrypted, and never read back.

use std::collections::HashMap;
use std::num::NonZeroU32;

use actix_web::web::{Data, Json, Path};
use actix_web::{HttpResponse, delete, get, put};
use base64::prelude::{BASE64_STANDARD, Engine};
use chacha20poly1305::XChaCha20Poly1305;
use chacha20poly1305::aead::{Aead, KeyInit, Payload};
use secrecy::{ExposeSecret, SecretString};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use sha2::{Digest, Sha256};
use tokio::sync::Mutex;
use utoipa::ToSchema;

use super::access::Admin;
use super::body::Body;
use super::error::{ApiError, ErrorKind};
use super::{Server, to_the_end};
use crate::actors::{Provider, Services};
use crate::config::{self, DataDir, Environment, Names, ProviderSettings};
use crate::model::{Act, AuditEntry};
use crate::store::{StoreError, Write};

const NONCE_SIZE: usize = 24;

pub struct AddedProviders {
    cipher: XChaCha20Poly1305,
    /// Held for the whole of a change.
    known: Mutex<HashMap<String, NewProvider>>,
}

/// What could run a program or read the server's variables comes only from the config file.
#[derive(Clone, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct NewProvider {
    api: String,
    base_url: String,
    /// If left out, the present one stays, but only at the same `base_url`. Empty means none.
    api_key: Option<String>,
    models: Option<Names>,
    allow: Option<Names>,
    #[serde(default)]
    #[schema(value_type = Object)]
    extra_body: Map<String, Value>,
    #[schema(value_type = Option<u32>)]
    max_concurrency: Option<NonZeroU32>,
}

impl NewProvider {
    fn build(&self, id: &str) -> Result<Provider, ApiError> {
        let Self { api, base_url, api_key, models, allow, extra_body, max_concurrency } = self.clone();
        if api.trim().eq_ignore_ascii_case("acp") {
            return Err(ApiError::invalid(
                "an `acp` provider runs a program, so it comes only from the config file",
            ));
        }
        let (base_url, api_key) = (Some(base_url), api_key.map(Into::into));
        let settings = ProviderSettings {
            preferred_model: config::PRESETS
                .iter()
                .find(|preset| preset.base_url == self.base_url)
                .and_then(|preset| preset.preferred_model),
            api,
            base_url,
            api_key,
            models,
            allow,
            extra_body,
            max_concurrency,
            ..Default::default()
        };
        let mut provider = settings
            .build(id, &Environment::new(), &DataDir::new(None))
            .map_err(|fault| ApiError::invalid(fault.to_string()))?;
        provider.added = true;
        Ok(provider)
    }
}

impl AddedProviders {
    /// Puts the stored ones in the catalog.
    pub async fn load(services: &Services, secret_key: &SecretString) -> Result<Self, StoreError> {
        let mut added = Self {
            cipher: XChaCha20Poly1305::new(&Sha256::digest(secret_key.expose_secret().trim())),
            known: Mutex::default(),
        };
        for (id, sealed) in services.store.providers().await? {
            match added.open(&id, &sealed).and_then(|settings| Some((settings.build(&id).ok()?, settings))) {
                _ if services.catalog.get(&id).is_ok() => {
                    tracing::warn!(provider = id, "the config file's provider hides an added one")
                }
                None => tracing::error!(
                    provider = id,
                    "an added provider cannot be read. Give the server the secret key that it was stored under"
                ),
                Some((provider, settings)) => {
                    services.catalog.replace(&id, Some(provider));
                    added.known.get_mut().insert(id, settings);
                }
            }
        }
        Ok(added)
    }

    fn seal(&self, id: &str, settings: &NewProvider) -> String {
        let (nonce, plain) = (
            rand::random::<[u8; NONCE_SIZE]>(),
            serde_json::to_vec(settings).expect("settings came as JSON"),
        );
        let sealed = self.cipher.encrypt(&nonce.into(), Payload { msg: &plain, aad: id.as_bytes() });
        BASE64_STANDARD
            .encode([&nonce[..], &sealed.expect("a request is far below the cipher's limit")].concat())
    }

    fn open(&self, id: &str, sealed: &str) -> Option<NewProvider> {
        let bytes = BASE64_STANDARD.decode(sealed).ok()?;
        let (nonce, msg) = bytes.split_first_chunk::<NONCE_SIZE>()?;
        serde_json::from_slice(
            &self.cipher.decrypt(&(*nonce).into(), Payload { msg, aad: id.as_bytes() }).ok()?,
        )
        .ok()
    }
}

#[derive(Serialize, ToSchema)]
pub struct PresetList {
    presets: &'static [config::Preset],
}

/// List well-known providers, as starting points for adding one (admins only)
#[utoipa::path(operation_id = "listPresets", responses((status = 200, description = "Every preset", body = PresetList)))]
#[get("/api/presets")]
pub async fn presets(_: Admin) -> Json<PresetList> {
    Json(PresetList { presets: config::PRESETS })
}

/// Add a network provider, or replace an added one's settings (admins only)
#[utoipa::path(operation_id = "setProvider", params(("provider" = String, Path)), request_body = NewProvider, responses(
    (status = 204, description = "New turns can use it"),
))]
#[put("/api/providers/{provider}")]
pub async fn set(
    server: Data<Server>,
    Admin(by): Admin,
    id: Path<String>,
    Body(mut new): Body<NewProvider>,
) -> Result<HttpResponse, ApiError> {
    to_the_end(async move {
        let (services, mut known) = (&server.directory.services, server.added.known.lock().await);
        match known.get(&*id) {
            None if services.catalog.get(&id).is_ok() => return Err(configured()),
            Some(old) if new.api_key.is_none() && old.base_url == new.base_url => {
                new.api_key = old.api_key.clone()
            }
            Some(old) if new.api_key.is_none() && old.api_key.as_ref().is_some_and(|key| !key.is_empty()) => {
                return Err(ApiError::invalid(
                    "a key never follows a changed `base_url`. Send `api_key` again, or an empty one",
                ));
            }
            _ => {}
        }
        let provider = new.build(&id)?;
        let address =
            url::Url::parse(&new.base_url).map(|url| url.origin().ascii_serialization()).unwrap_or_default();
        let entry = AuditEntry::new(&by, Act::ProviderSet, &*id, format!("{} at {address}", provider.api));
        services
            .store
            .write(Write::default().provider(&id, &server.added.seal(&id, &new)).audit(&entry))
            .await?;
        services.catalog.replace(&id, Some(provider));
        known.insert(id.into_inner(), new);
        Ok(HttpResponse::NoContent().finish())
    })
    .await
}

/// Remove a provider that was added through the API (admins only)
#[utoipa::path(operation_id = "removeProvider", params(("provider" = String, Path)), responses((status = 204, description = "Removed")))]
#[delete("/api/providers/{provider}")]
pub async fn remove(
    server: Data<Server>,
    Admin(by): Admin,
    id: Path<String>,
) -> Result<HttpResponse, ApiError> {
    to_the_end(async move {
        let (services, mut known) = (&server.directory.services, server.added.known.lock().await);
        if !known.contains_key(&*id) {
            return Err(services
                .catalog
                .get(&id)
                .map_or_else(|error| ApiError::not_found(error.to_string()), |_| configured()));
        }
        services
            .store
            .write(Write::default().delete_provider(&id).audit(&AuditEntry::new(
                &by,
                Act::ProviderRemoved,
                &*id,
                "",
            )))
            .await?;
        services.catalog.replace(&id, None);
        known.remove(&*id);
        Ok(HttpResponse::NoContent().finish())
    })
    .await
}

fn configured() -> ApiError {
    ApiError::new(
        ErrorKind::Conflict,
        "this provider comes from the config file. Change it there, or choose another name",
    )
}
