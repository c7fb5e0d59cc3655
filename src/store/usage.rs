use jiff::civil::Date;

use super::write::{Cell, Statement, id};
use super::{Store, StoreError, Write, parse};
use crate::model::{Spending, UserId};

impl Write {
    pub fn usage(self, turn: &Spending) -> Self {
        let counts = [turn.input_tokens, turn.output_tokens, turn.estimated_tokens]
            .map(|count| Cell::Number(count.cast_signed()));
        let names = [id(turn.day), id(&turn.user), id(&turn.provider), Cell::json(&turn.model)];
        self.with(Statement::Usage, names.into_iter().chain(counts).collect())
    }
}

impl Store {
    /// One person's tokens, from the day `since` until just before the day `until`.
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

    /// Summed by day, person, provider and model, in that order. Both days are included.
    pub async fn usage(&self, from: Date, to: Date) -> Result<Vec<Spending>, StoreError> {
        self.settle().await;
        type Row = (String, String, String, String, i64, i64, i64, i64);
        let query = sqlx::query_as::<_, Row>(
            "SELECT day, person, provider, model, COUNT(*), CAST(SUM(input) AS BIGINT), CAST(SUM(output) AS BIGINT),
                    CAST(SUM(estimated) AS BIGINT)
             FROM usage WHERE day BETWEEN $1 AND $2 GROUP BY 1, 2, 3, 4 ORDER BY 1, 2, 3, 4",
        );
        let read = |(day, user, provider, model, turns, input, output, estimated): Row| {
            let [turns, input_tokens, output_tokens, estimated_tokens] =
                [turns, input, output, estimated].map(i64::cast_unsigned);
            let (day, user, model) =
                (day.parse().map_err(|_| StoreError::Corrupt(day))?, UserId(user.into()), parse(&model)?);
            Ok(Spending {
                day,
                user,
                provider,
                model,
                turns,
                input_tokens,
                output_tokens,
                estimated_tokens,
                cost: None,
            })
        };
        query
            .bind(from.to_string())
            .bind(to.to_string())
            .fetch_all(&self.readers)
            .await?
            .into_iter()
            .map(read)
            .collect()
    }
}
