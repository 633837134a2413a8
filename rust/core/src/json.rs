//! A borrowed view of request data, and patches against it.

use std::sync::OnceLock;

use bumpalo::Bump;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de, ser};
use serde_json::Value;

/// Containers may nest this deep. Real tool schemas stay under 30.
pub const MAX_DEPTH: usize = 200;
/// One message may hold this many values.
pub const MAX_VALUES: usize = 2_000_000;

/// Text is borrowed from the caller and containers live in a bump arena, so a view is cheap.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Json<'a> {
    Null,
    Bool(bool),
    Int(i64),
    Float(f64),
    Text(&'a str),
    Bytes(&'a [u8]),
    List(&'a [Json<'a>]),
    Map(&'a [(&'a str, Json<'a>)]),
    /// Something with no data that we can read, such as an open file.
    Opaque,
}

impl<'a> Json<'a> {
    pub fn from_value(value: &'a Value, arena: &'a Bump) -> Self {
        match value {
            Value::Null => Self::Null,
            Value::Bool(flag) => Self::Bool(*flag),
            Value::Number(n) => {
                n.as_i64().map_or_else(|| Self::Float(n.as_f64().unwrap_or_default()), Self::Int)
            }
            Value::String(text) => Self::Text(text),
            Value::Array(items) => Self::List(
                arena.alloc_slice_fill_iter(items.iter().map(|item| Self::from_value(item, arena))),
            ),
            Value::Object(map) => Self::Map(arena.alloc_slice_fill_iter(
                map.iter().map(|(key, item)| (key.as_str(), Self::from_value(item, arena))),
            )),
        }
    }

    /// The value under `key`; `Null` if it is absent or this is no map.
    #[must_use]
    pub fn get(self, key: &str) -> Self {
        self.entries().iter().find(|(name, _)| *name == key).map_or(Self::Null, |&(_, value)| value)
    }

    /// The value that `path` leads to.
    #[must_use]
    pub fn at(self, path: &[Step]) -> Self {
        path.iter().fold(self, |value, step| match *step {
            Step::Key(key) => value.get(key),
            Step::Index(index) => value.items().get(index).copied().unwrap_or(Self::Null),
        })
    }

    /// The value that these keys lead to.
    #[must_use]
    pub fn under(self, keys: &[&str]) -> Self {
        keys.iter().fold(self, |value, key| value.get(key))
    }

    pub fn is_null(self) -> bool {
        matches!(self, Self::Null)
    }

    pub fn is_true(self) -> bool {
        matches!(self, Self::Bool(true))
    }

    pub fn text(self) -> Option<&'a str> {
        if let Self::Text(text) = self { Some(text) } else { None }
    }

    /// A count: a whole number of zero or more.
    pub fn count(self) -> Option<u64> {
        if let Self::Int(n) = self { n.try_into().ok() } else { None }
    }

    pub fn items(self) -> &'a [Self] {
        if let Self::List(items) = self { items } else { &[] }
    }

    pub fn entries(self) -> &'a [(&'a str, Self)] {
        if let Self::Map(entries) = self { entries } else { &[] }
    }

    /// Compact JSON text.
    pub fn render(self) -> String {
        serde_json::to_string(&self).unwrap_or_default()
    }

    pub fn to_value(self) -> Value {
        serde_json::to_value(self).unwrap_or_default()
    }

    /// Bytes on the wire, before escaping. Raw bytes travel as base64.
    pub fn wire_bytes(self) -> usize {
        match self {
            Self::Text(text) => text.len() + 2,
            Self::Bytes(bytes) => bytes.len().div_ceil(3) * 4 + 2,
            Self::List(items) => 2 + items.iter().map(|item| item.wire_bytes() + 1).sum::<usize>(),
            Self::Map(entries) => {
                2 + entries.iter().map(|(key, v)| key.len() + 4 + v.wire_bytes()).sum::<usize>()
            }
            _ => 5,
        }
    }
}

impl Serialize for Json<'_> {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        match *self {
            Self::Null | Self::Opaque | Self::Bytes(_) => out.serialize_unit(),
            Self::Bool(flag) => out.serialize_bool(flag),
            Self::Int(n) => out.serialize_i64(n),
            Self::Float(n) => out.serialize_f64(n),
            Self::Text(text) => out.serialize_str(text),
            Self::List(items) => out.collect_seq(items),
            Self::Map(entries) => out.collect_map(entries.iter().copied()),
        }
    }
}

/// A key that a format's file spells out.
type Key = &'static str;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Step {
    Key(#[serde(serialize_with = "pack_key", deserialize_with = "unpack_key")] Key),
    Index(usize),
}

/// A resting conversation holds a key as its position here. The formats have a few dozen.
static PACKED_KEYS: [OnceLock<Key>; 128] = [const { OnceLock::new() }; _];

fn pack_key<S: Serializer>(key: &Key, out: S) -> Result<S::Ok, S::Error> {
    let at = PACKED_KEYS.iter().position(|known| known.get_or_init(|| key) == key);
    at.ok_or_else(|| ser::Error::custom("too many keys"))?.serialize(out)
}

fn unpack_key<'de, D: Deserializer<'de>>(from: D) -> Result<Key, D::Error> {
    let key = PACKED_KEYS.get(usize::deserialize(from)?).and_then(OnceLock::get);
    key.copied().ok_or_else(|| de::Error::custom("no such key"))
}

impl Step {
    pub fn key(self) -> Option<&'static str> {
        if let Self::Key(key) = self { Some(key) } else { None }
    }
}

/// One change to a message or a request. `path` is into it as it was before any patch.
#[derive(Debug, PartialEq)]
pub struct Patch {
    pub path: Vec<Step>,
    /// `None` removes the entry or item. With an empty path it removes the message.
    pub value: Option<Value>,
}
