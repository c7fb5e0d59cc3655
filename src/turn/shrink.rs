//! Leaves things out of a request after the provider has refused it.

use super::context::LARGE;
use super::request_builder::{Exchange, is_sent_again};
use super::{RequestBuilder, RequestKind};
use crate::model::{Attachment, Message, Overflow, TurnError, TurnErrorKind};

/// The share of the history that each further request keeps, unless the refusal gives sizes.
const SHARES: [f64; 6] = [0.5, 0.5, 0.5, 0.25, 0.125, 0.0];
/// Where it does, a request aims at this share of the room, so that many turns fit before the next trim.
const FILL: f64 = 0.6;

pub(super) fn is_large(item: &Attachment) -> bool {
    item.is_image() || item.size >= LARGE
}

impl RequestBuilder {
    /// After a request failed with no output. Returns what to tell the person, or `None` to give up.
    pub fn shrink(
        &mut self,
        form: RequestKind,
        failure: &TurnError,
        overflow: Option<Overflow>,
    ) -> Option<String> {
        let told = match overflow {
            _ if self.capabilities.holds_transcript || form == RequestKind::Rewrite => None,
            Some(_) if self.asks_once => None,
            Some(Overflow { room }) => self.stub_attachments(form).or_else(|| self.skip_turns(room)),
            None => self.drop_images(failure),
        }?;
        self.context_trim.turn = self.question.turn;
        Some(told)
    }

    /// A model without sight, or a link that has expired, would otherwise fail every later turn.
    fn drop_images(&mut self, failure: &TurnError) -> Option<String> {
        let may_be_cause =
            failure.kind == TurnErrorKind::BadRequest || failure.message.to_lowercase().contains("image");
        let count = self.earlier_attachments().filter(|item| item.is_image()).count();
        (may_be_cause && count > 0).then(|| {
 self.context_trim.imageless = self.turns().len();
 format!("The provider refused the request, so it is sent again without earlier images ({count}). They stay stored.")
 })
    }

    fn stub_attachments(&mut self, form: RequestKind) -> Option<String> {
        let turn = self.turns().len();
        let is_open = |item: &&Attachment| is_large(item) && !item.is_image() && !self.is_stubbed(turn, item);
        let mut current: Vec<_> = self.question.attached.items.iter().filter(is_open).collect();
        // They stay if the answer has begun from them, or if it is mostly old turns that fill the window.
        let size: usize = current.iter().map(|item| item.size).sum();
        if form == RequestKind::Continuation || self.history_size() > 2.0 * size as f64 {
            current.clear();
        }
        let count = self.earlier_attachments().filter(|item| is_large(item)).count() + current.len();
        let stubbed = turn + usize::from(!current.is_empty());
        (count > 0).then(|| {
 self.context_trim.stubbed = self.context_trim.stubbed.max(stubbed);
 format!("The conversation is too long for the model, so large attachments ({count}) are no longer sent to it. They stay stored.")
 })
    }

    /// `room` is the share of the refused request that would have fitted, if known.
    fn skip_turns(&mut self, room: Option<f64>) -> Option<String> {
        let (count, sent) = (self.turns().len(), &self.turns()[self.context_trim.skipped..]);
        let share = *SHARES.get(self.trims).filter(|_| !sent.is_empty())?;
        let history = self.history_size();
        let whole = self
            .question
            .attached
            .items
            .iter()
            .filter(|item| is_large(item) && !item.is_image() && !self.is_stubbed(count, item));
        let fixed =
            (self.system.len() + whole.map(|item| item.size).sum::<usize>()) as f64 + size(&self.question);
        let mut allowance = match room.filter(|_| self.trims == 0) {
            Some(room) => (history + fixed) * room.min(1.0) * FILL - fixed,
            None => history * share,
        };
        let fits = |turn: &&Exchange| {
            allowance -= weight(turn);
            allowance >= 0.0
        };
        self.context_trim.skipped = count - sent.iter().rev().take_while(fits).count();
        self.trims += 1;
        Some(format!(
            "The conversation is too long for the model, so its oldest turns ({}) are no longer sent to it. They stay stored.",
            self.context_trim.skipped
        ))
    }

    /// Those of earlier turns that are still sent whole.
    pub(super) fn earlier_attachments(&self) -> impl Iterator<Item = &Attachment> {
        let sent = self
            .turns()
            .iter()
            .enumerate()
            .skip(self.context_trim.skipped)
            .filter(|(_, [question, answer])| is_sent_again(question, answer));
        sent.flat_map(move |(turn, [question, _])| {
            question.attached.items.iter().filter(move |item| !self.is_stubbed(turn, item))
        })
    }

    fn history_size(&self) -> f64 {
        self.turns()[self.context_trim.skipped..].iter().map(weight).sum()
    }
}

fn weight([question, answer]: &Exchange) -> f64 {
    if is_sent_again(question, answer) { size(question) + size(answer) } else { 0.0 }
}

/// In characters, with an allowance for the framing of a message or a stub.
fn size(message: &Message) -> f64 {
    let attached: usize =
        message.attached.items.iter().map(|item| if is_large(item) { 300 } else { item.size }).sum();
    (message.text().len() + attached + 20) as f64
}
