//! Everyone who may use the server, and their tokens. It is in memory, since every request asks.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::RwLock;
use sha2::{Digest, Sha256};
use tokio_util::sync::CancellationToken;

use crate::actors::Peers;
use crate::model::{
    Act, AuditEntry, Bulletin, Person, Preferences, Rank, Token, TokenId, TokenKind, UserId, is_same_name,
};
use crate::store::{Store, StoreError, Write};

const MOST_TOKENS: usize = 100;
const BROWSER: &str = "a browser";

pub struct Roster {
    store: Store,
    peers: Peers,
    people: RwLock<HashMap<UserId, Arc<Person>>>,
    preferences: RwLock<HashMap<UserId, Arc<Preferences>>>,
    /// By digest, so the time that a look-up takes says nothing of any token.
    credentials: RwLock<HashMap<String, Arc<Credential>>>,
    /// Held from a change's checks until it is stored and applied.
    changing: tokio::sync::Mutex<()>,
}

pub struct Newcomer {
    pub name: Arc<str>,
    pub role: Rank,
    pub groups: Vec<String>,
}

pub struct Credential {
    pub token: Token,
    pub revoked: CancellationToken,
}

#[derive(Debug, thiserror::Error)]
pub enum RosterError {
    #[error("there is no such person")]
    NoSuchPerson,
    #[error("you have no such token")]
    NoSuchToken,
    #[error("this invitation has been used or has expired. Ask an admin for another")]
    NoSuchInvitation,
    #[error("an admin has removed you from this server")]
    Removed,
    #[error("someone is already called {0:?}. Choose another name")]
    NameTaken(Arc<str>),
    #[error("the owner is always an admin. To change the owner's token, set GREENROOM_ADMIN_TOKEN")]
    Owner,
    #[error("a person may have at most {MOST_TOKENS} tokens. Revoke one")]
    TooManyTokens,
    #[error(transparent)]
    Store(#[from] StoreError),
}

/// A change must be awaited to its end, or the store and the roster would disagree.
impl Roster {
    pub async fn load(store: Store, peers: Peers, owner_token: &str) -> Result<Self, StoreError> {
        let people =
            store.people().await?.into_iter().map(|person| (person.id.clone(), person.into())).collect();
        // Without a name it is neither listed nor revocable.
        let owners = Token {
            id: TokenId::generate(),
            user: UserId::owner(),
            name: String::new(),
            digest: digest(owner_token),
            kind: TokenKind::Program,
        };
        let credentials = store.tokens().await?.into_iter().chain([owners]).map(entry).collect();
        Ok(Self {
            preferences: RwLock::new(store.preferences().await?),
            store,
            peers,
            people: RwLock::new(people),
            credentials: RwLock::new(credentials),
            changing: Default::default(),
        })
    }

    pub fn identify(&self, token: &str) -> Option<Arc<Credential>> {
        self.credential(token).filter(|held| held.token.kind != TokenKind::Invitation)
    }

    fn credential(&self, token: &str) -> Option<Arc<Credential>> {
        self.credentials.read().get(&digest(token)).filter(|held| !held.token.has_expired()).cloned()
    }

    pub fn person(&self, user: &UserId) -> Option<Arc<Person>> {
        self.people.read().get(user).cloned()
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
        self.commit(user, Write::default().preferences(user, &preferences)).await?;
        self.preferences.write().insert(user.clone(), preferences);
        Ok(())
    }

    /// By id, or else by name.
    pub fn find(&self, wanted: &str) -> Result<Arc<Person>, RosterError> {
        let people = self.people.read();
        let by_id = people.values().find(|person| person.id.as_str() == wanted);
        by_id
            .or_else(|| people.values().find(|person| is_same_name(&person.name, wanted)))
            .cloned()
            .ok_or(RosterError::NoSuchPerson)
    }

    pub fn people(&self) -> Vec<Arc<Person>> {
        let mut people: Vec<_> = self.people.read().values().cloned().collect();
        people.sort_by(|one, other| one.id.as_str().cmp(other.id.as_str()));
        people
    }

