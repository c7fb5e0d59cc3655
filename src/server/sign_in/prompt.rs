//! The small pages that a browser sees on its way in, before the web app has loaded.

use actix_web::HttpResponse;
use actix_web::http::StatusCode;
use actix_web::http::header::{CACHE_CONTROL, ContentType};

/// `title` and `paragraphs` are text. `controls` is HTML, and must hold nothing from outside.
pub fn page(status: StatusCode, title: &str, paragraphs: &[String], controls: &str) -> HttpResponse {
    let paragraphs: String = paragraphs.iter().map(|text| format!("<p>{}</p>", escape(text))).collect();
    let content = format!("<h1>{}</h1>{paragraphs}{controls}", escape(title));
    HttpResponse::build(status)
        .content_type(ContentType::html())
        .insert_header((CACHE_CONTROL, "no-store"))
        .body(include_str!("../../../web/prompt.html").replace("<!-- content -->", &content))
}

/// Enough for an element's content, though not for an attribute.
fn escape(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")
}
