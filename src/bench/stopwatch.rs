//! Times one turn. Its clock stands still while an agent waits for a person.

use std::cell::Cell;
use std::rc::Rc;
use std::time::Duration;

use futures_util::future::LocalBoxFuture;
use rand::rngs::StdRng;
use tokio::sync::oneshot;
use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::Script;
use crate::model::{CardContent, CardSubject, Channel, Session, ToolStep, Usage, Verdict};
use crate::protocols::{DecisionDelivery, DecisionSender, Sink, Undelivered};

const DELIVERIES: usize = 3;

/// What arrived together.
#[derive(Clone, Copy)]
pub struct Chunk {
    pub at: Duration,
    /// At first a guess from its text.
    pub tokens: u32,
}

pub struct Stopwatch<'a> {
    script: &'a Script,
    random: &'a mut StdRng,
    clock: Rc<Clock>,
    /// After this many chunks the user gives up.
    timeout: usize,
    pub stop: CancellationToken,
    pub chunks: Vec<Chunk>,
    pub first_answer: Option<Duration>,
    pub text: String,
    pub session: Option<Session>,
    pub asked: u32,
    has_reasoning: bool,
    pub has_tools: bool,
}

struct Clock {
    due: Instant,
    waited: Cell<Duration>,
    allowed: Cell<u32>,
    /// Since when, and for how many requests.
    waiting: Cell<Option<(Instant, u32)>>,
}

impl Clock {
    fn elapsed(&self) -> Duration {
        let now = self.waiting.get().map_or_else(Instant::now, |(since, _)| since);
        (now - self.due).saturating_sub(self.waited.get())
    }
}

impl<'a> Stopwatch<'a> {
    pub fn new(due: Instant, timeout: usize, script: &'a Script, random: &'a mut StdRng) -> Self {
        Self {
            script,
            random,
            clock: Rc::new(Clock {
                due,
                waited: Cell::default(),
                allowed: Cell::new(0),
                waiting: Cell::new(None),
            }),
            timeout,
            stop: CancellationToken::new(),
            chunks: Vec::new(),
            first_answer: None,
            text: String::new(),
            session: None,
            asked: 0,
            has_reasoning: false,
            has_tools: false,
        }
    }

    pub fn elapsed(&self) -> Duration {
        self.clock.elapsed()
    }

    /// Ready once the clock shows `time`.
    pub fn after(&self, time: Duration) -> impl Future<Output = ()> + use<> {
        let clock = self.clock.clone();
        async move {
            while let Some(left) = time.checked_sub(clock.elapsed()).filter(|left| !left.is_zero()) {
                sleep(left).await;
            }
        }
    }

    pub fn allowed(&self) -> u32 {
        self.clock.allowed.get()
    }

    pub fn tokens(&self) -> u64 {
        self.chunks.iter().map(|chunk| u64::from(chunk.tokens)).sum()
    }

    pub fn waited(&self) -> Duration {
        self.clock.waited.get()
    }

    pub fn gave_up(&self) -> bool {
        self.chunks.len() >= self.timeout
    }

    /// Shares the provider's count of tokens out among the chunks, where that count is of what was streamed.
    pub fn apportion(&mut self, usage: Usage) {
        let unstreamed = usage.reasoning_tokens.filter(|_| !self.has_reasoning).unwrap_or(0);
        let Some(streamed) =
            usage.output_tokens.filter(|_| !self.has_tools).map(|all| all.saturating_sub(unstreamed))
        else {
            return;
        };
        let guessed = self.tokens();
        let (mut weight, mut given) = (0, 0);
        for chunk in &mut self.chunks {
            weight += u64::from(chunk.tokens);
            let due = (streamed as f64 * weight as f64 / guessed as f64).round() as u64;
            chunk.tokens = due.saturating_sub(given).clamp(1, u32::MAX.into()) as u32;
            given += u64::from(chunk.tokens);
        }
    }
}

impl Sink for Stopwatch<'_> {
    fn write(&mut self, channel: Channel, text: &str) {
        let at = self.elapsed();
        self.chunks.push(Chunk { at, tokens: guess_tokens(text) });
        match channel {
            Channel::Reasoning => self.has_reasoning = true,
            Channel::Text => {
                self.first_answer.get_or_insert(at);
                self.text.push_str(text);
            }
        }
        if self.gave_up() {
            self.stop.cancel();
        }
    }

    fn tool(&mut self, _: ToolStep) {
        self.has_tools = true;
    }

    fn ask(&mut self, ask: CardContent, decision_sender: DecisionSender) {
        self.asked += 1;
        if let CardSubject::Clarification { outlives_turn: true, .. } = ask.subject {
            return;
        }
        let ((verdict, delay), clock) = (self.script.reply(&ask, self.random), self.clock.clone());
        let (since, open) = clock.waiting.get().unwrap_or((Instant::now(), 0));
        clock.waiting.set(Some((since, open + 1)));
        tokio::task::spawn_local(async move {
            let _ = timeout(delay, decision_sender.closed()).await;
            match clock.waiting.take() {
                Some((since, open @ 2..)) => clock.waiting.set(Some((since, open - 1))),
                last => clock
                    .waited
                    .update(|waited| waited + last.map_or(Duration::ZERO, |(since, _)| since.elapsed())),
            }
            clock
                .allowed
                .update(|count| count + u32::from(verdict != Verdict::Deny && !decision_sender.is_closed()));
            for _ in 0..DELIVERIES {
                let (receipt, delivered) = oneshot::channel();
                let _ = decision_sender.send(DecisionDelivery { verdict: verdict.clone(), receipt }).await;
                if !matches!(delivered.await, Ok(Err(Undelivered::Failed(_)))) {
                    break;
                }
            }
        });
    }

    fn keep(&mut self, session: Session) -> LocalBoxFuture<'static, bool> {
        self.session = Some(session);
        Box::pin(async { true })
    }

    fn stop_signal(&self) -> CancellationToken {
        self.stop.clone()
    }
}

/// A word, or a character of a script that has no spaces. A chunk holds at least one.
fn guess_tokens(text: &str) -> u32 {
    let in_word = |word: &str| word.chars().filter(|c| ('\u{2e80}'..'\u{d7a4}').contains(c)).count().max(1);
    text.split_ascii_whitespace().map(in_word).sum::<usize>().max(1) as u32
}
