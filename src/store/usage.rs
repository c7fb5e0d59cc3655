//! What people have used: the tokens of their calls to providers, and the space that their conversations take.

use jiff::civil::Date;

use super::error::{StoreError, parse};
use super::handle::Store;
use super::sql::parse_id;
use super::statement::Statement;
use super::write::{Cell, Write};
use crate::model::{Spending, UserId};

impl Write {
    /// Records the tokens that one turn used. If the commit fails, the writer tries the row again by itself.
    pub fn usage(self, spending: &Spending) -> Self {
        let row = vec![
            Cell::text(spending.day),
            Cell::text(&spending.user),
            Cell::text(&spending.provider),
            Cell::json(&spending.model),
            Cell::Number(spending.input_tokens.cast_signed()),
            Cell::Number(spending.output_tokens.cast_signed()),
            Cell::Number(spending.estimated_tokens.cast_signed()),
        ];
        self.with(Statement::Usage, row)
    }
}

impl Store {
    /// The input and output tokens that one person has used, from the day `since` until just before the day `until`.
    pub async fn spent(&self, user: &UserId, since: Date, until: Date) -> Result<u64, StoreError> {
        let query = sqlx::query_scalar::<_, i64>(
            "SELECT CAST(COALESCE(SUM(input + output), 0) AS BIGINT) FROM usage
             WHERE person = $1 AND day >= $2 AND day < $3",
        );
        let query = query.bind(user.as_str()).bind(since.to_string()).bind(until.to_string());
        Ok(query.fetch_one(&self.readers).await?.cast_unsigned())
    }

    /// The bytes in the conversations that `owner` has. A fork counts in full, though its content is stored once.
    pub async fn stored_bytes(&self, owner: &UserId) -> Result<u64, StoreError> {
        let query = sqlx::query_scalar::<_, i64>(
            "SELECT CAST(COALESCE(SUM(
                 octet_length(c.body)
                 + (SELECT COALESCE(SUM(size), 0) FROM full_messages WHERE conversation = c.id)
                 + (SELECT COALESCE(SUM(size), 0) FROM full_attachments WHERE conversation = c.id)
             ), 0) AS BIGINT) FROM conversations c WHERE owner = $1 AND is_deleted = 0",
        );
        Ok(query.bind(owner.as_str()).fetch_one(&self.readers).await?.cast_unsigned())
    }

    /// Everyone's usage from the day `from` through the day `to`, summed and sorted by day, person, provider
    /// and model.
    pub async fn usage(&self, from: Date, to: Date) -> Result<Vec<Spending>, StoreError> {
        // A usage row can be waiting to share a later commit (see `Store::defer`), so this commits any such rows first.
        self.flush().await;
        type Row = (String, String, String, String, i64, i64, i64, i64);
        let query = sqlx::query_as::<_, Row>(
            "SELECT day, person, provider, model, COUNT(*), CAST(SUM(input) AS BIGINT), CAST(SUM(output) AS BIGINT),
                    CAST(SUM(estimated) AS BIGINT)
             FROM usage WHERE day BETWEEN $1 AND $2 GROUP BY 1, 2, 3, 4 ORDER BY 1, 2, 3, 4",
        );
        let rows = query.bind(from.to_string()).bind(to.to_string()).fetch_all(&self.readers).await?;
        let mut totals = Vec::new();
        // The table has a row for each turn, so `turns` is the count of rows. `estimated` is how many of the tokens are
        // estimates, because the provider reported no count.
        for (day, user, provider, model, turns, input, output, estimated) in rows {
            totals.push(Spending {
                day: parse_id(&day)?,
                user: UserId(user.into()),
                provider,
                model: parse(&model)?,
                turns: turns.cast_unsigned(),
                input_tokens: input.cast_unsigned(),
                output_tokens: output.cast_unsigned(),
                estimated_tokens: estimated.cast_unsigned(),
                // The store knows no prices, so the cost is left for the caller to work out.
                cost: None,
            });
        }
        Ok(totals)
    }
}
