//! Makes a request smaller after the provider has refused it for its size.

use super::Ladder;
use super::context::LARGE;
use super::ladder::Exchange;
use crate::model::{Attachment, Message};

/// The share of the history that each further request keeps, unless the refusal gives sizes.
const SHARES: [f64; 6] = [0.5, 0.5, 0.5, 0.25, 0.125, 0.0];
/// Where it does, a request aims at this share of the room, so that many turns fit before the next trim.
const FILL: f64 = 0.6;

pub(super) fn is_large(item: &Attachment) -> bool {
    item.is_image() || item.size >= LARGE
}

impl Ladder {
    /// Stubs large attachments, or else leaves out the oldest turns. `room` is the share of the refused
    /// request that would have fitted, if known. Returns what to tell the person, or `None` to give up.
    pub fn shrink(&mut self, room: Option<f64>) -> Option<String> {
        if self.traits.holds_transcript || self.is_thread {
            return None;
        }
        let count = self.turns().len();
        let earlier = self.turns()[self.fit.skipped.max(self.fit.stubbed).min(count)..].iter();
        let earlier =
            earlier.flat_map(|[question, _]| &question.attached.items).filter(|item| is_large(item));
        let current = self
            .question
            .attached
            .items
            .iter()
            .filter(|item| self.fit.stubbed <= count && item.size >= LARGE && !item.is_image());
        if let large @ 1.. = earlier.chain(current).count() {
            self.fit.stubbed = count + 1;
            return Some(format!(
                "The conversation is too long for the model, so large attachments ({large}) are no longer sent to it. They stay stored."
            ));
        }

        let sent = &self.turns()[self.fit.skipped..];
        let share = *SHARES.get(self.trims).filter(|_| !sent.is_empty())?;
        let history: f64 = sent.iter().map(weight).sum();
        let fixed = self.system.len() as f64 + size(&self.question);
        let mut allowance = match room.filter(|_| self.trims == 0) {
            Some(room) => (history + fixed) * room.min(1.0) * FILL - fixed,
            None => history * share,
        };
        let fits = |turn: &&Exchange| {
            allowance -= weight(turn);
            allowance >= 0.0
        };
        self.fit.skipped = count - sent.iter().rev().take_while(fits).count();
        self.trims += 1;
        Some(format!(
            "The conversation is too long for the model, so its oldest turns ({}) are no longer sent to it. They stay stored.",
            self.fit.skipped
        ))
    }
}

fn weight([question, answer]: &Exchange) -> f64 {
    size(question) + size(answer)
}

/// In characters, with an allowance for the framing of a message or a stub.
fn size(message: &Message) -> f64 {
    let attached: usize =
        message.attached.items.iter().map(|item| if is_large(item) { 300 } else { item.size }).sum();
    (message.text().len() + attached + 20) as f64
}
