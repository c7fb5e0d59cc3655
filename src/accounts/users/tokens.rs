//! Issuing and ending tokens: a program's, a browser's, and the one-time codes in sign-in links.
//!
//! A browser's session is its first token and every renewal of it. Each stays valid for the requests that
//! are still using it, and all of them end together.

use std::sync::Arc;

use super::{Change, Credential, UserError, Users, digest};
use crate::model::{Act, AuditEntry, Person, Token, TokenId, TokenKind, UserId};
use crate::store::Write;

pub(super) const MAX_TOKENS: usize = 100;

impl Users {
    /// A person's stored tokens, oldest first.
    pub fn tokens(&self, user: &UserId) -> Vec<Token> {
        let credentials = self.credentials.read();
        let own = credentials
            .values()
            .map(|held| &held.token)
            .filter(|token| token.user == *user && token.kind != TokenKind::Server);
        let mut tokens: Vec<_> = own.cloned().collect();
        tokens.sort_by_key(|token| token.id.created_at());
        tokens
    }

    pub(super) fn token_ids(&self, user: &UserId, is_wanted: impl Fn(&Token) -> bool) -> Vec<TokenId> {
        self.tokens(user).into_iter().filter(is_wanted).map(|token| token.id).collect()
    }

    /// Makes a program's token for the caller.
    pub async fn issue(&self, caller: &Credential, name: &str) -> Result<(TokenId, String), UserError> {
        let _changing = self.begin().await?;
        let user = user_of(caller)?;
        let (token, secret) = new_token(user, name, TokenKind::Program);
        let id = token.id;
        self.commit_token(token, Change::default()).await?;
        Ok((id, secret))
    }

    /// Returns a browser's token for the caller. `cookie` is the credential that the browser holds now.
    pub async fn open_session(
        &self,
        caller: &Credential,
        cookie: Option<&Credential>,
    ) -> Result<String, UserError> {
        let _changing = self.begin().await?;
        let renewed = Some(caller).filter(|caller| caller.token.kind == TokenKind::Browser);
        self.commit_session(user_of(caller)?, renewed.or(cookie), Change::default()).await
    }

    /// Commits `change` with a new browser token, which renews the session of `cookie` if that is `user`'s.
    pub(super) async fn commit_session(
        &self,
        user: &UserId,
        cookie: Option<&Credential>,
        change: Change,
    ) -> Result<String, UserError> {
        let (mut token, secret) = new_token(user, "a browser", TokenKind::Browser);
        token.renews = cookie.filter(|held| held.token.user == *user).map(|held| held.token.session());
        self.commit_token(token, change).await?;
        Ok(secret)
    }

    /// At the limit, the oldest browser's token gives way.
    async fn commit_token(&self, token: Token, mut change: Change) -> Result<(), UserError> {
        let user = token.user.clone();
        let mut held = self.tokens(&user);
        held.retain(|token| !token.kind.is_link());
        if held.len() >= MAX_TOKENS {
            match held.iter().find(|token| token.kind == TokenKind::Browser) {
                Some(oldest) => change.ended_tokens.push(oldest.id),
                // A sign-in link ends as it is used, and must work for someone who has all the tokens that they may.
                None if !change.ended_tokens.is_empty() => {}
                None => return Err(UserError::TooManyTokens),
            }
        }
        change.write = change.write.audit(&AuditEntry::new(&user, Act::TokenMade, &user, &token.name));
        change.new_token = Some(token);
        Ok(self.commit(&user, change).await?)
    }

