//! Puts a session in Safe mode, the only run mode in which an OpenSquilla server asks for approvals, and
//! notices when the OpenSquilla server falls back to another mode. Release 0.3 has no run modes.
//!
//! A session's *run context* is OpenSquilla's record of its run mode and its working folder. A provider is
//! *unattended* if the operator accepts that it runs commands without asking.

use serde::Deserialize;
use serde_json::Value;

use super::connection::Connection;
use super::wire::{ModeReport, RunContext, RunContextParams};
use crate::model::TurnErrorKind;
use crate::protocols::agents::{AttemptError, Turn};
use crate::protocols::error::ProviderError;

/// The OpenSquilla server's name for Safe mode.
pub const SAFE: &str = "safe";
const GET_RUN_CONTEXT: &str = "sandbox.run_context.get";
const SET_RUN_CONTEXT: &str = "sandbox.run_context.set";
/// The fields that hold what the model or a tool wrote, which must not be mistaken for the OpenSquilla
/// server's own report of the mode.
const UNTRUSTED_FIELDS: [&str; 4] = ["arguments", "args", "input", "result"];
const NOT_SAFE_HINT: &str = "Make OpenSquilla's sandbox work (on Linux it needs bubblewrap), or set \
    `unattended = true` on this provider to accept that it runs commands without asking.";

/// How a session will run its next turn.
#[derive(Default)]
pub struct Mode {
    pub is_safe: bool,
    /// The folder in which the session's commands run by default.
    pub workspace: Option<String>,
}

/// Sets Safe mode on the session `key`. Fails if the mode is not in force, unless the agent is unattended.
pub async fn set_safe(connection: &Connection, key: &str, turn: &Turn<'_>) -> Result<Mode, AttemptError> {
    if !connection.has_method(SET_RUN_CONTEXT) {
        return Ok(Mode::default());
    }
    // The context is read first, because setting the mode would silently create a lost session again.
    let params = RunContextParams { session_key: key, run_mode: None };
    let workspace = match connection.request(GET_RUN_CONTEXT, &params).await {
        Ok(context) => RunContext::deserialize(context).unwrap_or_default().workspace,
        Err(error) if error.status == Some(404) => return Err(AttemptError::SessionLost),
        Err(_) => None,
    };
    let params = RunContextParams { run_mode: Some(SAFE), ..params };
    let checked = match connection.request(SET_RUN_CONTEXT, params).await {
        Ok(context) => check_is_safe(&context),
        Err(error) if error.is_transport() => return Err(error.into()),
        Err(error) => Err(not_safe(error.message.trim_start_matches("The agent reported an error: "))),
    };
    match checked {
        Ok(()) => Ok(Mode { is_safe: true, workspace }),
        Err(_) if turn.unattended => Ok(Mode { is_safe: false, workspace }),
        // `NotTaken` says that the agent has not been given the prompt.
        Err(error) => Err(AttemptError::NotTaken(error)),
    }
}

/// Fails unless the run context that the OpenSquilla server has returned says that Safe mode is in force.
fn check_is_safe(context: &Value) -> Result<(), ProviderError> {
    check_no_fallback(context)?;
    let RunContext { run_mode, effective_mode, .. } = RunContext::deserialize(context).unwrap_or_default();
    if run_mode.as_deref() == Some(SAFE) || effective_mode.as_deref() == Some(SAFE) {
        return Ok(());
    }
    Err(not_safe(&format!("its mode is `{}`", run_mode.as_deref().unwrap_or("unknown"))))
}

/// Fails if a response or an event says that the OpenSquilla server has fallen back to another mode.
pub fn check_no_fallback(message: &Value) -> Result<(), ProviderError> {
    match find_mode_report(message) {
        Some(ModeReport { effective_mode: Some(mode), fallback_reason }) if mode != SAFE => {
            let reason = fallback_reason.as_deref().unwrap_or("no reason given");
            Err(not_safe(&format!("it fell back to the mode `{mode}` ({reason})")))
        }
        _ => Ok(()),
    }
}

/// Searches `json` for a report of the mode, which responses and events carry at different depths.
fn find_mode_report(json: &Value) -> Option<ModeReport<'_>> {
    let fields = json.as_object()?;
    if let Ok(report) = ModeReport::deserialize(json)
        && report.effective_mode.is_some()
    {
        return Some(report);
    }
    let mut trusted = fields.iter().filter(|(name, _)| !UNTRUSTED_FIELDS.contains(&name.as_str()));
    trusted.find_map(|(_, inner)| find_mode_report(inner))
}

/// The error for a session that is not in Safe mode.
fn not_safe(cause: &str) -> ProviderError {
    let message = format!("OpenSquilla is not in Safe mode, so it would not ask before it acts: {cause}");
    ProviderError::new(TurnErrorKind::Policy, message).with_hint(NOT_SAFE_HINT)
}
