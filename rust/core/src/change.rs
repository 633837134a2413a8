//! Changes to a message or a request, as data. Each source carries them out on what it holds.

use bumpalo::Bump;
use bumpalo::collections::Vec as BumpVec;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};
use serde_json::Value;

use crate::json::{Json, Patch, Step};
use crate::source::read_json;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Change {
    Put(#[serde(serialize_with = "pack_value", deserialize_with = "unpack_value")] Value),
    Remove,
    /// Of a list's items the last comes first, so a removal moves none that is still to change.
    /// A missing key is added, an index past the end appends, and a missing map is made.
    Within(Vec<(Step, Change)>),
}

impl Change {
    /// `None` if there are no patches.
    pub fn of(patches: impl IntoIterator<Item = Patch>) -> Option<Self> {
        Self::amended(None, patches)
    }

    /// `root`, with `patches` in place of what it does at their paths.
    pub fn amended(
        mut root: Option<Self>,
        patches: impl IntoIterator<Item = Patch>,
    ) -> Option<Self> {
        for Patch { path, value } in patches {
            let leaf = value.map_or(Self::Remove, Self::Put);
            root.get_or_insert(Self::Within(Vec::new())).insert(&path, leaf);
        }
        root
    }

    pub fn members(&self) -> &[(Step, Self)] {
        if let Self::Within(inner) = self { inner } else { &[] }
    }

    /// What it does at `path`; `None` if it has no change of its own for that place.
    pub fn at(&self, path: &[Step]) -> Option<&Self> {
        path.iter().try_fold(self, |change, step| {
            let members = change.members();
            members.binary_search_by(|(known, _)| step.cmp(known)).ok().map(|at| &members[at].1)
        })
    }

    fn insert(&mut self, path: &[Step], leaf: Self) {
        let Some((&step, rest)) = path.split_first() else { return *self = leaf };
        let Self::Within(inner) = self else { return };
        let at = inner.binary_search_by(|(known, _)| step.cmp(known)).unwrap_or_else(|at| {
            // Most hold one change, and thousands of them are kept.
            inner.reserve_exact(usize::from(inner.is_empty()));
            inner.insert(at, (step, Self::Within(Vec::new())));
            at
        });
        inner[at].1.insert(rest, leaf);
    }

    /// What `json` becomes; `None` if it is removed.
    pub fn applied<'a>(&'a self, json: Json<'a>, arena: &'a Bump) -> Option<Json<'a>> {
        let inner = match self {
            Self::Put(value) => return Some(Json::from_value(value, arena)),
            Self::Remove => return None,
            Self::Within(inner) => inner,
        };
        let mut items = BumpVec::from_iter_in(json.items().iter().copied(), arena);
        let mut entries = BumpVec::from_iter_in(json.entries().iter().copied(), arena);
        for (step, change) in inner {
            let new = change.applied(json.at(&[*step]), arena);
            match *step {
                Step::Index(at) => put(&mut items, at, new),
                Step::Key(key) => {
                    let at = entries.iter().position(|entry| entry.0 == key);
                    put(&mut entries, at.unwrap_or(usize::MAX), new.map(|new| (key, new)));
                }
            }
        }
        Some(match json {
            Json::List(_) => Json::List(items.into_bump_slice()),
            _ => Json::Map(entries.into_bump_slice()),
        })
    }
}

/// Packed bytes do not describe themselves, so a value other than a string goes as JSON text.
fn pack_value<S: Serializer>(value: &Value, out: S) -> Result<S::Ok, S::Error> {
    match value {
        Value::String(text) => (false, text).serialize(out),
        other => (true, other.to_string()).serialize(out),
    }
}

fn unpack_value<'de, D: Deserializer<'de>>(from: D) -> Result<Value, D::Error> {
    match <(bool, &str)>::deserialize(from)? {
        (false, text) => Ok(text.into()),
        (true, json) => read_json(json.as_bytes(), |json| Ok(json.to_value()))
            .map_err(|_| de::Error::custom("not JSON")),
    }
}

fn put<T>(members: &mut BumpVec<T>, at: usize, new: Option<T>) {
    match (members.get_mut(at), new) {
        (Some(old), Some(new)) => *old = new,
        (Some(_), None) => drop(members.remove(at)),
        (None, new) => members.extend(new),
    }
}
