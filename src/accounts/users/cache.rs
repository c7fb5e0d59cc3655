//! The in-memory copy of all users and tokens: its look-ups, and how a change reaches it and the store.
//!
//! A user and a person are the same thing. A *current* user is one who has not been removed.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::RwLock;
use sha2::{Digest, Sha256};
use tokio_util::sync::CancellationToken;

use super::error::UserError;
use crate::model::{Invalidation, Person, Preferences, Token, TokenId, TokenKind, UserId, is_same_name};
use crate::notify::Peers;
use crate::store::{Store, StoreError, Write};

/// All users and their tokens. Look-ups read only memory.
pub struct Users {
    pub(super) store: Store,
    /// The other nodes of a cluster, whose caches must learn of each change.
    peers: Peers,
    /// Everyone who has not been removed.
    people: RwLock<HashMap<UserId, Arc<Person>>>,
    /// Those who have been removed. They are kept so that old records can still show their names.
    removed: RwLock<HashMap<UserId, Arc<Person>>>,
    preferences: RwLock<HashMap<UserId, Arc<Preferences>>>,
    /// Keyed by the token's SHA-256 digest, so that the time a look-up takes reveals nothing about any token.
    pub(super) credentials: RwLock<HashMap<String, Arc<Credential>>>,
    /// Held from a change's checks until the change is stored and cached.
    change_lock: tokio::sync::Mutex<()>,
}

/// A valid token's record, shared by all the requests and streams that use the token.
pub struct Credential {
    pub token: Token,
    /// Cancelled when the token is revoked, so that open streams can end.
    pub revoked: CancellationToken,
}

/// What one commit changes about one person.
#[derive(Default)]
pub(super) struct UserChange {
    /// The person's new record, if that changes.
    pub(super) person: Option<Person>,
    pub(super) new_token: Option<Token>,
    pub(super) ended_tokens: Vec<TokenId>,
    /// Audit entries, and any other rows that are not cached.
    pub(super) write: Write,
}

impl Users {
    /// Reads all users and tokens from the store. `owner_token` is the server's own token, which is never
    /// stored.
    pub async fn load(store: Store, peers: Peers, owner_token: &str) -> Result<Self, StoreError> {
        let server_token = Token {
            id: TokenId::generate(),
            user: UserId::owner(),
            name: String::new(),
            digest: digest(owner_token),
            kind: TokenKind::Server,
            // Only a token that renews a browser's session has this: the id of the session's first token.
            renews: None,
        };
        let users = Self {
            preferences: RwLock::new(store.preferences().await?),
            store,
            peers,
            people: Default::default(),
            removed: Default::default(),
            credentials: Default::default(),
            change_lock: Default::default(),
        };
        let everyone = users.store.people().await?;
        // Cache removed people first, so that a current user who has the same name as one of them is noticed.
        let (removed, current): (Vec<Person>, Vec<Person>) =
            everyone.into_iter().partition(|person| person.removed_at.is_some());
        for person in removed.into_iter().chain(current) {
            users.cache_person(person);
        }
        users.cache_tokens(users.store.tokens().await?);
        users.cache_tokens([server_token]);
        Ok(users)
    }

    /// Returns the credential for a token that may call the API. The code in a sign-in link may not.
    pub fn identify(&self, token: &str) -> Option<Arc<Credential>> {
        self.credential(token).filter(|credential| !credential.token.kind.is_link())
    }

    /// Returns the credential for a token of any kind, unless it has expired.
    pub(super) fn credential(&self, token: &str) -> Option<Arc<Credential>> {
        self.credentials
            .read()
            .get(&digest(token))
            .filter(|credential| !credential.token.has_expired())
            .cloned()
    }

    /// Returns a user's record, or `None` if they have been removed or never existed.
    pub fn person(&self, user: &UserId) -> Option<Arc<Person>> {
        self.people.read().get(user).cloned()
    }

    /// Returns the name to show for a user, even if they have been removed. For an unknown user, that is the
    /// id.
    pub fn name_of(&self, user: &UserId) -> Arc<str> {
        let person = self.person(user).or_else(|| self.removed.read().get(user).cloned());
        person.map_or_else(|| user.0.clone(), |person| person.name.clone())
    }

    pub fn preferences(&self, user: &UserId) -> Arc<Preferences> {
        self.preferences.read().get(user).cloned().unwrap_or_default()
    }

    /// Applies `change` to a user's preferences, and stores them.
    pub async fn update_preferences(
        &self,
        user: &UserId,
        change: impl FnOnce(&mut Preferences),
    ) -> Result<(), StoreError> {
        let _lock = self.lock_for_change().await?;
        let mut preferences = self.preferences(user);
        change(Arc::make_mut(&mut preferences));
        let write = Write::default().preferences(user, &preferences);
        self.commit(user, UserChange { write, ..UserChange::default() }).await?;
        self.preferences.write().insert(user.clone(), preferences);
        Ok(())
    }

