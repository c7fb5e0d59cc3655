//! Puts a session in a mode that asks before it acts, and checks that it stays in one.

use serde_json::{Value, json};

use super::child::Child;
use super::kind::Kind;
use super::setup::{config_option, set_option};
use crate::model::TurnErrorKind;
use crate::protocols::error::ProviderError;
use crate::protocols::json::{items, text};

/// The usual names of modes that leave approvals to a person, the strictest first.
const ASKING_MODES: [&str; 3] = ["read-only", "default", "ask"];
/// These ask too, or refuse what they would have asked about.
const RESTRICTED_MODES: [&str; 2] = ["plan", "dontAsk"];
/// Parts of the names of modes that do not ask, in lower case and without punctuation.
const UNASKING_WORDS: [&str; 11] = [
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
const FIX: &str = "Set this provider's `mode` to one that asks. To accept an agent that does not ask, \
                   set `unattended = true`.";

/// The modes of one session.
pub struct Modes {
    session: String,
    /// The mode to set. `None` if the agent offers none that is known to ask.
    wanted: Option<String>,
    /// The only modes that are known to ask. If `None`, a mode's name is all that there is to go by.
    asking: Option<Vec<String>>,
    /// The entry in `configOptions` that holds the mode, if there is one.
    option: Option<Value>,
    takes_set_mode: bool,
}

impl Modes {
    /// `opened` is the reply that made or loaded the session, and `configured` the provider's `mode`.
    pub fn new(kind: Kind, configured: Option<&str>, session: &str, opened: &Value) -> Self {
        let option = config_option(&opened["configOptions"], "mode").cloned();
        let offered = offered_modes(opened);
        let (usual, asking): (_, Option<Vec<&str>>) = match kind {
            Kind::Claude | Kind::Gemini => {
                (Some("default"), Some([&["default"][..], &RESTRICTED_MODES].concat()))
            }
            Kind::Codex => (Some("read-only"), Some(vec!["read-only"])),
            Kind::OpenCode(_) | Kind::Pi => (None, None),
            Kind::Unknown => {
                let usual = ASKING_MODES.into_iter().find(|mode| offered.contains(mode));
                let chosen = configured.filter(|mode| !sounds_unasking(mode));
                let known = ASKING_MODES.into_iter().chain(RESTRICTED_MODES).chain(chosen);
                (usual, usual.map(|_| known.collect()))
            }
        };
        // Releases of gemini from before it had modes always ask.
        let usual = usual.filter(|_| kind != Kind::Gemini || !offered.is_empty());
        Self {
            session: session.to_owned(),
            wanted: configured.or(usual).map(str::to_owned),
            asking: asking.map(|modes| modes.into_iter().map(str::to_owned).collect()),
            takes_set_mode: option.is_none() || !opened["modes"].is_null(),
            option,
        }
    }

    /// For an agent whose modes ask because greenroom has configured them to.
    pub fn asking_only_in(self, modes: Vec<String>) -> Self {
        Self { asking: Some(modes), ..self }
    }

    /// Sets the mode, and reads it back. An unattended agent fails only for a `mode` of the operator's.
    pub async fn set(&self, child: &Child, must_ask: bool, is_configured: bool) -> Result<(), ProviderError> {
        if let Some(wanted) = &self.wanted {
            if must_ask && !self.asks_in(wanted) {
                return Err(not_asking(format!("The agent is not known to ask in the mode `{wanted}`")));
            }
            let was_in_force = child.mode().as_ref() == Some(wanted);
            // The agent's announcement of its first mode can cross our request, so a mismatch is tried again.
            let mut set = self.request(child, wanted).await;
            if set.is_ok() && child.mode().as_ref() != Some(wanted) {
                set = self.request(child, wanted).await;
            }
            let why = match (set, child.mode()) {
                (Err(fault), _) if fault.is_transport() || fault.kind == TurnErrorKind::Auth => {
                    return Err(fault);
                }
                // An agent need not let its mode be set, if it is in that mode already.
                (Err(_), Some(current)) if was_in_force && current == *wanted => None,
                (Err(fault), _) => Some(fault.message),
                (Ok(()), Some(current)) if current != *wanted => Some(format!("It stays in `{current}`")),
                (Ok(()), _) => None,
            };
            if let Some(why) = why.filter(|_| must_ask || is_configured) {
                return Err(not_asking(format!(
                    "The agent could not be put in a mode that asks, `{wanted}`. {why}"
                )));
            }
        }
        if must_ask { self.check(child) } else { Ok(()) }
    }

    /// Fails if the agent's latest word is that it is in a mode that does not ask.
    pub fn check(&self, child: &Child) -> Result<(), ProviderError> {
        match child.mode() {
            Some(mode) if !self.asks_in(&mode) => {
                Err(not_asking(format!("The agent is in the mode `{mode}`, in which it is not known to ask")))
            }
            _ => Ok(()),
        }
    }

    fn asks_in(&self, mode: &str) -> bool {
        match &self.asking {
            Some(asking) => asking.iter().any(|own| own == mode),
            None => !sounds_unasking(mode),
        }
    }

    async fn request(&self, child: &Child, mode: &str) -> Result<(), ProviderError> {
        // An agent that agrees need not say so again.
        child.assume_mode(mode);
        if self.takes_set_mode {
            child.call("session/set_mode", json!({"sessionId": self.session, "modeId": mode})).await?;
        }
        // Only the reply to this says which mode is in force.
        if let Some(option) = &self.option {
            match set_option(child, &self.session, option, mode).await {
                Err(_) if self.takes_set_mode => {}
                set => set?,
            }
        }
        Ok(())
    }
}

pub fn offered_modes(opened: &Value) -> Vec<&str> {
    let listed = items(&opened["modes"]["availableModes"]).iter().map(|mode| text(&mode["id"]));
    let option = config_option(&opened["configOptions"], "mode").unwrap_or(&Value::Null);
    // Options may come in groups.
    let choices =
        items(&option["options"]).iter().flat_map(|own| [own].into_iter().chain(items(&own["options"])));
    listed.chain(choices.filter_map(|choice| choice["value"].as_str())).collect()
}

/// The current mode, if `message` from the agent tells it.
pub fn reported_mode(message: &Value) -> Option<&str> {
    let report = message.get("result").unwrap_or(&message["params"]["update"]);
    if report["sessionUpdate"] == "current_mode_update" {
        return report["currentModeId"].as_str().or(report["modeId"].as_str());
    }
    let in_option = || config_option(&report["configOptions"], "mode")?["currentValue"].as_str();
    report["modes"]["currentModeId"].as_str().or_else(in_option)
}

fn sounds_unasking(mode: &str) -> bool {
    // Some agents name their modes by URLs that end in `#name`.
    let name =
        mode.rsplit('#').next().unwrap_or(mode).replace(|c: char| !c.is_alphanumeric(), "").to_lowercase();
    UNASKING_WORDS.iter().any(|word| name.contains(word))
}

fn not_asking(cause: String) -> ProviderError {
    ProviderError::new(TurnErrorKind::Policy, cause).hinting(FIX)
}
