//! The tokens that each provider adds around content, by model family.
//!
//! The figures are in `families.json`; `scripts/fit_framing.py` derives them from recorded requests.

use std::collections::BTreeMap;
use std::sync::{LazyLock, Mutex, PoisonError};

use serde::Deserialize;
use serde_json::{Map, Value};

/// A row is named for a family, or for a format whose unknown models it serves. It takes what it
/// lacks from the row that it is `like`, and its `names` are a pattern of its models' names.
/// A row named `family@format` overrides its family's in that format.
pub type Table = Map<String, Value>;

/// How a provider writes tools, calls and schemas into the prompt.
#[derive(Clone, Copy, Debug, Default, Deserialize, PartialEq, Eq)]
#[serde(rename_all = "snake_case")]
pub enum Dialect {
    /// Tools as TypeScript, arguments as JSON text.
    #[default]
    Typescript,
    /// Tools as JSON, each argument in a tag of its own.
    Tags,
    /// Tools and arguments as JSON, as most chat templates of open models write them.
    Json,
    /// Everything as keys and values with delimiter tokens.
    Fields,
    /// Like `Fields`, but a schema costs only its names and descriptions.
    Words,
}

/// How pixels become tokens.
#[derive(Clone, Copy, Debug, Deserialize, PartialEq)]
#[serde(rename_all = "snake_case")]
pub enum ImageRule {
    /// Squares of `side` pixels, after shrinking to `edge` pixels and `most` squares.
    Patches {
        side: u32,
        edge: u32,
        most: u32,
        factor: f64,
    },
    /// Squares of 512 pixels, after shrinking to 2,048 pixels and a short side of 768.
    Tiles {
        base: u32,
        tile: u32,
    },
    /// One view of the whole image, and crops of a large one, at this many tokens each.
    Crops(u32),
    /// The image is scaled up or down to the largest grid with at most this many cells.
    Grid(u32),
    Flat(u32),
}

