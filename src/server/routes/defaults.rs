//! Which provider and model a user's new conversations get. No existing conversation is ever moved.

use std::sync::Arc;

use crate::model::{ModelChoice, Preferences, UserId};
use crate::providers::{ChoiceError, Provider};
use crate::server::Server;
use crate::server::body::{at_most, not_blank};
use crate::server::error::{ApiError, ErrorKind};

const MODEL_LIMIT: usize = 256;

/// With no `model`, the provider's first.
pub async fn choose(
    server: &Server,
    user: &UserId,
    provider: &str,
    model: Option<&str>,
) -> Result<ModelChoice, ApiError> {
    not_blank("model", model)?;
    at_most(MODEL_LIMIT, "model", model)?;
    server.providers.check_use(user, provider)?;
    let provider = server.providers.catalog.get(provider)?;
    Ok(ModelChoice { provider: provider.id.clone(), model: provider.choose_model(model).await? })
}

/// Fills in what the request for a new conversation leaves open.
pub async fn for_new(
    server: &Server,
    user: &UserId,
    provider: Option<&str>,
    model: Option<&str>,
) -> Result<ModelChoice, ApiError> {
    match (provider, model) {
        (Some(provider), _) => choose(server, user, provider, model).await,
        (None, Some(_)) => {
            choose(
                server,
                user,
                &default_provider(server, user, &server.accounts.users.preferences(user))?.id,
                model,
            )
            .await
        }
        (None, None) => of(server, user).await,
    }
}

/// The user's default. One that is no longer configured is repaired, and the repair stored.
pub async fn of(server: &Server, user: &UserId) -> Result<ModelChoice, ApiError> {
    let preferences = server.accounts.users.preferences(user);
    let provider = default_provider(server, user, &preferences)?;
    let stored = preferences.default.as_ref().filter(|stored| stored.provider == provider.id);
    let model = match provider.choose_model(stored.map(|stored| &*stored.model)).await {
        Err(ChoiceError::UnknownModel { .. }) => provider.choose_model(None).await?,
        chosen => chosen?,
    };
    let choice = ModelChoice { provider: provider.id.clone(), model };
    if preferences.default.as_ref().is_some_and(|stored| *stored != choice) {
        server.accounts.users.prefer(user, |own| own.default = Some(choice.clone())).await?;
    }
    Ok(choice)
}

pub async fn set(server: &Server, user: &UserId, choice: ModelChoice) -> Result<(), ApiError> {
    Ok(server.accounts.users.prefer(user, |own| (own.default, own.settled) = (Some(choice), true)).await?)
}

/// The first provider that answers a user's ping becomes the default, unless one has been chosen.
pub async fn pinged(server: &Server, user: &UserId, provider: &str) -> Result<(), ApiError> {
    match server.accounts.users.preferences(user).settled {
        true => Ok(()),
        false => set(server, user, choose(server, user, provider, None).await?).await,
    }
}

fn default_provider(
    server: &Server,
    user: &UserId,
    preferences: &Preferences,
) -> Result<Arc<Provider>, ApiError> {
    let stored =
        preferences.default.as_ref().and_then(|stored| server.providers.catalog.get(&stored.provider).ok());
    let usable = stored
        .into_iter()
        .chain(server.providers.catalog.all().to_vec())
        .find(|provider| server.providers.may_use(user, provider));
    usable.ok_or_else(|| {
        ApiError::new(
            ErrorKind::Forbidden,
            "you may use no provider. Ask an admin to add you to one's `allow`",
        )
    })
}
