//! Records as CSV that is safe to open in a spreadsheet.

use actix_web::http::header::ContentDisposition;
use actix_web::{HttpResponse, HttpResponseBuilder};
use bytes::Bytes;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

#[derive(Clone, Copy, Default, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum RecordFormat {
    #[default]
    Json,
    Csv,
}

/// Prepares text for a cell. A spreadsheet would run text that begins like a formula, so that gets a leading `'`.
pub fn text(text: &str) -> String {
    let prefix = if text.trim_start().starts_with(['=', '+', '-', '@']) { "'" } else { "" };
    format!("{prefix}{text}")
}

/// Encodes rows as CSV, with no header.
pub fn rows(rows: impl IntoIterator<Item = impl Serialize>) -> Bytes {
    let mut file = csv::WriterBuilder::new()
        .has_headers(false)
        .quote_style(csv::QuoteStyle::NonNumeric)
        .from_writer(Vec::new());
    for row in rows {
        file.serialize(row).expect("writing to memory cannot fail");
    }
    file.into_inner().expect("writing to memory cannot fail").into()
}

/// Begins a response that a browser saves as the file `name`.
pub fn download(name: &str) -> HttpResponseBuilder {
    let mut response = HttpResponse::Ok();
    response.content_type("text/csv; charset=utf-8").insert_header(ContentDisposition::attachment(name));
    response
}
