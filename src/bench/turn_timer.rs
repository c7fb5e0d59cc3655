//! Receives the output of one turn and times it. It also stands in for the person whom an agent asks.
//!
//! The turn's clock stops while a card waits for that person, since the wait is not the provider's latency.
//!
//! A turn is *due* at the time when it is scheduled to be sent. A *chunk* is text or reasoning that arrived in one
//! piece. The *script* is the scenario file's rules for settling cards.

use std::cell::Cell;
use std::ops::Range;
use std::rc::Rc;
use std::time::Duration;

use futures_util::future::LocalBoxFuture;
use rand::rngs::StdRng;
use tokio::sync::oneshot;
use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::script::{Script, ScriptedReply};
use super::turn_result::{Chunk, total_tokens};
use crate::model::{CardContent, CardSubject, Channel, Session, ToolStep, Usage, Verdict};
use crate::protocols::{Sink, Undelivered, VerdictDelivery, VerdictSender};

/// How often a scripted reply is sent to the agent before giving up.
const MAX_DELIVERY_ATTEMPTS: usize = 3;
/// Chinese, Japanese and Korean characters, which are about one token each.
const CJK: Range<char> = '\u{2e80}'..'\u{d7a4}';

/// The [`Sink`] of one simulated turn.
pub struct TurnTimer<'a> {
    script: &'a Script,
    random: &'a mut StdRng,
    clock: Rc<TurnClock>,
    /// Set if the simulated user is to cancel the turn once this many chunks have arrived.
    cancel_after_chunks: Option<usize>,
    /// Tells the protocol to stop the call.
    pub stop: CancellationToken,
    pub chunks: Vec<Chunk>,
    /// When the first text that is not reasoning arrived.
    pub first_answer: Option<Duration>,
    /// The answer so far, without its reasoning.
    pub text: String,
    /// The agent's session, if this turn opened or changed one.
    pub session: Option<Session>,
    pub cards_asked: u32,
    /// Shared with the tasks that send the scripted replies.
    cards_allowed: Rc<Cell<u32>>,
    has_reasoning: bool,
    /// Whether the answer has had a tool call.
    pub has_tools: bool,
}

/// A clock that starts when a turn is due, and stops while any card is open.
struct TurnClock {
    due: Instant,
    /// The total length of the pauses that are over.
    waited: Cell<Duration>,
    open_cards: Cell<u32>,
    /// When the current pause began.
    paused_at: Cell<Option<Instant>>,
}

impl TurnClock {
    fn new(due: Instant) -> Self {
        Self { due, waited: Cell::default(), open_cards: Cell::new(0), paused_at: Cell::new(None) }
    }

    fn elapsed(&self) -> Duration {
        let now = self.paused_at.get().unwrap_or_else(Instant::now);
        (now - self.due).saturating_sub(self.waited.get())
    }

    fn card_opened(&self) {
        if self.open_cards.get() == 0 {
            self.paused_at.set(Some(Instant::now()));
        }
        self.open_cards.update(|count| count + 1);
    }

    fn card_closed(&self) {
        self.open_cards.update(|count| count - 1);
        if self.open_cards.get() == 0
            && let Some(paused_at) = self.paused_at.take()
        {
            self.waited.update(|waited| waited + paused_at.elapsed());
        }
    }
}

impl<'a> TurnTimer<'a> {
    pub fn new(
        due: Instant,
        cancel_after_chunks: Option<usize>,
        script: &'a Script,
        random: &'a mut StdRng,
    ) -> Self {
        Self {
            script,
            random,
            clock: Rc::new(TurnClock::new(due)),
            cancel_after_chunks,
            stop: CancellationToken::new(),
            chunks: Vec::new(),
            first_answer: None,
            text: String::new(),
            session: None,
            cards_asked: 0,
            cards_allowed: Rc::default(),
            has_reasoning: false,
            has_tools: false,
        }
    }

    /// The time on the turn's clock.
    pub fn elapsed(&self) -> Duration {
        self.clock.elapsed()
    }

    /// Returns a future that is ready once the turn's clock reaches `time`. The future does not borrow the timer.
    pub fn wait_until(&self, time: Duration) -> impl Future<Output = ()> + use<> {
        let clock = self.clock.clone();
        async move {
            // The clock may stop during a sleep, so check it again after each.
            loop {
                let remaining = time.saturating_sub(clock.elapsed());
                if remaining.is_zero() {
                    return;
                }
                sleep(remaining).await;
            }
        }
    }

    /// How many cards the script has allowed or replied to.
    pub fn cards_allowed(&self) -> u32 {
        self.cards_allowed.get()
    }

