//! The simulated agent over ACP, on stdin and stdout. It loads any session that it could have made.

use std::io::Write;
use std::sync::Arc;

use futures_util::StreamExt;
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, BufReader};

use super::{Act, Agent, COLOURS, End, QUESTION, TOOL, acts, new_id};
use crate::model::Channel;
use crate::protocols::json::text;

/// Serves until stdin closes.
pub async fn serve() -> std::io::Result<()> {
    let (agent, mut lines) = (Arc::<Agent>::default(), BufReader::new(tokio::io::stdin()).lines());
    while let Some(line) = lines.next_line().await? {
        let message: Value = serde_json::from_str(&line).unwrap_or_default();
        let (id, params) = (&message["id"], &message["params"]);
        let session = text(&params["sessionId"]);
        let result = match text(&message["method"]) {
            "initialize" => {
                let capabilities = json!({"loadSession": true, "sessionCapabilities": {"title": {}}});
                json!({"protocolVersion": 1, "agentCapabilities": capabilities, "agentInfo": {"name": "greenroom-sim"}})
            }
            "session/new" => json!({"sessionId": agent.create(new_id("acp"))}),
            "session/load" if session.starts_with("acp_") => {
                json!({"sessionId": agent.create(session.into())})
            }
            "session/set_title" if agent.set_title(session, &params["title"]) => json!({}),
            "session/prompt" if agent.knows(session) => {
                actix::spawn(turn(
                    agent.run(session, text(&params["prompt"][0]["text"])),
                    session.to_owned(),
                    id.clone(),
                ));
                continue;
            }
            "session/cancel" => {
                agent.stop(session);
                continue;
            }
            "" => {
                let result = &message["result"];
                let allowed = (result["outcome"]["optionId"] == "yes").then(String::new);
                agent.reply(text(id), allowed.or(result["content"]["colour"].as_str().map(Into::into)));
                continue;
            }
            _ => {
                send(json!({"id": id, "error": {"code": -32601, "message": "No such method or session"}}));
                continue;
            }
        };
        send(json!({"id": id, "result": result}));
    }
    Ok(())
}

async fn turn(receiver: tokio::sync::mpsc::Receiver<Act>, session: String, prompt: Value) {
    let update =
        |update| json!({"method": "session/update", "params": {"sessionId": session, "update": update}});
    let mut acts = acts(receiver);
    while let Some(act) = acts.next().await {
        send(match act {
            Act::Token(channel, text) => {
                let kind =
                    if channel == Channel::Text { "agent_message_chunk" } else { "agent_thought_chunk" };
                update(json!({"sessionUpdate": kind, "content": {"type": "text", "text": text}}))
            }
            Act::ToolStarted(step) => {
                update(json!({"sessionUpdate": "tool_call", "toolCallId": step.id, "title": TOOL,
                "kind": "execute", "status": "in_progress", "rawInput": {"command": step.command}}))
            }
            Act::ToolEnded(step, ok) => update(
                json!({"sessionUpdate": "tool_call_update", "toolCallId": step.id, "status": if ok { "completed" } else { "failed" }}),
            ),
            Act::Approval(step) => {
                let options = [("yes", "allow_once"), ("no", "reject_once")]
                    .map(|(id, kind)| json!({"optionId": id, "name": id, "kind": kind}));
                let params = json!({"sessionId": session, "toolCall": {"toolCallId": step.id, "title": step.command}, "options": options});
                json!({"id": step.id, "method": "session/request_permission", "params": params})
            }
            Act::Question(step) => {
                let schema =
                    json!({"type": "object", "properties": {"colour": {"type": "string", "enum": COLOURS}}});
                let params = json!({"sessionId": session, "mode": "form", "message": QUESTION, "requestedSchema": schema});
                json!({"id": step.id, "method": "elicitation/create", "params": params})
            }
            Act::Ended(End::Done { usage, cut_short, .. }) => {
                let usage = json!({"inputTokens": usage.input_tokens, "outputTokens": usage.output_tokens});
                json!({"id": prompt, "result": {"stopReason": if cut_short { "max_tokens" } else { "end_turn" }, "usage": usage}})
            }
            Act::Ended(End::Failed(message)) => {
                json!({"id": prompt, "error": {"code": -32603, "message": message}})
            }
            Act::Ended(End::Cancelled) => json!({"id": prompt, "result": {"stopReason": "cancelled"}}),
            Act::Ended(End::Cut) => std::process::exit(1),
        });
    }
}

fn send(mut message: Value) {
    message["jsonrpc"] = "2.0".into();
    // If the client has gone, stdin ends too.
    let _ = writeln!(std::io::stdout(), "{message}");
}
