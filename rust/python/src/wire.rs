//! Small pieces of a format for Python: usage, tool calls, and messages as plain text.

use pyo3::prelude::*;
use pyo3::types::PyString;
use tokenweir_core::marker;
use tokenweir_core::message::{Content, Role};

use crate::errors::{Fallible, guarded};
use crate::objects::{Arena, to_python};
use crate::pricing::format_named;
use crate::text::utf8;

/// A provider's figures for one call; see the core's `Usage`.
#[pyclass(frozen, get_all, module = "tokenweir._core")]
pub struct Usage {
    prompt: Option<u64>,
    cache_read: Option<u64>,
    cache_write: Option<u64>,
    output: Option<u64>,
    reasoning: Option<u64>,
    cache_seconds: Option<u32>,
    summed: bool,
}

#[pyfunction]
pub fn read_usage(format: &str, reply: &Bound<'_, PyAny>) -> PyResult<Option<Usage>> {
    guarded(|| {
        let arena = Arena::new();
        let usage = format_named(format)?
            .usage(arena.read(reply).map_err(|failure| failure.in_key("reply"))?);
        Ok(usage.map(|usage| Usage {
            prompt: usage.prompt,
            cache_read: usage.cache_read,
            cache_write: usage.cache_write,
            output: usage.output,
            reasoning: usage.reasoning,
            cache_seconds: usage.cache_seconds,
            summed: usage.summed,
        }))
    })
}

#[pyfunction]
pub fn user_message<'py>(format: &str, text: &Bound<'py, PyString>) -> PyResult<Bound<'py, PyAny>> {
    to_python(text.py(), &format_named(format)?.user_message(&utf8(text)?))
}

#[pyfunction]
pub fn tool_definition<'py>(
    format: &str,
    name: &str,
    description: &str,
    schema: &Bound<'py, PyAny>,
) -> PyResult<Bound<'py, PyAny>> {
    guarded(|| {
        let schema_value = Arena::new().read(schema)?.to_value();
        Ok(to_python(
            schema.py(),
            &format_named(format)?.tool_definition(name, description, schema_value),
        )?)
    })
}

/// A call's name, and its arguments as text. `None` if `call` is no call.
#[pyfunction]
pub fn read_call(format: &str, call: &Bound<'_, PyAny>) -> PyResult<Option<(String, String)>> {
    guarded(|| {
        let arena = Arena::new();
        let call = format_named(format)?.tool_call(arena.read(call)?);
        Ok(call.map(|call| (call.name.to_owned(), call.readable().into_owned())))
    })
}

#[pyfunction]
pub fn tool_result<'py>(
    format: &str,
    call: &Bound<'py, PyAny>,
    text: &str,
    is_error: bool,
) -> PyResult<Bound<'py, PyAny>> {
    guarded(|| {
        let arena = Arena::new();
        Ok(to_python(
            call.py(),
            &format_named(format)?.tool_result(arena.read(call)?, text, is_error),
        )?)
    })
}

/// Messages as `(speaker, text)` pairs, with labels for media and without reasoning.
#[pyfunction]
pub fn transcript(
    format: &str,
    messages: Vec<Bound<'_, PyAny>>,
) -> PyResult<Vec<(&'static str, String)>> {
    let format = format_named(format)?;
    let mut entries = Vec::new();
    let mut add = |message| -> Fallible<()> {
        let arena = Arena::new();
        let message = format.parse(arena.read(message)?)?;
        for part in &message.parts {
            let text = part.content.readable();
            entries.push(match (&part.content, marker::summary_inside(&text), message.role) {
                (Content::Call(call), ..) => ("tool call", format!("{} {text}", call.name)),
                (Content::Result(result), ..) if result.is_error => ("tool error", text.into()),
                (Content::Result(_), ..) => ("tool result", text.into()),
                _ if text.is_empty() => continue,
                (Content::Compaction(_), ..) => ("earlier summary", text.into()),
                (_, Some(summary), _) => ("earlier summary", summary.into()),
                (.., Role::System) => ("system", text.into()),
                (.., Role::Assistant) => ("assistant", text.into()),
                _ => ("user", text.into()),
            });
        }
        Ok(())
    };
    guarded(|| messages.iter().try_for_each(&mut add))?;
    Ok(entries)
}