    /// Makes the code of a recovery link, in place of any unused one. Returns whose it is, and the code.
    ///
    /// Only the server's own token may: its holder can read the store anyway. A token or cookie that was made
    /// with it may not, since that can be in other hands and outlives a change of the server's token.
    pub async fn make_recovery(
        &self,
        caller: &Credential,
        user: &str,
    ) -> Result<(UserId, String), UserError> {
        if caller.token.kind != TokenKind::Server {
            return Err(UserError::NotServerToken);
        }
        let _changing = self.begin().await?;
        let mut person = Person::clone(&*self.find(user)?);
        let user = person.id.clone();
        let (token, secret) = new_token(&user, "a recovery link", TokenKind::Recovery);
        person.record_recovery_link(token.id.created_at());
        let entry = AuditEntry::new(&caller.token.user, Act::RecoveryLinkMade, &user, &*person.name);
        let change = Change {
            person: Some(person),
            new_token: Some(token),
            ended_tokens: self.token_ids(&user, |token| token.kind == TokenKind::Recovery),
            write: Write::default().audit(&entry),
        };
        self.commit(&user, change).await?;
        Ok((user, secret))
    }

    /// The person whom a link's code would sign in, and the kind of link.
    pub fn link(&self, code: &str) -> Option<(Arc<Person>, TokenKind)> {
        let held = self.credential(code).filter(|held| held.token.kind.is_link())?;
        Some((self.person(&held.token.user)?, held.token.kind))
    }

    /// Exchanges a link's code for a browser's token. That ends all of the person's links.
    pub async fn redeem(&self, code: &str, cookie: Option<&Credential>) -> Result<String, UserError> {
        let _changing = self.begin().await?;
        let (person, kind) = self.link(code).ok_or(UserError::NoSuchLink)?;
        let user = person.id.clone();
        let mut person = Person { invited: false, ..Person::clone(&person) };
        let mut write = Write::default();
        if kind == TokenKind::Recovery {
            person.record_recovery_used();
            write = write.audit(&AuditEntry::new(&user, Act::Recovered, &user, &*person.name));
        }
        let ended_tokens = self.token_ids(&user, |token| token.kind.is_link());
        let change = Change { person: Some(person), new_token: None, ended_tokens, write };
        self.commit_session(&user, cookie, change).await
    }

    /// Ends one of `user`'s tokens. For a browser's, that is its whole session.
    pub async fn revoke(&self, user: &UserId, id: TokenId) -> Result<(), UserError> {
        let _changing = self.begin().await?;
        let token =
            self.tokens(user).into_iter().find(|token| token.id == id).ok_or(UserError::NoSuchToken)?;
        let change = Change {
            ended_tokens: self.token_ids(user, |other| other.session() == token.session()),
            write: Write::default().audit(&AuditEntry::new(user, Act::TokenRevoked, user, token.name)),
            ..Change::default()
        };
        Ok(self.commit(user, change).await?)
    }

    /// Ends every token, session and unused link of a person's. The server's own token is not among them.
    pub async fn end_tokens(&self, by: &UserId, user: &str) -> Result<(), UserError> {
        let _changing = self.begin().await?;
        let person = self.find(user)?;
        let change = Change {
            person: Some(Person { invited: self.has_never_signed_in(&person), ..Person::clone(&person) }),
            new_token: None,
            ended_tokens: self.token_ids(&person.id, |_| true),
            write: Write::default().audit(&AuditEntry::new(by, Act::TokensEnded, &person.id, &*person.name)),
        };
        Ok(self.commit(&person.id, change).await?)
    }
}

/// Checks the caller again inside a change, so that a token which has just been ended leaves no successor.
fn user_of(caller: &Credential) -> Result<&UserId, UserError> {
    if caller.revoked.is_cancelled() { Err(UserError::Revoked) } else { Ok(&caller.token.user) }
}

/// Returns what is stored of a new token, and the token itself.
pub(super) fn new_token(user: &UserId, name: &str, kind: TokenKind) -> (Token, String) {
    let secret = format!("gr_{}", hex::encode(rand::random::<[u8; 24]>()));
    let token = Token {
        id: TokenId::generate(),
        user: user.clone(),
        name: name.into(),
        digest: digest(&secret),
        kind,
        renews: None,
    };
    (token, secret)
}
