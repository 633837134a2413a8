//! Reading JSON Schema.

use std::cell::Cell;
use std::collections::HashMap;

use serde::{Serialize, Serializer};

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
pub struct Shown<'a>(pub Json<'a>);

/// A map from names to schemas, where no key is a keyword.
struct Named<'a>(Json<'a>);

impl Serialize for Shown<'_> {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        use serde::ser::SerializeMap;
        match self.0 {
            Json::List(items) => out.collect_seq(items.iter().copied().map(Shown)),
            Json::Map(entries) => {
                let mut map = out.serialize_map(None)?;
                for &(key, value) in entries {
                    if key == "properties" || DEFINITIONS.contains(&key) {
                        map.serialize_entry(key, &Named(value))?;
                    } else if !matches!(key, "required" | "additionalProperties" | "$schema") {
                        map.serialize_entry(key, &Shown(value))?;
                    }
                }
                map.end()
            }
            other => other.serialize(out),
        }
    }
}

impl Serialize for Named<'_> {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        out.collect_map(self.0.entries().iter().map(|&(name, schema)| (name, Shown(schema))))
    }
}
