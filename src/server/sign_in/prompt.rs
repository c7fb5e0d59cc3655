//! The small HTML pages that a browser sees while signing in, before the web app has loaded.

use actix_web::HttpResponse;
use actix_web::http::StatusCode;
use actix_web::http::header::{CACHE_CONTROL, ContentType};

/// Builds a page. `title` and `paragraphs` are plain text, and are escaped. `controls` is the HTML of the
/// buttons. It is not escaped, so it must contain no outside input.
pub fn page(status: StatusCode, title: &str, paragraphs: &[String], controls: &str) -> HttpResponse {
    let paragraphs: String = paragraphs.iter().map(|text| format!("<p>{}</p>", escape(text))).collect();
    let content = format!("<h1>{}</h1>{paragraphs}{controls}", escape(title));
    HttpResponse::build(status)
        .content_type(ContentType::html())
        .insert_header((CACHE_CONTROL, "no-store"))
        .body(include_str!("../../../web/prompt.html").replace("<!-- content -->", &content))
}

/// Escapes text for use as an element's content. The result is not safe in an attribute.
fn escape(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")
}
