//! The audit log, as pages of JSON or as one CSV file.

use std::sync::Arc;

use actix_web::web::{Data, Query};
use actix_web::{HttpResponse, get};
use bytes::Bytes;
use futures_util::{StreamExt, stream};
use serde::{Deserialize, Serialize};
use ulid::Ulid;
use utoipa::{IntoParams, ToSchema};

use super::csv_export;
use super::csv_export::RecordFormat;
use crate::model::AuditEntry;
use crate::server::Server;
use crate::server::access::Admin;
use crate::server::body::parameter;
use crate::server::error::ApiError;
use crate::store::StoreError;

const PAGE: u32 = 200;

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
    let rows = stream::try_unfold((server, Some(from)), async |(server, from)| {
        let Some(from) = from else { return Ok::<_, StoreError>(None) };
        let AuditPage { entries, next } = page(&server, from).await?;
        Ok(Some((csv(&entries), (server, next.map(Some)))))
    });
    Ok(csv_export::download("greenroom-audit.csv")
        .streaming(stream::iter([Ok(Bytes::from_static(b"at,by,act,subject,detail,by_name\n"))]).chain(rows)))
}

async fn page(server: &Server, from: Option<Ulid>) -> Result<AuditPage, StoreError> {
    let rows = server.store.audit_log(from, PAGE + 1).await?;
    let next = rows.get(PAGE as usize).and_then(|(place, _)| place.parse().ok());
    let view = |(_, entry): (String, AuditEntry)| AuditView {
        by_name: entry.by.as_ref().map(|by| server.accounts.users.name_of(by)),
        entry,
    };
    Ok(AuditPage { entries: rows.into_iter().take(PAGE as usize).map(view).collect(), next })
}

fn csv(entries: &[AuditView]) -> Bytes {
    let time = |at: u64| jiff::Timestamp::from_millisecond(at.cast_signed()).ok();
    csv_export::rows(entries.iter().map(|AuditView { entry, by_name }| {
        let by_name = by_name.as_deref().map(csv_export::text);
        (
            time(entry.at),
            &entry.by,
            entry.act,
            csv_export::text(&entry.subject),
            csv_export::text(&entry.detail),
            by_name,
        )
    }))
}