    /// How long the turn's clock has been stopped for cards.
    pub fn waited(&self) -> Duration {
        self.clock.waited.get()
    }

    /// Whether the simulated user has cancelled the turn on purpose.
    pub fn user_has_cancelled(&self) -> bool {
        self.cancel_after_chunks.is_some_and(|count| self.chunks.len() >= count)
    }

    /// Replaces the chunks' estimated token counts by the provider's count, shared out in the same proportions.
    ///
    /// The estimates stay if the turn called tools, since the provider's count then covers more than the chunks.
    pub fn correct_token_counts(&mut self, usage: Usage) {
        let Some(output_tokens) = usage.output_tokens else { return };
        if self.has_tools {
            return;
        }
        // The provider's count includes reasoning, even if none of that was streamed.
        let hidden_reasoning = if self.has_reasoning { 0 } else { usage.reasoning_tokens.unwrap_or(0) };
        let streamed = output_tokens.saturating_sub(hidden_reasoning);
        let estimated = total_tokens(&self.chunks);
        // Rounding the running total, instead of each chunk, keeps the rounding errors from adding up.
        let mut estimated_so_far = 0;
        let mut assigned_so_far = 0;
        for chunk in &mut self.chunks {
            estimated_so_far += u64::from(chunk.tokens);
            let wanted_so_far = (streamed as f64 * estimated_so_far as f64 / estimated as f64).round() as u64;
            chunk.tokens = wanted_so_far.saturating_sub(assigned_so_far).clamp(1, u32::MAX.into()) as u32;
            assigned_so_far += u64::from(chunk.tokens);
        }
    }
}

impl Sink for TurnTimer<'_> {
    fn write(&mut self, channel: Channel, text: &str) {
        let at = self.elapsed();
        self.chunks.push(Chunk { at, tokens: estimate_tokens(text) });
        match channel {
            Channel::Reasoning => self.has_reasoning = true,
            Channel::Text => {
                self.first_answer.get_or_insert(at);
                self.text.push_str(text);
            }
        }
        if self.user_has_cancelled() {
            self.stop.cancel();
        }
    }

    fn tool(&mut self, _: ToolStep) {
        self.has_tools = true;
    }

    fn ask(&mut self, card: CardContent, verdict_sender: VerdictSender) {
        self.cards_asked += 1;
        // A clarification is a question. The turn does not wait for this kind, and a reply would start another turn.
        if let CardSubject::Clarification { outlives_turn: true, .. } = card.subject {
            return;
        }
        let ScriptedReply { verdict, delay } = self.script.reply(&card, self.random);
        let clock = self.clock.clone();
        let cards_allowed = self.cards_allowed.clone();
        clock.card_opened();
        tokio::task::spawn_local(async move {
            // Wait for the scripted delay, or until the agent withdraws the card.
            let _ = timeout(delay, verdict_sender.closed()).await;
            clock.card_closed();
            if verdict != Verdict::Deny && !verdict_sender.is_closed() {
                cards_allowed.update(|count| count + 1);
            }
            deliver(verdict, verdict_sender).await;
        });
    }

    fn store_session(&mut self, session: Session) -> LocalBoxFuture<'static, bool> {
        self.session = Some(session);
        // `true` tells the backend that the session is stored, so that it goes on.
        Box::pin(async { true })
    }

    fn stop_signal(&self) -> CancellationToken {
        self.stop.clone()
    }
}

/// Sends `verdict` to the agent, and tries again if the delivery fails.
async fn deliver(verdict: Verdict, verdict_sender: VerdictSender) {
    for _ in 0..MAX_DELIVERY_ATTEMPTS {
        // The backend reports through `receipt` whether the agent got the verdict.
        let (receipt, delivered) = oneshot::channel();
        let _ = verdict_sender.send(VerdictDelivery { verdict: verdict.clone(), receipt }).await;
        // Only `Failed` is worth a retry. The other errors mean that the agent refused the verdict, or no longer
        // waits for one.
        let has_failed = matches!(delivered.await, Ok(Err(Undelivered::Failed(_))));
        if !has_failed {
            return;
        }
    }
}

/// Estimates the tokens in a chunk: one for each word or CJK character, and at least one in all.
fn estimate_tokens(text: &str) -> u32 {
    let tokens_in_word = |word: &str| word.chars().filter(|c| CJK.contains(c)).count().max(1);
    let tokens: usize = text.split_ascii_whitespace().map(tokens_in_word).sum();
    tokens.max(1) as u32
}