    /// Finds a current user by id, or else by name.
    pub fn find(&self, wanted: &str) -> Result<Arc<Person>, UserError> {
        self.person(&UserId(wanted.into()))
            .or_else(|| self.find_by_name(wanted))
            .ok_or(UserError::NoSuchPerson)
    }

    fn find_by_name(&self, name: &str) -> Option<Arc<Person>> {
        self.people.read().values().find(|person| is_same_name(&person.name, name)).cloned()
    }

    /// Returns the current user who is called `name`, if a removed user also had that name.
    pub fn namesake(&self, name: &str) -> Option<Arc<Person>> {
        if self.belonged_to_someone_removed(name) { self.find_by_name(name) } else { None }
    }

    /// Finds a removed user by id, or else by a name that only one removed user had.
    pub fn find_removed(&self, wanted: &str) -> Result<Arc<Person>, UserError> {
        let removed = self.removed_people();
        if let Some(person) = removed.iter().find(|person| person.id.as_str() == wanted) {
            return Ok(person.clone());
        }
        if let Ok(present) = self.find(wanted) {
            return Err(UserError::NotRemoved(present.name.clone()));
        }
        let mut matches = removed.into_iter().filter(|person| is_same_name(&person.name, wanted));
        match (matches.next(), matches.next()) {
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

    /// Reads one user from the store again, after any node has changed them. Returns whether that revoked a
    /// token.
    pub async fn refresh(&self, user: &UserId) -> Result<bool, StoreError> {
        let tokens = match self.store.person(user).await? {
            Some((person, preferences, tokens)) => {
                self.cache_person(person);
                self.preferences.write().insert(user.clone(), preferences.into());
                tokens
            }
            None => {
                self.people.write().remove(user);
                Vec::new()
            }
        };
        // The server's own token is never stored, and stays valid.
        let is_valid = |cached: &Token| {
            cached.kind == TokenKind::Server || tokens.iter().any(|token| token.id == cached.id)
        };
        let revoked = self.revoke_cached(|cached| cached.user == *user && !is_valid(cached));
        self.cache_tokens(tokens);
        Ok(revoked > 0)
    }

    /// Waits until no other change to users is in progress, on any node. Hold the returned guard until the
    /// change is committed.
    pub(super) async fn lock_for_change(&self) -> Result<impl Sized, StoreError> {
        let local_lock = self.change_lock.lock().await;
        let cluster_lock = self.peers.lock_settings(&self.store).await?;
        Ok((local_lock, cluster_lock))
    }

    /// Stores `change`, tells the other nodes of it, and applies it to this node's cache.
    pub(super) async fn commit(&self, user: &UserId, change: UserChange) -> Result<(), StoreError> {
        let UserChange { person, new_token, ended_tokens, mut write } = change;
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
            self.cache_person(person);
        }
        self.revoke_cached(|token| ended_tokens.contains(&token.id));
        self.cache_tokens(new_token);
        Ok(())
    }

    /// Caches a person's record, among the current users or the removed ones.
    fn cache_person(&self, mut person: Person) {
        let id = person.id.clone();
        if person.removed_at.is_some() {
            self.removed.write().insert(id.clone(), person.into());
            self.people.write().remove(&id);
        } else {
            // `id_only` keeps lists such as `allow` from matching a person by name.
            // An older release did not set `id_only` for someone who took a removed user's name.
            person.id_only |= self.belonged_to_someone_removed(&person.name);
            self.people.write().insert(id, person.into());
        }
    }

    /// Whether a removed user had `name`. The config file's lists may still name that user, so a new user
    /// with the same name must not match those lists.
    pub(super) fn belonged_to_someone_removed(&self, name: &str) -> bool {
        self.removed.read().values().any(|person| !person.id_only && is_same_name(&person.name, name))
    }

    /// Caches the tokens that are new. An existing credential is not replaced, because requests in progress
    /// hold it and must see its revocation.
    fn cache_tokens(&self, tokens: impl IntoIterator<Item = Token>) {
        let mut credentials = self.credentials.write();
        for token in tokens {
            credentials
                .entry(token.digest.clone())
                .or_insert_with(|| Arc::new(Credential { token, revoked: CancellationToken::new() }));
        }
    }

    /// Removes the matching tokens from the cache, and signals their revocation. Returns how many there were.
    fn revoke_cached(&self, is_revoked: impl Fn(&Token) -> bool) -> usize {
        let mut credentials = self.credentials.write();
        let mut count = 0;
        for (_, credential) in credentials.extract_if(|_, credential| is_revoked(&credential.token)) {
            credential.revoked.cancel();
            count += 1;
        }
        count
    }
}

fn sorted_by_id(people: &HashMap<UserId, Arc<Person>>) -> Vec<Arc<Person>> {
    let mut people: Vec<_> = people.values().cloned().collect();
    people.sort_by(|one, other| one.id.as_str().cmp(other.id.as_str()));
    people
}

pub(super) fn digest(token: &str) -> String {
    hex::encode(Sha256::digest(token))
}
