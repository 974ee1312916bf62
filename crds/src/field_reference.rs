//! The manual's page of all fields, made from the schemas. A field that several kinds share is described once.

use std::collections::{BTreeMap, HashMap};

use serde_json::Value;

use crate::schema::{kind_of, schema_of};
use crate::{RUN_KIND, SCHEDULE_KIND, definitions};

const OPENING: &str = "# Fields\n\nGenerated from the types by `make manifests`. Each kind's table has the fields of its `spec`. \
                       In a `TrainingRun`, a job's own fields go under its phase's key.\n";

#[derive(Default)]
struct Page {
    text: String,
    /// The heading that each field, by its name and schema, is under.
    described: HashMap<String, String>,
    /// The heading of each set of fields.
    tables: HashMap<String, String>,
}

fn link(heading: &str) -> String {
    format!("[{heading}](#{})", heading.to_lowercase().replace('.', ""))
}

fn form(schema: &Value) -> String {
    let bounds = |low: &str, high: &str| match (&schema[low], &schema[high]) {
        (Value::Null, Value::Null) => String::new(),
        (low, high) => {
            let [low, high] = [low, high].map(|bound| bound.as_f64().map(|bound| bound.to_string()));
            format!(
                ", {}",
                [low.map(|low| format!("from {low}")), high.map(|high| format!("up to {high}"))]
                    .into_iter()
                    .flatten()
                    .collect::<Vec<_>>()
                    .join(" ")
            )
        }
    };
    match (schema["enum"].as_array(), schema["type"].as_str()) {
        (Some(choices), _) => {
            Vec::from_iter(choices.iter().filter_map(Value::as_str).map(|choice| format!("`{choice}`"))).join(", ")
        }
        (_, Some("array")) => format!("list of {}", form(&schema["items"])),
        (_, Some(kind)) => format!("{kind}{}", bounds("minimum", "maximum")),
        (_, None) => "quantity".into(),
    }
}

impl Page {
    fn table(&mut self, heading: &str, schema: &Value) {
        let (mut rows, mut elsewhere, mut inner) = (String::new(), BTreeMap::<_, Vec<_>>::new(), Vec::new());
        for (name, field) in schema["properties"].as_object().into_iter().flatten() {
            let home = self.described.entry(format!("{name}{field}")).or_insert(heading.into());
            if home != heading {
                elsewhere.entry(home.clone()).or_default().push(format!("`{name}`"));
                continue;
            }
            let (object, mut form) = (field.get("items").unwrap_or(field), form(field));
            if let Some(fields) =
                object.get("properties").filter(|fields| fields.as_object().is_some_and(|all| !all.is_empty()))
            {
                let own = format!("{heading}.{name}");
                let home = self.tables.entry(fields.to_string()).or_insert(own.clone());
                form = form.replace("object", &link(home));
                inner.extend((*home == own).then_some((own, object)));
            }
            let is_required = schema["required"].as_array().is_some_and(|all| all.contains(&name.as_str().into()));
            let default = field
                .get("default")
                .filter(|value| !value.is_object() && value.as_array().is_none_or(|all| !all.is_empty()));
            let need = if is_required {
                " Required.".into()
            } else {
                default.map(|value| format!(" Default: `{value}`.")).unwrap_or_default()
            };
            let meaning = field["description"]
                .as_str()
                .unwrap_or_default()
                .replace('\n', " ")
                .replace('|', "\\|")
                .replace('<', "&lt;");
            rows += &format!("| `{name}` | {form} | {meaning}{need} |\n");
        }
        self.text += &format!("\n{} {heading}\n", if heading.contains('.') { "###" } else { "##" });
        if !rows.is_empty() {
            self.text += &format!("\n| Field | Form | Meaning |\n| --- | --- | --- |\n{rows}");
        }
        for (home, names) in elsewhere {
            self.text += &format!("\nAs in {}: {}.\n", link(&home), names.join(", "));
        }
        inner.into_iter().for_each(|(heading, object)| self.table(&heading, object));
    }
}

pub fn field_reference() -> String {
    let (mut definitions, mut page) = (definitions(), Page { text: OPENING.into(), ..Page::default() });
    // These two are made of the others' fields.
    definitions.sort_by_key(|definition| [RUN_KIND.name, SCHEDULE_KIND.name].contains(&kind_of(definition)));
    definitions
        .iter()
        .for_each(|definition| page.table(kind_of(definition), &schema_of(definition)["properties"]["spec"]));
    page.text
}
