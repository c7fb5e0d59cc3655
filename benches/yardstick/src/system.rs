//! Clocks, and the CPU time and memory of a process tree (Linux only).

use std::fs;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::Duration;

use nix::sys::time::TimeSpec;
use nix::time::{ClockId, clock_getcpuclockid};
use nix::unistd::Pid;

/// The monotonic clock, which all processes of one machine share.
pub fn now_us() -> u64 {
    micros(ClockId::CLOCK_MONOTONIC.now())
}

/// User plus system time of all threads of a process, or with 0 of this one. Zero if it is gone.
pub fn cpu_us(pid: i32) -> u64 {
    micros(clock_getcpuclockid(Pid::from_raw(pid)).and_then(ClockId::now))
}

fn micros(time: nix::Result<TimeSpec>) -> u64 {
    time.map_or(0, |time| Duration::from(time).as_micros() as u64)
}

fn tree(pid: i32) -> Vec<i32> {
    let mut pids = vec![pid];
    for task in fs::read_dir(format!("/proc/{pid}/task")).into_iter().flatten().flatten() {
        let children = fs::read_to_string(task.path().join("children")).unwrap_or_default();
        pids.extend(children.split_whitespace().filter_map(|pid| pid.parse().ok()).flat_map(tree));
    }
    pids
}

/// RSS of a lone process; PSS of several, so that shared pages count once.
fn memory_kib(pids: &[i32]) -> u64 {
    let (file, field) = if pids.len() > 1 { ("smaps_rollup", "Pss:") } else { ("status", "VmRSS:") };
    let read = |pid: &i32| {
        let text = fs::read_to_string(format!("/proc/{pid}/{file}")).ok()?;
        text.split_once(field)?.1.split_whitespace().next()?.parse::<u64>().ok()
    };
    pids.iter().filter_map(read).sum()
}

pub struct Usage {
    pub processes: usize,
    pub cpu_us: u64,
    pub before_kib: u64,
    pub peak_kib: u64,
}

/// Samples the process tree of `pid` every 50 ms until the returned function is called.
pub fn watch(pid: i32) -> crate::Result<impl FnOnce() -> Usage> {
    let tree_cpu_us = move || tree(pid).into_iter().map(cpu_us).sum::<u64>();
    let (before_kib, before_us) = (memory_kib(&tree(pid)), tree_cpu_us());
    if before_kib == 0 {
        return Err(format!("cannot read the memory of process {pid}").into());
    }
    let (stop, stopped) = mpsc::channel::<()>();
    let sampler = thread::spawn(move || {
        let mut peak_kib = before_kib;
        while stopped.recv_timeout(Duration::from_millis(50)) == Err(RecvTimeoutError::Timeout) {
            peak_kib = peak_kib.max(memory_kib(&tree(pid)));
        }
        peak_kib.max(memory_kib(&tree(pid)))
    });
    Ok(move || {
        let cpu_us = tree_cpu_us().saturating_sub(before_us);
        drop(stop);
        let peak_kib = sampler.join().expect("the sampler does not panic");
        Usage { processes: tree(pid).len(), cpu_us, before_kib, peak_kib }
    })
}
