//! Decides from an identity provider's claims whether a person gets in, under which name, and in which groups.
//!
//! Vendors differ in how they vouch for an address and list groups. Those differences end here.

use serde_json::{Map, Value};

use crate::accounts::NewUser;
use crate::config::Oidc;
use crate::model::{UserRole, UserSelector, is_same_name, shorten};
use crate::protocols::json::strings;
use crate::server::routes::people::{NAME_LIMIT, read_name};

/// Leaves room for the number that tells namesakes apart.
const MAX_UNVERIFIED_NAME: usize = NAME_LIMIT - 10;

/// What the provider says of one subject.
pub struct Claims {
    pub id_token: Map<String, Value>,
    /// Empty if the provider has no UserInfo endpoint, or that did not answer for the same subject.
    pub user_info: Map<String, Value>,
}

pub struct Admitted {
    pub person: NewUser,
    /// Whether the provider manages this person's groups, or else admins do.
    pub update_groups: bool,
}

/// Why a claim does not let a person in. These are for the operator, in the log.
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
    /// Fails with a reason for each way in that the config file offers.
    pub fn admit(&self, settings: &Oidc) -> Result<Admitted, Vec<ClaimError>> {
        let mut reasons = Vec::new();
        let by_domain = (!settings.domains.is_empty()).then(|| self.check_domain(settings));
        let by_group = (!settings.groups.is_empty()).then(|| self.check_groups(settings));
        for outcome in by_domain.into_iter().chain(by_group) {
            match outcome {
                Ok(()) => return Ok(self.admitted(settings)),
                Err(reason) => reasons.push(reason),
            }
        }
        Err(reasons)
    }

    pub fn subject(&self) -> &str {
        self.text("sub").unwrap_or_default()
    }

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
        // Providers leave the claim out for someone in no group. Groups that cannot be confirmed are dropped.
        let update_groups =
            groups.is_ok() || is_overage || !settings.groups.is_empty() || settings.groups_claim.is_some();
        let address =
            self.verified_address(settings).ok().and_then(|address| read_name("email", address).ok());
        let person = NewUser {
            has_unverified_name: address.is_none(),
            name: address.unwrap_or_else(|| self.unverified_name()).into(),
            role: UserRole::Member,
            groups: groups.unwrap_or_default(),
        };
        Admitted { person, update_groups }
    }

    fn check_domain(&self, settings: &Oidc) -> Result<(), ClaimError> {
        let check = |claim, domain: &str| {
            if settings.domains.iter().any(|listed| is_same_name(listed, domain)) {
                Ok(())
            } else {
                Err(ClaimError::OtherDomain { claim, domain: shorten(domain, NAME_LIMIT) })
            }
        };
        check("email", domain_of(self.verified_address(settings)?))?;
        self.text("hd").map_or(Ok(()), |hosted| check("hd", hosted))
    }

    fn check_groups(&self, settings: &Oidc) -> Result<(), ClaimError> {
        let is_listed =
            |own: &String| settings.groups.iter().any(|listed| UserSelector::is_same_group(listed, own));
        if self.groups(settings)?.iter().any(is_listed) {
            Ok(())
        } else {
            Err(ClaimError::OtherGroups(self.groups_claim(settings).into()))
        }
    }

    fn verified_address(&self, settings: &Oidc) -> Result<&str, ClaimError> {
        let address = self.text("email").ok_or(ClaimError::NoEmail)?;
        // A claim that vouches for an address says nothing of a different one in the other source.
        let sources = [&self.id_token, &self.user_info].into_iter().filter(|source| {
            source.get("email").and_then(Value::as_str).is_none_or(|own| is_same_name(own, address))
        });
        let (claim, value) = sources
            .flat_map(|source| ["xms_edov", "email_verified"].map(|claim| Some((claim, source.get(claim)?))))
            .flatten()
            .next()
            .ok_or(ClaimError::NoVerification)?;
        if !is_true(value) {
            return Err(ClaimError::Unverified(claim));
        }
        // Anyone can open a Google account with a company's address, and it stays verified after they have left.
        if settings.requires_hd()
            && self.text("hd").is_none()
            && !is_same_name(domain_of(address), "gmail.com")
        {
            return Err(ClaimError::NoHostedDomain);
        }
        Ok(address)
    }

    fn groups_claim<'a>(&self, settings: &'a Oidc) -> &'a str {
        let is_cognito = self.get("groups").is_none() && self.get("cognito:groups").is_some();
        settings.groups_claim.as_deref().unwrap_or(if is_cognito { "cognito:groups" } else { "groups" })
    }

    fn groups(&self, settings: &Oidc) -> Result<Vec<String>, ClaimError> {
        let claim = self.groups_claim(settings);
        // A provider may keep a long list out of the ID token, so UserInfo has the last word.
        let groups = match self.user_info.get(claim).filter(|value| !value.is_null()).or(self.get(claim)) {
            Some(Value::String(only)) => vec![only.clone()],
            Some(list) => strings(list),
            None if claim == "groups" && self.has_group_overage() => return Err(ClaimError::GroupOverage),
            None => return Err(ClaimError::NoGroups(claim.into())),
        };
        // Keycloak sends paths. Only the leading `/` goes, since `/guests/admins` is not `/admins`.
        Ok(groups.iter().map(|group| group.trim_start_matches('/').to_owned()).collect())
    }

    fn has_group_overage(&self) -> bool {
        self.get("hasgroups").is_some_and(is_true)
            || self.get("_claim_names").is_some_and(|names| names.get("groups").is_some())
    }

    /// A name for someone without a verified address. It never looks like an address, which others would trust.
    fn unverified_name(&self) -> String {
        let candidates = ["preferred_username", "name", "email", "cognito:username"];
        let mut names: Vec<_> = candidates.into_iter().filter_map(|claim| self.text(claim)).collect();
        names.sort_by_key(|name| name.contains('@'));
        let fallback = format!("user {}", crate::model::digest(self.subject()));
        names
            .into_iter()
            .filter_map(|name| name.split('@').next())
            .find_map(|name| read_name("name", &shorten(name, MAX_UNVERIFIED_NAME)).ok())
            .unwrap_or(fallback)
    }

    fn get(&self, claim: &str) -> Option<&Value> {
        [&self.id_token, &self.user_info]
            .into_iter()
            .filter_map(|source| source.get(claim))
            .find(|value| !value.is_null())
    }

    fn text(&self, claim: &str) -> Option<&str> {
        self.get(claim)?.as_str().filter(|text| !text.trim().is_empty())
    }
}

fn domain_of(address: &str) -> &str {
    address.rsplit_once('@').map_or("", |(_, domain)| domain)
}

/// Cognito writes a boolean as `"true"`, and Entra has written `xms_edov` as `"1"`.
fn is_true(value: &Value) -> bool {
    match value {
        Value::Bool(value) => *value,
        Value::String(text) => text.eq_ignore_ascii_case("true") || text == "1",
        _ => false,
    }
}
