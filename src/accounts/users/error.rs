//! Why a change to users or tokens was refused. The messages are shown to the caller.

use std::sync::Arc;

use crate::store::StoreError;

/// The most tokens that one user may have, not counting sign-in links.
pub const MAX_TOKENS: usize = 100;

#[derive(Debug, thiserror::Error)]
pub enum UserError {
    #[error("there is no such person. `greenroom user list` shows everyone")]
    NoSuchPerson,
    #[error("you have no such token")]
    NoSuchToken,
    /// The caller's own token was revoked while their request was under way.
    #[error("the token has been revoked")]
    Revoked,
    #[error(
        "this link has been used or has expired. If you have signed in before, ask the server's owner for a \
         recovery link. If not, ask an admin for another invitation"
    )]
    NoSuchLink,
    #[error("an admin has removed you from this server")]
    Removed,
    #[error("{0} has not been removed. Remove them first")]
    NotRemoved(Arc<str>),
    #[error("several removed people were called {0:?}. Give the id, from `greenroom user list --removed`")]
    Ambiguous(String),
    #[error(
        "someone is already called {0:?}. If they are locked out, the server's owner can make them a recovery \
         link with `greenroom user recover`. For another person, choose another name"
    )]
    NameTaken(Arc<str>),
    /// The change would remove the server's owner, or take away their admin role.
    #[error("the owner is always an admin. To change the owner's token, set GREENROOM_ADMIN_TOKEN")]
    Owner,
    #[error(
        "only the server's own token makes a recovery link. Run `greenroom user recover` with its data folder, \
         or send GREENROOM_ADMIN_TOKEN as the bearer token"
    )]
    NotServerToken,
    #[error("a person may have at most {MAX_TOKENS} tokens. Revoke one")]
    TooManyTokens,
    #[error(transparent)]
    Store(#[from] StoreError),
}
