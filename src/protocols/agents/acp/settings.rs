//! A session's modes and configuration options, as the agent reports them.
//!
//! A *mode* sets how much the agent may do without asking a person.
//!
//! The types in ACP's own crate drop a mode or an option that lacks a display name. A session in a mode that
//! does not ask would then look like a session without modes, so these types require nothing but ids.

use agent_client_protocol_schema::v1::{
    SessionConfigId, SessionConfigOptionCategory, SessionId, SetSessionConfigOptionRequest,
};
use serde::Deserialize;
use serde_json::Value;

use crate::protocols::agents::decode::{lenient, readable_items};

/// The settings in a response that opens a session or sets an option. An agent may report its mode in
/// `modes`, as an option, or both ways.
#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct SessionSettings {
    #[serde(default, deserialize_with = "lenient")]
    modes: Option<ModeState>,
    #[serde(default, deserialize_with = "readable_items")]
    config_options: Vec<ConfigOption>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct ModeState {
    #[serde(default, deserialize_with = "lenient")]
    current_mode_id: Option<String>,
    #[serde(default, deserialize_with = "readable_items")]
    available_modes: Vec<Mode>,
}

#[derive(Deserialize)]
struct Mode {
    id: String,
}

/// A setting whose value is one of several choices, such as the model.
#[derive(Clone, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ConfigOption {
    id: SessionConfigId,
    /// What the option sets, such as the mode or the model.
    category: SessionConfigOptionCategory,
    #[serde(default, deserialize_with = "lenient")]
    pub current_value: Option<String>,
    #[serde(default, deserialize_with = "readable_items")]
    options: Vec<OptionChoice>,
}

/// A choice with a `value`, or a group of choices.
#[derive(Clone, Deserialize)]
struct OptionChoice {
    value: Option<String>,
    #[serde(default, deserialize_with = "readable_items")]
    options: Vec<OptionChoice>,
}

impl SessionSettings {
    /// Reads the `result` of a response. Some agents respond to `session/load` with null, which gives no settings.
    pub fn read(result: &Value) -> Self {
        Self::deserialize(result).unwrap_or_default()
    }

    pub fn option(&self, category: &SessionConfigOptionCategory) -> Option<&ConfigOption> {
        self.config_options.iter().find(|option| option.category == *category)
    }

    /// Whether the agent lists its modes in `modes`, which goes with the method `session/set_mode`.
    pub fn has_mode_list(&self) -> bool {
        self.modes.is_some()
    }

    /// The ids of all the modes that the session can be put in.
    pub fn offered_modes(&self) -> Vec<&str> {
        let mut offered = Vec::new();
        if let Some(modes) = &self.modes {
            offered.extend(modes.available_modes.iter().map(|mode| mode.id.as_str()));
        }
        if let Some(option) = self.option(&SessionConfigOptionCategory::Mode) {
            for choice in &option.options {
                offered.extend(choice.value.as_deref());
                offered.extend(choice.options.iter().filter_map(|in_group| in_group.value.as_deref()));
            }
        }
        offered
    }

    fn current_mode(&self) -> Option<String> {
        let listed = self.modes.as_ref().and_then(|modes| modes.current_mode_id.clone());
        listed.or_else(|| self.option(&SessionConfigOptionCategory::Mode)?.current_value.clone())
    }
}

impl ConfigOption {
    /// The request that sets this option to `value`.
    pub fn set_request(&self, session: &str, value: &str) -> SetSessionConfigOptionRequest {
        SetSessionConfigOptionRequest::new(SessionId::new(session), self.id.clone(), value)
    }
}

/// The session's current mode, if `message` from the agent reports it.
pub fn reported_mode(message: &Value) -> Option<String> {
    #[derive(Deserialize)]
    struct Message<'a> {
        #[serde(default, deserialize_with = "lenient")]
        result: Option<SessionSettings>,
        #[serde(borrow)]
        params: Option<Params<'a>>,
    }
    #[derive(Deserialize)]
    struct Params<'a> {
        #[serde(borrow)]
        update: Update<'a>,
    }
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Update<'a> {
        /// The kind of update.
        session_update: &'a str,
        current_mode_id: Option<&'a str>,
        /// Some agents send this in place of `currentModeId`.
        mode_id: Option<&'a str>,
        #[serde(default, deserialize_with = "lenient")]
        modes: Option<ModeState>,
        #[serde(default, deserialize_with = "readable_items")]
        config_options: Vec<ConfigOption>,
    }
    let message = Message::deserialize(message).ok()?;
    if let Some(settings) = message.result {
        return settings.current_mode();
    }
    let update = message.params?.update;
    if update.session_update == "current_mode_update" {
        return update.current_mode_id.or(update.mode_id).map(str::to_owned);
    }
    SessionSettings { modes: update.modes, config_options: update.config_options }.current_mode()
}
