//! Where browsers reach this server, and which other origins may use it.

use actix_web::body::BoxBody;
use actix_web::cookie::{Cookie, SameSite};
use actix_web::dev::{ServiceRequest, ServiceResponse};
use actix_web::http::Method;
use actix_web::http::header::{self, HeaderValue};
use actix_web::middleware::Next;
use actix_web::web::Data;
use actix_web::{HttpRequest, HttpResponse};
use url::Url;

use crate::config::Oidc;
use crate::server::Server;
use crate::server::error::{ApiError, ErrorKind};

pub struct Site {
    pub public_url: Option<Url>,
    pub allowed_origins: Vec<String>,
    pub oidc: Option<Oidc>,
}

impl Site {
    /// Without `public_url`, the one that `request` names, through any proxy's headers.
    pub fn origin(&self, request: &HttpRequest) -> String {
        let asked =
            || format!("{}://{}", request.connection_info().scheme(), request.connection_info().host());
        self.public_url.as_ref().map_or_else(asked, |url| url.origin().ascii_serialization())
    }

    pub fn check_origin(&self, request: &HttpRequest) -> Result<(), ApiError> {
        let message =
            "a browser may do this only from greenroom's own page. Check `public_url` and `allowed_origins`";
        let is_known = |origin: &HeaderValue| *origin == self.origin(request) || self.allows(origin);
        let is_known = request.headers().get(header::ORIGIN).is_some_and(is_known);
        is_known.then_some(()).ok_or_else(|| ApiError::new(ErrorKind::Forbidden, message))
    }

    pub fn cookie(
        &self,
        request: &HttpRequest,
        name: &'static str,
        value: String,
        seconds: u64,
    ) -> Cookie<'static> {
        let age = actix_web::cookie::time::Duration::seconds(seconds.cast_signed());
        let cookie =
            Cookie::build(name, value).path("/").http_only(true).same_site(SameSite::Lax).max_age(age);
        cookie.secure(self.origin(request).starts_with("https:")).finish()
    }

    fn allows(&self, origin: &HeaderValue) -> bool {
        self.allowed_origins.iter().any(|allowed| allowed.trim().trim_end_matches('/') == *origin)
    }
}

pub async fn cross_origin(
    server: Data<Server>,
    request: ServiceRequest,
    next: Next<BoxBody>,
) -> actix_web::Result<ServiceResponse> {
    let Some(origin) =
        request.headers().get(header::ORIGIN).filter(|origin| server.site.allows(origin)).cloned()
    else {
        return next.call(request).await;
    };
    let asked = request.headers().get(header::ACCESS_CONTROL_REQUEST_HEADERS).cloned();
    let mut response = match *request.method() {
        Method::OPTIONS => request.into_response(HttpResponse::NoContent().finish()),
        _ => next.call(request).await?,
    };
    let fixed = [
        (header::ACCESS_CONTROL_ALLOW_CREDENTIALS, "true"),
        (header::ACCESS_CONTROL_ALLOW_METHODS, "GET, POST, PUT, PATCH, DELETE"),
        (header::ACCESS_CONTROL_EXPOSE_HEADERS, "retry-after"),
        (header::VARY, "origin"),
    ];
    let fixed = fixed.map(|(name, value)| (name, HeaderValue::from_static(value)));
    let asked = asked.map(|asked| (header::ACCESS_CONTROL_ALLOW_HEADERS, asked));
    for (name, value) in fixed.into_iter().chain(asked).chain([(header::ACCESS_CONTROL_ALLOW_ORIGIN, origin)])
    {
        response.headers_mut().insert(name, value);
    }
    Ok(response)
}
