//! Makes a request smaller after the provider has rejected it.
//!
//! Large attachments are replaced by stubs first, and then the oldest turns are dropped. Only the builder's
//! `context_trim` changes; the stored conversation stays whole. Sizes here are estimates in characters,
//! because only the provider can count tokens.
//!
//! A *stub* is a short note that an attachment was left out. A *page* is any attachment that is text.
//!
//! The fields of `context_trim` count turns from the oldest: `skipped` turns are not sent, `stubbed` ones have stubs
//! for their large attachments, and `imageless` ones have no images. Its `turn` is the one whose request was rejected.
//! An `Exchange` is the two messages of one turn. A *continuation* asks for the rest of an answer that was cut short,
//! and a *rewrite* asks for notes on a video again, with timestamps.

use super::context::is_large;
use super::exchange::{Exchange, is_sent_again};
use super::request_builder::{RequestBuilder, RequestKind};
use crate::model::{Attachment, Message, Overflow, TurnError, TurnErrorKind};

/// The share of the remaining history that each successive trim keeps, when the provider's error gives no
/// sizes. The last keeps nothing, which bounds the number of requests.
const KEPT_SHARES: [f64; 6] = [0.5, 0.5, 0.5, 0.25, 0.125, 0.0];
/// When the error does give sizes, the request aims to fill this share of the context window. The rest is
/// room for later turns, which then start with the same bytes and hit the provider's cache.
const TARGET_FILL: f64 = 0.6;
/// The estimated size of the stub that replaces a large attachment.
const STUB_SIZE: usize = 300;
/// The estimated size of the role and separators around one message.
const MESSAGE_OVERHEAD: usize = 20;

impl RequestBuilder {
    /// Leaves more out of the next request, after one of `kind` failed with `error` and no output.
    ///
    /// Returns the notice that tells the person what is left out, or `None` if asking again would not help.
    pub fn shrink(
        &mut self,
        kind: RequestKind,
        error: &TurnError,
        overflow: Option<Overflow>,
    ) -> Option<String> {
        // An agent that keeps its own transcript is sent no history to leave out, and neither is a rewrite.
        if self.capabilities.holds_transcript || kind == RequestKind::Rewrite {
            return None;
        }
        // `overflow` is set if the provider said that the request does not fit the model's context window.
        let notice = match overflow {
            // A thread or a gateway call only reports the error.
            Some(_) if !self.may_send_more_requests() => None,
            Some(Overflow { room }) => self.stub_attachments(kind).or_else(|| self.skip_turns(room)),
            None => self.drop_earlier_images(error),
        }?;
        self.context_trim.turn = self.user_message.turn;
        Some(notice)
    }

    /// Stops sending the images of earlier turns, if they may have caused `error`. Otherwise a model that
    /// takes no images, or a link that has expired, would fail every later turn.
    fn drop_earlier_images(&mut self, error: &TurnError) -> Option<String> {
        let may_be_cause =
            error.kind == TurnErrorKind::BadRequest || error.message.to_lowercase().contains("image");
        let count = self.earlier_attachments().filter(|item| item.is_image()).count();
        if !may_be_cause || count == 0 {
            return None;
        }
        self.context_trim.imageless = self.turns().len();
        Some(format!(
            "The provider refused the request, so it is sent again without earlier images ({count}). \
             They stay stored."
        ))
    }

    /// Replaces large attachments with stubs: those of earlier turns, and this turn's if they are the problem.
    fn stub_attachments(&mut self, kind: RequestKind) -> Option<String> {
        let current_size: usize = self.current_large_pages().map(|page| page.size).sum();
        // This turn's pages stay if the answer so far was written from them, or if old turns are over twice their size.
        let keeps_current =
            kind == RequestKind::Continuation || self.history_size() > 2.0 * current_size as f64;
        let current_count = if keeps_current { 0 } else { self.current_large_pages().count() };
        let count = self.earlier_attachments().filter(|item| is_large(item)).count() + current_count;
        if count == 0 {
            return None;
        }
        let stubbed_turns = self.turns().len() + usize::from(current_count > 0);
        self.context_trim.stubbed = self.context_trim.stubbed.max(stubbed_turns);
        Some(format!(
            "The conversation is too long for the model, so large attachments ({count}) are no longer sent \
             to it. They stay stored."
        ))
    }

    /// Drops the oldest turns. `room` is the share of the rejected request that would have fitted, if known.
    fn skip_turns(&mut self, room: Option<f64>) -> Option<String> {
        let kept_share = *KEPT_SHARES.get(self.trim_count)?;
        let remaining = &self.turns()[self.context_trim.skipped..];
        if remaining.is_empty() {
            return None;
        }
        let history_size = self.history_size();
        // The provider's figure is used once. If the request is rejected again, the estimate was wrong.
        let mut allowance = match room {
            Some(room) if self.trim_count == 0 => {
                let fixed_size = self.fixed_size();
                (history_size + fixed_size) * room.min(1.0) * TARGET_FILL - fixed_size
            }
            _ => history_size * kept_share,
        };
        let mut kept = 0;
        for exchange in remaining.iter().rev() {
            allowance -= exchange_size(exchange);
            if allowance < 0.0 {
                break;
            }
            kept += 1;
        }
        let skipped = self.turns().len() - kept;
        self.context_trim.skipped = skipped;
        self.trim_count += 1;
        Some(format!(
            "The conversation is too long for the model, so its oldest turns ({skipped}) are no longer sent \
             to it. They stay stored."
        ))
    }

    /// This turn's large text attachments that are still sent in full.
    fn current_large_pages(&self) -> impl Iterator<Item = &Attachment> {
        let turn = self.turns().len();
        let items = self.user_message.attached.items.iter();
        items.filter(move |item| is_large(item) && !item.is_image() && !self.is_stubbed(turn, item))
    }

    /// The size of what dropping turns cannot remove: the system prompt and this turn's user message.
    fn fixed_size(&self) -> f64 {
        let pages_size: usize = self.current_large_pages().map(|page| page.size).sum();
        (self.system.len() + pages_size) as f64 + message_size(&self.user_message)
    }

    /// The size of the earlier turns that are still sent.
    fn history_size(&self) -> f64 {
        self.turns()[self.context_trim.skipped..].iter().map(exchange_size).sum()
    }
}

/// The size that an earlier turn adds to a request.
fn exchange_size(exchange: &Exchange) -> f64 {
    let [user_message, answer] = exchange;
    if is_sent_again(exchange) { message_size(user_message) + message_size(answer) } else { 0.0 }
}

/// The size of a message once its large attachments are stubs.
fn message_size(message: &Message) -> f64 {
    let attached: usize =
        message.attached.items.iter().map(|item| if is_large(item) { STUB_SIZE } else { item.size }).sum();
    (message.text_len() + attached + MESSAGE_OVERHEAD) as f64
}
