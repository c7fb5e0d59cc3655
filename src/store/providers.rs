//! Providers that were added through the API. Their settings are encrypted ("sealed") before they get here.

use super::error::StoreError;
use super::handle::Store;
use super::statement::Statement;
use super::write::{Cell, Write};

impl Write {
    /// Adds a provider, or replaces its settings.
    pub fn provider(self, provider: &str, sealed: &str) -> Self {
        self.with(Statement::SaveProvider, vec![Cell::text(provider), Cell::text(sealed)])
    }

    pub fn delete_provider(self, provider: &str) -> Self {
        self.with(Statement::DeleteProvider, vec![Cell::text(provider)])
    }
}

impl Store {
    /// The id and the encrypted settings of each provider, in the order of their ids.
    pub async fn providers(&self) -> Result<Vec<(String, String)>, StoreError> {
        Ok(sqlx::query_as("SELECT id, sealed FROM providers ORDER BY id").fetch_all(&self.readers).await?)
    }
}
