//! Turns the OpenSquilla server's approvals and questions into cards.
//!
//! An approval itself says little: a summary of its tool call, or only a target. So it is paired with that
//! call, whose arguments the card shows.

use indexmap::IndexMap;
use serde_json::Value;

use super::wire::{ApprovalDetails, FormField, KnownArguments, ToolEvent, UserInput};
use crate::model::{CardContent, Field};
use crate::protocols::agents::decode::malformed;
use crate::protocols::agents::{Turn, preview};
use crate::protocols::error::ProviderError;

/// A tool call that the model has made.
pub struct ToolCall {
    pub id: String,
    tool: String,
    pub arguments: Value,
    /// The arguments that say what the call acts on.
    known: KnownArguments,
}

impl ToolCall {
    pub fn new(event: &ToolEvent) -> Self {
        let mut arguments = event.arguments.clone();
        if let Some(fields) = arguments.as_object_mut() {
            // The OpenSquilla server adds this when it repeats an approved call. It is no part of the action.
            fields.remove("approval_id");
        }
        let known = KnownArguments::from_arguments(&arguments);
        Self { id: event.tool_use_id.clone(), tool: event.tool_name.clone(), arguments, known }
    }

    /// Whether the call's command or path is what `approval` names.
    fn is_named_by(&self, approval: &ApprovalDetails) -> bool {
        // `display_target` is the command, path or address that the approval is about.
        let mut targets = self.known.command.iter().chain(&self.known.path);
        targets.any(|target| *target == approval.command || *target == approval.display_target)
    }
}

/// The tool calls that have neither a result nor an approval yet, by their ids.
#[derive(Default)]
pub struct OpenCalls(IndexMap<String, ToolCall>);

impl OpenCalls {
    pub fn insert(&mut self, call: ToolCall) {
        self.0.insert(call.id.clone(), call);
    }

    pub fn remove(&mut self, id: &str) {
        self.0.shift_remove(id);
    }

    /// Removes and returns the call that `approval` names, or else the only call that it could be about.
    pub fn take_for(&mut self, approval: &ApprovalDetails) -> Option<ToolCall> {
        let named = self.0.values().position(|call| call.is_named_by(approval));
        let index = named.or_else(|| {
            let (_, first) = self.0.first()?;
            // No call matched above, so if both state a command, the commands differ.
            let has_another_command = !approval.command.is_empty() && first.known.command.is_some();
            (self.0.len() == 1 && !has_another_command).then_some(0)
        })?;
        self.0.shift_remove_index(index).map(|(_, call)| call)
    }
}

/// Fails if `approval` says nothing about what it would permit, as when its fields have been renamed.
pub fn check_names_action(approval: &ApprovalDetails) -> Result<(), ProviderError> {
    // `preview` writes the arguments as text, which is empty if there are none.
    let descriptions = [&approval.command, &approval.display_target, &preview(&approval.args)];
    if descriptions.iter().all(|description| description.trim().is_empty()) {
        return Err(malformed("an approval", "it has no `command`, `display_target` or `args`"));
    }
    Ok(())
}

/// The card for an approval. `workspace` is the folder in which commands run by default.
pub fn approval(
    approval: &ApprovalDetails,
    call: Option<&ToolCall>,
    workspace: Option<&str>,
    turn: &Turn,
) -> CardContent {
    let tool = call.map_or(approval.tool(), |call| &call.tool);
    // The call, provided that its arguments are known. Otherwise the card relies on the approval's own
    // fields.
    let full_call = call.filter(|call| call.arguments.is_object());
    let command = match full_call {
        Some(call) => call.known.command.as_deref(),
        None => Some(approval.command.as_str()),
    };

    let mut notes = vec![approval.command.as_str(), approval.display_target.as_str()];
    notes.dedup();
    notes.retain(|note| Some(*note) != command);
    // For the sandbox, `args` says what access is asked for, which the call's own arguments do not.
    // `preview` writes the arguments as text, which is empty if there are none.
    let access = preview(&approval.args);
    if approval.is_for_sandbox() && full_call.is_some() {
        notes.push(&access);
    }
    notes.push(&approval.warning);

    let arguments = full_call.map_or(&approval.args, |call| &call.arguments);
    let card = match command {
        Some(command) => turn.shell_approval(tool, command, arguments, workspace, &notes),
        None => {
            let path = full_call.and_then(|call| call.known.path.as_deref());
            turn.call_approval(tool, path, arguments, &notes).in_folder(workspace)
        }
    };
    // A rule or a grant may cover only a card that shows the whole action. The summary of a piece of code is
    // only its start, and leaving the sandbox permits more than the command that needs it.
    let approval_says_all =
        !approval.command.is_empty() && approval.args.is_object() && tool != "execute_code";
    let shows_whole_action = !tool.is_empty() && (full_call.is_some() || approval_says_all);
    // `without_command` marks a card that no grant or `allow` rule may cover.
    if shows_whole_action && !approval.is_for_sandbox() { card } else { card.without_command() }
}

/// The card for a question. Fails if the question has no words.
pub fn question(input: &UserInput, turn: &Turn) -> Result<CardContent, ProviderError> {
    let fields = input.form.fields.iter().map(field).collect();
    // Without a request id the agent does not wait: the reply becomes the next user message.
    let outlives_turn = input.request_id.is_none();
    let mut card = turn.question(&input.form.intro, fields, outlives_turn);
    if card.text.trim().is_empty() {
        // A form may leave out every prompt, and rely on the names of its fields.
        let names: Vec<&str> = input.form.fields.iter().map(|field| field.name.as_str()).collect();
        card.text = names.join("\n");
    }
    if card.text.trim().is_empty() {
        return Err(malformed("a question", "its `clarify_schema` has no text"));
    }
    Ok(card)
}

/// Converts a field of OpenSquilla's form into a field of a card.
fn field(form_field: &FormField) -> Field {
    let mut field = Field {
        name: form_field.name.clone(),
        text: form_field.prompt.clone(),
        required: form_field.required,
        ..Field::default()
    };
    for choice in &form_field.choices {
        let option = form_field.options.iter().find(|option| option.label == *choice);
        field.add_choice(choice, option.map_or("", |option| &option.description));
    }
    field
}
