//! Data and schemas as Gemini writes them into the prompt.

use super::schema::{DEFINITIONS, References};
use crate::counting::framing::Dialect;
use crate::formats::{Count, Meter};
use crate::json::Json;

/// An object that is a property's value is written out twice. Recordings show that to this depth.
const DEEPEST_REPEAT: u32 = 4;

pub fn data(value: Json, meter: Meter) -> usize {
    match value {
        Json::Text(text) => (meter.count)(text),
        Json::List(items) => items.iter().map(|&item| data(item, meter)).sum(),
        Json::Map(entries) => {
            entries.iter().map(|&(name, value)| key(name, meter) + data(value, meter)).sum()
        }
        scalar => (meter.count)(&scalar.render()),
    }
}

fn key(name: &str, meter: Meter) -> usize {
    Count::exact((meter.count)(name)).framed(meter.framing.key).tokens
}

pub fn schema(root: Json, meter: Meter) -> usize {
    Writer { references: References::of(root), meter }.schema(root, 0)
}

struct Writer<'a, 'm> {
    references: References<'a>,
    meter: Meter<'m>,
}

impl<'a> Writer<'a, '_> {
    /// `depth` is how many objects enclose `schema`. Nothing repeats inside a list or a union.
    fn schema(&self, schema: Json<'a>, depth: u32) -> usize {
        self.references.follow(schema, |schema| {
            schema.entries().iter().map(|&(word, value)| self.keyword(word, value, depth)).sum()
        })
    }

    fn keyword(&self, word: &str, value: Json<'a>, depth: u32) -> usize {
        let (meter, in_full) = (self.meter, self.meter.framing.dialect == Dialect::Fields);
        let tokens = match word {
            "title" | "additionalProperties" | "additional_properties" | "$schema" => return 0,
            // An SDK object has every keyword, most of them unset.
            _ if value.is_null() || DEFINITIONS.contains(&word) => return 0,
            "properties" => {
                let inner = depth + 1;
                let property = |&(name, schema)| key(name, meter) + self.schema(schema, inner);
                let repeats = in_full && (1..=DEEPEST_REPEAT).contains(&depth);
                value.entries().iter().map(property).sum::<usize>() * if repeats { 2 } else { 1 }
            }
            "items" | "anyOf" | "any_of" | "oneOf" | "allOf" => {
                let members = if let Json::List(members) = value { members } else { &[value] };
                members.iter().map(|&member| self.schema(member, DEEPEST_REPEAT + 1)).sum()
            }
            "type" => (meter.count)("string"),
            _ => data(value, meter),
        };
        tokens + if in_full { key(word, meter) } else { 0 }
    }
}
