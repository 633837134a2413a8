//! For `scripts/fit_framing.py`: counts each request on standard input, and reports how much the
//! count moves with each constant of the framing table.

use std::collections::HashMap;
use std::error::Error;
use std::sync::Arc;

use bumpalo::Bump;
use serde::Deserialize;
use serde_json::{Map, Value, json};
use tokenweir_core::counting::framing::{self, Framing, Table};
use tokenweir_core::counting::vocabulary::Vocabulary;
use tokenweir_core::formats::{self, Meter};
use tokenweir_core::json::Json;
use tokenweir_core::ledger::Reader;

/// Large enough that a rate for 1,000 characters moves a count by whole tokens.
const STEP: i64 = 16;

#[derive(Deserialize)]
struct Case {
    format: String,
    family: String,
    vocabulary: String,
    request: Value,
}

/// A family's framing, and a copy for each constant with that constant raised by `STEP`.
struct Variants {
    plain: &'static Framing,
    raised: Vec<(String, &'static Framing)>,
}

fn constants(path: &str, value: &Value, found: &mut Vec<String>) {
    for (key, value) in value.as_object().into_iter().flatten() {
        if value.is_i64() && key != "unbilled_seal" {
            found.push(format!("{path}/{key}"));
        } else if matches!(key.as_str(), "built_in" | "expanded") {
            constants(&format!("{path}/{key}"), value, found);
        }
    }
}

fn variants(format: &str, family: &str) -> Result<Variants, Box<dyn Error>> {
    let table = framing::table();
    let rows = framing::lineage(&table, format, family);
    let mut paths = Vec::new();
    for row in &rows {
        constants(&format!("/{row}"), &table[*row], &mut paths);
    }
    let mut raised = Vec::new();
    for path in paths {
        let mut changed = Value::Object(table.clone());
        let constant = changed.pointer_mut(&path).ok_or("no such constant")?;
        *constant = (constant.as_i64().unwrap_or_default() + STEP).into();
        let changed: Table = serde_json::from_value(changed)?;
        raised.push((path, &*Box::leak(Box::new(Framing::resolve(&changed, &rows)?))));
    }
    Ok(Variants { plain: Framing::of(format, family), raised })
}

fn tokens(case: &Case, framing: &'static Framing) -> Result<i64, Box<dyn Error>> {
    let format = formats::named(&case.format).ok_or("unknown format")?;
    let vocabulary = Vocabulary::named(&case.vocabulary).ok_or("unknown vocabulary")?;
    let arena = Bump::new();
    let request = Json::from_value(&case.request, &arena);
    let history = request.get(format.history_key());
    let messages = if let Json::List(messages) = history { messages } else { &[history] };
    let mut reader = Reader::new(format, framing, Arc::new(vocabulary));
    let mut ledger = reader.ledger();
    for &message in messages {
        ledger.push(&reader.read(message).map_err(|e| format!("{e:?}"))?);
    }
    let meter = Meter { count: &|text| vocabulary.count(text), framing };
    let preamble = format.preamble(request, meter).map_err(|e| format!("{e:?}"))?;
    Ok(ledger.tokens(&preamble) as i64)
}

fn main() -> Result<(), Box<dyn Error>> {
    let mut known = HashMap::new();
    for line in std::io::stdin().lines() {
        let case: Case = serde_json::from_str(&line?)?;
        let key = (case.format.clone(), case.family.clone());
        if !known.contains_key(&key) {
            known.insert(key.clone(), variants(&case.format, &case.family)?);
        }
        let plain = tokens(&case, known[&key].plain)?;
        let mut slopes = Map::new();
        for (path, framing) in &known[&key].raised {
            let slope = tokens(&case, framing)? - plain;
            if slope != 0 {
                slopes.insert(path.clone(), (slope as f64 / STEP as f64).into());
            }
        }
        println!("{}", json!({"tokens": plain, "slopes": slopes}));
    }
    Ok(())
}
