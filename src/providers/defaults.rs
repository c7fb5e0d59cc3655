//! Which provider and model a user's new conversations get. A new default changes no existing conversation.
//!
//! A user's first successful ping, which is a test of whether a provider answers, makes that provider their default,
//! unless they have chosen one. `Preferences::settled` records that either has happened.

use std::sync::Arc;

use super::admission::Providers;
use super::error::ChoiceError;
use super::listing::Purpose;
use super::provider::Provider;
use crate::accounts::AdmissionError;
use crate::model::{ModelChoice, UserId};
use crate::store::StoreError;

/// The most characters in a model's name.
const MAX_MODEL_LENGTH: usize = 256;

/// Why a user cannot have the provider and model that they named, or has no default.
#[derive(Debug, thiserror::Error)]
pub enum DefaultError {
    #[error("`model` is empty. Put some text in it")]
    BlankModel,
    #[error("`model` is longer than {MAX_MODEL_LENGTH} characters. Shorten it")]
    LongModel,
    #[error("you may use no provider. Ask an admin to add you to one's `allow`")]
    NoProvider,
    /// The provider's `allow` list does not admit the user.
    #[error(transparent)]
    NotAllowed(#[from] AdmissionError),
    /// The provider or model does not exist, or no default model can be found.
    #[error(transparent)]
    Choice(#[from] ChoiceError),
    /// The user's default could not be stored.
    #[error(transparent)]
    NotStored(#[from] StoreError),
}

impl Providers {
    /// Checks a provider and model that `user` has named. With no `model`, chooses the provider's default model.
    pub async fn choose(
        &self,
        user: &UserId,
        provider: &str,
        model: Option<&str>,
    ) -> Result<ModelChoice, DefaultError> {
        if let Some(model) = model {
            if model.trim().is_empty() {
                return Err(DefaultError::BlankModel);
            }
            if model.chars().nth(MAX_MODEL_LENGTH).is_some() {
                return Err(DefaultError::LongModel);
            }
        }
        self.check_use(user, provider)?;
        let provider = self.catalog.get(provider)?;
        Ok(ModelChoice { provider: provider.id.clone(), model: provider.choose_model(model).await? })
    }

    /// Chooses for a new conversation. What its request leaves open is taken from the user's default.
    pub async fn choose_for_new_conversation(
        &self,
        user: &UserId,
        provider: Option<&str>,
        model: Option<&str>,
    ) -> Result<ModelChoice, DefaultError> {
        match provider {
            Some(provider) => self.choose(user, provider, model).await,
            None if model.is_some() => self.choose(user, &self.default_provider(user)?.id, model).await,
            None => self.default_choice(user, Purpose::FindDefault).await,
        }
    }

    /// The user's default, for the web app to show. Fails rather than wait long for a provider's list of models.
    pub async fn default_to_show(&self, user: &UserId) -> Result<ModelChoice, DefaultError> {
        self.default_choice(user, Purpose::Show).await
    }

    /// Stores the user's own choice of a default. From then on, no ping changes it.
    pub async fn set_default(&self, user: &UserId, choice: ModelChoice) -> Result<(), DefaultError> {
        let storing = self.accounts.users.update_preferences(user, |preferences| {
            preferences.default = Some(choice);
            preferences.settled = true;
        });
        Ok(storing.await?)
    }

    /// Makes a provider that has answered the user's ping their default, unless a default has been chosen.
    pub async fn adopt_pinged_provider(&self, user: &UserId, provider: &str) -> Result<(), DefaultError> {
        if self.accounts.users.preferences(user).settled {
            return Ok(());
        }
        let choice = self.choose(user, provider, None).await?;
        self.set_default(user, choice).await
    }

    /// The user's default. If its provider or model is gone, another takes its place, and that is stored.
    ///
    /// `purpose` decides how long to wait for the provider's list of models.
    async fn default_choice(&self, user: &UserId, purpose: Purpose<'_>) -> Result<ModelChoice, DefaultError> {
        let stored = self.accounts.users.preferences(user).default.clone();
        let provider = self.default_provider(user)?;
        if let Some(stored) = &stored
            && stored.provider == provider.id
            && provider.choose_model(Some(&stored.model)).await.is_ok()
        {
            return Ok(stored.clone());
        }
        let choice =
            ModelChoice { provider: provider.id.clone(), model: provider.default_model(purpose).await? };
        if stored.is_some() {
            self.accounts
                .users
                .update_preferences(user, |preferences| preferences.default = Some(choice.clone()))
                .await?;
        }
        Ok(choice)
    }

    /// The provider of the user's stored default if they can still use it, or else the first one that they can.
    fn default_provider(&self, user: &UserId) -> Result<Arc<Provider>, DefaultError> {
        if let Some(stored) = &self.accounts.users.preferences(user).default
            && let Ok(provider) = self.catalog.get(&stored.provider)
            && self.may_use(user, &provider)
        {
            return Ok(provider);
        }
        let all = self.catalog.all();
        all.iter().find(|provider| self.may_use(user, provider)).cloned().ok_or(DefaultError::NoProvider)
    }
}
