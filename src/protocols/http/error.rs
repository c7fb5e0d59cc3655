//! Why a request got no response, and whether the server may have acted on it.

pub type BoxError = Box<dyn std::error::Error + Send + Sync>;

/// Why a request or the reading of its response failed. Each variant holds the root cause, which never
/// includes the URL, since that may hold a secret.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    /// The server has certainly not acted on the request.
    #[error("{0}")]
    Unsent(String),
    /// The server may have acted on the request.
    #[error("{0}")]
    Lost(String),
}

impl Error {
    pub(super) fn unsent(cause: impl Into<BoxError>) -> Self {
        Self::Unsent(root_cause(&*cause.into()))
    }

    pub(super) fn lost(cause: impl Into<BoxError>) -> Self {
        Self::Lost(root_cause(&*cause.into()))
    }
}

/// This client uses reqwest only to encode multipart forms, so such an error means that nothing was sent.
impl From<reqwest::Error> for Error {
    fn from(error: reqwest::Error) -> Self {
        Self::unsent(error.without_url())
    }
}

/// Why one attempt on one connection got no response.
pub(super) enum SendError {
    /// The server did not take the request, so another attempt is safe.
    NotTaken(BoxError),
    /// The connection seems to have been dead before the request was written to it.
    DeadConnection(BoxError),
    /// The request has failed, and must not be sent again.
    Failed(Error),
}

fn root_cause(mut error: &(dyn std::error::Error + 'static)) -> String {
    while let Some(source) = error.source() {
        error = source;
    }
    error.to_string()
}
