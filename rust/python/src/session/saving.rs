//! A session's part of `state()`.

use pyo3::prelude::*;
use serde_json::Value;
use tokenweir_core::edits::{Packed, Saved};

use super::Session;
use crate::errors::{Fallible, raise};
use crate::objects::{Arena, to_python};

fn damaged(cause: &str) -> PyErr {
    raise::InvalidState::new_err(format!("the state is damaged: {cause}"))
}

impl Session {
    pub(super) fn saved(&self) -> Value {
        serde_json::to_value(Saved::new(
            &self.decisions,
            self.sent,
            Packed::from_records(self.reports().into_iter()),
        ))
        .unwrap_or_default()
    }

    pub(super) fn take_saved(&mut self, py: Python<'_>, text: &str) -> Fallible<()> {
        let saved: Saved = serde_json::from_str(text)
            .map_err(|_| damaged("a field is missing or has the wrong type"))?;
        let (sent, reasoning) = (saved.sent, saved.reported_reasoning().map_err(damaged)?);
        let decisions = saved.decisions().map_err(damaged)?;
        for message in decisions.summary.iter().flat_map(|summary| &summary.messages) {
            let arena = Arena::new();
            let message = arena.read(&to_python(py, message)?)?;
            self.pricing.format.parse(message).map_err(|_| damaged("its summary is no message"))?;
        }
        self.view.rewind(self.decisions.replace(decisions));
        (self.sent, self.loaded, self.edited_from) = (sent, Some(reasoning), None);
        Ok(())
    }
}
