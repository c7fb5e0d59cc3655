//! Why a provider or a model cannot be chosen.

use std::sync::Arc;

use crate::model::{TurnError, shorten};

/// The most characters of a caller's own text that an error repeats.
const MAX_WANTED_LENGTH: usize = 100;
/// The most characters of alternatives that an error offers.
const MAX_KNOWN_LENGTH: usize = 500;

/// Why the provider or model that was asked for cannot be used. `wanted` is the name that was asked for, and `known`
/// lists the names that exist.
#[derive(Debug, thiserror::Error)]
pub enum ChoiceError {
    #[error("there is no provider {wanted:?}. Choose one of: {known}")]
    UnknownProvider { wanted: String, known: String },
    #[error("provider {provider:?} has no model {wanted:?}. Choose one of: {known}")]
    UnknownModel { provider: Arc<str>, wanted: String, known: String },
    #[error("provider {0:?} lists no models. Name a `model`, or set `models` in its configuration")]
    NoModels(Arc<str>),
    /// No model was named, and the provider's list of models could not be fetched.
    #[error("cannot ask provider {0:?} for its models. {1}")]
    Unlisted(Arc<str>, TurnError),
}

impl ChoiceError {
    pub(super) fn unknown_provider(wanted: &str, known: &[Arc<str>]) -> Self {
        Self::UnknownProvider {
            wanted: shorten(wanted, MAX_WANTED_LENGTH),
            known: shorten(&known.join(", "), MAX_KNOWN_LENGTH),
        }
    }

    pub(super) fn unknown_model(provider: Arc<str>, wanted: &str, known: &[Arc<str>]) -> Self {
        Self::UnknownModel {
            provider,
            wanted: shorten(wanted, MAX_WANTED_LENGTH),
            known: shorten(&known.join(", "), MAX_KNOWN_LENGTH),
        }
    }
}
