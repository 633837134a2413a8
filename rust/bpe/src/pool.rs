//! A fixed set of counters that threads borrow, so memory does not grow with their number.

use std::cell::Cell;
use std::sync::Mutex;

use crate::Encoding;
use crate::counter::Counter;

const SEATS: usize = 16;

/// Aligned so that two threads' locks never share a cache line.
#[repr(align(128))]
struct Seat(Mutex<[Option<Box<Counter>>; 2]>);

static POOL: [Seat; SEATS] = [const { Seat(Mutex::new([None, None])) }; SEATS];

thread_local! {
    static LAST_SEAT: Cell<usize> = const { Cell::new(0) };
}

/// Never waits, so a seat that stays locked in the child of a fork is only a seat less. Threads
/// that take turns all use the first seat, and so share what it has learnt.
#[inline]
pub fn with_counter<R>(encoding: Encoding, work: impl FnOnce(&mut Counter) -> R) -> R {
    let first = LAST_SEAT.get();
    for seat in (first..first + SEATS).map(|seat| seat % SEATS) {
        if let Ok(mut counters) = POOL[seat].0.try_lock() {
            if seat != first {
                LAST_SEAT.set(seat);
            }
            return work(counters[encoding as usize].get_or_insert_with(|| Counter::new(encoding)));
        }
    }
    work(&mut Counter::new(encoding))
}
