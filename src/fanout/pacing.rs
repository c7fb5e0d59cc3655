//! Trades a delay that people cannot see for system calls, on a busy stage only.
//!
//! A token costs a read, a write and their wake-ups, far more than its parsing. So while many arrive, an
//! answer that has just written is left asleep for a moment. Its tokens wait in the kernel, and then cost
//! one read and one write together. And the stage rests when it runs out of work, so that it wakes once
//! for many sockets. All state is the thread's own.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::future::poll_fn;
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};
use std::thread::ThreadId;
use std::time::Duration;

use futures_util::future::LocalBoxFuture;
use futures_util::task::AtomicWaker;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep_until};

/// Counted from an answer's oldest held token. Releasing all answers at once instead would merge fewer
/// tokens for the same worst delay, and bunch the writes. With a rest on either side, it is within 50 ms.
const HOLD: Duration = Duration::from_millis(41);
const REST: Duration = Duration::from_millis(1);
/// An answer that keeps arriving while it is being read writes this often.
const LONGEST_READ: Duration = Duration::from_millis(4);
/// A stage is busy above this many tokens in a window.
const QUIET_TOKENS: u32 = 120;
const WINDOW: Duration = Duration::from_millis(50);

thread_local! {
    static PACE: RefCell<Pace> = RefCell::new(Pace {
        window: Instant::now(),
        tokens: 0,
        tokens_before: 0,
        held: VecDeque::new(),
        reading: Vec::new(),
    });
    static THREAD: ThreadId = std::thread::current().id();
}

/// For each list, one task runs for as long as it is not empty.
struct Pace {
    window: Instant,
    tokens: u32,
    tokens_before: u32,
    /// In the order in which they are due.
    held: VecDeque<(Instant, Arc<Gate>)>,
    reading: Vec<Arc<Gate>>,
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

    fn hold(&mut self, gate: &Arc<Gate>, now: Instant) {
        if self.held.is_empty() {
            tokio::spawn(async {
                while let Some(due) = PACE.with_borrow_mut(|pacing| pacing.release(Instant::now())) {
                    sleep_until(due).await;
                }
            });
        }
        self.held.push_back((now + HOLD, gate.clone()));
    }

    /// Returns when the next will be due.
    fn release(&mut self, now: Instant) -> Option<Instant> {
        while let Some((_, gate)) = self.held.pop_front_if(|(due, _)| *due <= now) {
            gate.state.lock().phase = Phase::Reading { since: now, round: Round::Woken };
            gate.task.wake();
            self.read(gate);
        }
        self.held.front().map(|(due, _)| *due)
    }

    /// The HTTP client hands over one chunk each time that the scheduler goes round.
    fn read(&mut self, gate: Arc<Gate>) {
        if self.reading.is_empty() {
            let has_readers = |pacing: &mut Pace| {
                let now = Instant::now();
                pacing.reading.retain(|gate| gate.reads_on(now));
                !pacing.reading.is_empty()
            };
            tokio::spawn(async move {
                while PACE.with_borrow_mut(has_readers) {
                    tokio::task::yield_now().await;
                }
            });
        }
        self.reading.push(gate);
    }
}

/// Stands between one answer and whatever wakes it.
struct Gate {
    task: AtomicWaker,
    thread: ThreadId,
    state: Mutex<State>,
}

struct State {
    phase: Phase,
    wrote: Option<Instant>,
}

#[derive(Clone, Copy)]
enum Phase {
    Waiting,
    Held,
    /// It takes all that has arrived, and writes once a round of the scheduler has brought no more.
    Reading {
        since: Instant,
        round: Round,
    },
}

#[derive(Clone, Copy)]
enum Round {
    Woken,
    Polled,
    Quiet,
}

