//! People, with their preferences, tokens and shares, and the audit log.
//!
//! A *share* gives one person a role in another's conversation. Shares are only written here: what they let a person
//! see is in `access`. A *token* here is a credential for signing in.

use std::collections::HashMap;
use std::sync::Arc;

use ulid::Ulid;

use super::error::{StoreError, parse};
use super::handle::Store;
use super::statement::Statement;
use super::write::{Cell, Write};
use crate::model::{
    AuditEntry, ConversationId, Member, Person, Preferences, Token, TokenId, UserId, in_order,
};

impl Write {
    /// Adds a person, or replaces their record.
    pub fn person(self, person: &Person) -> Self {
        self.with(Statement::SavePerson, vec![Cell::text(&person.id), Cell::json(person)])
    }

    /// Deletes a person's tokens, shares and grants. What they own or wrote stays.
    pub fn remove_rights(self, user: &UserId) -> Self {
        self.with(Statement::DeleteTokensOf, vec![Cell::text(user)])
            .with(Statement::DeleteSharesWith, vec![Cell::text(user)])
            .with(Statement::DeleteGrantsBy, vec![Cell::text(user)])
    }

    pub fn preferences(self, user: &UserId, preferences: &Preferences) -> Self {
        self.with(Statement::SavePreferences, vec![Cell::text(user), Cell::json(preferences)])
    }

    /// Links an identity provider's name for a person to their id here.
    pub fn identity(self, identity: &str, user: &UserId) -> Self {
        self.with(Statement::Identity, vec![Cell::text(identity), Cell::text(user)])
    }

    /// Stores a token's record. The column `holder` is the person whom it signs in.
    pub fn token(self, token: &Token) -> Self {
        self.with(
            Statement::SaveToken,
            vec![Cell::text(token.id), Cell::text(&token.user), Cell::json(token)],
        )
    }

    pub fn revoke_token(self, token: TokenId) -> Self {
        self.with(Statement::DeleteToken, vec![Cell::text(token)])
    }

    /// Shares a conversation with a person, or changes their role in it.
    pub fn share(self, conversation: ConversationId, member: &Member) -> Self {
        self.with(
            Statement::Share,
            vec![Cell::text(conversation), Cell::text(&member.user), Cell::json(member)],
        )
    }

    pub fn unshare(self, conversation: ConversationId, user: &UserId) -> Self {
        self.with(Statement::Unshare, vec![Cell::text(conversation), Cell::text(user)])
    }

    /// Appends an entry to the audit log.
    pub fn audit(self, entry: &AuditEntry) -> Self {
        // `in_order` gives the entry an id that sorts after the previous one, even within a millisecond.
        self.with(Statement::Audit, vec![Cell::text(in_order()), Cell::json(entry)])
    }
}

impl Store {
    /// Everyone, including those who have been removed.
    pub async fn people(&self) -> Result<Vec<Person>, StoreError> {
        let mut people =
            self.records(sqlx::query_scalar("SELECT body FROM users WHERE body IS NOT NULL")).await?;
        people.extend(self.people_without_a_record().await?);
        Ok(people)
    }

    /// The people whose records an older release dropped when it removed them. They are rebuilt from the audit entries
    /// of their removal, whose `subject` is the person's id and whose `detail` is their name.
    async fn people_without_a_record(&self) -> Result<Vec<Person>, StoreError> {
        let query = sqlx::query_scalar::<_, String>("SELECT id FROM users WHERE body IS NULL");
        let ids = query.fetch_all(&self.readers).await?;
        if ids.is_empty() {
            return Ok(Vec::new());
        }
        // `act` is the stored name of an entry's action.
        let query = sqlx::query_scalar(r#"SELECT body FROM audit WHERE body LIKE '%"act":"user_removed"%'"#);
        let removals: Vec<AuditEntry> = self.records(query).await?;
        let person = |entry: AuditEntry| Person {
            removed_at: Some(entry.at),
            ..Person::new(UserId(entry.subject.into()), entry.detail.into())
        };
        Ok(removals.into_iter().filter(|entry| ids.contains(&entry.subject)).map(person).collect())
    }

    /// One person's record, preferences and tokens, read at the same moment. `None` if there is no such person,
    /// or if an older release removed them.
    pub async fn person(
        &self,
        user: &UserId,
    ) -> Result<Option<(Person, Preferences, Vec<Token>)>, StoreError> {
        // This builds the JSON array `[person, preferences, [token, ...]]`, which is parsed as the tuple.
        let query = sqlx::query_scalar(
            "SELECT '[' || body || ',' || preferences || ',['
                 || COALESCE((SELECT string_agg(body, ',') FROM tokens WHERE holder = $1), '') || ']]'
             FROM users WHERE id = $1 AND body IS NOT NULL",
        );
        self.record(query.bind(user.as_str())).await
    }

    /// Everyone's preferences.
    pub async fn preferences(&self) -> Result<HashMap<UserId, Arc<Preferences>>, StoreError> {
        let query =
            sqlx::query_as::<_, (String, String)>("SELECT id, preferences FROM users WHERE body IS NOT NULL");
        let rows = query.fetch_all(&self.readers).await?;
        rows.into_iter().map(|(id, body)| Ok((UserId(id.into()), parse(&body)?))).collect()
    }

    /// Whether anyone has ever had this id.
    pub async fn is_taken(&self, user: &UserId) -> Result<bool, StoreError> {
        let query = sqlx::query("SELECT 1 FROM users WHERE id = $1").bind(user.as_str());
        Ok(query.fetch_optional(&self.readers).await?.is_some())
    }

    /// The person whom an identity provider knows as `identity`.
    pub async fn identity(&self, identity: &str) -> Result<Option<UserId>, StoreError> {
        let query = sqlx::query_scalar::<_, String>("SELECT person FROM identities WHERE identity = $1");
        Ok(query.bind(identity).fetch_optional(&self.readers).await?.map(|id| UserId(id.into())))
    }

    /// Everyone's tokens.
    pub async fn tokens(&self) -> Result<Vec<Token>, StoreError> {
        self.records(sqlx::query_scalar("SELECT body FROM tokens")).await
    }

    /// A page of the audit log, the latest entry first, starting at the id `from`. Each entry comes with its id.
    pub async fn audit_log(
        &self,
        from: Option<Ulid>,
        limit: u32,
    ) -> Result<Vec<(String, AuditEntry)>, StoreError> {
        let query = sqlx::query_as::<_, (String, String)>(
            "SELECT id, body FROM audit WHERE id <= $1 ORDER BY id DESC LIMIT $2",
        );
        let rows = query
            .bind(from.unwrap_or(Ulid::max()).to_string())
            .bind(i64::from(limit))
            .fetch_all(&self.readers)
            .await?;
        rows.into_iter().map(|(id, body)| Ok((id, parse(&body)?))).collect()
    }
}
