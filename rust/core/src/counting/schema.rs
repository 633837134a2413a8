//! Reading JSON Schema.

use std::cell::Cell;
use std::collections::HashMap;

use serde_json::Value;

use crate::json::{Json, MAX_DEPTH};

/// References may expand a schema to this many times its size, which keeps the work linear.
const MOST_GROWTH: usize = 8;

/// Follows the references of one schema, as providers do when they write it out.
pub struct References<'a> {
    /// Each definition with its size, and whether it is being written out.
    definitions: HashMap<&'a str, (Json<'a>, usize, Cell<bool>)>,
    bytes_left: Cell<usize>,
    depth: Cell<usize>,
}

impl<'a> References<'a> {
    pub fn of(root: Json<'a>) -> Self {
        let listed = DEFINITIONS.iter().flat_map(|key| root.get(key).entries());
        Self {
            definitions: listed
                .map(|&(name, schema)| (name, (schema, schema.wire_bytes(), Cell::new(false))))
                .collect(),
            bytes_left: Cell::new(root.wire_bytes() * MOST_GROWTH),
            depth: Cell::new(0),
        }
    }

    /// Calls `visit` on `schema` or on what it refers to. Cycles and excess end in `Null`.
    pub fn follow<T>(&self, schema: Json<'a>, visit: impl FnOnce(Json<'a>) -> T) -> T {
        if self.depth.get() >= MAX_DEPTH {
            return visit(Json::Null);
        }
        let name = schema.get("$ref").text().and_then(|path| path.rsplit('/').next());
        self.depth.update(|depth| depth + 1);
        let visited = match name.and_then(|name| self.definitions.get(name)) {
            None => visit(schema),
            Some((_, size, open)) if open.get() || *size > self.bytes_left.get() => {
                visit(Json::Null)
            }
            Some((target, size, open)) => {
                self.bytes_left.update(|left| left - size);
                open.set(true);
                let visited = visit(*target);
                open.set(false);
                visited
            }
        };
        self.depth.update(|depth| depth - 1);
        visited
    }
}

pub const DEFINITIONS: [&str; 3] = ["$defs", "definitions", "defs"];

/// A schema without the keywords that OpenAI enforces while sampling and so does not show.
pub fn shown(schema: Json) -> Value {
    let is_shown = |key| !matches!(key, "required" | "additionalProperties" | "$schema");
    let keyword = |&(key, value): &(&str, Json)| -> (String, Value) {
        // In a map from names to schemas, no key is a keyword.
        let has_names = key == "properties" || DEFINITIONS.contains(&key);
        let named = value.entries().iter().map(|&(name, schema)| (name, shown(schema)));
        (key.to_owned(), if has_names { named.collect() } else { shown(value) })
    };
    match schema {
        Json::List(items) => items.iter().copied().map(shown).collect(),
        Json::Map(entries) => entries.iter().filter(|e| is_shown(e.0)).map(keyword).collect(),
        other => other.to_value(),
    }
}
