//! An agent's process at the two stages of its start: initialized, and then with its session open.

use agent_client_protocol_schema::ProtocolVersion;
use agent_client_protocol_schema::v1::{
    AGENT_METHOD_NAMES, AgentCapabilities, ClientCapabilities, ElicitationCapabilities,
    ElicitationFormCapabilities, Implementation, InitializeRequest, InitializeResponse, LoadSessionRequest,
    NewSessionRequest, NewSessionResponse, ResumeSessionRequest, SessionId,
};
use parking_lot::Mutex;
use serde::Deserialize;

use super::child::Child;
use super::kind::{AgentInfo, AgentKind};
use super::modes::Modes;
use super::settings::{ConfigOption, SessionSettings};
use crate::model::TurnErrorKind;
use crate::protocols::agents::decode::{decode, lenient};
use crate::protocols::error::ProviderError;

/// A child process that has responded to `initialize`, the first request of ACP.
pub struct InitializedAgent {
    pub child: Child,
    pub capabilities: AgentCapabilities,
    /// The name and version that the agent reports.
    pub info: AgentInfo,
    /// Which of the known agents this is.
    pub kind: AgentKind,
}

/// A session that an agent has just made.
pub struct NewSession {
    pub id: String,
    /// The session's modes and configuration options, such as its model.
    pub settings: SessionSettings,
}

impl InitializedAgent {
    /// Exchanges `initialize` with `child`, which was started as `command`.
    pub async fn new(child: Child, command: &str) -> Result<Self, ProviderError> {
        #[derive(Deserialize)]
        struct Identity {
            #[serde(default, rename = "agentInfo", deserialize_with = "lenient")]
            info: AgentInfo,
        }
        const DESCRIPTION: &str = "a response to `initialize`";

        // ACP calls a question to the user an elicitation. greenroom takes those that are forms.
        let forms = ElicitationCapabilities::new().form(ElicitationFormCapabilities::new());
        let request = InitializeRequest::new(ProtocolVersion::V1)
            .client_capabilities(ClientCapabilities::new().elicitation(forms))
            .client_info(Implementation::new("greenroom", env!("CARGO_PKG_VERSION")));
        let result = child.request(AGENT_METHOD_NAMES.initialize, request).await?;
        let response: InitializeResponse = decode(DESCRIPTION, &result)?;
        if response.protocol_version != ProtocolVersion::V1 {
            let version = response.protocol_version.as_u16();
            let message = format!("The agent speaks version {version} of ACP, and greenroom version 1");
            return Err(ProviderError::new(TurnErrorKind::Protocol, message)
                .with_hint("Use a release of the agent that speaks version 1."));
        }
        let Identity { info } = decode(DESCRIPTION, &result)?;
        let kind = AgentKind::recognise(&info, command);
        Ok(Self { child, capabilities: response.agent_capabilities, info, kind })
    }

    /// Has the agent create a session that works in `folder`.
    pub async fn new_session(&self, folder: &str) -> Result<NewSession, ProviderError> {
        let result =
            self.child.request(AGENT_METHOD_NAMES.session_new, NewSessionRequest::new(folder)).await?;
        let response: NewSessionResponse = decode("a response to `session/new`", &result)?;
        Ok(NewSession { id: response.session_id.to_string(), settings: SessionSettings::read(&result) })
    }

    /// Opens an earlier session. Resuming is preferred to loading, which replays the whole history. If the agent
    /// can do neither, the error's text is a clause that the caller puts into a notice.
    pub async fn reopen_session(&self, id: &str, folder: &str) -> Result<SessionSettings, ProviderError> {
        let id = SessionId::new(id);
        let result = if self.capabilities.session_capabilities.resume.is_some() {
            self.child
                .request(AGENT_METHOD_NAMES.session_resume, ResumeSessionRequest::new(id, folder))
                .await?
        } else if self.capabilities.load_session {
            self.child.request(AGENT_METHOD_NAMES.session_load, LoadSessionRequest::new(id, folder)).await?
        } else {
            return Err(ProviderError::new(TurnErrorKind::Upstream, "it does not reload sessions"));
        };
        Ok(SessionSettings::read(&result))
    }
}

/// A child process with its one session open.
pub struct Process {
    pub agent: InitializedAgent,
    /// The folder that the session works in.
    pub folder: String,
    /// Sets and checks the session's mode, which decides whether the agent asks before it acts.
    pub modes: Modes,
    /// The option that chooses the model, as it was when the session was opened.
    pub model_option: Option<ConfigOption>,
    /// The model that greenroom last chose. `None` stands for the agent's own choice.
    pub chosen_model: Mutex<Option<String>>,
}

impl Process {
    /// Switches `session` to `model`. With `None`, it goes back to the model that it was opened with.
    pub async fn choose_model(&self, session: &str, model: Option<&str>) -> Result<(), ProviderError> {
        if self.chosen_model.lock().as_deref() == model {
            return Ok(());
        }
        let Some(option) = &self.model_option else {
            return Err(ProviderError::new(TurnErrorKind::BadRequest, "The agent offers no choice of model"));
        };
        let value = model.or(option.current_value.as_deref()).unwrap_or_default();
        let request = option.set_request(session, value);
        self.agent.child.request(AGENT_METHOD_NAMES.session_set_config_option, request).await?;
        *self.chosen_model.lock() = model.map(str::to_owned);
        Ok(())
    }
}
