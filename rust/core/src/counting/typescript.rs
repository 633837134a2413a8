//! Tools and output schemas as OpenAI writes them into the prompt.

use std::collections::HashSet;
use std::mem::take;

use super::Definition;
use super::schema::{References, shown};
use crate::json::Json;

/// Keywords that have no place in a type, and so become comments.
const CONSTRAINTS: [&str; 11] = [
    "format",
    "pattern",
    "minimum",
    "maximum",
    "exclusiveMinimum",
    "exclusiveMaximum",
    "minLength",
    "maxLength",
    "minItems",
    "maxItems",
    "examples",
];

pub fn namespace(functions: &[Definition]) -> String {
    let mut out = String::from("# Tools\n\n## functions\n\nnamespace functions {\n\n");
    for &Definition { name, description, schema } in functions {
        comment(&mut out, description);
        // A custom tool has a grammar in place of a schema.
        comment(&mut out, schema.text().unwrap_or_default());
        out.extend(["type ", name, " = ("]);
        if !schema.get("properties").entries().is_empty() {
            out.push_str("_: ");
            heading(&mut out, schema);
            write_type(&mut out, schema, &References::of(schema));
        }
        out.push_str(") => any;\n\n");
    }
    out + "} // namespace functions"
}

pub fn response_format(format: Definition) -> String {
    let mut out = format!("# Response Formats\n\n## {}\n\n", format.name);
    comment(&mut out, format.description);
    out + &shown(format.schema).to_string()
}

fn comment(out: &mut String, text: &str) {
    for line in text.lines().map(str::trim).filter(|line| !line.is_empty()) {
        out.extend(["// ", line, "\n"]);
    }
}

fn heading(out: &mut String, schema: Json) {
    let [title, description] =
        ["title", "description"].map(|key| schema.get(key).text().unwrap_or_default());
    comment(out, title);
    if !title.is_empty() && !description.is_empty() {
        out.push_str("//\n");
    }
    comment(out, description);
    for (key, value) in constraints(schema) {
        out.extend(["// ", key, ": ", &value.render(), "\n"]);
    }
}

fn constraints(schema: Json<'_>) -> impl Iterator<Item = (&str, Json<'_>)> {
    schema.entries().iter().copied().filter(|(key, _)| CONSTRAINTS.contains(key))
}

fn default_of(schema: Json) -> Option<Json> {
    schema.entries().iter().find(|(key, _)| *key == "default").map(|&(_, value)| value)
}

fn union<'a>(out: &mut String, members: &[Json<'a>], mut write: impl FnMut(&mut String, Json<'a>)) {
    for (at, &member) in members.iter().enumerate() {
        out.push_str(if at > 0 { " | " } else { "" });
        write(out, member);
    }
}

fn write_type<'a>(out: &mut String, schema: Json<'a>, references: &References<'a>) {
    references.follow(schema, |schema| {
        let listed = |key| Some(schema.get(key).items()).filter(|items| !items.is_empty());
        if let Some(members) = ["anyOf", "oneOf", "allOf"].into_iter().find_map(listed) {
            union(out, members, |out, member| write_type(out, member, references));
        } else if let Some(values) = listed("enum") {
            union(out, values, |out, value| out.push_str(&value.render()));
        } else if !schema.get("const").is_null() {
            out.push_str(&schema.get("const").render());
        } else {
            write_kinds(out, schema, references);
        }
    });
}

fn write_kinds<'a>(out: &mut String, schema: Json<'a>, references: &References<'a>) {
    let has_properties = !schema.get("properties").entries().is_empty();
    let implied = if has_properties { "object" } else { "any" };
    let only = [Json::Text(schema.get("type").text().unwrap_or(implied))];
    let kinds = if let Json::List(kinds) = schema.get("type") { kinds } else { &only };
    // Each is written out once, so that a repeated kind cannot multiply the work.
    let (mut object, mut array) = (has_properties, true);
    union(out, kinds, |out, kind| match kind.text() {
        Some("object") if take(&mut object) => write_object(out, schema, references),
        Some("array") if take(&mut array) => {
            write_type(out, schema.get("items"), references);
            out.push_str("[]");
        }
        Some("integer") => out.push_str("number"),
        kind => out.push_str(kind.unwrap_or("any")),
    });
}

/// An object goes on one line unless a property has a comment.
fn write_object<'a>(out: &mut String, schema: Json<'a>, references: &References<'a>) {
    let properties = schema.get("properties").entries();
    let required: HashSet<_> =
        schema.get("required").items().iter().filter_map(|n| n.text()).collect();
    let commented = properties.iter().any(|&(_, property)| {
        ["title", "description"]
            .iter()
            .any(|key| property.get(key).text().is_some_and(|t| !t.is_empty()))
            || default_of(property).is_some()
            || constraints(property).next().is_some()
    });
    out.push_str(if commented { "{\n" } else { "{ " });
    for (at, &(name, property)) in properties.iter().enumerate() {
        heading(out, property);
        out.extend([name, if required.contains(name) { ": " } else { "?: " }]);
        write_type(out, property, references);
        match default_of(property) {
            Some(value) => out.extend([", // default: ", &value.render(), "\n"]),
            None if commented => out.push_str(",\n"),
            None => out.push_str(if at + 1 < properties.len() { ", " } else { " " }),
        }
    }
    out.push('}');
}

#[cfg(test)]
mod tests {
    use bumpalo::Bump;
    use serde_json::{Value, json};

    use super::*;

    fn rendered(description: &str, schema: &Value) -> String {
        let arena = Bump::new();
        let schema = Json::from_value(schema, &arena);
        let text = namespace(&[Definition { description, name: "f", schema }]);
        text.split("\n\n").nth(3).unwrap().to_owned()
    }

    #[test]
    fn plain_properties_share_a_line() {
        let properties = json!({"a": {"type": "integer"}, "b": {"enum": ["x", "y"]}});
        let schema = json!({"properties": properties, "required": ["a"]});
        assert_eq!(rendered("", &schema), r#"type f = (_: { a: number, b?: "x" | "y" }) => any;"#);
    }

    #[test]
    fn descriptions_titles_and_defaults_are_comments() {
        let a = json!({"title": "A", "description": "Some", "type": "array", "default": []});
        assert_eq!(
            rendered("One\n\n  two", &json!({"properties": {"a": a}})),
            "// One\n// two\ntype f = (_: {\n// A\n//\n// Some\na?: any[], // default: []\n}) => any;"
        );
    }

    #[test]
    fn a_recursive_reference_is_written_out_once() {
        let node = json!({"properties": {"next": {"$ref": "#/$defs/Node"}}});
        let schema = json!({"properties": node["properties"], "$defs": {"Node": node}});
        assert_eq!(rendered("", &schema), "type f = (_: { next?: { next?: any } }) => any;");
    }
}
