//! The `[oidc]` table: which identity provider signs people in, and which people it may sign in.

use secrecy::SecretString;
use serde::Deserialize;
use url::Url;

/// The settings for signing in through OpenID Connect. docs/sign-in.md describes them.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Oidc {
    /// The issuer's address, exactly as the identity provider spells it, since it is compared as text.
    pub issuer: String,
    pub client_id: String,
    pub client_secret: Option<SecretString>,
    /// The scopes to ask for besides `openid`, `email` and `profile`.
    #[serde(default)]
    pub scopes: Vec<String>,
    /// The email domains whose people may sign in.
    #[serde(default)]
    pub domains: Vec<String>,
    /// The groups whose members may sign in.
    #[serde(default)]
    pub groups: Vec<String>,
    /// The claim (a field of the ID token) that lists a person's groups. Default: `groups`, or else Amazon Cognito's
    /// `cognito:groups`.
    pub groups_claim: Option<String>,
    /// Whether an email address matches `domains` only if Google's `hd` (hosted domain) claim confirms its domain.
    /// Default: true if the issuer is Google.
    require_hd: Option<bool>,
}

impl Oidc {
    /// Whether a person's domain must be confirmed by Google's `hd` (hosted domain) claim.
    pub fn requires_hd(&self) -> bool {
        self.require_hd.unwrap_or_else(|| self.is_google())
    }

    pub fn is_google(&self) -> bool {
        Url::parse(&self.issuer).is_ok_and(|url| url.host_str() == Some("accounts.google.com"))
    }

    /// Whether `issuer` is an address that all the tenants (organisations) of Microsoft Entra share. Sign-in could
    /// never succeed with it, because an ID token names its own tenant's address as its issuer.
    pub(super) fn is_shared_by_tenants(&self) -> bool {
        Url::parse(&self.issuer).is_ok_and(|url| {
            let tenant = url.path_segments().and_then(|mut segments| segments.next());
            url.host_str().is_some_and(|host| host.starts_with("login.microsoftonline."))
                && matches!(tenant, Some("common" | "organizations" | "consumers"))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn with_issuer(issuer: &str) -> Oidc {
        serde_json::from_value(serde_json::json!({"issuer": issuer, "client_id": "greenroom"})).unwrap()
    }

    #[test]
    fn google_needs_hd_without_being_told() {
        assert!(with_issuer("https://accounts.google.com").requires_hd());
        assert!(!with_issuer("https://accounts.example.com").requires_hd());
    }

    #[test]
    fn only_a_tenants_own_entra_issuer_is_taken() {
        let is_shared = |tenant| {
            with_issuer(&format!("https://login.microsoftonline.com/{tenant}/v2.0")).is_shared_by_tenants()
        };
        assert!(is_shared("common") && is_shared("organizations"));
        assert!(!is_shared("0b1c2d3e-0000-4000-8000-123456789abc"));
    }
}