impl Gate {
    /// Called once a round.
    fn reads_on(&self, now: Instant) -> bool {
        let mut state = self.state.lock();
        match &mut state.phase {
            // One whose client does not read is woken but never polled.
            Phase::Reading { round: Round::Woken, since } if now - *since < HOLD => {}
            Phase::Reading { round: round @ Round::Polled, .. } => *round = Round::Quiet,
            Phase::Reading { .. } => {
                state.phase = Phase::Waiting;
                self.task.wake();
            }
            Phase::Waiting | Phase::Held => {}
        }
        matches!(state.phase, Phase::Reading { .. })
    }
}

impl Wake for Gate {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        let mut state = self.state.lock();
        match &mut state.phase {
            Phase::Reading { round, .. } => *round = Round::Woken,
            // What comes from another thread is no token. Nor is what comes as this one shuts down.
            _ if THREAD.try_with(|own| *own != self.thread).unwrap_or(true) => {}
            Phase::Held => return,
            Phase::Waiting => {
                let now = Instant::now();
                // Tokens that come further apart than the hold would wait for nothing.
                let is_flowing = state.wrote.is_some_and(|wrote| now - wrote < HOLD);
                if is_flowing && PACE.with_borrow_mut(|pacing| pacing.is_busy(now)) {
                    state.phase = Phase::Held;
                    return PACE.with_borrow_mut(|pacing| pacing.hold(self, now));
                }
            }
        }
        self.task.wake();
    }
}

/// Decides when one answer reads and when it writes.
pub struct Pacer(Arc<Gate>, Waker);

impl Pacer {
    pub fn new() -> Self {
        let state = Mutex::new(State { phase: Phase::Waiting, wrote: None });
        let gate = Arc::new(Gate { task: AtomicWaker::new(), thread: THREAD.with(|own| *own), state });
        Self(gate.clone(), gate.into())
    }

    /// Polls the answer's source, unless the answer is held.
    pub fn poll<T>(&self, cx: &Context, source: impl FnOnce(&mut Context) -> Poll<T>) -> Poll<T> {
        self.0.task.register(cx.waker());
        match &mut self.0.state.lock().phase {
            Phase::Held => return Poll::Pending,
            Phase::Reading { round, .. } => *round = Round::Polled,
            Phase::Waiting => {}
        }
        source(&mut Context::from_waker(&self.1))
    }

    /// For an answer that has something to write. If not now, its task is woken when it may.
    pub fn may_write(&self) -> bool {
        let (now, mut state) = (Instant::now(), self.0.state.lock());
        match &mut state.phase {
            Phase::Reading { since, .. } if now - *since < LONGEST_READ => return false,
            Phase::Reading { since, .. } => *since = now,
            Phase::Waiting | Phase::Held => {}
        }
        state.wrote = Some(now);
        true
    }
}

impl Drop for Pacer {
    /// What wakes it from now on wakes nothing.
    fn drop(&mut self) {
        self.0.state.lock().phase = Phase::Held;
        self.0.task.take();
    }
}

/// Gathers an answer's tokens until it is told to write them.
pub trait Flush {
    fn flush_if(&self, may_write: &dyn Fn() -> bool);
}

/// Runs a call whose tokens gather in `output`.
pub fn paced<T>(mut call: LocalBoxFuture<'_, T>, output: Arc<dyn Flush>) -> impl Future<Output = T> {
    let pacer = Pacer::new();
    poll_fn(move |cx| {
        let polled = pacer.poll(cx, |cx| call.as_mut().poll(cx));
        output.flush_if(&|| pacer.may_write());
        polled
    })
}

pub fn is_busy() -> bool {
    PACE.with_borrow_mut(|pacing| !pacing.held.is_empty() || pacing.is_busy(Instant::now()))
}

pub fn count_tokens(count: u32) {
    PACE.with_borrow_mut(|pacing| pacing.tokens = pacing.tokens.saturating_add(count));
}

/// For the stage's runtime to call when it has nothing to do.
pub fn rest() {
    if is_busy() {
        std::thread::sleep(REST);
    }
}
