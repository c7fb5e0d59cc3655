//! Decides from an identity provider's claims whether a person gets in, under which name, and in which
//! groups.
//!
//! Vendors differ in how they mark an address as verified and how they list groups. No other file needs to
//! know those differences. "Provider" here always means the identity provider, such as Google, Microsoft Entra,
//! Amazon Cognito or Keycloak.

use serde_json::{Map, Value};

use crate::accounts::NewUser;
use crate::config::Oidc;
use crate::model::{UserRole, UserSelector, digest, is_same_name, shorten};
use crate::protocols::json::strings;
use crate::server::routes::people::{NAME_LIMIT, normalise_name};

/// The longest unverified name. It leaves room for the number that is added if the name is taken.
const MAX_UNVERIFIED_NAME: usize = NAME_LIMIT - 10;

/// What the identity provider says about the person who is signing in.
pub struct Claims {
    pub id_token: Map<String, Value>,
    /// Empty if the provider has no UserInfo endpoint, or if that endpoint did not answer for the same
    /// subject.
    pub user_info: Map<String, Value>,
}

/// A person whom the claims let in.
pub struct Admitted {
    pub person: NewUser,
    /// True if the identity provider manages this person's groups, and false if admins do.
    pub update_groups: bool,
}

/// Why a claim does not let a person in. These messages go to the log, for the operator.
#[derive(Debug, thiserror::Error)]
pub enum ClaimError {
    #[error("the `email` claim is missing")]
    NoEmail,
    #[error(
        "the `email_verified` claim is missing, and so is Entra's `xms_edov`, which is an optional claim of the ID token"
    )]
    NoVerification,
    #[error("the `{0}` claim is not true, so the address is unverified")]
    Unverified(&'static str),
    #[error("the `hd` claim is missing, so this is a personal Google account")]
    NoHostedDomain,
    #[error("the `{claim}` claim has the domain {domain:?}, which is not in `oidc.domains`")]
    OtherDomain { claim: &'static str, domain: String },
    #[error(
        "the `{0}` claim is missing. Have the provider send it, or check `oidc.scopes` and `oidc.groups_claim`"
    )]
    NoGroups(String),
    #[error(
        "the `groups` claim is missing because the person is in too many groups (Entra's group overage). Have \
         Entra send only the groups that are assigned to the application, or use app roles"
    )]
    GroupOverage,
    #[error("the `{0}` claim has none of `oidc.groups`")]
    OtherGroups(String),
}

impl Claims {
    /// Admits the person by their domain or by their groups. Fails with one reason for each of those two ways
    /// that is configured.
    pub fn admit(&self, settings: &Oidc) -> Result<Admitted, Vec<ClaimError>> {
        let mut reasons = Vec::new();
        if !settings.domains.is_empty() {
            match self.check_domain(settings) {
                Ok(()) => return Ok(self.admitted(settings)),
                Err(reason) => reasons.push(reason),
            }
        }
        if !settings.groups.is_empty() {
            match self.check_groups(settings) {
                Ok(()) => return Ok(self.admitted(settings)),
                Err(reason) => reasons.push(reason),
            }
        }
        Err(reasons)
    }

    /// The provider's permanent id for the person.
    pub fn subject(&self) -> &str {
        self.text("sub").unwrap_or_default()
    }

    /// Works out the name and groups of a person who has passed one of the checks.
    fn admitted(&self, settings: &Oidc) -> Admitted {
        let groups = self.groups(settings);
        let is_overage = matches!(groups, Err(ClaimError::GroupOverage));
        if is_overage {
            tracing::warn!(
                sub = self.subject(),
                "a person signs in with no groups: {}",
                ClaimError::GroupOverage
            );
        }
        // Providers leave the claim out for someone who is in no group. So if the config file expects groups,
        // a missing claim clears the person's groups, as does a list that was too long to send.
        let update_groups =
            groups.is_ok() || is_overage || !settings.groups.is_empty() || settings.groups_claim.is_some();
        let address =
            self.verified_address(settings).ok().and_then(|address| normalise_name("email", address).ok());
        let person = NewUser {
            has_unverified_name: address.is_none(),
            name: address.unwrap_or_else(|| self.unverified_name()).into(),
            role: UserRole::Member,
            groups: groups.unwrap_or_default(),
        };
        Admitted { person, update_groups }
    }

    /// Checks that the verified address, and Google's hosted domain if there is one, are in `oidc.domains`.
    fn check_domain(&self, settings: &Oidc) -> Result<(), ClaimError> {
        let check = |claim, domain: &str| {
            if settings.domains.iter().any(|listed| is_same_name(listed, domain)) {
                Ok(())
            } else {
                Err(ClaimError::OtherDomain { claim, domain: shorten(domain, NAME_LIMIT) })
            }
        };
        check("email", domain_of(self.verified_address(settings)?))?;
        // `hd` is Google's claim for the domain of the company that manages the account.
        if let Some(hosted_domain) = self.text("hd") {
            check("hd", hosted_domain)?;
        }
        Ok(())
    }