    /// Oldest first.
    pub fn tokens(&self, user: &UserId) -> Vec<Token> {
        let credentials = self.credentials.read();
        let own = credentials
            .values()
            .map(|held| &held.token)
            .filter(|token| token.user == *user && !token.name.is_empty());
        let mut tokens: Vec<_> = own.cloned().collect();
        tokens.sort_by_key(|token| token.id.created_at());
        tokens
    }

    /// Returns the person and their first token, which is of this `kind`.
    pub async fn add(
        &self,
        by: &UserId,
        new: Newcomer,
        kind: TokenKind,
    ) -> Result<(Person, String), RosterError> {
        let _changing = self.begin().await?;
        // Someone who has never signed in has nothing private yet, so they can be invited again.
        if let (Ok(person), TokenKind::Invitation) = (self.find(&new.name), kind)
            && let [unused] = &self.tokens(&person.id)[..]
            && unused.kind == kind
        {
            return Ok((
                Person::clone(&person),
                self.replace(Some(unused.id), &person.id, unused.name.clone(), kind).await?.1,
            ));
        }
        let person = self.name(new).await?;
        let (token, secret) = new_token(&person.id, "first".into(), kind);
        self.save(Write::default().token(&token), by, Act::UserAdded, &person).await?;
        self.remember([token]);
        Ok((person, secret))
    }

    /// Exchanges an invitation for a browser's token.
    pub async fn redeem(&self, code: &str) -> Result<String, RosterError> {
        let _changing = self.begin().await?;
        let held = self
            .credential(code)
            .filter(|held| held.token.kind == TokenKind::Invitation)
            .ok_or(RosterError::NoSuchInvitation)?;
        Ok(self.replace(Some(held.token.id), &held.token.user, BROWSER.into(), TokenKind::Browser).await?.1)
    }

    /// For someone whom the identity provider vouches for. Returns a browser's token.
    pub async fn sign_in(
        &self,
        identity: &str,
        name: Arc<str>,
        groups: Option<Vec<String>>,
    ) -> Result<String, RosterError> {
        let changing = self.begin().await?;
        let user = match self.store.identity(identity).await? {
            Some(known) => {
                let old = self.person(&known).ok_or(RosterError::Removed)?;
                if let Some(groups) = groups.filter(|groups| *groups != old.groups) {
                    self.save(
                        Write::default(),
                        &known,
                        Act::UserChanged,
                        &Person { groups, ..Person::clone(&old) },
                    )
                    .await?;
                }
                known
            }
            None => {
                let person = self
                    .name(Newcomer { name, role: Rank::Member, groups: groups.unwrap_or_default() })
                    .await?;
                self.save(
                    Write::default().identity(identity, &person.id),
                    &person.id,
                    Act::UserAdded,
                    &person,
                )
                .await?;
                person.id
            }
        };
        drop(changing);
        self.open_session(&user).await
    }

    pub async fn open_session(&self, user: &UserId) -> Result<String, RosterError> {
        Ok(self.issue(user, BROWSER.into(), TokenKind::Browser).await?.1)
    }

    async fn name(&self, Newcomer { name, role, groups }: Newcomer) -> Result<Person, RosterError> {
        if self.find(&name).is_ok() {
            return Err(RosterError::NameTaken(name));
        }
        let mut attempt = 1;
        while self.store.is_taken(&UserId::from_name(&name, attempt)).await? {
            attempt += 1;
        }
        Ok(Person { id: UserId::from_name(&name, attempt), name, role, groups, limits: Default::default() })
    }

    pub async fn change(
        &self,
        by: &UserId,
        user: &str,
        change: impl FnOnce(&mut Person),
    ) -> Result<Person, RosterError> {
        let _changing = self.begin().await?;
        let mut person = Person::clone(&*self.find(user)?);
        change(&mut person);
        if person.id == UserId::owner() && person.role == Rank::Member {
            return Err(RosterError::Owner);
        }
        self.save(Write::default(), by, Act::UserChanged, &person).await?;
        Ok(person)
    }

    pub async fn remove(&self, by: &UserId, user: &str) -> Result<(), RosterError> {
        let _changing = self.begin().await?;
        let person =
            Some(self.find(user)?).filter(|person| person.id != UserId::owner()).ok_or(RosterError::Owner)?;
        let entry = AuditEntry::new(by, Act::UserRemoved, &person.id, &*person.name);
        self.commit(&person.id, Write::default().remove_person(&person.id).audit(&entry)).await?;
        self.people.write().remove(&person.id);
        self.forget(|token| token.user == person.id);
        Ok(())
    }

