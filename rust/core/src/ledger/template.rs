//! Clears a result without reading its message again.
//!
//! When a result is first read, we note how its format would write text in its place. Clearing
//! thousands at once is then a few copies and some arithmetic for each.

use serde_json::{Map, Value};

use super::reading::{Holds, Reader, Reading, Slot, Traits, narrow};
use crate::counting;
use crate::formats::{Format, Rewrite};
use crate::identity;
use crate::json::{Json, Step};
use crate::marker::{self, Original};
use crate::message::{Content, Message, Part, ToolResult};

/// Bounds the search for a template, and so the cost of a huge parallel batch.
const MOST_TEMPLATES: usize = 255;

/// Zero is for results that have none.
pub type TemplateId = u8;

#[derive(PartialEq, Eq)]
pub struct Template {
    /// Where the text goes.
    pub path: Vec<Step>,
    /// The text goes inside a map, under this key.
    wrapper: Option<Box<str>>,
    /// The sibling of the text that holds the call's id.
    pub id_key: Box<str>,
}

#[derive(Default)]
pub struct Templates(Vec<Template>);

impl Templates {
    pub fn get(&self, id: TemplateId) -> Option<&Template> {
        self.0.get(usize::from(id).checked_sub(1)?)
    }

    /// The result's template, and the bytes that it would replace.
    pub(super) fn learn(
        &mut self,
        format: &dyn Format,
        message: &Message,
        part: &Part,
        result: &ToolResult,
    ) -> Option<(TemplateId, u32)> {
        let [patch] =
            <[_; 1]>::try_from(format.rewrite(message, part, Rewrite::Result(""))).ok()?;
        let wrapper = match patch.value? {
            Value::String(_) => None,
            Value::Object(map) if map.len() == 1 && map.values().all(Value::is_string) => {
                map.into_iter().next()
            }
            _ => return None,
        };
        let siblings = message.raw.at(patch.path.split_last()?.1).entries();
        let is_id = |value: Json| value.text().is_some_and(|text| std::ptr::eq(text, result.id));
        let (id_key, _) = siblings.iter().find(|entry| is_id(entry.1))?;
        let bytes = narrow(message.raw.at(&patch.path).wire_bytes());
        let template = Template {
            path: patch.path,
            wrapper: wrapper.map(|(key, _)| key.into()),
            id_key: (*id_key).into(),
        };
        let at = self.0.iter().position(|known| *known == template).unwrap_or(self.0.len());
        if at == self.0.len() && at < MOST_TEMPLATES {
            self.0.push(template);
        }
        (at < MOST_TEMPLATES).then(|| (at as TemplateId + 1, bytes))
    }
}

impl Reading {
    /// Whether `Reader::clear` can clear this part.
    pub fn has_template(&self, part: u32) -> bool {
        let slot =
            self.slots.binary_search_by_key(&part, |slot| slot.part).map(|at| &self.slots[at]);
        !self.row.holds.contains(Holds::GUESS) && slot.is_ok_and(|slot| slot.template != 0)
    }
}

impl Reader<'_> {
    /// Makes `reading` what a reading of the message with this part cleared would be, and returns
    /// the template and the value to write there.
    pub fn clear(&self, reading: &mut Reading, part: u32) -> Option<(TemplateId, Value)> {
        let at = reading.slots.binary_search_by_key(&part, |slot| slot.part).ok()?;
        let (row, slot) = (&mut reading.row, &mut reading.slots[at]);
        let id = slot.template;
        let wrapper = self.catalogue.templates.get(id)?.wrapper.as_deref();
        let original = Original { reference: slot.reference, chars: slot.chars };
        let marker = marker::cleared(self.catalogue.tools.name(slot.tool), "result", original);

        let entry = [(wrapper.unwrap_or_default(), Json::Text(&marker))];
        let (json, content) = match wrapper {
            Some(_) => (Json::Map(&entry), Content::Data(Json::Map(&entry))),
            None => (Json::Text(&marker), Content::Text(&marker)),
        };
        let tokens = narrow(counting::result_content(&[content], self.meter).tokens);
        let bytes = narrow(json.wire_bytes());
        row.tokens = row.tokens.saturating_sub(slot.tokens).saturating_add(tokens);
        row.bytes = row.bytes.saturating_sub(slot.bytes).saturating_add(bytes);
        let share = |cleared| {
            identity::of_part(part as usize, identity::of_result(slot.reference, cleared))
        };
        row.identity = row.identity.wrapping_sub(share(false)).wrapping_add(share(true));
        let traits = slot.traits.difference(Traits::MEDIA) | Traits::CLEARED;
        *slot = Slot { tokens, bytes, gain: 0, template: 0, traits, ..*slot };

        let marker = Value::String(marker);
        Some((
            id,
            match wrapper {
                Some(key) => Value::Object(Map::from_iter([(key.to_owned(), marker)])),
                None => marker,
            },
        ))
    }
}
