//! A number for a dict that changes whenever the dict does, so that its entries need no reading.
//!
//! `start` returns `None` where the interpreter cannot tell us; callers then compare entries.
#![allow(unsafe_code)]

pub use platform::{current, start};

/// From 3.13, setting an attribute changes such a `__dict__` without its knowing.
#[cfg(not(Py_GIL_DISABLED))]
fn changes_unseen(dict: &pyo3::Bound<'_, pyo3::types::PyDict>) -> bool {
    // SAFETY: every dict begins with a `PyDictObject`, and we hold the interpreter lock.
    cfg!(Py_3_13)
        && unsafe { !(*dict.as_ptr().cast::<pyo3::ffi::PyDictObject>()).ma_values.is_null() }
}

/// Up to 3.13 every dict carries a version tag.
#[cfg(not(Py_3_14))]
mod platform {
    use pyo3::prelude::*;
    use pyo3::types::PyDict;

    pub fn start(dict: &Bound<'_, PyDict>) -> Option<u64> {
        (!super::changes_unseen(dict)).then(|| current(dict))
    }

    #[allow(deprecated)]
    pub fn current(dict: &Bound<'_, PyDict>) -> u64 {
        // SAFETY: every dict begins with a `PyDictObject`, and we hold the interpreter lock.
        let tag = unsafe { (*dict.as_ptr().cast::<pyo3::ffi::PyDictObject>()).ma_version_tag };
        // From 3.12 the low bits belong to dict watchers, and the version steps over them.
        if cfg!(Py_3_12) { tag >> 8 } else { tag }
    }
}

/// From 3.14 a dict watcher counts changes in a table. Dicts that share a counter only cause a
/// needless second look.
#[cfg(all(Py_3_14, not(Py_GIL_DISABLED)))]
mod platform {
    use std::ffi::c_int;
    use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

    use pyo3::ffi::{self, PyObject};
    use pyo3::prelude::*;
    use pyo3::sync::PyOnceLock;
    use pyo3::types::PyDict;

    const COUNTERS: usize = 1 << 16;
    /// `PyDict_EVENT_DEALLOCATED`. We hold the dicts that we compare, so it is never news.
    const DEALLOCATED: c_int = 5;

    static CHANGES: [AtomicU32; COUNTERS] = [const { AtomicU32::new(0) }; COUNTERS];
    static WATCHER: PyOnceLock<Option<c_int>> = PyOnceLock::new();

    type Callback = extern "C" fn(c_int, *mut PyObject, *mut PyObject, *mut PyObject) -> c_int;

    unsafe extern "C" {
        fn PyDict_AddWatcher(callback: Callback) -> c_int;
    }

    fn counter(dict: *mut PyObject) -> &'static AtomicU32 {
        &CHANGES[dict as usize / 64 % COUNTERS]
    }

    extern "C" fn changed(
        event: c_int,
        dict: *mut PyObject,
        _: *mut PyObject,
        _: *mut PyObject,
    ) -> c_int {
        if event != DEALLOCATED {
            counter(dict).fetch_add(1, Relaxed);
        }
        0
    }

    pub fn start(dict: &Bound<'_, PyDict>) -> Option<u64> {
        let py = dict.py();
        let watcher = WATCHER.get_or_init(py, || {
            // SAFETY: we are attached, and `changed` touches no Python object.
            let id = unsafe { PyDict_AddWatcher(changed) };
            // The interpreter has only a few watcher slots.
            PyErr::take(py).is_none().then_some(id)
        });
        // SAFETY: we are attached. With a registered id and a dict, the call cannot fail.
        unsafe { ffi::PyDict_Watch((*watcher)?, dict.as_ptr()) };
        (!super::changes_unseen(dict)).then(|| current(dict))
    }

    pub fn current(dict: &Bound<'_, PyDict>) -> u64 {
        counter(dict.as_ptr()).load(Relaxed).into()
    }
}

/// A watcher hears of a change before it happens, which without the global lock is a race.
#[cfg(Py_GIL_DISABLED)]
mod platform {
    use pyo3::prelude::*;
    use pyo3::types::PyDict;

    pub fn start(_: &Bound<'_, PyDict>) -> Option<u64> {
        None
    }

    pub fn current(_: &Bound<'_, PyDict>) -> u64 {
        0
    }
}
