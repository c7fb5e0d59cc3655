//! How one attempt at a turn can fail. The variant decides whether the prompt may be sent again, and
//! whether the agent must be told to stop.

use crate::protocols::error::ProviderError;

/// Why an attempt did not end with the agent's own report of success.
#[derive(Debug)]
pub enum AttemptError {
    /// The agent does not know the session, and so has not taken the prompt.
    SessionLost,
    /// The agent has certainly not taken the prompt, so sending it again is safe.
    NotTaken(ProviderError),
    /// The agent ended the turn with this error, and has stopped.
    Reported(ProviderError),
    /// Something else went wrong. The agent may still be at work, so it must be stopped.
    Broken(ProviderError),
}

impl From<ProviderError> for AttemptError {
    fn from(error: ProviderError) -> Self {
        Self::Broken(error)
    }
}

impl AttemptError {
    /// Classifies the failure of a request that carried a prompt. Only a 4xx response or a failure to
    /// connect proves that the agent did not take the prompt. 408 (Request Timeout) does not prove it.
    pub fn of_prompt(error: ProviderError) -> Self {
        match error.status {
            Some(status @ 400..500) if status != 408 => Self::NotTaken(error),
            // There is no HTTP status, and `unsent` says that the agent has certainly not acted on the request.
            None if error.unsent => Self::NotTaken(error),
            _ => Self::Broken(error),
        }
    }
}
