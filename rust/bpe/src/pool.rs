//! A bounded set of counters that threads borrow, so memory does not grow with their number.

use std::cell::Cell;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Mutex, MutexGuard};
use std::thread;

use crate::Encoding;
use crate::counter::Counter;

const MAX_SEATS: usize = 128;
/// Seats beyond one a core, for threads that lose their core in the middle of a count.
const SPARE_SEATS: usize = 6;
/// How often a thread that finds every seat taken lets the others run.
const PATIENCE: usize = 64;

/// One for each encoding, made on first use.
type Counters = [Option<Box<Counter>>; 2];

/// Aligned so that two threads' locks never share a cache line.
#[repr(align(128))]
struct Seat(Mutex<Counters>);

static POOL: [Seat; MAX_SEATS] = [const { Seat(Mutex::new([None, None])) }; MAX_SEATS];

thread_local! {
    static LAST_SEAT: Cell<usize> = const { Cell::new(0) };
}

/// Never blocks, so a seat that stays locked in the child of a fork is only a seat less. Threads
/// that take turns all use the first seat, and so share what it has learnt.
#[inline]
pub fn with_counter<R>(encoding: Encoding, work: impl FnOnce(&mut Counter) -> R) -> R {
    match POOL[LAST_SEAT.get()].0.try_lock().ok().or_else(another_seat) {
        Some(mut seat) => {
            work(seat[encoding as usize].get_or_insert_with(|| Counter::new(encoding)))
        }
        None => work(&mut Counter::new(encoding)),
    }
}

#[cold]
fn another_seat() -> Option<MutexGuard<'static, Counters>> {
    for _ in 0..PATIENCE {
        for (index, seat) in POOL.iter().enumerate().take(seats()) {
            if let Ok(counters) = seat.0.try_lock() {
                LAST_SEAT.set(index);
                return Some(counters);
            }
        }
        thread::yield_now();
    }
    None
}

fn seats() -> usize {
    // Not a `LazyLock`, which a fork during its first use would leave locked.
    static CORES: AtomicUsize = AtomicUsize::new(0);
    if CORES.load(Ordering::Relaxed) == 0 {
        CORES.store(thread::available_parallelism().map_or(1, usize::from), Ordering::Relaxed);
    }
    CORES.load(Ordering::Relaxed) + SPARE_SEATS
}
