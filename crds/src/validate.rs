//! Checks a resource against its CRD's schema, as the API server would, for running without one.

use kube::core::cel::{Validator, apply_defaults};
use reelproof_spec::{drop_nulls, excerpt};
use serde_json::{Map, Value};

/// Each problem names its field.
pub fn problems(schema: &Value, resource: &Value) -> Vec<String> {
    let (mut resource, mut found) = (resource.clone(), Vec::new());
    drop_nulls(&mut resource);
    check(&schema["properties"]["spec"], &resource["spec"], "spec", &mut found);
    // The rules take the right shape for granted.
    if found.is_empty()
        && let Err(errors) = Validator::new().validate(schema, &apply_defaults(schema, &resource), None)
    {
        let place = |path: &str| if path.is_empty() { String::new() } else { format!("{path}: ") };
        found.extend(errors.iter().map(|error| format!("{}{}", place(&error.field_path), error.message)));
    }
    found
}

/// With the nearest name first, if one is near enough to have been meant.
pub fn use_one_of(given: &str, known: &[&str]) -> String {
    let plain = |name: &str| name.to_lowercase().replace(['_', '-', ' '], "");
    let likeness = |name: &str| {
        let (given, name) = (plain(given), plain(name));
        strsim::jaro_winkler(&given, &name) + if name.contains(&given) || given.contains(&name) { 1.0 } else { 0.0 }
    };
    let nearest = known.iter().map(|name| (likeness(name), name)).filter(|(likeness, _)| *likeness > 0.75);
    let nearest =
        nearest.max_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, name)| format!("did you mean {name}? Otherwise "));
    format!("{}use one of {}", nearest.unwrap_or_default(), known.join(", "))
}

pub fn check(schema: &Value, value: &Value, path: &str, found: &mut Vec<String>) {
    let either = schema["x-kubernetes-int-or-string"] == true;
    let problem = match (schema["type"].as_str().unwrap_or_default(), value) {
        ("object", Value::Object(fields)) => return check_fields(schema, fields, path, found),
        ("array", Value::Array(items)) => {
            for (index, item) in items.iter().enumerate() {
                check(&schema["items"], item, &format!("{path}[{index}]"), found);
            }
            outside(schema, "minItems", "maxItems", items.len() as f64, " entries").or_else(|| repeated(schema, items))
        }
        (kind, Value::String(text)) if kind == "string" || either => check_text(schema, text),
        (kind, Value::Number(number)) if kind == "number" || ((kind == "integer" || either) && !number.is_f64()) => {
            outside(schema, "minimum", "maximum", number.as_f64().unwrap_or_default(), "")
        }
        ("boolean", Value::Bool(_)) => None,
        (kind, _) => {
            let wanted = match kind {
                "object" => "a mapping of fields",
                "array" => "a list",
                "integer" => "a whole number",
                "number" => "a number",
                "boolean" => "true or false",
                _ => "a text",
            };
            Some(format!(
                "must be {wanted}, not {}",
                value.as_str().map_or_else(|| excerpt(&value.to_string()).replace('"', ""), excerpt)
            ))
        }
    };
    found.extend(problem.map(|problem| format!("{path}: {problem}")));
}

fn check_fields(schema: &Value, fields: &Map<String, Value>, path: &str, found: &mut Vec<String>) {
    let required = schema["required"].as_array().into_iter().flatten().filter_map(Value::as_str);
    found.extend(
        required.filter(|name| !fields.contains_key(*name)).map(|name| format!("{path}.{name}: is not set; set it")),
    );
    for (name, value) in fields {
        match schema["properties"].get(name).or(schema.get("additionalProperties")) {
            Some(field) => check(field, value, &format!("{path}.{name}"), found),
            None => {
                let known: Vec<_> =
                    schema["properties"].as_object().into_iter().flatten().map(|(name, _)| name.as_str()).collect();
                found.push(format!("{path}.{name}: unknown field; {}", use_one_of(name, &known)));
            }
        }
    }
}

fn check_text(schema: &Value, text: &str) -> Option<String> {
    if let Some(choices) = schema["enum"].as_array().filter(|choices| !choices.contains(&text.into())) {
        let choices: Vec<_> = choices.iter().filter_map(Value::as_str).collect();
        return Some(format!("{} is not supported; use {}", excerpt(text), choices.join(" or ")));
    }
    let mismatch = schema["pattern"]
        .as_str()
        .filter(|pattern| regex::Regex::new(pattern).is_ok_and(|pattern| !pattern.is_match(text)));
    outside(schema, "minLength", "maxLength", text.chars().count() as f64, " characters")
        .or_else(|| mismatch.map(|pattern| format!("{} must match {pattern}", excerpt(text))))
}

fn outside(schema: &Value, low: &str, high: &str, value: f64, unit: &str) -> Option<String> {
    let verb = if unit.is_empty() { "be" } else { "have" };
    let below = schema[low].as_f64().filter(|&bound| value < bound).map(|bound| format!("at least {bound}"));
    let above = schema[high].as_f64().filter(|&bound| value > bound).map(|bound| format!("at most {bound}"));
    below.or(above).map(|bound| format!("must {verb} {bound}{unit}, not {value}"))
}

fn repeated(schema: &Value, items: &[Value]) -> Option<String> {
    schema.get("x-kubernetes-list-type")?;
    let key = schema["x-kubernetes-list-map-keys"][0].as_str();
    let keys: Vec<_> = items.iter().map(|item| key.map_or(item, |key| &item[key])).collect();
    let twice = keys.iter().enumerate().find(|(index, key)| keys[..*index].contains(key));
    twice.map(|(_, key)| format!("{key} appears twice; each must be unique"))
}
