//! The `tokenweir._core` extension: reads Python objects, notices what changed, maps errors.

mod count;
mod text;

#[pyo3::pymodule]
mod _core {
    #[pymodule_export]
    use crate::count::count;
}
