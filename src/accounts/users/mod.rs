//! Everyone who may use the server, and their tokens. It is in memory, since every request asks.
//!
//! A change must be awaited to its end, or the store and the roster would disagree. `people` adds, changes and
//! removes people; `tokens` issues and ends their tokens, browser sessions and sign-in links.

mod people;
mod tokens;

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::RwLock;
use sha2::{Digest, Sha256};
use tokio_util::sync::CancellationToken;

pub use people::NewUser;
use tokens::MAX_TOKENS;

use crate::model::{Invalidation, Person, Preferences, Token, TokenId, TokenKind, UserId, is_same_name};
use crate::notify::Peers;
use crate::store::{Store, StoreError, Write};

pub struct Users {
    store: Store,
    peers: Peers,
    people: RwLock<HashMap<UserId, Arc<Person>>>,
    removed: RwLock<HashMap<UserId, Arc<Person>>>,
    preferences: RwLock<HashMap<UserId, Arc<Preferences>>>,
    /// By digest, so the time that a look-up takes says nothing of any token.
    credentials: RwLock<HashMap<String, Arc<Credential>>>,
    /// Held from a change's checks until it is stored and applied.
    changing: tokio::sync::Mutex<()>,
}

pub struct Credential {
    pub token: Token,
    pub revoked: CancellationToken,
}

#[derive(Debug, thiserror::Error)]
pub enum UserError {
    #[error("there is no such person. `greenroom user list` shows everyone")]
    NoSuchPerson,
    #[error("you have no such token")]
    NoSuchToken,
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

/// What one commit changes about one person.
#[derive(Default)]
struct Change {
    person: Option<Person>,
    new_token: Option<Token>,
    ended_tokens: Vec<TokenId>,
    /// Audit entries, and any other rows that the roster does not keep in memory.
    write: Write,
}

impl Users {
    pub async fn load(store: Store, peers: Peers, owner_token: &str) -> Result<Self, StoreError> {
        let server_token = Token {
            id: TokenId::generate(),
            user: UserId::owner(),
            name: String::new(),
            digest: digest(owner_token),
            kind: TokenKind::Server,
            renews: None,
        };
        let users = Self {
            preferences: RwLock::new(store.preferences().await?),
            store,
            peers,
            people: Default::default(),
            removed: Default::default(),
            credentials: Default::default(),
            changing: Default::default(),
        };
        let mut everyone = users.store.people().await?;
        // Those who were removed come first, so that their namesakes are recognised.
        everyone.sort_by_key(|person| person.removed_at.is_none());
        for person in everyone {
            users.keep(person);
        }
        users.remember(users.store.tokens().await?.into_iter().chain([server_token]));
        Ok(users)
    }

    /// The credential of a token that may call the API. A link's code may not.
    pub fn identify(&self, token: &str) -> Option<Arc<Credential>> {
        self.credential(token).filter(|held| !held.token.kind.is_link())
    }

    fn credential(&self, token: &str) -> Option<Arc<Credential>> {
        self.credentials.read().get(&digest(token)).filter(|held| !held.token.has_expired()).cloned()
    }

    /// `None` for someone who has been removed.
    pub fn person(&self, user: &UserId) -> Option<Arc<Person>> {
        self.people.read().get(user).cloned()
    }

    /// The name to show on a record. Someone who has been removed keeps theirs.
    pub fn name_of(&self, user: &UserId) -> Arc<str> {
        let person = self.person(user).or_else(|| self.removed.read().get(user).cloned());
        person.map_or_else(|| user.0.clone(), |person| person.name.clone())
    }

    pub fn preferences(&self, user: &UserId) -> Arc<Preferences> {
        self.preferences.read().get(user).cloned().unwrap_or_default()
    }

    pub async fn prefer(
        &self,
        user: &UserId,
        change: impl FnOnce(&mut Preferences),
    ) -> Result<(), StoreError> {
        let _changing = self.begin().await?;
        let mut preferences = self.preferences(user);
        change(Arc::make_mut(&mut preferences));
        let write = Write::default().preferences(user, &preferences);
        self.commit(user, Change { write, ..Change::default() }).await?;
        self.preferences.write().insert(user.clone(), preferences);
        Ok(())
    }

    /// By id, or else by name.
    pub fn find(&self, wanted: &str) -> Result<Arc<Person>, UserError> {
        self.person(&UserId(wanted.into())).or_else(|| self.named(wanted)).ok_or(UserError::NoSuchPerson)
    }

    fn named(&self, name: &str) -> Option<Arc<Person>> {
        self.people.read().values().find(|person| is_same_name(&person.name, name)).cloned()
    }

