//! Turns the errors of `providers`' rule for defaults into the API's.

use crate::model::{ModelChoice, UserId};
use crate::providers::DefaultError;
use crate::server::Server;
use crate::server::error::{ApiError, ErrorKind};

pub async fn choose(
    server: &Server,
    user: &UserId,
    provider: &str,
    model: Option<&str>,
) -> Result<ModelChoice, ApiError> {
    Ok(server.providers.choose(user, provider, model).await?)
}

pub async fn for_new(
    server: &Server,
    user: &UserId,
    provider: Option<&str>,
    model: Option<&str>,
) -> Result<ModelChoice, ApiError> {
    Ok(server.providers.choose_for_new_conversation(user, provider, model).await?)
}

impl From<DefaultError> for ApiError {
    fn from(error: DefaultError) -> Self {
        match error {
            DefaultError::BlankModel | DefaultError::LongModel => Self::invalid(error.to_string()),
            DefaultError::NoProvider => Self::new(ErrorKind::Forbidden, error.to_string()),
            DefaultError::NotAllowed(error) => error.into(),
            DefaultError::Choice(error) => error.into(),
            DefaultError::NotStored(error) => error.into(),
        }
    }
}
