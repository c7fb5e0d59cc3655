//! The two things that an ACP agent asks of a person, permission and a form, and the responses to them.
//!
//! Each arrives as a JSON-RPC request from the agent, and is shown as a card: an approval for permission, and
//! a question for a form. ACP calls the latter an *elicitation*. A *call* here is a tool call.

use agent_client_protocol_schema::rpc::RequestId;
use agent_client_protocol_schema::v1::{
    CLIENT_METHOD_NAMES, CreateElicitationResponse, ElicitationAcceptAction, ElicitationAction,
    PermissionOptionId, PermissionOptionKind, RequestPermissionOutcome, RequestPermissionResponse,
    SelectedPermissionOutcome, ToolCallId,
};
use serde::Deserialize;
use serde_json::{Value, json};

use super::form::Form;
use super::jsonrpc;
use super::updates::ToolReport;
use crate::model::Verdict;
use crate::protocols::agents::Undelivered;
use crate::protocols::agents::decode::lenient;

pub const PERMISSION_METHOD: &str = CLIENT_METHOD_NAMES.session_request_permission;
pub const FORM_METHOD: &str = CLIENT_METHOD_NAMES.elicitation_create;

/// The parameters of `session/request_permission`. Unlike the type in ACP's own crate, this reveals a malformed
/// field in the tool call, and accepts an option of a kind that it does not know.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct PermissionRequest {
    pub tool_call: ToolReport,
    pub options: PermissionOptions,
}

/// The options that the agent offers to choose from, such as "allow once" and "always allow".
#[derive(Deserialize)]
pub struct PermissionOptions(Vec<PermissionOption>);

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct PermissionOption {
    option_id: PermissionOptionId,
    /// The field is required. `None` stands for an unknown kind, which is never chosen.
    #[serde(deserialize_with = "lenient")]
    kind: Option<PermissionOptionKind>,
}

impl PermissionOptions {
    /// Whether the call can be allowed without making a standing rule in the agent.
    pub fn can_allow_once(&self) -> bool {
        self.0.iter().any(|option| option.kind == Some(PermissionOptionKind::AllowOnce))
    }

    /// Option ids differ between agents, so an option is chosen by its kind. If there is none of that kind,
    /// the request is cancelled: the `always` kinds would make a rule in the agent that nobody asked for.
    fn outcome(&self, verdict: &Verdict) -> RequestPermissionOutcome {
        let kind = match verdict {
            Verdict::AllowOnce => PermissionOptionKind::AllowOnce,
            Verdict::Deny => PermissionOptionKind::RejectOnce,
            // `cancelled` is ACP's only way to say that the user made no choice.
            Verdict::Expired | Verdict::Answer(_) => return RequestPermissionOutcome::Cancelled,
        };
        match self.0.iter().find(|option| option.kind == Some(kind)) {
            Some(option) => {
                RequestPermissionOutcome::Selected(SelectedPermissionOutcome::new(option.option_id.clone()))
            }
            None => RequestPermissionOutcome::Cancelled,
        }
    }
}

/// A request that the agent is waiting on.
pub struct OpenRequest {
    pub id: RequestId,
    pub subject: Subject,
}

/// What a request asks for.
pub enum Subject {
    Permission { call: ToolCallId, options: PermissionOptions },
    Form(Form),
}

impl OpenRequest {
    /// The response that tells the agent of `verdict`. `Verdict::Answer` is a person's reply to a form, and fails
    /// if its values do not fit the form.
    pub fn response(&self, verdict: &Verdict) -> Result<Value, Undelivered> {
        match &self.subject {
            Subject::Permission { options, .. } => {
                Ok(jsonrpc::response(&self.id, RequestPermissionResponse::new(options.outcome(verdict))))
            }
            Subject::Form(form) => {
                let action = match verdict {
                    Verdict::Answer(replies) => {
                        ElicitationAcceptAction::new().content(form.fill(replies)?).into()
                    }
                    Verdict::Deny => ElicitationAction::Decline,
                    Verdict::Expired | Verdict::AllowOnce => ElicitationAction::Cancel,
                };
                Ok(jsonrpc::response(&self.id, CreateElicitationResponse::new(action)))
            }
        }
    }

    /// The response for when no person will decide.
    pub fn dismissal(&self) -> Value {
        match self.subject {
            Subject::Permission { .. } => dismissal(&self.id, PERMISSION_METHOD),
            Subject::Form(_) => dismissal(&self.id, FORM_METHOD),
        }
    }
}

/// The response to any request that no person will see.
pub fn dismissal(id: &RequestId, method: &str) -> Value {
    match method {
        PERMISSION_METHOD => {
            jsonrpc::response(id, RequestPermissionResponse::new(RequestPermissionOutcome::Cancelled))
        }
        FORM_METHOD => jsonrpc::response(id, CreateElicitationResponse::new(ElicitationAction::Cancel)),
        _ => jsonrpc::method_not_found(id),
    }
}

/// The id of the card for the request `id`. It is that id as JSON, so that `1` and `"1"` differ.
pub fn request_key(id: &RequestId) -> String {
    json!(id).to_string()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_option_is_chosen_by_its_kind_and_never_by_default() {
        let options = json!([
            {"optionId": "forever", "kind": "allow_always"},
            {"optionId": "new", "kind": "allow_for_an_hour"},
            {"optionId": "yes", "kind": "allow_once"},
        ]);
        let options = PermissionOptions::deserialize(options).unwrap();
        let outcome = |verdict| json!(options.outcome(&verdict));
        assert_eq!(outcome(Verdict::AllowOnce), json!({"outcome": "selected", "optionId": "yes"}));
        assert_eq!(outcome(Verdict::Deny), json!({"outcome": "cancelled"}));
    }
}
