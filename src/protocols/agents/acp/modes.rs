//! Puts a session in a mode that asks before it acts, and checks that it stays in one.
//!
//! A *mode* is an ACP agent's setting for how much it may do without asking a person. Each agent has its own
//! names for its modes. A mode *asks* if the agent needs an approval before it runs a command or edits a file.

use agent_client_protocol_schema::v1::{
    AGENT_METHOD_NAMES, SessionConfigOptionCategory, SessionId, SessionModeId, SetSessionModeRequest,
};

use super::child::Child;
use super::kind::AgentKind;
use super::settings::{ConfigOption, SessionSettings};
use crate::model::TurnErrorKind;
use crate::protocols::error::ProviderError;

/// The usual names of modes that leave approvals to a person, the strictest first.
const ASKING_MODES: [&str; 3] = ["read-only", "default", "ask"];
/// These modes ask too, or refuse what they would have asked about.
const RESTRICTED_MODES: [&str; 2] = ["plan", "dontAsk"];
/// Parts of the names of modes that do not ask, in lower case and without punctuation.
const WORDS_FOR_NOT_ASKING: [&str; 11] = [
    "bypass",
    "yolo",
    "auto",
    "acceptedits",
    "fullaccess",
    "danger",
    "skip",
    "allowall",
    "neverask",
    "noask",
    "unrestricted",
];
const MODE_HINT: &str = "Set this provider's `mode` to one that asks. To accept an agent that does not ask, \
                    set `unattended = true`.";

/// Whether the agent has to ask a person before it acts.
#[derive(Clone, Copy, PartialEq)]
pub enum Supervision {
    MustAsk,
    /// The operator has set `unattended = true`, which accepts an agent that does not ask.
    Unattended,
}

/// The modes of one session.
pub struct Modes {
    session: String,
    /// The mode to set. `None` if the agent offers none that is known to ask.
    wanted: Option<String>,
    /// Whether `wanted` is the provider's `mode` setting.
    is_configured: bool,
    /// The only modes that are known to ask. If `None`, any mode is taken to ask unless its name says otherwise.
    asking: Option<Vec<String>>,
    /// The configuration option that holds the mode, if there is one.
    option: Option<ConfigOption>,
    /// Whether the mode is set with `session/set_mode`, besides any option.
    takes_set_mode: bool,
}

impl Modes {
    /// `configured` is the provider's `mode`, and `settings` came with the opening of `session`.
    pub fn new(kind: AgentKind, configured: Option<&str>, session: &str, settings: &SessionSettings) -> Self {
        let offered = settings.offered_modes();
        let default_asking_mode = match kind {
            // Releases of gemini from before it had modes always ask.
            AgentKind::Gemini if offered.is_empty() => None,
            AgentKind::Claude | AgentKind::Gemini => Some("default"),
            AgentKind::Codex => Some("read-only"),
            // OpenCode is made to ask by permission rules and not by a mode. The agent pi never asks.
            AgentKind::OpenCode(_) | AgentKind::Pi => None,
            AgentKind::Unknown => ASKING_MODES.into_iter().find(|mode| offered.contains(mode)),
        };
        let asking = match kind {
            AgentKind::Claude | AgentKind::Gemini => Some([&["default"][..], &RESTRICTED_MODES].concat()),
            AgentKind::Codex => Some(vec!["read-only"]),
            AgentKind::Unknown if default_asking_mode.is_some() => {
                let mut modes = [&ASKING_MODES[..], &RESTRICTED_MODES].concat();
                modes.extend(configured.filter(|mode| !name_says_it_does_not_ask(mode)));
                Some(modes)
            }
            AgentKind::OpenCode(_) | AgentKind::Pi | AgentKind::Unknown => None,
        };
        // ACP has two ways to choose a mode: the method `session/set_mode`, and a general configuration option.
        let option = settings.option(&SessionConfigOptionCategory::Mode).cloned();
        Self {
            session: session.to_owned(),
            wanted: configured.or(default_asking_mode).map(str::to_owned),
            is_configured: configured.is_some(),
            asking: asking.map(|modes| modes.into_iter().map(str::to_owned).collect()),
            takes_set_mode: option.is_none() || settings.has_mode_list(),
            option,
        }
    }

