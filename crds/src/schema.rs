//! The CustomResourceDefinitions: the derived schemas, plus columns and the rules that span fields.

use kube::CustomResourceExt;
use serde_json::{Value, json};

use crate::phase_rules::{job_rules, phase_rules, run_rules};
use crate::resources::{DataJob, EvalJob, EvalSchedule, GRPOJob, ORPOJob, SFTJob, TrainingRun};
use crate::{RUN_KIND, SCHEDULE_KIND};

/// Settings that are off unless named. A bare `length:` is kept as null, so that it can be refused and not just vanish.
pub const SWITCHES: [&str; 9] = [
    "/rewards/accuracy/verifier",
    "/rewards/length",
    "/rewards/overlong",
    "/rewards/visualEvidence",
    "/rewards/antiHallucination",
    "/rewards/consistency",
    "/tuning/full",
    "/coldStart/evaluator",
    "/claims/writer",
];

pub fn definitions() -> Vec<Value> {
    [
        TrainingRun::crd(),
        SFTJob::crd(),
        GRPOJob::crd(),
        ORPOJob::crd(),
        EvalJob::crd(),
        DataJob::crd(),
        EvalSchedule::crd(),
    ]
    .iter()
    .map(|derived| finish(json!(derived)))
    .collect()
}

pub fn schema_of(definition: &Value) -> &Value {
    &definition["spec"]["versions"][0]["schema"]["openAPIV3Schema"]
}

pub fn kind_of(definition: &Value) -> &str {
    definition["spec"]["names"]["kind"].as_str().unwrap_or_default()
}

fn finish(mut definition: Value) -> Value {
    let kind = kind_of(&definition).to_owned();
    // Deleting a definition deletes every resource of its kind.
    definition["metadata"]["annotations"] = json!({"helm.sh/resource-policy": "keep"});
    definition["spec"]["names"]["categories"] = json!(["reelproof"]);
    let version = &mut definition["spec"]["versions"][0];
    version["additionalPrinterColumns"] =
        if kind == SCHEDULE_KIND.name { schedule_columns() } else { columns(kind == RUN_KIND.name) };
    let schema = &mut version["schema"]["openAPIV3Schema"];
    tidy(&mut schema["properties"]["spec"], "spec", true);
    tidy(&mut schema["properties"]["status"], "status", false);
    schema["properties"]["status"]["description"] = "What the operator has seen.".into();
    let short_name = ("self.metadata.name.size() <= 63".into(), "metadata.name must be at most 63 characters".into());
    add_rules(schema, vec![short_name]);
    let spec = &mut schema["properties"]["spec"];
    if kind == RUN_KIND.name {
        let rules = phase_rules(&spec["properties"]["phases"]["items"]);
        add_rules(&mut spec["properties"]["phases"], rules);
        add_rules(spec, run_rules());
    } else {
        let spec = if kind == SCHEDULE_KIND.name { &mut spec["properties"]["template"] } else { spec };
        let mut rules = job_rules(spec, kind != "DataJob");
        let no_ttl =
            ("!has(self.ttlSecondsAfterFinished)".into(), "use historyLimit in place of a time to live".into());
        rules.extend((kind == SCHEDULE_KIND.name).then_some(no_ttl));
        add_rules(spec, rules);
    }
    reelproof_spec::drop_nulls(&mut definition);
    definition
}

fn column(name: &str, path: &str) -> Value {
    json!({"name": name, "type": "string", "jsonPath": path})
}

fn age() -> Value {
    json!({"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"})
}

fn schedule_columns() -> Value {
    let condition = |name: &str, kind: &str| column(name, &format!(".status.conditions[?(@.type==\"{kind}\")].status"));
    json!([
        column("State", ".status.state"),
        column("Schedule", ".spec.schedule"),
        column("Metric", ".status.headline"),
        condition("Regressed", "Regressed"),
        condition("Failed", "EvaluationFailed"),
        condition("Missed", "Missed"),
        column("Next", ".status.nextScheduleTime"),
        age(),
    ])
}

fn columns(with_phase: bool) -> Value {
    let mut columns = vec![column("State", ".status.state")];
    columns.extend(with_phase.then(|| column("Phase", ".status.phase")));
    columns.extend([
        column("Progress", ".status.steps"),
        column("Metric", ".status.headline"),
        age(),
        json!({"name": "Message", "type": "string", "priority": 1, "jsonPath": ".status.conditions[?(@.type==\"Succeeded\")].message"}),
    ]);
    columns.into()
}

/// Null means unset, so the API server may drop it. Rust's integer formats mean nothing to it.
fn tidy(schema: &mut Value, path: &str, keep_defaults: bool) {
    let Some(fields) = schema.as_object_mut() else { return };
    if !SWITCHES.iter().any(|switch| path.ends_with(switch)) {
        fields.remove("nullable");
    }
    if !keep_defaults {
        fields.remove("default");
    }
    if fields.get("format").and_then(Value::as_str).is_some_and(|format| format.starts_with("uint")) {
        fields.insert("format".into(), "int64".into());
    }
    if let Some(Value::Array(choices)) = fields.get_mut("enum") {
        choices.retain(|choice| !choice.is_null());
    }
    for (key, value) in fields {
        match (key.as_str(), value) {
            ("properties", Value::Object(properties)) => {
                properties.iter_mut().for_each(|(name, schema)| tidy(schema, &format!("{path}/{name}"), keep_defaults))
            }
            ("items" | "additionalProperties", schema) => tidy(schema, "", keep_defaults),
            _ => {}
        }
    }
}

fn add_rules(schema: &mut Value, more: Vec<(String, String)>) {
    let mut rules = schema["x-kubernetes-validations"].as_array().cloned().unwrap_or_default();
    rules.extend(more.into_iter().map(|(rule, message)| json!({"rule": rule, "message": message})));
    schema["x-kubernetes-validations"] = rules.into();
}
