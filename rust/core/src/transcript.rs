//! Messages as plain text, for a summariser.

use crate::marker;
use crate::message::{Content, Message, Role};

/// `(speaker, text)` pairs, with labels for media and without reasoning.
pub fn entries(message: &Message) -> Vec<(&'static str, String)> {
    let entry = |content: &Content| {
        let text = content.readable();
        Some(match (content, marker::summary_inside(&text), message.role) {
            (Content::Call(call), ..) => ("tool call", format!("{} {text}", call.name)),
            (Content::Result(result), ..) if result.is_error => ("tool error", text.into()),
            (Content::Result(_), ..) => ("tool result", text.into()),
            _ if text.is_empty() => return None,
            (Content::Compaction(_), ..) => ("earlier summary", text.into()),
            (_, Some(summary), _) => ("earlier summary", summary.into()),
            (.., Role::System) => ("system", text.into()),
            (.., Role::Assistant) => ("assistant", text.into()),
            _ => ("user", text.into()),
        })
    };
    message.parts.iter().filter_map(|part| entry(&part.content)).collect()
}