    /// The person who now has `name`, if it belonged to someone who has been removed.
    pub fn namesake(&self, name: &str) -> Option<Arc<Person>> {
        self.named(name).filter(|_| self.belonged_to_someone_removed(name))
    }

    /// Someone who has been removed: by id, or else by a name that only one of them had.
    pub fn find_removed(&self, wanted: &str) -> Result<Arc<Person>, UserError> {
        let removed = self.removed_people();
        if let Some(person) = removed.iter().find(|person| person.id.as_str() == wanted) {
            return Ok(person.clone());
        }
        if let Ok(present) = self.find(wanted) {
            return Err(UserError::NotRemoved(present.name.clone()));
        }
        let mut named = removed.into_iter().filter(|person| is_same_name(&person.name, wanted));
        match (named.next(), named.next()) {
            (Some(person), None) => Ok(person),
            (Some(_), Some(_)) => Err(UserError::Ambiguous(wanted.into())),
            (None, _) => Err(UserError::NoSuchPerson),
        }
    }

    pub fn people(&self) -> Vec<Arc<Person>> {
        sorted_by_id(&self.people.read())
    }

    pub fn removed_people(&self) -> Vec<Arc<Person>> {
        sorted_by_id(&self.removed.read())
    }

    /// Takes in what any node has changed of one person. Returns whether that revoked a token.
    pub async fn refresh(&self, user: &UserId) -> Result<bool, StoreError> {
        let tokens = match self.store.person(user).await? {
            Some((person, preferences, tokens)) => {
                self.keep(person);
                self.preferences.write().insert(user.clone(), preferences.into());
                tokens
            }
            None => {
                self.people.write().remove(user);
                Vec::new()
            }
        };
        let is_stored =
            |held: &Token| held.kind == TokenKind::Server || tokens.iter().any(|token| token.id == held.id);
        let revoked = self.forget(|held| held.user == *user && !is_stored(held));
        self.remember(tokens);
        Ok(revoked > 0)
    }

    async fn begin(&self) -> Result<impl Sized, StoreError> {
        Ok((self.changing.lock().await, self.peers.exclusive(&self.store).await?))
    }

    /// Stores `change`, and applies it on every node.
    async fn commit(&self, user: &UserId, change: Change) -> Result<(), StoreError> {
        let Change { person, new_token, ended_tokens, mut write } = change;
        if let Some(person) = &person {
            write = write.person(person);
        }
        if let Some(token) = &new_token {
            write = write.token(token);
        }
        for &token in &ended_tokens {
            write = write.revoke_token(token);
        }
        self.peers.publish(&self.store, write, &Invalidation::Person(user.clone())).await?;
        if let Some(person) = person {
            self.keep(person);
        }
        self.forget(|token| ended_tokens.contains(&token.id));
        self.remember(new_token);
        Ok(())
    }

    /// Puts a person's record in memory, among those who are present or those who were removed.
    fn keep(&self, mut person: Person) {
        let id = person.id.clone();
        if person.removed_at.is_some() {
            self.removed.write().insert(id.clone(), person.into());
            self.people.write().remove(&id);
        } else {
            // An older release stored namesakes without this mark.
            person.id_only |= self.belonged_to_someone_removed(&person.name);
            self.people.write().insert(id, person.into());
        }
    }

    fn belonged_to_someone_removed(&self, name: &str) -> bool {
        self.removed.read().values().any(|person| !person.id_only && is_same_name(&person.name, name))
    }

    /// A credential that is in use stays, so that its revocation reaches those who hold it.
    fn remember(&self, tokens: impl IntoIterator<Item = Token>) {
        let mut credentials = self.credentials.write();
        for token in tokens {
            credentials
                .entry(token.digest.clone())
                .or_insert_with(|| Arc::new(Credential { token, revoked: CancellationToken::new() }));
        }
    }

    fn forget(&self, is_revoked: impl Fn(&Token) -> bool) -> usize {
        let mut credentials = self.credentials.write();
        credentials
            .extract_if(|_, held| is_revoked(&held.token))
            .map(|(_, held)| held.revoked.cancel())
            .count()
    }
}

fn sorted_by_id(people: &HashMap<UserId, Arc<Person>>) -> Vec<Arc<Person>> {
    let mut people: Vec<_> = people.values().cloned().collect();
    people.sort_by(|one, other| one.id.as_str().cmp(other.id.as_str()));
    people
}

fn digest(token: &str) -> String {
    hex::encode(Sha256::digest(token))
}
