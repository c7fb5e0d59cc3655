//! Which provider and model a user's new conversations get. No existing conversation is ever moved.

use std::sync::Arc;

use crate::actors::{ChoiceError, Provider, Services};
use crate::model::{ModelChoice, Preferences, UserId};
use crate::server::body::{at_most, not_blank};
use crate::server::error::{ApiError, ErrorKind};

const MODEL_LIMIT: usize = 256;

/// With no `model`, the provider's first.
pub async fn choose(
    services: &Services,
    user: &UserId,
    provider: &str,
    model: Option<&str>,
) -> Result<ModelChoice, ApiError> {
    not_blank("model", model)?;
    at_most(MODEL_LIMIT, "model", model)?;
    services.check_use(user, provider)?;
    let provider = services.catalog.get(provider)?;
    Ok(ModelChoice { provider: provider.id.clone(), model: provider.choose_model(model).await? })
}

/// Fills in what the request for a new conversation leaves open.
pub async fn for_new(
    services: &Services,
    user: &UserId,
    provider: Option<&str>,
    model: Option<&str>,
) -> Result<ModelChoice, ApiError> {
    match (provider, model) {
        (Some(provider), _) => choose(services, user, provider, model).await,
        (None, Some(_)) => {
            choose(
                services,
                user,
                &default_provider(services, user, &services.roster.preferences(user))?.id,
                model,
            )
            .await
        }
        (None, None) => of(services, user).await,
    }
}

/// The user's default. One that is no longer configured is repaired, and the repair stored.
pub async fn of(services: &Services, user: &UserId) -> Result<ModelChoice, ApiError> {
    let preferences = services.roster.preferences(user);
    let provider = default_provider(services, user, &preferences)?;
    let stored = preferences.default.as_ref().filter(|stored| stored.provider == provider.id);
    let model = match provider.choose_model(stored.map(|stored| &*stored.model)).await {
        Err(ChoiceError::UnknownModel { .. }) => provider.choose_model(None).await?,
        chosen => chosen?,
    };
    let choice = ModelChoice { provider: provider.id.clone(), model };
    if preferences.default.as_ref().is_some_and(|stored| *stored != choice) {
        services.roster.prefer(user, |own| own.default = Some(choice.clone())).await?;
    }
    Ok(choice)
}

pub async fn set(services: &Services, user: &UserId, choice: ModelChoice) -> Result<(), ApiError> {
    Ok(services.roster.prefer(user, |own| (own.default, own.settled) = (Some(choice), true)).await?)
}

/// The first provider that answers a user's ping becomes the default, unless one has been chosen.
pub async fn pinged(services: &Services, user: &UserId, provider: &str) -> Result<(), ApiError> {
    match services.roster.preferences(user).settled {
        true => Ok(()),
        false => set(services, user, choose(services, user, provider, None).await?).await,
    }
}

fn default_provider(
    services: &Services,
    user: &UserId,
    preferences: &Preferences,
) -> Result<Arc<Provider>, ApiError> {
    let stored = preferences.default.as_ref().and_then(|stored| services.catalog.get(&stored.provider).ok());
    let usable = stored
        .into_iter()
        .chain(services.catalog.all().to_vec())
        .find(|provider| services.may_use(user, provider));
    usable.ok_or_else(|| {
        ApiError::new(
            ErrorKind::Forbidden,
            "you may use no provider. Ask an admin to add you to one's `allow`",
        )
    })
}