impl Default for ImageRule {
    fn default() -> Self {
        Self::Flat(1600)
    }
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Framing {
    pub dialect: Dialect,
    pub keeps_old_reasoning: bool,
    /// Earlier turns keep their reasoning only in a request that has tools.
    pub keeps_old_reasoning_with_tools: bool,
    /// Tools are left out of the prompt when the request forbids calls.
    pub omits_barred_tools: bool,

    pub request: i32,
    /// A system prompt outside the messages.
    pub system: i32,
    /// A system prompt that shares its message with tools or a schema.
    pub shared_system: i32,
    /// Thinking with a budget.
    pub thinking: i32,
    pub task_budget: i32,
    /// An output schema, and its correction when there are tools too.
    pub schema: i32,
    pub schema_with_tools: i32,

    /// Having any tools, and then each one.
    pub tools: i32,
    pub tool: i32,
    /// Demanding some call, demanding a named tool, and having deferred tools.
    pub any_tool: i32,
    pub named_tool: i32,
    pub deferred_tools: i32,
    /// The provider's own tools, by the start of their type.
    pub built_in: BTreeMap<String, i32>,

    /// Every message, and then the extra for some.
    pub message: i32,
    pub assistant: i32,
    pub system_message: i32,
    /// A message with the role of the one before it.
    pub merge: i32,
    /// A history that ends in an assistant message.
    pub prefill: i32,

    pub call: i32,
    /// Each argument in `Tags`; each key in `Fields`.
    pub key: i32,
    pub result: i32,
    pub error: i32,
    /// A message with any call, one with several, and one with several results.
    pub calls: i32,
    pub call_batch: i32,
    pub result_batch: i32,
    /// Each result after the first of a batch.
    pub parallel: i32,
    /// Blocks that the provider expands, such as a reference to a deferred tool, by their type.
    pub expanded: BTreeMap<String, i32>,

    /// Around readable reasoning, and the guess for reasoning that cannot be read.
    pub reasoning: i32,
    pub hidden_reasoning: i32,
    /// Tokens for each 1,000 characters of a signature or of sealed reasoning, beyond the length
    /// of one that holds nothing. Zero where the length says nothing of the bill.
    pub seal_rate: usize,
    pub empty_seal: usize,
    /// The first byte of a seal whose content is not billed. Gemini has two kinds of envelope.
    pub unbilled_seal: Option<u8>,

    pub image_rule: ImageRule,
    /// The rules for `detail: "high"` and `detail: "original"`, where they differ.
    pub image_high: Option<ImageRule>,
    pub image_original: Option<ImageRule>,
    pub image: i32,
    pub document: i32,
    pub citations: i32,
    pub pdf_page: u32,
    pub audio_second: u32,
}

#[expect(clippy::missing_panics_doc, reason = "the table is compiled in")]
pub fn table() -> Table {
    serde_json::from_str(include_str!("families.json")).expect("a test reads the table")
}

static TABLE: LazyLock<Table> = LazyLock::new(table);

/// A row's name, its pattern of model names, its vocabulary, and whether that is the real one.
pub type Family = (&'static str, Option<&'static str>, &'static str, bool);

pub fn families() -> Vec<Family> {
    let family = |(name, row): (&'static String, &'static Value)| {
        let rows = lineage(&TABLE, "", name);
        let field = |key| rows.iter().find_map(|&row| TABLE[row].get(key));
        let is_exact = field("exact").is_some_and(|exact| exact == true);
        let vocabulary = field("vocabulary").and_then(Value::as_str).unwrap_or_default();
        (name.as_str(), row["names"].as_str(), vocabulary, is_exact)
    };
    TABLE.iter().filter(|(name, _)| !name.contains('@')).map(family).collect()
}

impl Framing {
    /// The constants for a `Model.family`. An unknown family gets the format's default.
    #[expect(clippy::missing_panics_doc, reason = "the table is compiled in")]
    pub fn of(format: &str, family: &str) -> &'static Self {
        // Keyed by rows of the table, so it is bounded whatever names callers pass.
        static RESOLVED: Mutex<BTreeMap<Vec<&str>, &Framing>> = Mutex::new(BTreeMap::new());
        let mut resolved = RESOLVED.lock().unwrap_or_else(PoisonError::into_inner);
        resolved.entry(lineage(&TABLE, format, family)).or_insert_with_key(|rows| {
            Box::leak(Box::new(Self::resolve(&TABLE, rows).expect("a test reads every row")))
        })
    }

    /// Takes each field from the first of `rows` that has it.
    pub fn resolve(table: &Table, rows: &[&str]) -> serde_json::Result<Self> {
        let mut fields = Map::new();
        for (key, value) in rows.iter().filter_map(|&row| table[row].as_object()).flatten() {
            if !matches!(key.as_str(), "like" | "names" | "vocabulary" | "exact") {
                fields.entry(key).or_insert_with(|| value.clone());
            }
        }
        serde_json::from_value(fields.into())
    }
}

/// The rows that apply to a family in a format, the most specific first.
pub fn lineage<'a>(table: &'a Table, format: &str, family: &str) -> Vec<&'a str> {
    let row = |name: &str| table.get_key_value(name).map(|(name, _)| name.as_str());
    let first = row(family).or_else(|| row(format));
    std::iter::successors(first, |&name| row(table[name]["like"].as_str()?))
        .flat_map(|name| [row(&format!("{name}@{format}")), Some(name)])
        .flatten()
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_row_resolves_and_follows_the_row_that_it_is_like() {
        let table = table();
        for (at, (name, row)) in table.iter().enumerate() {
            Framing::resolve(&table, &[name]).unwrap();
            if let Some(parent) = row["like"].as_str() {
                assert!(table.keys().take(at).any(|key| key == parent), "{name}");
            }
        }
    }

    #[test]
    fn a_family_keeps_its_framing_in_another_format() {
        assert_eq!(Framing::of("openai-chat", "claude-4.5").dialect, Dialect::Tags);
        assert_eq!(Framing::of("anthropic", "").dialect, Dialect::Tags);
        assert_eq!(Framing::of("gemini", "new").dialect, Dialect::Fields);
        assert_eq!(Framing::of("", "").dialect, Dialect::Typescript);
    }
}
