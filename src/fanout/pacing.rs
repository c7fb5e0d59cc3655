//! Saves system calls on a busy worker, at the cost of a delay that people cannot see.
//!
//! A token costs a read, a write and their wake-ups, which is far more than parsing it. So while a worker gets many
//! tokens, the task of an answer that has just written is not woken for [`HOLD`]. Its tokens wait in the kernel, and
//! are then read and written together. The worker also sleeps briefly when it runs out of work, so that it wakes once
//! for many sockets. Each worker thread has its own state.
//!
//! Here an answer's *source* is the future or stream that reads it from the provider, and a *round* is one pass of the
//! worker's scheduler over its ready tasks.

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

/// How long an answer is held, counted from its oldest unread token. Releasing all answers at once instead would merge
/// fewer tokens for the same worst delay, and bunch the writes. With an [`IDLE_SLEEP`] on either side, the delay
/// stays within 50 ms.
const HOLD: Duration = Duration::from_millis(41);
/// How long a busy worker sleeps when it has nothing to do.
const IDLE_SLEEP: Duration = Duration::from_millis(1);
/// The longest that an answer is read before it writes, if its tokens keep arriving.
const MAX_READ_TIME: Duration = Duration::from_millis(4);
/// A worker is busy if it gets more tokens than this in one [`WINDOW`].
const BUSY_TOKENS: u32 = 120;
/// The period over which a worker's tokens are counted.
const WINDOW: Duration = Duration::from_millis(50);

thread_local! {
    static WORKER: RefCell<WorkerPacing> = RefCell::new(WorkerPacing {
        window_start: Instant::now(),
        tokens: 0,
        previous_tokens: 0,
        held: VecDeque::new(),
        reading: Vec::new(),
    });
    /// Cached, since `std::thread::current` is slow to call for every token.
    static THREAD: ThreadId = std::thread::current().id();
}

/// One worker's token rate, and the answers that it holds or reads. Each of the two lists is served by one task,
/// which runs for as long as the list is not empty.
struct WorkerPacing {
    window_start: Instant,
    /// The tokens in the current window.
    tokens: u32,
    /// The tokens in the window before it.
    previous_tokens: u32,
    /// The answers in [`Phase::Held`], each with the time at which it is released, earliest first.
    held: VecDeque<(Instant, Arc<PacedWaker>)>,
    /// The answers in [`Phase::Reading`].
    reading: Vec<Arc<PacedWaker>>,
}

impl WorkerPacing {
    fn is_busy(&mut self, now: Instant) -> bool {
        let age = now - self.window_start;
        if age >= WINDOW {
            self.previous_tokens = if age < 2 * WINDOW { self.tokens } else { 0 };
            self.window_start = now;
            self.tokens = 0;
        }
        self.tokens.max(self.previous_tokens) > BUSY_TOKENS
    }

    /// Schedules the answer's release, and starts the task that releases answers if none is running.
    fn hold(&mut self, answer: &Arc<PacedWaker>, now: Instant) {
        if self.held.is_empty() {
            tokio::spawn(async {
                while let Some(due) = WORKER.with_borrow_mut(|worker| worker.release_due(Instant::now())) {
                    sleep_until(due).await;
                }
            });
        }
        self.held.push_back((now + HOLD, answer.clone()));
    }

    /// Wakes the answers that have been held long enough. Returns when the next one will be due.
    fn release_due(&mut self, now: Instant) -> Option<Instant> {
        while let Some((_, answer)) = self.held.pop_front_if(|(due, _)| *due <= now) {
            answer.state.lock().phase = Phase::Reading { since: now, progress: ReadProgress::Woken };
            answer.task.wake();
            self.start_reading(answer);
        }
        self.held.front().map(|(due, _)| *due)
    }

    /// The HTTP client hands over one chunk in each round of the scheduler, so reading all that has arrived takes
    /// several rounds. A task that yields once a round finds out when each answer has had its last chunk.
    fn start_reading(&mut self, answer: Arc<PacedWaker>) {
        if self.reading.is_empty() {
            tokio::spawn(async {
                while WORKER.with_borrow_mut(WorkerPacing::end_round) {
                    tokio::task::yield_now().await;
                }
            });
        }
        self.reading.push(answer);
    }

    /// Returns whether any answer is still reading.
    fn end_round(&mut self) -> bool {
        let now = Instant::now();
        self.reading.retain(|answer| answer.end_round(now));
        !self.reading.is_empty()
    }
}

/// The waker that an answer's source is given. It passes a wake-up on to the answer's task, now or after a hold.
struct PacedWaker {
    task: AtomicWaker,
    /// The worker that the task runs on.
    thread: ThreadId,
    state: Mutex<AnswerState>,
}

struct AnswerState {
    phase: Phase,
    last_write: Option<Instant>,
}

#[derive(Clone, Copy)]
enum Phase {
    /// The answer waits for its next token, and may write at once.
    Waiting,
    /// A token has arrived, but the task is not woken until the hold ends.
    Held,
    /// The answer reads all that arrived during the hold. It writes once a round has brought nothing more.
    Reading { since: Instant, progress: ReadProgress },
}

