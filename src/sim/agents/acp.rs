//! The simulated agent over ACP (the Agent Client Protocol), which is JSON-RPC on stdin and stdout.
//!
//! Sessions are not stored. A request to load one succeeds for any id with the prefix that this agent gives its
//! sessions, so that a conversation outlives the process. ACP calls an approval a *permission request*, and a
//! question an *elicitation*.
//!
//! An [`AgentAction`] is one thing that a run does. The agent has one tool, named [`TOOL`], and one [`QUESTION`],
//! whose suggested replies are [`COLOURS`]. A [`Step`] is a shell command, or that question if it has no `command`.

use std::io::Write;
use std::sync::Arc;

use agent_client_protocol_schema::ProtocolVersion;
use agent_client_protocol_schema::rpc::{JsonRpcMessage, Notification, Request, RequestId, Response};
use agent_client_protocol_schema::v1::{
    AGENT_METHOD_NAMES, AgentCapabilities, CLIENT_METHOD_NAMES, CancelNotification, ContentBlock,
    ContentChunk, CreateElicitationRequest, CreateElicitationResponse, ElicitationAction,
    ElicitationContentValue, ElicitationFormMode, ElicitationSchema, ElicitationSessionScope, Error,
    ErrorCode, Implementation, InitializeResponse, LoadSessionRequest, LoadSessionResponse,
    NewSessionResponse, PermissionOption, PermissionOptionKind, PromptRequest, PromptResponse,
    RequestPermissionOutcome, RequestPermissionRequest, RequestPermissionResponse, SessionCapabilities,
    SessionId, SessionNotification, SessionTitleCapabilities, SessionUpdate, SetSessionTitleRequest,
    SetSessionTitleResponse, StopReason, StringPropertySchema, ToolCall, ToolCallStatus, ToolCallUpdate,
    ToolCallUpdateFields, ToolKind, Usage,
};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::sync::mpsc;

use super::agent::{Agent, AgentAction, COLOURS, End, QUESTION, Step, TOOL, new_id};
use crate::model::Channel;

/// The id of the permission option that allows a command.
const ALLOW_OPTION: &str = "yes";
/// The name of the only field in the agent's question.
const COLOUR_FIELD: &str = "colour";

/// Any message from the client: a request, a notification or a response.
#[derive(Deserialize)]
struct ClientMessage {
    id: Option<RequestId>,
    method: Option<String>,
    #[serde(default)]
    params: Value,
    #[serde(default)]
    result: Value,
}

/// Serves until stdin closes.
pub async fn serve() -> std::io::Result<()> {
    let agent = Arc::<Agent>::default();
    let mut lines = BufReader::new(tokio::io::stdin()).lines();
    while let Some(line) = lines.next_line().await? {
        let Ok(message) = serde_json::from_str::<ClientMessage>(&line) else { continue };
        match (message.id, message.method) {
            (Some(id), Some(method)) if method == AGENT_METHOD_NAMES.session_prompt => {
                if let Err(error) = start_turn(&agent, &id, message.params) {
                    respond(id, Err(error));
                }
            }
            (Some(id), Some(method)) => respond(id, handle_request(&agent, &method, message.params)),
            (None, Some(method)) if method == AGENT_METHOD_NAMES.session_cancel => {
                if let Ok(cancel) = CancelNotification::deserialize(message.params) {
                    agent.stop(&cancel.session_id.0);
                }
            }
            // A response to an approval or a question. The agent's requests have the ids of their steps.
            (Some(RequestId::Str(step)), None) => {
                agent.reply(&step, parse_reply(&message.result));
            }
            _ => {}
        }
    }
    Ok(())
}

/// Handles any request but a prompt, and returns its result.
fn handle_request(agent: &Agent, method: &str, params: Value) -> Result<Value, Error> {
    let names = AGENT_METHOD_NAMES;
    if method == names.initialize {
        let sessions = SessionCapabilities::new().title(SessionTitleCapabilities::new());
        let response = InitializeResponse::new(ProtocolVersion::V1)
            .agent_capabilities(AgentCapabilities::new().load_session(true).session_capabilities(sessions))
            .agent_info(Implementation::new("greenroom-sim", env!("CARGO_PKG_VERSION")));
        Ok(json!(response))
    } else if method == names.session_new {
        Ok(json!(NewSessionResponse::new(agent.create(new_id("acp")))))
    } else if method == names.session_load {
        let session = LoadSessionRequest::deserialize(params)?.session_id;
        if !session.0.starts_with("acp_") {
            return Err(Error::session_not_found(session));
        }
        agent.create(session.to_string());
        Ok(json!(LoadSessionResponse::new()))
    } else if method == names.session_set_title {
        let request = SetSessionTitleRequest::deserialize(params)?;
        if !agent.set_title(&request.session_id.0, &request.title.as_str().into()) {
            return Err(Error::session_not_found(request.session_id));
        }
        Ok(json!(SetSessionTitleResponse::new(request.title)))
    } else {
        Err(Error::method_not_found())
    }
}

