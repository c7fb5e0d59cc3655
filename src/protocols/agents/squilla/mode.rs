//! Puts a session in Safe mode, the only run mode in which a gateway asks. Release 0.3 has no run modes.

use serde_json::{Value, json};

use super::gateway::Gateway;
use crate::model::TurnErrorKind;
use crate::protocols::agents::{AttemptError, Turn};
use crate::protocols::error::ProviderError;
use crate::protocols::json::text;

pub const SAFE: &str = "safe";
const GET: &str = "sandbox.run_context.get";
const SET: &str = "sandbox.run_context.set";
const FIX: &str = "Make OpenSquilla's sandbox work (on Linux it needs bubblewrap), or set `unattended = true` on \
    this provider to accept that it runs commands without asking.";

/// How a session will run its next turn.
#[derive(Default)]
pub struct Mode {
    pub is_safe: bool,
    /// The folder in which its commands run by default.
    pub workspace: Option<String>,
}

/// Fails if the mode is not in force, unless the operator accepts that.
pub async fn set_safe(gateway: &Gateway, key: &str, turn: &Turn<'_>) -> Result<Mode, AttemptError> {
    if !gateway.has_method(SET) {
        return Ok(Mode::default());
    }
    // Setting the mode would silently make a lost session anew.
    let before = match gateway.call(GET, json!({"sessionKey": key})).await {
        Err(fault) if fault.status == Some(404) => return Err(AttemptError::SessionLost),
        context => context.unwrap_or_default(),
    };
    let workspace = before["workspace"].as_str().map(Into::into);
    let refusal = match gateway.call(SET, json!({"sessionKey": key, "runMode": SAFE})).await {
        Ok(context) => fallback(&context).or_else(|| {
            let is_safe = context["runMode"] == SAFE || context["effectiveMode"] == SAFE;
            (!is_safe).then(|| not_safe(&format!("its mode is {}", context["runMode"])))
        }),
        Err(fault) if fault.is_transport() => return Err(fault.into()),
        Err(fault) => Some(not_safe(fault.message.trim_start_matches("The agent reported an error: "))),
    };
    match refusal {
        Some(fault) if !turn.unattended => Err(AttemptError::NotTaken(fault)),
        refusal => Ok(Mode { is_safe: refusal.is_none(), workspace }),
    }
}

/// The failure for a reply or event in which the gateway says that it has fallen back to another mode.
pub fn fallback(payload: &Value) -> Option<ProviderError> {
    let resolution = find_resolution(payload)?;
    let mode = text(&resolution["effectiveMode"]);
    let reason = resolution["fallbackReason"].as_str().unwrap_or("no reason given");
    (mode != SAFE).then(|| not_safe(&format!("it fell back to the mode `{mode}` ({reason})")))
}

/// Replies and events carry it at different depths. What the model wrote in a call does not count.
fn find_resolution(payload: &Value) -> Option<&Value> {
    if payload["effectiveMode"].is_string() {
        return Some(payload);
    }
    let from_gateway =
        |(name, _): &(&String, &Value)| !matches!(name.as_str(), "arguments" | "args" | "input" | "result");
    payload.as_object()?.iter().filter(from_gateway).find_map(|(_, inner)| find_resolution(inner))
}

fn not_safe(why: &str) -> ProviderError {
    let message = format!("OpenSquilla is not in Safe mode, so it would not ask before it acts: {why}");
    ProviderError::new(TurnErrorKind::Policy, message).hinting(FIX)
}