/// What has happened to a reading answer in the current round of the scheduler.
#[derive(Clone, Copy)]
enum ReadProgress {
    /// More has arrived, and the task has not run yet.
    Woken,
    /// The task has taken all that had arrived.
    Polled,
    /// Nothing has arrived since the previous round.
    Idle,
}

impl PacedWaker {
    /// Called once in each round of the scheduler. Returns whether the answer is still reading.
    fn end_round(&self, now: Instant) -> bool {
        let mut state = self.state.lock();
        match &mut state.phase {
            // The time limit is for an answer whose client does not read: its task is woken, but never polls.
            Phase::Reading { progress: ReadProgress::Woken, since } if now - *since < HOLD => {}
            Phase::Reading { progress: progress @ ReadProgress::Polled, .. } => {
                *progress = ReadProgress::Idle;
            }
            Phase::Reading { .. } => {
                state.phase = Phase::Waiting;
                self.task.wake();
            }
            Phase::Waiting | Phase::Held => {}
        }
        matches!(state.phase, Phase::Reading { .. })
    }

    /// `false` also while this thread is shutting down.
    fn is_on_own_thread(&self) -> bool {
        THREAD.try_with(|thread| *thread == self.thread).unwrap_or(false)
    }
}

impl Wake for PacedWaker {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        let mut state = self.state.lock();
        match &mut state.phase {
            Phase::Reading { progress, .. } => *progress = ReadProgress::Woken,
            // Tokens arrive on the answer's own thread. Any other wake-up, such as a cancellation, is never held.
            _ if !self.is_on_own_thread() => {}
            Phase::Held => return,
            Phase::Waiting => {
                let now = Instant::now();
                // Holding gains nothing if the answer's tokens come further apart than the hold lasts.
                let wrote_recently = state.last_write.is_some_and(|last_write| now - last_write < HOLD);
                if wrote_recently && WORKER.with_borrow_mut(|worker| worker.is_busy(now)) {
                    state.phase = Phase::Held;
                    WORKER.with_borrow_mut(|worker| worker.hold(self, now));
                    return;
                }
            }
        }
        self.task.wake();
    }
}

/// Decides when one answer reads from its provider, and when it writes to its client.
pub struct Pacer {
    shared: Arc<PacedWaker>,
    /// `shared`, in the form that a `Context` takes.
    waker: Waker,
}

impl Pacer {
    pub fn new() -> Self {
        let shared = Arc::new(PacedWaker {
            task: AtomicWaker::new(),
            thread: THREAD.with(|thread| *thread),
            state: Mutex::new(AnswerState { phase: Phase::Waiting, last_write: None }),
        });
        Self { waker: shared.clone().into(), shared }
    }

    /// Polls the answer's source, unless the answer is held.
    pub fn poll<T>(&self, cx: &Context, source: impl FnOnce(&mut Context) -> Poll<T>) -> Poll<T> {
        self.shared.task.register(cx.waker());
        match &mut self.shared.state.lock().phase {
            Phase::Held => return Poll::Pending,
            Phase::Reading { progress, .. } => *progress = ReadProgress::Polled,
            Phase::Waiting => {}
        }
        source(&mut Context::from_waker(&self.waker))
    }

    /// Call this when the answer has something to write. After `false`, its task is woken when it may write.
    pub fn may_write(&self) -> bool {
        let now = Instant::now();
        let mut state = self.shared.state.lock();
        match &mut state.phase {
            Phase::Reading { since, .. } if now - *since < MAX_READ_TIME => return false,
            Phase::Reading { since, .. } => *since = now,
            Phase::Waiting | Phase::Held => {}
        }
        state.last_write = Some(now);
        true
    }
}

impl Drop for Pacer {
    /// The source may keep its waker. This makes sure that it no longer wakes the task or starts a hold.
    fn drop(&mut self) {
        self.shared.state.lock().phase = Phase::Held;
        self.shared.task.take();
    }
}

/// A buffer in which an answer's tokens collect until they may be written.
pub trait Flush {
    /// Writes the buffer out, if it has anything and `may_write` agrees.
    fn flush_if(&self, may_write: &dyn Fn() -> bool);
}

/// Runs a provider call whose tokens collect in `output`, and paces its reads and writes.
pub fn paced<T>(mut call: LocalBoxFuture<'_, T>, output: Arc<dyn Flush>) -> impl Future<Output = T> {
    let pacer = Pacer::new();
    poll_fn(move |cx| {
        let polled = pacer.poll(cx, |cx| call.as_mut().poll(cx));
        output.flush_if(&|| pacer.may_write());
        polled
    })
}

/// Whether this worker gets enough tokens for batching to be worth its delay.
pub fn is_busy() -> bool {
    WORKER.with_borrow_mut(|worker| !worker.held.is_empty() || worker.is_busy(Instant::now()))
}

/// Adds to this worker's token rate.
pub fn count_tokens(count: u32) {
    WORKER.with_borrow_mut(|worker| worker.tokens = worker.tokens.saturating_add(count));
}

/// The worker's runtime calls this when it has nothing to do.
pub fn sleep_if_busy() {
    if is_busy() {
        std::thread::sleep(IDLE_SLEEP);
    }
}
