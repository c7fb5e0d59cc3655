//! Turns Hermes's approvals and questions into cards. Where it is unclear what a command would do, its card
//! offers no grant.

use std::time::Duration;

use super::command_text::may_be_masked;
use super::stored_calls::Lookup;
use super::wire::{ApprovalRequest, OfferedChoice, Question, QuestionIds};
use crate::model::{CardContent, Choice, Field};
use crate::protocols::agents::turn::Turn;

/// The start of the id of every question's card, which tells it from an approval's.
pub const QUESTION_PREFIX: &str = "question:";
/// How long an approval waits by default. Hermes 0.19 denies by itself after 60 s, and a decision that
/// arrived just after that denial would settle the next approval.
pub const DEFAULT_APPROVAL_TIMEOUT: Duration = Duration::from_secs(55);
/// How long before Hermes's own timeout a card expires.
const TIMEOUT_MARGIN: Duration = Duration::from_secs(5);

/// The card for an approval. `lookup` is what the stored session says about its call.
pub fn approval(turn: &Turn, request: &ApprovalRequest, tool: &str, lookup: &Lookup) -> CardContent {
    let command = &*request.command;
    // Hermes masks secrets in the commands that it shows, as in `TOKEN=***`.
    let is_masked = may_be_masked(command);
    let mut notes = vec![request.description.as_str()];
    if is_masked {
        notes.push("Hermes may have hidden part of this command.");
    }
    // `NoRecord`: the call was not looked up, or Hermes stores none. `Unclear`: the lookup failed.
    // `at_most(Choice::Once)` keeps a card from offering a grant.
    let mut card = match lookup {
        Lookup::NoRecord => turn.approval(tool, Some(command), &notes),
        Lookup::Unclear => {
            notes.push("Its folder and other arguments could not be read from Hermes.");
            turn.approval(tool, Some(command), &notes).at_most(Choice::Once)
        }
        Lookup::Found(call) if call.is_folder_in_doubt() => {
            notes.push("An earlier command may have changed the working folder.");
            turn.shell_approval(tool, command, &call.arguments, None, &notes).at_most(Choice::Once)
        }
        Lookup::Found(call) => turn.shell_approval(tool, command, &call.arguments, None, &notes),
    };
    if is_masked {
        // Two masked commands can read alike, so no grant or `allow` rule may cover this card.
        card = card.without_command();
    }
    if let Some(hermes_timeout) = request.timeout_s.map(Duration::from_secs) {
        // The card expires before Hermes's own timeout, but gets at least half of that time.
        let longest = hermes_timeout.saturating_sub(TIMEOUT_MARGIN).max(hermes_timeout / 2);
        card.timeout = turn.configured_timeout.map_or(longest, |configured| configured.min(longest));
    }
    card.at_most(widest_choice(request.choices.as_deref().unwrap_or_default()))
}

/// The widest decision that Hermes offers together with all the narrower ones. From narrow to wide, they are:
/// deny, allow once, allow for the session, and allow always.
fn widest_choice(offered: &[OfferedChoice]) -> Choice {
    if offered.is_empty() {
        return Choice::Always;
    }
    let mut widest = Choice::Deny;
    for choice in [Choice::Once, Choice::Session, Choice::Always] {
        if !offered.iter().any(|offer| matches!(offer, OfferedChoice::Known(known) if *known == choice)) {
            break;
        }
        widest = choice;
    }
    widest
}

/// The id of a question's card.
/// `ids` has the several fields in which a server may send the question's own id.
pub fn question_id(ids: &QuestionIds) -> String {
    format!("{QUESTION_PREFIX}{}", ids.most_specific().unwrap_or_default())
}

/// The card for a question.
pub fn question(turn: &Turn, question: Question) -> CardContent {
    let field =
        Field { name: "answer".into(), choices: question.choices, required: true, ..Field::default() };
    let outlives_turn = false;
    turn.question(&question.question, vec![field], outlives_turn)
}
