//! The CustomResourceDefinitions: the derived schemas, plus columns and the rules that span fields.

use kube::CustomResourceExt;
use serde_json::{Value, json};

use crate::RUN_KIND;
use crate::resources::{EvalJob, GRPOJob, MOST_PHASES, SFTJob, TrainingRun};

/// Settings that are off unless named, each with its group. A bare `length:` is kept as null, so that it can be refused
/// and not just vanish.
pub const SWITCHES: [(&str, &str); 3] = [("rewards", "length"), ("rewards", "visualEvidence"), ("tuning", "full")];

pub fn definitions() -> Vec<Value> {
    [TrainingRun::crd(), SFTJob::crd(), GRPOJob::crd(), EvalJob::crd()]
        .iter()
        .map(|derived| finish(json!(derived)))
        .collect()
}

pub fn schema_of(definition: &Value) -> &Value {
    &definition["spec"]["versions"][0]["schema"]["openAPIV3Schema"]
}

fn finish(mut definition: Value) -> Value {
    let kind = definition["spec"]["names"]["kind"].as_str().unwrap_or_default().to_owned();
    definition["spec"]["names"]["categories"] = json!(["reelproof"]);
    let version = &mut definition["spec"]["versions"][0];
    version["additionalPrinterColumns"] = columns(kind == RUN_KIND.name);
    let schema = &mut version["schema"]["openAPIV3Schema"];
    tidy(&mut schema["properties"]["spec"], "spec", true);
    tidy(&mut schema["properties"]["status"], "status", false);
    schema["properties"]["status"]["description"] = "What the operator has seen.".into();
    add_rule(schema, "self.metadata.name.size() <= 63", "metadata.name must be at most 63 characters");
    let spec = &mut schema["properties"]["spec"];
    match kind.as_str() {
        "TrainingRun" => add_run_rules(spec),
        _ => {
            add_rule(spec, "has(self.model)", "model is not set; set it");
            let paths = [MODEL, JUDGE_MODEL.strip_prefix("grpo.").unwrap_or_default()];
            for path in &paths[..if kind == "GRPOJob" { 2 } else { 1 }] {
                add_rule(
                    spec,
                    &unless_phase("self", path, "false"),
                    &format!("{path}: phase:// works only in a TrainingRun; name the output's URI"),
                );
            }
        }
    }
    reelproof_spec::drop_nulls(&mut definition);
    definition
}

fn columns(with_phase: bool) -> Value {
    let column = |name: &str, path: &str| json!({"name": name, "type": "string", "jsonPath": path});
    let mut columns = vec![column("State", ".status.state")];
    columns.extend(with_phase.then(|| column("Phase", ".status.phase")));
    columns.extend([
        column("Progress", ".status.steps"),
        column("Metric", ".status.headline"),
        json!({"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"}),
        json!({"name": "Message", "type": "string", "priority": 1, "jsonPath": ".status.conditions[?(@.type==\"Succeeded\")].message"}),
    ]);
    columns.into()
}

/// Null means unset, so the API server may drop it. Rust's integer formats mean nothing to it.
fn tidy(schema: &mut Value, name: &str, keep_defaults: bool) {
    let Some(fields) = schema.as_object_mut() else { return };
    if SWITCHES.iter().all(|&(_, switch)| switch != name) {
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
                properties.iter_mut().for_each(|(name, schema)| tidy(schema, name, keep_defaults))
            }
            ("items" | "additionalProperties", schema) => tidy(schema, "", keep_defaults),
            _ => {}
        }
    }
}

fn add_rule(schema: &mut Value, rule: &str, message: &str) {
    let mut rules = schema["x-kubernetes-validations"].as_array().cloned().unwrap_or_default();
    rules.push(json!({"rule": rule, "message": message}));
    schema["x-kubernetes-validations"] = rules.into();
}

const MODEL: &str = "model";
const JUDGE_MODEL: &str = "grpo.rewards.visualEvidence.judge.model";

/// A rule that `otherwise` holds if `root.path` is a `phase://` reference.
fn unless_phase(root: &str, path: &str, otherwise: &str) -> String {
    let ends = path.match_indices('.').map(|(end, _)| end).chain([path.len()]);
    let present: Vec<_> = ends.map(|end| format!("has({root}.{})", &path[..end])).collect();
    format!("!({} && {root}.{path}.startsWith('phase://')) || {otherwise}", present.join(" && "))
}

fn add_run_rules(spec: &mut Value) {
    add_rule(
        spec,
        "has(self.model) || self.phases.all(p, has(p.model))",
        "model is not set; set it for the run, or in every phase",
    );
    add_rule(spec, &unless_phase("self", MODEL, "false"), "model: only a phase can name a phase:// output");
    // CEL before Kubernetes 1.33 can't give an item's index, so the indices are spelled out.
    let indices = format!("{:?}", Vec::from_iter(0..MOST_PHASES));
    for path in [MODEL, JUDGE_MODEL] {
        let earlier =
            format!("{indices}.exists(j, j < i && !has(self[j].eval) && self[i].{path} == 'phase://' + self[j].name)");
        let rule = format!("{indices}.all(i, i >= self.size() || {})", unless_phase("self[i]", path, &earlier));
        add_rule(
            &mut spec["properties"]["phases"],
            &rule,
            &format!("{path}: phase:// must name an earlier sft or grpo phase"),
        );
    }
}