    /// At the limit, the oldest browser's token gives way.
    pub async fn issue(
        &self,
        user: &UserId,
        name: String,
        kind: TokenKind,
    ) -> Result<(TokenId, String), RosterError> {
        let _changing = self.begin().await?;
        self.person(user).ok_or(RosterError::NoSuchPerson)?;
        let held = self.tokens(user);
        let oldest = || {
            held.iter()
                .find(|token| token.kind == TokenKind::Browser)
                .map(|token| token.id)
                .ok_or(RosterError::TooManyTokens)
        };
        self.replace((held.len() >= MOST_TOKENS).then(oldest).transpose()?, user, name, kind).await
    }

    async fn replace(
        &self,
        old: Option<TokenId>,
        user: &UserId,
        name: String,
        kind: TokenKind,
    ) -> Result<(TokenId, String), RosterError> {
        let (token, secret) = new_token(user, name, kind);
        let write =
            Write::default().token(&token).audit(&AuditEntry::new(user, Act::TokenMade, user, &token.name));
        self.commit(user, old.into_iter().fold(write, Write::revoke_token)).await?;
        self.forget(|held| Some(held.id) == old);
        let id = token.id;
        self.remember([token]);
        Ok((id, secret))
    }

    pub async fn revoke(&self, user: &UserId, id: &str) -> Result<(), RosterError> {
        let _changing = self.begin().await?;
        let token = self
            .tokens(user)
            .into_iter()
            .find(|token| id.parse() == Ok(token.id))
            .ok_or(RosterError::NoSuchToken)?;
        let entry = AuditEntry::new(user, Act::TokenRevoked, user, token.name);
        self.commit(user, Write::default().revoke_token(token.id).audit(&entry)).await?;
        self.forget(|held| held.id == token.id);
        Ok(())
    }

    async fn save(&self, write: Write, by: &UserId, act: Act, person: &Person) -> Result<(), StoreError> {
        let detail = person.describe();
        self.commit(&person.id, write.person(person).audit(&AuditEntry::new(by, act, &person.id, detail)))
            .await?;
        self.people.write().insert(person.id.clone(), person.clone().into());
        Ok(())
    }

    async fn begin(&self) -> Result<impl Sized, StoreError> {
        Ok((self.changing.lock().await, self.peers.exclusive(&self.store).await?))
    }

    async fn commit(&self, user: &UserId, write: Write) -> Result<(), StoreError> {
        self.peers.publish(&self.store, write, &Bulletin::Person(user.clone())).await
    }

    /// Takes in what any node has changed of one person. Returns whether that revoked a token.
    pub async fn refresh(&self, user: &UserId) -> Result<bool, StoreError> {
        let tokens = match self.store.person(user).await? {
            Some((person, preferences, tokens)) => {
                self.people.write().insert(user.clone(), person.into());
                self.preferences.write().insert(user.clone(), preferences.into());
                tokens
            }
            None => {
                self.people.write().remove(user);
                Vec::new()
            }
        };
        let is_stored = |held: &Token| held.name.is_empty() || tokens.iter().any(|token| token.id == held.id);
        let revoked = self.forget(|held| held.user == *user && !is_stored(held));
        self.remember(tokens);
        Ok(revoked > 0)
    }

    /// A credential that is in use stays, so that its revocation reaches those who hold it.
    fn remember(&self, tokens: impl IntoIterator<Item = Token>) {
        let mut credentials = self.credentials.write();
        for (digest, credential) in tokens.into_iter().map(entry) {
            credentials.entry(digest).or_insert(credential);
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

fn new_token(user: &UserId, name: String, kind: TokenKind) -> (Token, String) {
    let secret = format!("gr_{}", hex::encode(rand::random::<[u8; 24]>()));
    (Token { id: TokenId::generate(), user: user.clone(), name, digest: digest(&secret), kind }, secret)
}

fn entry(token: Token) -> (String, Arc<Credential>) {
    (token.digest.clone(), Arc::new(Credential { token, revoked: CancellationToken::new() }))
}

fn digest(token: &str) -> String {
    hex::encode(Sha256::digest(token))
}
