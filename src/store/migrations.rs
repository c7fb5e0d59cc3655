//! The store's schema, as the list of migrations that build it. Their SQL is in the folder `migrations`.

use sqlx::migrate::{MigrateError, Migration, MigrationType, Migrator};
use sqlx::{AnyConnection, SqlStr};

use super::open_error::OpenError;
use crate::config::Location;

/// One change to the schema, as each database needs it.
struct SchemaChange {
    name: &'static str,
    sqlite: &'static str,
    postgres: &'static str,
}

impl SchemaChange {
    /// A change that is the same in both databases.
    const fn portable(name: &'static str, sql: &'static str) -> Self {
        Self { name, sqlite: sql, postgres: sql }
    }
}

/// The migrations in order, numbered from 1. A released one is never edited, since stores record its checksum.
const MIGRATIONS: &[SchemaChange] = &[
    SchemaChange::portable("conversations", include_str!("migrations/1_conversations.sql")),
    SchemaChange::portable("agents", include_str!("migrations/2_agents.sql")),
    SchemaChange::portable("history", include_str!("migrations/3_history.sql")),
    SchemaChange {
        name: "search",
        sqlite: include_str!("migrations/4_search.sqlite.sql"),
        postgres: include_str!("migrations/4_search.postgres.sql"),
    },
    SchemaChange::portable("people", include_str!("migrations/5_people.sql")),
    SchemaChange::portable("usage", include_str!("migrations/6_usage.sql")),
    SchemaChange::portable("sign-in and providers", include_str!("migrations/7_sign_in_and_providers.sql")),
    SchemaChange { name: "nodes", sqlite: "", postgres: include_str!("migrations/8_nodes.postgres.sql") },
    SchemaChange {
        name: "forks and deletion",
        sqlite: concat!(
            include_str!("migrations/9_forks_and_deletion.sql"),
            include_str!("migrations/9_erased_search_entries.sqlite.sql")
        ),
        postgres: include_str!("migrations/9_forks_and_deletion.sql"),
    },
];

/// The number of the last migration, which errors call the store's format.
const LATEST: i64 = MIGRATIONS.len() as i64;

/// Brings the schema up to date.
pub async fn migrate(location: &Location, connection: &mut AnyConnection) -> Result<(), OpenError> {
    migrate_to(LATEST, location, connection).await
}

/// Applies the migrations up to the number `last` that the store does not have yet.
pub async fn migrate_to(
    last: i64,
    location: &Location,
    connection: &mut AnyConnection,
) -> Result<(), OpenError> {
    let mut migrations = Vec::new();
    for (number, change) in (1..=last).zip(MIGRATIONS) {
        let sql = SqlStr::from_static(match location {
            Location::File(_) => change.sqlite,
            Location::Postgres(_) => change.postgres,
        });
        let no_transaction = false;
        migrations.push(Migration::new(
            number,
            change.name.into(),
            MigrationType::Simple,
            sql,
            no_transaction,
        ));
    }
    match Migrator::with_migrations(migrations).run(connection).await {
        Ok(()) => Ok(()),
        // The store has the migration `found`, which this release does not know.
        Err(MigrateError::VersionMissing(found)) => Err(too_new(location, found)),
        Err(other) => Err(OpenError::at(location, sqlx::Error::from(other))),
    }
}

/// The number of the last migration that a store has, for a reader that must not migrate it. A store that a
/// newer release wrote is an error.
pub async fn stored_format(location: &Location, connection: &mut AnyConnection) -> Result<i64, OpenError> {
    let query = sqlx::query_scalar("SELECT MAX(version) FROM _sqlx_migrations");
    let found = query.fetch_one(connection).await.map_err(|error| OpenError::at(location, error))?;
    if found > LATEST { Err(too_new(location, found)) } else { Ok(found) }
}

fn too_new(location: &Location, found: i64) -> OpenError {
    OpenError::Newer { location: location.to_string(), found, supported: LATEST }
}
