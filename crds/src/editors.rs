//! One JSON Schema for every kind, from which editors complete and check a manifest.

use serde_json::{Value, json};

use crate::schema::{kind_of, schema_of};
use crate::{GROUP, VERSION, definitions};

/// Turns Kubernetes' dialect into draft 7. The API server refuses unknown fields without being told to.
fn translate(schema: &mut Value) {
    let Some(keywords) = schema.as_object_mut() else { return };
    if keywords.contains_key("x-kubernetes-int-or-string") {
        keywords.insert("type".into(), json!(["integer", "string"]));
    }
    if keywords.contains_key("properties") {
        keywords.entry("additionalProperties").or_insert(false.into());
    }
    keywords.retain(|name, _| !name.starts_with("x-kubernetes") && !["format", "nullable"].contains(&name.as_str()));
    for (name, value) in keywords {
        match (name.as_str(), value) {
            ("properties", Value::Object(fields)) => fields.values_mut().for_each(translate),
            ("items" | "additionalProperties", inner) => translate(inner),
            _ => {}
        }
    }
}

pub fn json_schema() -> Value {
    let definitions = definitions();
    let of_kind = |definition: &Value| {
        let mut spec = schema_of(definition)["properties"]["spec"].clone();
        translate(&mut spec);
        json!({"if": {"properties": {"kind": {"const": kind_of(definition)}}, "required": ["kind"]}, "then": {"properties": {"spec": spec}}})
    };
    json!({
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": "reelproof manifest",
        "type": "object",
        "required": ["apiVersion", "kind", "metadata", "spec"],
        "additionalProperties": false,
        "properties": {
            "apiVersion": {"const": format!("{GROUP}/{VERSION}")},
            "kind": {"enum": Value::from_iter(definitions.iter().map(kind_of))},
            "metadata": {"type": "object", "required": ["name"], "properties": {"name": {"type": "string", "maxLength": 63}}},
            "spec": {"type": "object"},
            "status": {"type": "object"},
        },
        "allOf": Value::from_iter(definitions.iter().map(of_kind)),
    })
}
