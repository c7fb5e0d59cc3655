//! Trades a delay that people cannot see for system calls, on a busy arbiter only.
//!
//! A token costs a read, a write and their wake-ups, far more than its parsing. So while many
//! arrive, each answer's tokens merge until a shared tick, and the arbiter rests when it runs out
//! of work, so that its next reads come in batches. All state is the thread's own.

use std::cell::RefCell;
use std::sync::Arc;
use std::task::Waker;
use std::time::Duration;

use tokio::time::Instant;

/// With the rest and the writes themselves, a token is still on its way within 50 ms.
const TICK: Duration = Duration::from_millis(38);
const REST: Duration = Duration::from_millis(2);
/// An arbiter is busy above this many tokens in a tick's length.
const QUIET_TOKENS: u32 = 64;

/// Holds tokens until the tick.
pub trait Flush {
    fn flush(&self);
}

thread_local! {
    static PACE: RefCell<Pace> = RefCell::new(Pace {
        window: Instant::now(),
        tokens: 0,
        tokens_before: 0,
        waiting: Vec::new(),
    });
}

struct Pace {
    window: Instant,
    tokens: u32,
    tokens_before: u32,
    waiting: Vec<Arc<dyn Flush>>,
}

impl Pace {
    fn is_busy(&mut self) -> bool {
        let now = Instant::now();
        let age = now - self.window;
        if age >= TICK {
            self.tokens_before = if age < 2 * TICK { self.tokens } else { 0 };
            (self.window, self.tokens) = (now, 0);
        }
        self.tokens.max(self.tokens_before) > QUIET_TOKENS
    }
}

pub fn count_token() {
    PACE.with_borrow_mut(|pace| pace.tokens = pace.tokens.saturating_add(1));
}

/// Flushes `holder` now on a quiet arbiter, and at the next tick on a busy one.
pub fn flush_soon(holder: &Arc<impl Flush + 'static>) {
    let waiting = PACE.with_borrow_mut(|pace| {
        if pace.is_busy() {
            pace.waiting.push(holder.clone());
            return pace.waiting.len();
        }
        0
    });
    match waiting {
        0 => holder.flush(),
        1 => drop(actix::spawn(tick())),
        _ => {}
    }
}

async fn tick() {
    tokio::time::sleep(TICK).await;
    PACE.with_borrow_mut(|pace| std::mem::take(&mut pace.waiting)).iter().for_each(|holder| holder.flush());
}

pub fn wake(waker: Waker) {
    waker.wake();
}

/// For the arbiter's runtime to call when it has nothing to do.
pub fn rest() {
    if PACE.with_borrow_mut(Pace::is_busy) {
        std::thread::sleep(REST);
    }
}
