//! Serves the web app: its page at `/`, and the files of the `web` folder under `/assets/`.
//!
//! The files hold nobody's data, so they need no sign-in. A release build embeds them, and a debug build reads them
//! from disk.

use std::io::{self, Write};

use actix_web::http::header::{self, AcceptEncoding, ContentType, Encoding};
use actix_web::middleware::{Compress, DefaultHeaders};
use actix_web::web::{self, Data, Path, ServiceConfig};
use actix_web::{HttpMessage, HttpRequest, HttpResponse};
use flate2::Compression;
use flate2::write::GzEncoder;

use super::Server;
use super::access::{self, ASSETS_PREFIX};
use super::error::ApiError;

/// The content security policy. It is strict because model output shares a page with the button that approves a
/// command.
const CONTENT_SECURITY_POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; \
                                       img-src 'self' data:; connect-src 'self'; form-action 'self'; \
                                       base-uri 'none'; frame-ancestors 'none'; \
                                       require-trusted-types-for 'script'; trusted-types rendered";

/// How many bytes of a file's SHA-256 hash make its `ETag`.
const ETAG_BYTES: usize = 12;

/// The files of the `web` folder.
#[derive(rust_embed::Embed)]
#[folder = "web"]
struct Files;

/// Registers the page and its assets.
pub fn routes(config: &mut ServiceConfig) {
    let asset_path = format!("{ASSETS_PREFIX}{{name:.*}}");
    config.service(web::resource("/").get(index).wrap(headers()).wrap(Compress::default()));
    config.service(web::resource(asset_path).get(asset).wrap(headers()));
}

/// The security and caching headers of everything that a browser displays.
pub fn headers() -> DefaultHeaders {
    DefaultHeaders::new()
        .add((header::CONTENT_SECURITY_POLICY, CONTENT_SECURITY_POLICY))
        .add((header::X_CONTENT_TYPE_OPTIONS, "nosniff"))
        .add((header::REFERRER_POLICY, "same-origin"))
        .add((header::CROSS_ORIGIN_OPENER_POLICY, "same-origin"))
        .add((header::CACHE_CONTROL, "no-cache"))
}

/// Serves the page, which tells the app who is signed in or, if nobody is, how to sign in.
async fn index(server: Data<Server>, request: HttpRequest) -> HttpResponse {
    let principal = access::identify(&server, &request).ok();
    // The page gets an empty id if nobody is signed in.
    let user = principal.as_ref().map_or("", |principal| principal.user.as_str());
    let sign_in_method = if server.site.oidc.is_some() { "oidc" } else { "token" };
    let page = include_str!("../../web/index.html")
        .replace("{sign_in_method}", sign_in_method)
        .replace("{user}", user)
        .replace("<!-- modules -->", &preload_links());
    HttpResponse::Ok()
        .content_type(ContentType::html())
        .insert_header((header::CACHE_CONTROL, "no-store"))
        .body(page)
}

/// Builds a `<link>` for each module that the app needs at its start, so that the browser fetches them in parallel
/// instead of discovering them import by import. The settings modules load when their screen is opened.
fn preload_links() -> String {
    Files::iter()
        .filter(|name| name.ends_with(".js") && !name.starts_with("settings/"))
        .map(|name| format!("<link rel=\"modulepreload\" href=\"{ASSETS_PREFIX}{name}\">"))
        .collect()
}

/// Serves one file, or 304 if the browser already has this version of it.
async fn asset(name: Path<String>, request: HttpRequest) -> Result<HttpResponse, ApiError> {
    let file = Files::get(&name).ok_or_else(|| ApiError::not_found("there is no such file"))?;
    let etag = format!("W/\"{}\"", hex::encode(&file.metadata.sha256_hash()[..ETAG_BYTES]));
    let is_cached = request.headers().get(header::IF_NONE_MATCH).is_some_and(|cached| *cached == etag);
    if is_cached {
        return Ok(HttpResponse::NotModified().insert_header((header::ETAG, etag)).finish());
    }
    let mut response = HttpResponse::Ok();
    response.content_type(file.metadata.mimetype());
    response.insert_header((header::ETAG, etag));
    response.insert_header((header::VARY, "accept-encoding"));
    if accepts_gzip(&request)
        && let Ok(compressed) = gzip(&file.data)
    {
        return Ok(response.insert_header((header::CONTENT_ENCODING, "gzip")).body(compressed));
    }
    Ok(response.body(file.data))
}

fn accepts_gzip(request: &HttpRequest) -> bool {
    let Some(accepted) = request.get_header::<AcceptEncoding>() else {
        return false;
    };
    let supported = [Encoding::gzip(), Encoding::identity()];
    accepted.negotiate(supported.iter()) == Some(Encoding::gzip())
}

/// Compresses a file at gzip's default level. Actix's `Compress` has only the fastest level, with which the app's
/// first load is a fifth larger.
fn gzip(data: &[u8]) -> io::Result<Vec<u8>> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::default());
    encoder.write_all(data)?;
    encoder.finish()
}
