//! On whose behalf something is done.

use std::sync::Arc;

use crate::accounts::Credential;
use crate::model::UserId;

/// The person on whose behalf a conversation is read or changed. They have presented a valid token.
#[derive(Clone)]
pub struct Principal {
    pub user: UserId,
    /// The token that they presented, with a signal that fires if it is revoked.
    pub credential: Arc<Credential>,
}

impl Principal {
    pub fn new(credential: Arc<Credential>) -> Self {
        Self { user: credential.token.user.clone(), credential }
    }

    /// Whether the token has been revoked since it was presented.
    pub fn is_revoked(&self) -> bool {
        self.credential.revoked.is_cancelled()
    }
}
