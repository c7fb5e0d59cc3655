//! Providers that were added through the API. The store sees only their sealed settings.

use super::write::{Statement, id};
use super::{Store, StoreError, Write};

impl Write {
    pub fn provider(self, provider: &str, sealed: &str) -> Self {
        self.with(Statement::SaveProvider, vec![id(provider), id(sealed)])
    }

    pub fn delete_provider(self, provider: &str) -> Self {
        self.with(Statement::DeleteProvider, vec![id(provider)])
    }
}

impl Store {
    pub async fn providers(&self) -> Result<Vec<(String, String)>, StoreError> {
        Ok(sqlx::query_as("SELECT id, sealed FROM providers ORDER BY id").fetch_all(&self.readers).await?)
    }
}