/// Starts a run. The response to the prompt is sent when the run ends.
fn start_turn(agent: &Arc<Agent>, prompt_id: &RequestId, params: Value) -> Result<(), Error> {
    let PromptRequest { session_id, prompt, .. } = PromptRequest::deserialize(params)?;
    if !agent.knows(&session_id.0) {
        return Err(Error::session_not_found(session_id));
    }
    let text = match prompt.first() {
        Some(ContentBlock::Text(content)) => content.text.as_str(),
        _ => "",
    };
    actix::spawn(report_run(agent.run(&session_id.0, text), session_id, prompt_id.clone()));
    Ok(())
}

/// The client's response to a request, as [`Agent::reply`] takes it: an empty string for an allowed command, the
/// chosen colour for a question, and `None` for a refusal.
fn parse_reply(result: &Value) -> Option<String> {
    if let Ok(response) = RequestPermissionResponse::deserialize(result) {
        let RequestPermissionOutcome::Selected(selected) = response.outcome else { return None };
        return (&*selected.option_id.0 == ALLOW_OPTION).then(String::new);
    }
    let response = CreateElicitationResponse::deserialize(result).ok()?;
    let ElicitationAction::Accept(accepted) = response.action else { return None };
    match accepted.content?.remove(COLOUR_FIELD)? {
        ElicitationContentValue::String(colour) => Some(colour),
        _ => None,
    }
}

/// Sends each action of a run to the client.
async fn report_run(mut actions: mpsc::Receiver<AgentAction>, session: SessionId, prompt_id: RequestId) {
    while let Some(action) = actions.recv().await {
        match action {
            AgentAction::Token(Channel::Text, text) => {
                send_update(&session, SessionUpdate::AgentMessageChunk(ContentChunk::new(text.into())));
            }
            AgentAction::Token(Channel::Reasoning, text) => {
                send_update(&session, SessionUpdate::AgentThoughtChunk(ContentChunk::new(text.into())));
            }
            AgentAction::ToolStarted(step) => {
                let call = ToolCall::new(step.id, TOOL)
                    .kind(ToolKind::Execute)
                    .status(ToolCallStatus::InProgress)
                    .raw_input(json!({"command": step.command}));
                send_update(&session, SessionUpdate::ToolCall(call));
            }
            AgentAction::ToolEnded(step, succeeded) => {
                let status = if succeeded { ToolCallStatus::Completed } else { ToolCallStatus::Failed };
                let fields =
                    ToolCallUpdateFields::new().status(status).content(vec![step.output(succeeded).into()]);
                send_update(&session, SessionUpdate::ToolCallUpdate(ToolCallUpdate::new(step.id, fields)));
            }
            AgentAction::Approval(step) => request_permission(&session, step),
            AgentAction::Question(step) => ask_question(&session, step),
            AgentAction::Ended(end) => respond(prompt_id.clone(), prompt_result(end)),
        }
    }
}

fn request_permission(session: &SessionId, step: Step) {
    let call = ToolCallUpdate::new(step.id.clone(), ToolCallUpdateFields::new().title(step.command));
    let options = vec![
        PermissionOption::new(ALLOW_OPTION, "Allow", PermissionOptionKind::AllowOnce),
        PermissionOption::new("no", "Deny", PermissionOptionKind::RejectOnce),
    ];
    let params = Some(RequestPermissionRequest::new(session.clone(), call, options));
    send(Request {
        id: step.id.into(),
        method: CLIENT_METHOD_NAMES.session_request_permission.into(),
        params,
    });
}

fn ask_question(session: &SessionId, step: Step) {
    let colour = StringPropertySchema::new().enum_values(COLOURS.map(String::from).to_vec());
    let mut schema = ElicitationSchema::new();
    schema.properties.insert(COLOUR_FIELD.into(), colour.into());
    let form = ElicitationFormMode::new(ElicitationSessionScope::new(session.clone()), schema);
    let params = Some(CreateElicitationRequest::new(form, QUESTION));
    send(Request { id: step.id.into(), method: CLIENT_METHOD_NAMES.elicitation_create.into(), params });
}

/// The response to a prompt whose run has ended. To simulate a broken connection (`End::Cut`), the process exits
/// instead.
fn prompt_result(end: End) -> Result<Value, Error> {
    match end {
        End::Done { usage, cut_short, .. } => {
            let input = usage.input_tokens.unwrap_or_default();
            let output = usage.output_tokens.unwrap_or_default();
            let reason = if cut_short { StopReason::MaxTokens } else { StopReason::EndTurn };
            Ok(json!(PromptResponse::new(reason).usage(Usage::new(input + output, input, output))))
        }
        End::Failed(message) => Err(Error::new(ErrorCode::InternalError.into(), message)),
        End::Cancelled => Ok(json!(PromptResponse::new(StopReason::Cancelled))),
        End::Cut => std::process::exit(1),
    }
}

fn send_update(session: &SessionId, update: SessionUpdate) {
    let params = Some(SessionNotification::new(session.clone(), update));
    send(Notification { method: CLIENT_METHOD_NAMES.session_update.into(), params });
}

fn respond(id: RequestId, result: Result<Value, Error>) {
    send(match result {
        Ok(result) => Response::Result { id, result },
        Err(error) => Response::Error { id, error },
    });
}

fn send(message: impl Serialize) {
    // If the client has gone, stdin ends too, and that stops the server.
    let _ = writeln!(std::io::stdout(), "{}", json!(JsonRpcMessage::wrap(message)));
}
