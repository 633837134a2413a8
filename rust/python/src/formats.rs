//! What Python needs to know of a format, so that it need know none of its keys.

use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyString};
use serde_json::{Value, json};
use tokenweir_core::counting::framing;
use tokenweir_core::formats::{self, FORMATS, Format};
use tokenweir_core::json::{Patch, Step};
use tokenweir_core::source::Request;
use tokenweir_core::{digest::Speakers, fingerprints, source};

use crate::errors::{guarded, raise};
use crate::objects::{read, to_python};
use crate::sources::{Either, on_request};
use crate::text::utf8;

type Object<'py> = Bound<'py, PyAny>;

pub fn format_named(name: &str) -> PyResult<&'static dyn Format> {
    formats::named(name).ok_or_else(|| {
        let known = format_names();
        raise::InvalidOption::new_err(format!("format must be one of {known:?}, not {name:?}"))
    })
}

#[pyfunction(name = "formats")]
pub fn format_names() -> Vec<&'static str> {
    FORMATS.iter().map(|format| format.name()).collect()
}

#[pyfunction]
pub fn caps() -> [&'static str; 7] {
    tokenweir_core::session::Cap::NAMES.map(|(name, _)| name)
}

#[pyfunction]
pub fn families() -> Vec<framing::Family> {
    framing::families()
}

#[pyfunction]
pub fn history_key(format: &str) -> PyResult<&'static str> {
    Ok(format_named(format)?.history_key())
}

#[pyfunction]
pub fn model_key(format: &str) -> PyResult<&'static str> {
    Ok(format_named(format)?.facts().model_key)
}

#[pyfunction]
pub fn sniff(request: &Object) -> PyResult<Option<&'static str>> {
    guarded(|| read(request, |request| Ok(formats::sniff(request).map(Format::name))))
}

#[pyfunction]
pub fn model_name(format: &str, request: &Object) -> PyResult<String> {
    let format = format_named(format)?;
    guarded(|| Either::new(format, request)?.model(format))
}

#[pyfunction]
pub fn prefix_hashes(format: &str, request: &Object) -> PyResult<fingerprints::Prefixes> {
    let format = format_named(format)?;
    guarded(|| on_request(format, request, |request| fingerprints::prefix_hashes(format, request)))
}

#[pyfunction]
pub fn recent_hashes(format: &str, request: &Object) -> PyResult<(u64, Vec<(u64, u64)>)> {
    let format = format_named(format)?;
    guarded(|| on_request(format, request, |request| fingerprints::recent_hashes(format, request)))
}

/// The first five figures of `tokenweir.Usage`; then its last four.
type Usage = ([Option<u64>; 5], (bool, Option<String>, Option<u64>, (u64, u64, u64, u64)));

/// The usage and the model in a reply, or in each event of a reply given as bytes.
#[pyfunction]
pub fn read_usage(format: &str, reply: &Object) -> PyResult<Vec<Usage>> {
    let (format, mut found) = (format_named(format)?, Vec::new());
    let mut add = |reply: tokenweir_core::json::Json| {
        if let Some(u) = format.usage(reply) {
            let figures = [u.prompt, u.output, u.cache_read, u.cache_write, u.reasoning];
            let model = format.reply_model(reply).map(String::from);
            found.push((figures, (u.summed, model, u.cache_write_long, u.other_passes.into())));
        }
        Ok(())
    };
    guarded(|| match reply.cast::<PyBytes>() {
        Ok(bytes) => source::read_reply(bytes.as_bytes(), add),
        Err(_) => read(reply, &mut add).map_err(|error| error.in_key("reply")),
    })?;
    Ok(found)
}

/// Why the provider would take no refresh of `request`, or else the paths to set, and to remove
/// where the value is `None`.
#[pyfunction]
pub fn refresh_of<'py>(format: &str, request: &Object<'py>) -> PyResult<Object<'py>> {
    let format = format_named(format)?;
    let key = |step: &Step| step.key();
    let found = guarded(|| {
        Either::new(format, request)?
            .fields(format.facts().refresh_keys, |given| Ok(format.refresh(given)))
    })?;
    let listed = |Patch { path, value }| json!([path.iter().map(key).collect::<Vec<_>>(), value]);
    let patches = found.map(|patches| patches.into_iter().map(listed).collect());
    to_python(request.py(), &patches.unwrap_or_else(Value::from))
}

#[pyfunction]
pub fn user_message<'py>(format: &str, text: &Bound<'py, PyString>) -> PyResult<Object<'py>> {
    to_python(text.py(), &format_named(format)?.user_message(&utf8(text)?))
}

#[pyfunction]
pub fn tool_definition<'py>(
    format: &str,
    name: &str,
    description: &str,
    schema: &Object<'py>,
) -> PyResult<Object<'py>> {
    let value = guarded(|| read(schema, |schema| Ok(schema.to_value())))?;
    to_python(schema.py(), &format_named(format)?.tool_definition(name, description, value))
}

/// A call's name, and its arguments as text. `None` if `call` is no call.
#[pyfunction]
pub fn read_call(format: &str, call: &Object) -> PyResult<Option<(String, String)>> {
    let format = format_named(format)?;
    guarded(|| {
        read(call, |raw| Ok(format.tool_call(raw).map(|c| (c.name.into(), c.readable().into()))))
    })
}

#[pyfunction]
pub fn tool_result<'py>(
    format: &str,
    call: &Object<'py>,
    text: &str,
    is_error: bool,
) -> PyResult<Object<'py>> {
    let format = format_named(format)?;
    let result = guarded(|| read(call, |raw| Ok(format.tool_result(raw, text, is_error))))?;
    to_python(call.py(), &result)
}

#[pyfunction]
pub fn transcript(format: &str, messages: Vec<Object>) -> PyResult<Vec<Vec<(String, String)>>> {
    let (format, mut speakers) = (format_named(format)?, Speakers::default());
    let entries = |message| read(message, |raw| Ok(speakers.transcribe(&format.parse(raw)?)));
    guarded(|| messages.iter().map(entries).collect())
}
