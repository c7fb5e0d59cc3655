//! The web app's files. They hold no data, so anyone may read them.

use actix_web::http::header::{self, ContentType};
use actix_web::middleware::{Compress, DefaultHeaders};
use actix_web::web::{self, Data, Path, ServiceConfig};
use actix_web::{HttpRequest, HttpResponse};

use super::access::ASSETS_PREFIX;
use super::error::ApiError;
use super::{Server, access};

/// Model output shares this page with the button that approves a command.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data:; connect-src 'self'; \
                      form-action 'self'; base-uri 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; \
                      trusted-types rendered";

#[derive(rust_embed::Embed)]
#[folder = "web"]
struct Files;

pub fn routes(config: &mut ServiceConfig) {
    config.service(web::resource("/").get(index).wrap(headers()).wrap(Compress::default())).service(
        web::resource(format!("{ASSETS_PREFIX}{{name:.*}}"))
            .get(asset)
            .wrap(headers())
            .wrap(Compress::default()),
    );
}

pub fn headers() -> DefaultHeaders {
    DefaultHeaders::new()
        .add((header::CONTENT_SECURITY_POLICY, POLICY))
        .add((header::X_CONTENT_TYPE_OPTIONS, "nosniff"))
        .add((header::REFERRER_POLICY, "same-origin"))
        .add((header::CROSS_ORIGIN_OPENER_POLICY, "same-origin"))
        .add((header::CACHE_CONTROL, "no-cache"))
}

/// It says how its reader can get in, and names the modules up front so that they load side by side.
async fn index(server: Data<Server>, request: HttpRequest) -> HttpResponse {
    let caller = access::identify(&server, &request).ok();
    let door = match caller {
        Some(_) => "open",
        None if server.site.oidc.is_some() => "oidc",
        None => "token",
    };
    let modules = Files::iter().filter(|name| name.ends_with(".js") && !name.starts_with("settings/"));
    let links: String =
        modules.map(|name| format!("<link rel=\"modulepreload\" href=\"{ASSETS_PREFIX}{name}\">")).collect();
    let page = include_str!("../../web/index.html")
        .replace("{door}", door)
        .replace("{user}", caller.as_ref().map_or("", |caller| caller.user.as_str()))
        .replace("<!-- modules -->", &links);
    HttpResponse::Ok()
        .content_type(ContentType::html())
        .insert_header((header::CACHE_CONTROL, "no-store"))
        .body(page)
}

async fn asset(name: Path<String>, request: HttpRequest) -> Result<HttpResponse, ApiError> {
    let file = Files::get(&name).ok_or_else(|| ApiError::not_found("there is no such file"))?;
    let tag = format!("W/\"{}\"", hex::encode(&file.metadata.sha256_hash()[..12]));
    Ok(match request.headers().get(header::IF_NONE_MATCH).is_some_and(|held| *held == tag) {
        true => HttpResponse::NotModified().insert_header((header::ETAG, tag)).finish(),
        false => HttpResponse::Ok()
            .content_type(file.metadata.mimetype())
            .insert_header((header::ETAG, tag))
            .body(file.data),
    })
}
