//! The audit log, as pages of JSON or as one CSV file.

use actix_web::web::{Data, Query};
use actix_web::{HttpResponse, get};
use bytes::Bytes;
use futures_util::{StreamExt, stream};
use serde::{Deserialize, Serialize};
use ulid::Ulid;
use utoipa::{IntoParams, ToSchema};

use super::sheet::{self, RecordFormat};
use crate::model::AuditEntry;
use crate::server::Server;
use crate::server::access::Admin;
use crate::server::body::parameter;
use crate::server::error::ApiError;
use crate::store::{Store, StoreError};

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
    entries: Vec<AuditEntry>,
    /// Null on the last page.
    #[schema(value_type = Option<String>)]
    next: Option<Ulid>,
}

/// Read the audit log, the latest entry first (admins only)
#[utoipa::path(operation_id = "readAudit", params(AuditQuery), responses((status = 200, description = "One page, or the CSV", body = AuditPage)))]
#[get("/api/audit")]
pub async fn read(
    server: Data<Server>,
    _: Admin,
    Query(query): Query<AuditQuery>,
) -> Result<HttpResponse, ApiError> {
    let store = server.directory.services.store.clone();
    let from = parameter(query.cursor, "`cursor` must be the `next` of an earlier page")?;
    if let RecordFormat::Json = query.format {
        return Ok(HttpResponse::Ok().json(page(&store, from).await?));
    }
    let rows = stream::try_unfold((store, Some(from)), async |(store, from)| {
        let Some(from) = from else { return Ok::<_, StoreError>(None) };
        let AuditPage { entries, next } = page(&store, from).await?;
        Ok(Some((csv(&entries), (store, next.map(Some)))))
    });
    Ok(sheet::download("greenroom-audit.csv")
        .streaming(stream::iter([Ok(Bytes::from_static(b"at,by,act,subject,detail\n"))]).chain(rows)))
}

async fn page(store: &Store, from: Option<Ulid>) -> Result<AuditPage, StoreError> {
    let rows = store.audit_log(from, PAGE + 1).await?;
    let next = rows.get(PAGE as usize).and_then(|(place, _)| place.parse().ok());
    Ok(AuditPage { entries: rows.into_iter().take(PAGE as usize).map(|(_, entry)| entry).collect(), next })
}

fn csv(entries: &[AuditEntry]) -> Bytes {
    let time = |at: u64| jiff::Timestamp::from_millisecond(at.cast_signed()).ok();
    sheet::rows(entries.iter().map(|entry| {
        (time(entry.at), &entry.by, entry.act, sheet::text(&entry.subject), sheet::text(&entry.detail))
    }))
}
