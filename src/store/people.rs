//! People, their tokens, what is shared with them, and the audit log.

use std::collections::HashMap;

use ulid::Ulid;

use super::write::{Cell, Statement, id};
use super::{Store, StoreError, Write, parse};
use crate::model::{
    Access, AuditEntry, ConversationId, Member, Person, Preferences, Token, TokenId, UserId, in_order,
};

impl Write {
    pub fn person(self, person: &Person) -> Self {
        self.with(Statement::SavePerson, vec![id(&person.id), Cell::json(person)])
    }

    /// Deletes a person's tokens, shares and grants. What they own or wrote stays.
    pub fn remove_rights(self, user: &UserId) -> Self {
        let statements = [Statement::DeleteTokensOf, Statement::DeleteSharesWith, Statement::DeleteGrantsBy];
        statements.into_iter().fold(self, |write, statement| write.with(statement, vec![id(user)]))
    }

    pub fn identity(self, identity: &str, user: &UserId) -> Self {
        self.with(Statement::Identity, vec![id(identity), id(user)])
    }

    pub fn token(self, token: &Token) -> Self {
        self.with(Statement::SaveToken, vec![id(token.id), id(&token.user), Cell::json(token)])
    }

    pub fn revoke_token(self, token: TokenId) -> Self {
        self.with(Statement::DeleteToken, vec![id(token)])
    }

    pub fn share(self, conversation: ConversationId, member: &Member) -> Self {
        self.with(Statement::Share, vec![id(conversation), id(&member.user), Cell::json(member)])
    }

    pub fn unshare(self, conversation: ConversationId, user: &UserId) -> Self {
        self.with(Statement::Unshare, vec![id(conversation), id(user)])
    }

    pub fn audit(self, entry: &AuditEntry) -> Self {
        self.with(Statement::Audit, vec![id(in_order()), Cell::json(entry)])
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

    /// An older release dropped a removed person's record. The audit entry of the removal has their name.
    async fn people_without_a_record(&self) -> Result<Vec<Person>, StoreError> {
        let query = sqlx::query_scalar::<_, String>("SELECT id FROM users WHERE body IS NULL");
        let ids = query.fetch_all(&self.readers).await?;
        if ids.is_empty() {
            return Ok(Vec::new());
        }
        let query = sqlx::query_scalar(r#"SELECT body FROM audit WHERE body LIKE '%"act":"user_removed"%'"#);
        let removals: Vec<AuditEntry> = self.records(query).await?;
        let person = |entry: AuditEntry| Person {
            removed_at: Some(entry.at),
            ..Person::new(UserId(entry.subject.into()), entry.detail.into())
        };
        Ok(removals.into_iter().filter(|entry| ids.contains(&entry.subject)).map(person).collect())
    }

    /// `None` for someone whom an older release removed.
    pub async fn person(
        &self,
        user: &UserId,
    ) -> Result<Option<(Person, Preferences, Vec<Token>)>, StoreError> {
        let query = sqlx::query_scalar(
            "SELECT '[' || body || ',' || preferences || ',['
                 || COALESCE((SELECT string_agg(body, ',') FROM tokens WHERE holder = $1), '') || ']]'
             FROM users WHERE id = $1 AND body IS NOT NULL",
        );
        Ok(self.records(query.bind(user.as_str())).await?.pop())
    }

    /// Whether anyone has ever had this id.
    pub async fn is_taken(&self, user: &UserId) -> Result<bool, StoreError> {
        Ok(sqlx::query("SELECT 1 FROM users WHERE id = $1")
            .bind(user.as_str())
            .fetch_optional(&self.readers)
            .await?
            .is_some())
    }

    pub async fn identity(&self, identity: &str) -> Result<Option<UserId>, StoreError> {
        let query = sqlx::query_scalar::<_, String>("SELECT person FROM identities WHERE identity = $1");
        Ok(query.bind(identity).fetch_optional(&self.readers).await?.map(|id| UserId(id.into())))
    }

    pub async fn tokens(&self) -> Result<Vec<Token>, StoreError> {
        self.records(sqlx::query_scalar("SELECT body FROM tokens")).await
    }

    /// A thread has its parent's.
    pub async fn members(&self, conversation: ConversationId) -> Result<Vec<Member>, StoreError> {
        let query = sqlx::query_scalar(
            "SELECT body FROM members
             WHERE conversation = COALESCE((SELECT parent FROM conversations WHERE id = $1), $1) ORDER BY member",
        );
        self.records(query.bind(conversation.to_string())).await
    }

    /// What `user` may do in a conversation of `owner`'s.
    pub async fn access(
        &self,
        conversation: ConversationId,
        owner: &UserId,
        user: &UserId,
    ) -> Result<Option<Access>, StoreError> {
        if owner == user {
            return Ok(Some(Access::Owner));
        }
        Ok(self
            .members(conversation)
            .await?
            .into_iter()
            .find(|member| member.user == *user)
            .map(|member| member.role))
    }

    /// The conversations that are shared with `user`, and their threads.
    pub async fn shared_with(&self, user: &UserId) -> Result<HashMap<ConversationId, Access>, StoreError> {
        let query = sqlx::query_as::<_, (String, String)>(
            "SELECT conversation, body FROM members WHERE member = $1 UNION ALL
             SELECT c.id, m.body FROM members m JOIN conversations c ON c.parent = m.conversation WHERE m.member = $1",
        );
        let share = |(id, body): (String, String)| {
            Ok((id.parse().map_err(|_| StoreError::Corrupt(id))?, parse::<Member>(&body)?.role))
        };
        query.bind(user.as_str()).fetch_all(&self.readers).await?.into_iter().map(share).collect()
    }

    /// The latest first, starting at `from`. Each comes with its place.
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
        rows.into_iter().map(|(place, body)| Ok((place, parse(&body)?))).collect()
    }
}
