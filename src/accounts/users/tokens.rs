//! Issues and revokes tokens: those of programs, those of browsers, and the one-time codes in sign-in links.
//!
//! A browser's session consists of its first token and every renewal of that token. The older tokens stay
//! valid, since requests in progress may still use them. All tokens of a session are revoked together.

use std::sync::Arc;

use super::cache::{Credential, UserChange, Users, digest};
use super::error::{MAX_TOKENS, UserError};
use crate::model::{AuditAction, AuditEntry, Person, Token, TokenId, TokenKind, UserId};
use crate::store::Write;

/// How many random bytes a token has.
const SECRET_BYTES: usize = 24;

impl Users {
    /// Returns a user's stored tokens, oldest first.
    pub fn tokens(&self, user: &UserId) -> Vec<Token> {
        let credentials = self.credentials.read();
        let mut tokens: Vec<Token> = credentials
            .values()
            .map(|credential| &credential.token)
            .filter(|token| token.user == *user && token.kind != TokenKind::Server)
            .cloned()
            .collect();
        tokens.sort_by_key(|token| token.id.created_at());
        tokens
    }

    pub(super) fn token_ids(&self, user: &UserId, is_wanted: impl Fn(&Token) -> bool) -> Vec<TokenId> {
        self.tokens(user).into_iter().filter(is_wanted).map(|token| token.id).collect()
    }

    /// Makes a program token for the caller. Returns its id and the token itself.
    pub async fn issue(&self, caller: &Credential, name: &str) -> Result<(TokenId, String), UserError> {
        let _lock = self.lock_for_change().await?;
        let user = user_unless_revoked(caller)?;
        let (token, secret) = new_token(user, name, TokenKind::Program);
        let id = token.id;
        self.commit_token(token, UserChange::default()).await?;
        Ok((id, secret))
    }

    /// Makes a browser token for the caller, and returns it. `cookie` is the browser's current session, if it
    /// has one.
    pub async fn open_session(
        &self,
        caller: &Credential,
        cookie: Option<&Credential>,
    ) -> Result<String, UserError> {
        let _lock = self.lock_for_change().await?;
        let session_to_renew = if caller.token.kind == TokenKind::Browser { Some(caller) } else { cookie };
        self.commit_session(user_unless_revoked(caller)?, session_to_renew, UserChange::default()).await
    }

    /// Commits `change` together with a new browser token, and returns that token. If `cookie` is a session
    /// of the same user, the new token renews that session.
    pub(super) async fn commit_session(
        &self,
        user: &UserId,
        cookie: Option<&Credential>,
        change: UserChange,
    ) -> Result<String, UserError> {
        let (mut token, secret) = new_token(user, "a browser", TokenKind::Browser);
        // `renews` and `session()` are both the id of the session's first token.
        token.renews = cookie
            .filter(|credential| credential.token.user == *user)
            .map(|credential| credential.token.session());
        self.commit_token(token, change).await?;
        Ok(secret)
    }

    /// Commits `change` together with a new token. If the user already has [`MAX_TOKENS`], their oldest
    /// browser token is revoked to make room.
    async fn commit_token(&self, token: Token, mut change: UserChange) -> Result<(), UserError> {
        let user = token.user.clone();
        let mut existing = self.tokens(&user);
        existing.retain(|token| !token.kind.is_link());
        if existing.len() >= MAX_TOKENS {
            match existing.iter().find(|token| token.kind == TokenKind::Browser) {
                Some(oldest) => change.ended_tokens.push(oldest.id),
                // Only `redeem` passes a change that already ends tokens. It uses up a sign-in link, and a link
                // must work even for a user who is at the limit.
                None if !change.ended_tokens.is_empty() => {}
                None => return Err(UserError::TooManyTokens),
            }
        }
        change.write =
            change.write.audit(&AuditEntry::new(&user, AuditAction::TokenMade, &user, &token.name));
        change.new_token = Some(token);
        Ok(self.commit(&user, change).await?)
    }

