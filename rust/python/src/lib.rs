//! The `tokenweir._core` extension: reads Python objects, notices what changed, maps errors.

mod count;
mod errors;
mod ledger;
mod mirror;
mod objects;
mod pricing;
mod session;
mod text;
mod trail;
mod wire;

#[pyo3::pymodule]
mod _core {
    #[pymodule_export]
    use crate::count::count;
    #[pymodule_export]
    use crate::ledger::Ledger;
    #[pymodule_export]
    use crate::mirror::Mirror;
    #[pymodule_export]
    use crate::objects::sealed_list;
    #[pymodule_export]
    use crate::session::{Checkpoint, PlannedCut, Session, Status};
    #[pymodule_export]
    use crate::trail::{bearings, trail};
    #[pymodule_export]
    use crate::wire::{
        Usage, read_call, read_usage, tool_definition, tool_result, transcript, user_message,
    };
}
