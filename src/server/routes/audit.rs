//! The audit log, as pages of JSON or as one CSV file.

use std::sync::Arc;

use actix_web::web::{Data, Query};
use actix_web::{HttpResponse, get};
use bytes::Bytes;
use futures_util::{StreamExt, stream};
use serde::{Deserialize, Serialize};
use ulid::Ulid;
use utoipa::{IntoParams, ToSchema};

use super::csv_export::{self, RecordFormat};
use crate::model::AuditEntry;
use crate::server::Server;
use crate::server::access::Admin;
use crate::server::body::parameter;
use crate::server::error::ApiError;
use crate::store::StoreError;

const PAGE_SIZE: u32 = 200;
const CSV_HEADER: &[u8] = b"at,by,act,subject,detail,by_name\n";

#[derive(Deserialize, IntoParams)]
pub struct AuditQuery {
    /// The `next` of the page before.
    cursor: Option<String>,
    #[serde(default)]
    #[param(inline)]
    format: RecordFormat,
}

#[derive(Serialize, ToSchema)]
pub struct AuditPage {
    entries: Vec<AuditView>,
    /// Null on the last page.
    #[schema(value_type = Option<String>)]
    next: Option<Ulid>,
}

/// One entry of the audit log.
#[derive(Serialize, ToSchema)]
pub struct AuditView {
    #[serde(flatten)]
    entry: AuditEntry,
    /// The name of `by`, even if they have been removed.
    by_name: Option<Arc<str>>,
}

/// Read the audit log, the latest entry first (admins only)
#[utoipa::path(operation_id = "readAudit", params(AuditQuery), responses((status = 200, description = "One page, or the CSV", body = AuditPage)))]
#[get("/api/audit")]
pub async fn read(
    server: Data<Server>,
    _: Admin,
    Query(query): Query<AuditQuery>,
) -> Result<HttpResponse, ApiError> {
    let from = parameter(query.cursor, "`cursor` must be the `next` of an earlier page")?;
    if let RecordFormat::Json = query.format {
        return Ok(HttpResponse::Ok().json(page(&server, from).await?));
    }
    // The file is streamed a page at a time. The state is the server and the next page's cursor, or `None` once the
    // last page has been sent.
    let rows = stream::try_unfold(Some((server, from)), async |state| {
        let Some((server, from)) = state else { return Ok::<_, StoreError>(None) };
        let AuditPage { entries, next } = page(&server, from).await?;
        let next_state = next.map(|next| (server, Some(next)));
        Ok(Some((csv_rows(&entries), next_state)))
    });
    let header = stream::iter([Ok(Bytes::from_static(CSV_HEADER))]);
    Ok(csv_export::download("greenroom-audit.csv").streaming(header.chain(rows)))
}

/// The page that starts at the entry with the id `from`, or else at the latest entry.
async fn page(server: &Server, from: Option<Ulid>) -> Result<AuditPage, StoreError> {
    // One more than a page is read, since its id is the cursor of the next page.
    let rows = server.store.audit_log(from, PAGE_SIZE + 1).await?;
    let next = rows.get(PAGE_SIZE as usize).and_then(|(id, _)| id.parse().ok());
    let mut entries = Vec::new();
    for (_, entry) in rows.into_iter().take(PAGE_SIZE as usize) {
        let by_name = entry.by.as_ref().map(|by| server.accounts.users.name_of(by));
        entries.push(AuditView { entry, by_name });
    }
    Ok(AuditPage { entries, next })
}

/// The rows for `entries`, with the columns of [`CSV_HEADER`].
fn csv_rows(entries: &[AuditView]) -> Bytes {
    csv_export::rows(entries.iter().map(|AuditView { entry, by_name }| {
        // An entry says who (`by`) did what (`act`) to whom or what (`subject`), and when (`at`).
        let at = jiff::Timestamp::from_millisecond(entry.at.cast_signed()).ok();
        let subject = csv_export::text(&entry.subject);
        let detail = csv_export::text(&entry.detail);
        let by_name = by_name.as_deref().map(csv_export::text);
        (at, &entry.by, entry.act, subject, detail, by_name)
    }))
}