    /// Makes the code of a recovery link, which signs in a user who is locked out. Any unused recovery link is
    /// revoked. Returns the user's id and the code.
    ///
    /// Only the server's own token may do this, since its holder can read the store anyway. A token or cookie
    /// that was made with the server's token may not: it could be in other hands, and it stays valid after
    /// the server's token is changed.
    pub async fn make_recovery_link(
        &self,
        caller: &Credential,
        user: &str,
    ) -> Result<(UserId, String), UserError> {
        if caller.token.kind != TokenKind::Server {
            return Err(UserError::NotServerToken);
        }
        let _lock = self.lock_for_change().await?;
        let mut person = Person::clone(&*self.find(user)?);
        let user = person.id.clone();
        let (token, secret) = new_token(&user, "a recovery link", TokenKind::Recovery);
        person.record_recovery_link(token.id.created_at());
        let entry = AuditEntry::new(&caller.token.user, AuditAction::RecoveryLinkMade, &user, &*person.name);
        let change = UserChange {
            person: Some(person),
            new_token: Some(token),
            ended_tokens: self.token_ids(&user, |token| token.kind == TokenKind::Recovery),
            write: Write::default().audit(&entry),
        };
        self.commit(&user, change).await?;
        Ok((user, secret))
    }

    /// Returns the person whom a link's code would sign in, and the kind of link. This does not use the link
    /// up.
    pub fn link(&self, code: &str) -> Option<(Arc<Person>, TokenKind)> {
        let credential = self.credential(code).filter(|credential| credential.token.kind.is_link())?;
        Some((self.person(&credential.token.user)?, credential.token.kind))
    }

    /// Exchanges a link's code for a browser token, and revokes all of that person's links.
    pub async fn redeem(&self, code: &str, cookie: Option<&Credential>) -> Result<String, UserError> {
        let _lock = self.lock_for_change().await?;
        let (person, kind) = self.link(code).ok_or(UserError::NoSuchLink)?;
        let user = person.id.clone();
        let mut person = Person { invited: false, ..Person::clone(&person) };
        let mut write = Write::default();
        if kind == TokenKind::Recovery {
            person.record_recovery_used();
            write = write.audit(&AuditEntry::new(&user, AuditAction::Recovered, &user, &*person.name));
        }
        let ended_tokens = self.token_ids(&user, |token| token.kind.is_link());
        let change = UserChange { person: Some(person), new_token: None, ended_tokens, write };
        self.commit_session(&user, cookie, change).await
    }

    /// Revokes one of `user`'s tokens. For a browser token, that revokes its whole session.
    pub async fn revoke(&self, user: &UserId, id: TokenId) -> Result<(), UserError> {
        let _lock = self.lock_for_change().await?;
        let token =
            self.tokens(user).into_iter().find(|token| token.id == id).ok_or(UserError::NoSuchToken)?;
        let change = UserChange {
            ended_tokens: self.token_ids(user, |other| other.session() == token.session()),
            write: Write::default().audit(&AuditEntry::new(
                user,
                AuditAction::TokenRevoked,
                user,
                token.name,
            )),
            ..UserChange::default()
        };
        Ok(self.commit(user, change).await?)
    }

    /// Revokes all of a person's tokens, sessions and unused links. The server's own token is not affected.
    pub async fn end_tokens(&self, by: &UserId, user: &str) -> Result<(), UserError> {
        let _lock = self.lock_for_change().await?;
        let person = self.find(user)?;
        let change = UserChange {
            // An unused invitation may be the only sign that the person has never signed in, so record that now.
            person: Some(Person { invited: self.has_never_signed_in(&person), ..Person::clone(&person) }),
            new_token: None,
            ended_tokens: self.token_ids(&person.id, |_| true),
            write: Write::default().audit(&AuditEntry::new(
                by,
                AuditAction::TokensEnded,
                &person.id,
                &*person.name,
            )),
        };
        Ok(self.commit(&person.id, change).await?)
    }
}

/// Checks the caller's token again, under the change lock, so that a token which has just been revoked cannot
/// make a new one.
fn user_unless_revoked(caller: &Credential) -> Result<&UserId, UserError> {
    if caller.revoked.is_cancelled() { Err(UserError::Revoked) } else { Ok(&caller.token.user) }
}

/// Generates a token. Returns the record to store, which has only a digest, and the token itself.
pub(super) fn new_token(user: &UserId, name: &str, kind: TokenKind) -> (Token, String) {
    let secret = format!("gr_{}", hex::encode(rand::random::<[u8; SECRET_BYTES]>()));
    let token = Token {
        id: TokenId::generate(),
        user: user.clone(),
        name: name.into(),
        // The secret's SHA-256 hash, by which a presented token is looked up.
        digest: digest(&secret),
        kind,
        renews: None,
    };
    (token, secret)
}
