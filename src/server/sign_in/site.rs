//! The origin at which browsers reach this server, and the other origins that may use it.

use actix_web::HttpRequest;
use actix_web::cookie::{Cookie, SameSite, time};
use actix_web::http::header::{self, HeaderValue};
use url::Url;

use crate::config::Oidc;
use crate::server::error::{ApiError, ErrorKind};

/// The settings that concern browsers. Each field is the config key of the same name.
pub struct Site {
    pub public_url: Option<Url>,
    pub allowed_origins: Vec<String>,
    pub oidc: Option<Oidc>,
}

impl Site {
    /// Returns this server's own origin. Without `public_url`, that is the scheme and host that `request` was
    /// sent to, as any proxy's forwarding headers give them.
    pub fn origin(&self, request: &HttpRequest) -> String {
        if let Some(url) = &self.public_url {
            return url.origin().ascii_serialization();
        }
        let connection = request.connection_info();
        format!("{}://{}", connection.scheme(), connection.host())
    }

    /// Guards against cross-site request forgery: fails unless the `Origin` header is this server's own origin
    /// or an allowed one.
    pub fn check_origin(&self, request: &HttpRequest) -> Result<(), ApiError> {
        match request.headers().get(header::ORIGIN) {
            Some(origin) if *origin == self.origin(request) || self.allows(origin) => Ok(()),
            _ => Err(ApiError::new(
                ErrorKind::Forbidden,
                "a browser may do this only from greenroom's own page. Check `public_url` and `allowed_origins`",
            )),
        }
    }

    /// Builds a cookie that scripts cannot read. It is `Secure` if browsers reach this server over HTTPS.
    pub fn cookie(
        &self,
        request: &HttpRequest,
        name: &'static str,
        value: String,
        max_age_seconds: u64,
    ) -> Cookie<'static> {
        Cookie::build(name, value)
            .path("/")
            .http_only(true)
            .same_site(SameSite::Lax)
            .max_age(time::Duration::seconds(max_age_seconds.cast_signed()))
            .secure(self.origin(request).starts_with("https:"))
            .finish()
    }

    /// Whether `origin` is listed in `allowed_origins`.
    pub(super) fn allows(&self, origin: &HeaderValue) -> bool {
        self.allowed_origins.iter().any(|allowed| allowed.trim().trim_end_matches('/') == *origin)
    }
}