    /// Replaces the list of modes that ask, for an agent (OpenCode) that greenroom has configured to ask in `modes`.
    pub fn asking_only_in(self, modes: Vec<String>) -> Self {
        Self { asking: Some(modes), ..self }
    }

    /// Sets the mode, and reads it back. An unattended agent fails only if it refuses the operator's `mode`.
    pub async fn set(&self, child: &Child, supervision: Supervision) -> Result<(), ProviderError> {
        let must_ask = supervision == Supervision::MustAsk;
        if let Some(wanted) = &self.wanted {
            if must_ask && !self.asks_in(wanted) {
                return Err(policy_error(format!("The agent is not known to ask in the mode `{wanted}`")));
            }
            if let Some(reason) = self.switch_to(child, wanted).await?
                && (must_ask || self.is_configured)
            {
                let cause = format!("The agent could not be put in a mode that asks, `{wanted}`. {reason}");
                return Err(policy_error(cause));
            }
        }
        if must_ask { self.check(child) } else { Ok(()) }
    }

    /// Fails if the mode that the agent last reported is not known to ask.
    pub fn check(&self, child: &Child) -> Result<(), ProviderError> {
        match child.mode() {
            Some(mode) if !self.asks_in(&mode) => Err(policy_error(format!(
                "The agent is in the mode `{mode}`, in which it is not known to ask"
            ))),
            _ => Ok(()),
        }
    }

    fn asks_in(&self, mode: &str) -> bool {
        match &self.asking {
            Some(asking) => asking.iter().any(|known| known == mode),
            None => !name_says_it_does_not_ask(mode),
        }
    }

    /// Requests the mode `wanted`. Returns `None` on success, or the reason why the agent is not in that mode
    /// afterwards. An error means that the agent is unreachable or not signed in.
    async fn switch_to(&self, child: &Child, wanted: &str) -> Result<Option<String>, ProviderError> {
        let is_in_force = || child.mode().as_deref() == Some(wanted);
        let was_in_force = is_in_force();
        let mut requested = self.request(child, wanted).await;
        // The agent's report of its initial mode may arrive after this request was sent, and so look like a
        // refusal. The request is therefore sent once more.
        if requested.is_ok() && !is_in_force() {
            requested = self.request(child, wanted).await;
        }
        match requested {
            Err(error) if error.is_transport() || error.kind == TurnErrorKind::Auth => Err(error),
            // An agent need not let its mode be set, if it is in that mode already.
            Err(_) if was_in_force && is_in_force() => Ok(None),
            Err(error) => Ok(Some(error.message)),
            Ok(()) => match child.mode() {
                Some(current) if current != wanted => Ok(Some(format!("It stays in `{current}`"))),
                _ => Ok(None),
            },
        }
    }

    /// Sends the request to switch to `mode`, in each way that the agent supports.
    async fn request(&self, child: &Child, mode: &str) -> Result<(), ProviderError> {
        // An agent that accepts the mode need not report it.
        child.assume_mode(mode);
        if self.takes_set_mode {
            let request =
                SetSessionModeRequest::new(SessionId::new(&*self.session), SessionModeId::new(mode));
            child.request(AGENT_METHOD_NAMES.session_set_mode, request).await?;
        }
        // The option is set too, because only its response says which mode is in force.
        if let Some(option) = &self.option {
            let request = option.set_request(&self.session, mode);
            let response = child.request(AGENT_METHOD_NAMES.session_set_config_option, request).await;
            if !self.takes_set_mode {
                response?;
            }
        }
        Ok(())
    }
}

fn name_says_it_does_not_ask(mode: &str) -> bool {
    // Some agents name their modes by URLs that end in `#name`.
    let name = mode.rsplit('#').next().unwrap_or(mode);
    let name = name.replace(|c: char| !c.is_alphanumeric(), "").to_lowercase();
    WORDS_FOR_NOT_ASKING.iter().any(|word| name.contains(word))
}

/// The error for an agent that would act without asking.
fn policy_error(cause: String) -> ProviderError {
    ProviderError::new(TurnErrorKind::Policy, cause).with_hint(MODE_HINT)
}
