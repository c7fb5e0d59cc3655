//! Trades a delay that people cannot see for system calls, on a busy arbiter only.
//!
//! A token costs a read, a write and their wake-ups, far more than its parsing. So while many
//! arrive, each answer holds its tokens for a moment and writes them as one, and the arbiter rests
//! when it runs out of work, so that its next reads come in batches. All state is the thread's own.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, sleep_until};

/// Counted from an answer's oldest held token. Flushing all answers at once instead would merge
/// fewer tokens for the same worst delay, and bunch the writes. With a rest before the token is read
/// and another before it is flushed, it is still on its way within 50 ms.
const HOLD: Duration = Duration::from_millis(41);
const REST: Duration = Duration::from_millis(2);
/// An arbiter is busy above this many tokens in a window, which is short so that quiet returns soon.
const QUIET_TOKENS: u32 = 24;
const WINDOW: Duration = Duration::from_millis(10);

/// Holds tokens until it is told to let them go.
pub trait Flush {
    fn flush(&self);
}

thread_local! {
    static PACE: RefCell<Pace> = RefCell::new(Pace {
        window: Instant::now(),
        tokens: 0,
        tokens_before: 0,
        held: VecDeque::new(),
    });
}

struct Pace {
    window: Instant,
    tokens: u32,
    tokens_before: u32,
    /// In the order in which they are due. One task ticks for as long as there are any.
    held: VecDeque<(Instant, Arc<dyn Flush>)>,
}

impl Pace {
    fn is_busy(&mut self, now: Instant) -> bool {
        let age = now - self.window;
        if age >= WINDOW {
            self.tokens_before = if age < 2 * WINDOW { self.tokens } else { 0 };
            (self.window, self.tokens) = (now, 0);
        }
        self.tokens.max(self.tokens_before) > QUIET_TOKENS
    }

    /// Flushes those that are due, and returns when the next will be.
    fn tick(&mut self, now: Instant) -> Option<Instant> {
        while let Some((_, holder)) = self.held.pop_front_if(|(due, _)| *due <= now) {
            holder.flush();
        }
        self.held.front().map(|(due, _)| *due)
    }
}

pub fn is_busy() -> bool {
    PACE.with_borrow_mut(|pace| pace.is_busy(Instant::now()))
}

pub fn count_token() {
    PACE.with_borrow_mut(|pace| pace.tokens = pace.tokens.saturating_add(1));
}

/// Flushes `holder` now on a quiet arbiter, and after the hold on a busy one.
pub fn flush_soon(holder: &Arc<impl Flush + 'static>) {
    let now = Instant::now();
    PACE.with_borrow_mut(|pace| {
        if !pace.is_busy(now) {
            return holder.flush();
        }
        if pace.held.is_empty() {
            actix::spawn(async {
                while let Some(due) = PACE.with_borrow_mut(|pace| pace.tick(Instant::now())) {
                    sleep_until(due).await;
                }
            });
        }
        pace.held.push_back((now + HOLD, holder.clone()));
    });
}

/// For the arbiter's runtime to call when it has nothing to do.
pub fn rest() {
    if is_busy() {
        std::thread::sleep(REST);
    }
}
