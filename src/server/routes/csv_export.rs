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

/// A spreadsheet runs a cell that begins like a formula.
pub fn text(text: &str) -> String {
    let guard = if text.trim_start().starts_with(['=', '+', '-', '@']) { "'" } else { "" };
    format!("{guard}{text}")
}

pub fn rows(rows: impl IntoIterator<Item = impl Serialize>) -> Bytes {
    let mut file = csv::WriterBuilder::new()
        .has_headers(false)
        .quote_style(csv::QuoteStyle::NonNumeric)
        .from_writer(Vec::new());
    rows.into_iter().for_each(|row| file.serialize(row).expect("memory takes any row"));
    file.into_inner().expect("memory takes any row").into()
}

pub fn download(name: &str) -> HttpResponseBuilder {
    let mut response = HttpResponse::Ok();
    response.content_type("text/csv; charset=utf-8").insert_header(ContentDisposition::attachment(name));
    response
}
