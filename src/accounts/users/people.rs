//! Adds, changes and removes people. Each change is committed together with its audit entry, in which `by` is
//! the user who made it.

use std::sync::Arc;

use super::cache::{Credential, UserChange, Users};
use super::error::UserError;
use super::tokens::new_token;
use crate::model::{AuditAction, AuditEntry, Person, TokenKind, UserId, UserRole, now};
use crate::store::Write;

/// The name under which a new person's first token is listed.
const FIRST_TOKEN_NAME: &str = "first";

/// The details of a person who is to be added.
pub struct NewUser {
    pub name: Arc<str>,
    pub role: UserRole,
    pub groups: Vec<String>,
    /// True if the person could have chosen this name themselves. Lists such as a provider's `allow` must then not
    /// match them by name.
    pub has_unverified_name: bool,
}

impl Users {
    /// Adds a person. Returns their record and their first token, which is of this `kind`.
    ///
    /// Someone who has never signed in has nothing private yet, so they can be invited again. The new
    /// invitation replaces the earlier link, role and groups.
    pub async fn add(
        &self,
        by: &UserId,
        new: NewUser,
        kind: TokenKind,
    ) -> Result<(Person, String), UserError> {
        let _lock = self.lock_for_change().await?;
        let invited = kind == TokenKind::Invitation;
        let (person, act) = match self.find(&new.name) {
            Ok(known) if invited && self.has_never_signed_in(&known) => (
                Person { role: new.role, groups: new.groups, ..Person::clone(&known) },
                AuditAction::UserChanged,
            ),
            Ok(_) => return Err(UserError::NameTaken(new.name)),
            Err(_) => (self.new_person(new).await?, AuditAction::UserAdded),
        };
        let person = Person { invited, ..person };
        let (token, secret) = new_token(&person.id, FIRST_TOKEN_NAME, kind);
        // Only someone who is invited again has earlier tokens.
        let ended_tokens = self.token_ids(&person.id, |_| true);
        let change =
            UserChange { new_token: Some(token), ended_tokens, ..change_with_audit(by, act, person.clone()) };
        self.commit(&person.id, change).await?;
        Ok((person, secret))
    }

    /// Whether `person` was invited and has not used the invitation. An older release did not store
    /// `invited`, so an unused invitation token counts too.
    pub(super) fn has_never_signed_in(&self, person: &Person) -> bool {
        person.invited || self.tokens(&person.id).iter().any(|token| token.kind == TokenKind::Invitation)
    }

    /// Signs in someone whom the identity provider has authenticated as `identity`, and returns a browser
    /// token.
    ///
    /// Their first sign-in adds them as `new`. A later sign-in only sets their groups from `new`, and only if
    /// `update_groups` is true. `cookie` is the browser's current session, if it has one.
    pub async fn sign_in(
        &self,
        identity: &str,
        new: NewUser,
        update_groups: bool,
        cookie: Option<&Credential>,
    ) -> Result<String, UserError> {
        let _lock = self.lock_for_change().await?;
        let Some(user) = self.store.identity(identity).await? else {
            let person = self.new_person(self.with_free_name(new)).await?;
            let user = person.id.clone();
            let mut change = change_with_audit(&user, AuditAction::UserAdded, person);
            change.write = change.write.identity(identity, &user);
            return self.commit_session(&user, cookie, change).await;
        };
        let known = self.person(&user).ok_or(UserError::Removed)?;
        let change = if update_groups && new.groups != known.groups {
            change_with_audit(
                &user,
                AuditAction::UserChanged,
                Person { groups: new.groups, ..Person::clone(&known) },
            )
        } else {
            UserChange::default()
        };
        self.commit_session(&user, cookie, change).await
    }

    /// Adds a number to the name if another user has that name. Merging the two accounts instead would let
    /// whoever holds a token of the older account read the new user's conversations.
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

    /// Makes the record of a new person, with an id that nobody has ever had.
    async fn new_person(&self, new: NewUser) -> Result<Person, UserError> {
        // Routes look a user up by id before name. The suffix, short for single sign-on, keeps someone who chooses
        // their own name from getting an id that is another user's name.
        let stem = if new.has_unverified_name { format!("{} sso", new.name) } else { new.name.to_string() };
        let mut attempt = 1;
        // `from_name` derives an id from the name, and gives a different one for each attempt.
        while self.store.is_taken(&UserId::from_name(&stem, attempt)).await? {
            attempt += 1;
        }
        Ok(Person {
            role: new.role,
            groups: new.groups,
            // With `id_only`, lists such as a provider's `allow` match the person only by id, and never by name.
            id_only: new.has_unverified_name || self.belonged_to_someone_removed(&new.name),
            ..Person::new(UserId::from_name(&stem, attempt), new.name)
        })
    }

    /// Applies `change` to the person whose id or name is `user`. The server's owner must stay an admin.
    pub async fn change(
        &self,
        by: &UserId,
        user: &str,
        change: impl FnOnce(&mut Person),
    ) -> Result<Person, UserError> {
        let _lock = self.lock_for_change().await?;
        let mut person = Person::clone(&*self.find(user)?);
        change(&mut person);
        if person.id == UserId::owner() && person.role == UserRole::Member {
            return Err(UserError::Owner);
        }
        self.commit(&person.id, change_with_audit(by, AuditAction::UserChanged, person.clone())).await?;
        Ok(person)
    }

    /// Removes a person: revokes their tokens, their grants and their access to shared conversations, and keeps only
    /// their name. Returns their id.
    pub async fn remove(&self, by: &UserId, user: &str) -> Result<UserId, UserError> {
        let _lock = self.lock_for_change().await?;
        let person = self.find(user)?;
        let user = person.id.clone();
        if user == UserId::owner() {
            return Err(UserError::Owner);
        }
        let entry = AuditEntry::new(by, AuditAction::UserRemoved, &user, &*person.name);
        let change = UserChange {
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

/// Returns a change that saves `person`, with an audit entry that describes them.
fn change_with_audit(by: &UserId, act: AuditAction, person: Person) -> UserChange {
    let write = Write::default().audit(&AuditEntry::new(by, act, &person.id, person.describe()));
    UserChange { person: Some(person), write, ..UserChange::default() }
}