    /// Checks that the person is in one of `oidc.groups`.
    fn check_groups(&self, settings: &Oidc) -> Result<(), ClaimError> {
        let is_listed =
            |own: &String| settings.groups.iter().any(|listed| UserSelector::is_same_group(listed, own));
        if self.groups(settings)?.iter().any(is_listed) {
            Ok(())
        } else {
            Err(ClaimError::OtherGroups(self.groups_claim(settings).into()))
        }
    }

    /// Returns the person's email address, if the provider has verified it.
    fn verified_address(&self, settings: &Oidc) -> Result<&str, ClaimError> {
        let address = self.text("email").ok_or(ClaimError::NoEmail)?;
        let (claim, value) = self.verification_claim(address).ok_or(ClaimError::NoVerification)?;
        if !is_true(value) {
            return Err(ClaimError::Unverified(claim));
        }
        // A personal Google account can have a company's address, which stays verified after the person has
        // left that company. Only accounts that the company manages have the `hd` claim.
        if settings.requires_hd()
            && self.text("hd").is_none()
            && !is_same_name(domain_of(address), "gmail.com")
        {
            return Err(ClaimError::NoHostedDomain);
        }
        Ok(address)
    }

    /// Returns the name and value of the first claim that says whether `address` is verified.
    fn verification_claim(&self, address: &str) -> Option<(&'static str, &Value)> {
        for source in [&self.id_token, &self.user_info] {
            // A source that has a different address says nothing about this address.
            let source_address = source.get("email").and_then(Value::as_str);
            if source_address.is_some_and(|other| !is_same_name(other, address)) {
                continue;
            }
            // `xms_edov` is Entra's claim that the owner of the address's domain is verified.
            for claim in ["xms_edov", "email_verified"] {
                if let Some(value) = source.get(claim) {
                    return Some((claim, value));
                }
            }
        }
        None
    }

    /// The name of the claim that lists the person's groups.
    fn groups_claim<'a>(&self, settings: &'a Oidc) -> &'a str {
        let is_cognito = self.get("groups").is_none() && self.get("cognito:groups").is_some();
        settings.groups_claim.as_deref().unwrap_or(if is_cognito { "cognito:groups" } else { "groups" })
    }

    fn groups(&self, settings: &Oidc) -> Result<Vec<String>, ClaimError> {
        let claim = self.groups_claim(settings);
        // A provider may keep a long list out of the ID token, so UserInfo takes precedence.
        let from_user_info = self.user_info.get(claim).filter(|value| !value.is_null());
        let groups = match from_user_info.or(self.get(claim)) {
            Some(Value::String(only)) => vec![only.clone()],
            Some(list) => strings(list),
            None if claim == "groups" && self.has_group_overage() => return Err(ClaimError::GroupOverage),
            None => return Err(ClaimError::NoGroups(claim.into())),
        };
        // Keycloak sends paths. Remove only the leading `/`, since `/guests/admins` is not `/admins`.
        Ok(groups.iter().map(|group| group.trim_start_matches('/').to_owned()).collect())
    }

    /// Whether Entra left the groups out because the person is in too many.
    fn has_group_overage(&self) -> bool {
        self.get("hasgroups").is_some_and(is_true)
            || self.get("_claim_names").is_some_and(|names| names.get("groups").is_some())
    }

    /// Picks a name for someone without a verified address. The name never looks like an address, because
    /// other users would trust one.
    fn unverified_name(&self) -> String {
        let candidates = ["preferred_username", "name", "email", "cognito:username"];
        let mut names: Vec<_> = candidates.into_iter().filter_map(|claim| self.text(claim)).collect();
        // Names without an `@` come first. Of an address, only the text before the `@` is used.
        names.sort_by_key(|name| name.contains('@'));
        // `digest` is a hash, so the same person always gets the same fallback name.
        let fallback = format!("user {}", digest(self.subject()));
        names
            .into_iter()
            .filter_map(|name| name.split('@').next())
            .find_map(|name| normalise_name("name", &shorten(name, MAX_UNVERIFIED_NAME)).ok())
            .unwrap_or(fallback)
    }

    /// Returns a claim from the ID token, or else from UserInfo. A null counts as missing.
    fn get(&self, claim: &str) -> Option<&Value> {
        [&self.id_token, &self.user_info]
            .into_iter()
            .filter_map(|source| source.get(claim))
            .find(|value| !value.is_null())
    }

    /// Returns a claim that is a string and is not blank.
    fn text(&self, claim: &str) -> Option<&str> {
        self.get(claim)?.as_str().filter(|text| !text.trim().is_empty())
    }
}

fn domain_of(address: &str) -> &str {
    address.rsplit_once('@').map_or("", |(_, domain)| domain)
}

/// Reads a boolean claim. Cognito sends `"true"`, and Entra has sent `xms_edov` as `"1"`.
fn is_true(value: &Value) -> bool {
    match value {
        Value::Bool(value) => *value,
        Value::String(text) => text.eq_ignore_ascii_case("true") || text == "1",
        _ => false,
    }
}
