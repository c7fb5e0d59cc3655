//! Adding, changing and removing people.

use std::sync::Arc;

use super::tokens::new_token;
use super::{Change, Credential, UserError, Users};
use crate::model::{Act, AuditEntry, Person, TokenKind, UserId, UserRole, now};
use crate::store::Write;

pub struct NewUser {
    pub name: Arc<str>,
    pub role: UserRole,
    pub groups: Vec<String>,
    /// The newcomer could have picked this name themselves, so it must give them no rights.
    pub has_unverified_name: bool,
}

impl Users {
    /// Returns the person and their first token, which is of this `kind`.
    ///
    /// Someone who has never signed in has nothing private yet, so they can be invited again. The new
    /// invitation replaces the earlier link, role and groups.
    pub async fn add(
        &self,
        by: &UserId,
        new: NewUser,
        kind: TokenKind,
    ) -> Result<(Person, String), UserError> {
        let _changing = self.begin().await?;
        let invited = kind == TokenKind::Invitation;
        let (person, act) = match self.find(&new.name) {
            Ok(known) if invited && self.has_never_signed_in(&known) => {
                (Person { role: new.role, groups: new.groups, ..Person::clone(&known) }, Act::UserChanged)
            }
            Ok(_) => return Err(UserError::NameTaken(new.name)),
            Err(_) => (self.new_person(new).await?, Act::UserAdded),
        };
        let person = Person { invited, ..person };
        let (token, secret) = new_token(&person.id, "first", kind);
        let ended_tokens = self.token_ids(&person.id, |_| true);
        let change = Change { new_token: Some(token), ended_tokens, ..audited(by, act, person.clone()) };
        self.commit(&person.id, change).await?;
        Ok((person, secret))
    }

    /// An older release did not store `invited`. An unused invitation shows the same.
    pub(super) fn has_never_signed_in(&self, person: &Person) -> bool {
        person.invited || self.tokens(&person.id).iter().any(|token| token.kind == TokenKind::Invitation)
    }

    /// Signs in someone whom the identity provider vouches for, and returns a browser's token.
    ///
    /// `new` is used whole at their first sign-in. Later only its groups are, and only if `update_groups`.
    pub async fn sign_in(
        &self,
        identity: &str,
        new: NewUser,
        update_groups: bool,
        cookie: Option<&Credential>,
    ) -> Result<String, UserError> {
        let _changing = self.begin().await?;
        let Some(user) = self.store.identity(identity).await? else {
            let person = self.new_person(self.with_free_name(new)).await?;
            let user = person.id.clone();
            let mut change = audited(&user, Act::UserAdded, person);
            change.write = change.write.identity(identity, &user);
            return self.commit_session(&user, cookie, change).await;
        };
        let known = self.person(&user).ok_or(UserError::Removed)?;
        let change = if update_groups && new.groups != known.groups {
            audited(&user, Act::UserChanged, Person { groups: new.groups, ..Person::clone(&known) })
        } else {
            Change::default()
        };
        self.commit_session(&user, cookie, change).await
    }

    /// Numbers the name if it is in use. Joining the two accounts instead would let whoever holds a token of
    /// the older one read the newcomer's conversations.
    fn with_free_name(&self, mut new: NewUser) -> NewUser {
        let wanted = new.name.clone();
        let mut number = 1;
        while self.find(&new.name).is_ok() {
            number += 1;
            new.name = format!("{wanted} ({number})").into();
            new.has_unverified_name = true;
        }
        new
    }

    async fn new_person(&self, new: NewUser) -> Result<Person, UserError> {
        // An id outranks a name in a route, so nobody may pick an id that looks like someone else's name.
        let stem = if new.has_unverified_name { format!("{} sso", new.name) } else { new.name.to_string() };
        let mut attempt = 1;
        while self.store.is_taken(&UserId::from_name(&stem, attempt)).await? {
            attempt += 1;
        }
        Ok(Person {
            role: new.role,
            groups: new.groups,
            id_only: new.has_unverified_name || self.belonged_to_someone_removed(&new.name),
            ..Person::new(UserId::from_name(&stem, attempt), new.name)
        })
    }

    pub async fn change(
        &self,
        by: &UserId,
        user: &str,
        change: impl FnOnce(&mut Person),
    ) -> Result<Person, UserError> {
        let _changing = self.begin().await?;
        let mut person = Person::clone(&*self.find(user)?);
        change(&mut person);
        if person.id == UserId::owner() && person.role == UserRole::Member {
            return Err(UserError::Owner);
        }
        self.commit(&person.id, audited(by, Act::UserChanged, person.clone())).await?;
        Ok(person)
    }

    /// Ends a person's tokens, shares and grants, and keeps only their name. Returns their id.
    pub async fn remove(&self, by: &UserId, user: &str) -> Result<UserId, UserError> {
        let _changing = self.begin().await?;
        let person = self.find(user)?;
        let user = person.id.clone();
        if user == UserId::owner() {
            return Err(UserError::Owner);
        }
        let entry = AuditEntry::new(by, Act::UserRemoved, &user, &*person.name);
        let change = Change {
            person: Some(Person {
                id_only: person.id_only,
                removed_at: Some(now()),
                ..Person::new(user.clone(), person.name.clone())
            }),
            new_token: None,
            ended_tokens: self.token_ids(&user, |_| true),
            write: Write::default().remove_rights(&user).audit(&entry),
        };
        self.commit(&user, change).await?;
        Ok(user)
    }
}

/// Saves `person`, with an audit entry that describes them.
fn audited(by: &UserId, act: Act, person: Person) -> Change {
    let write = Write::default().audit(&AuditEntry::new(by, act, &person.id, person.describe()));
    Change { person: Some(person), write, ..Change::default() }
}
