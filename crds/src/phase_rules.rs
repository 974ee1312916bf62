//! CEL rules, each with its message, on where `phase://` may point. They cover every model and data field of a schema.

use serde_json::Value;

use crate::resources::MOST_PHASES;

/// Fields from some root to a reference, each with whether it is a list.
type Path<'a> = Vec<(&'a str, bool)>;

fn references(schema: &Value) -> Vec<Path<'_>> {
    let mut paths = Vec::new();
    for (name, field) in schema["properties"].as_object().into_iter().flatten() {
        let below = match name.as_str() {
            "model" | "uri" | "report" => vec![Vec::new()],
            "storage" => continue,
            _ => references(field.get("items").unwrap_or(field)),
        };
        paths.extend(below.iter().map(|rest| [&[(name.as_str(), field.get("items").is_some())], &rest[..]].concat()));
    }
    paths
}

fn shown(path: &Path) -> String {
    path.iter().map(|(name, _)| *name).collect::<Vec<_>>().join(".")
}

/// That `condition` holds of each `phase://` reference at `path`.
fn of_each(root: &str, path: &[(&str, bool)], condition: &dyn Fn(&str) -> String) -> String {
    let Some(((name, is_list), rest)) = path.split_first() else {
        return format!("!{root}.startsWith('phase://') || {}", condition(root));
    };
    match format!("{root}.{name}") {
        field if *is_list => format!("!has({field}) || {field}.all(x, {})", of_each("x", rest, condition)),
        field => format!("!has({field}) || {}", of_each(&field, rest, condition)),
    }
}

pub fn job_rules(spec: &Value, needs_model: bool) -> Vec<(String, String)> {
    let refuse = |path: &Path| {
        let message = format!("{}: phase:// works only in a TrainingRun; name the output's URI", shown(path));
        (of_each("self", path, &|_| "false".into()), message)
    };
    let has_model = if spec["properties"]["server"].is_object() {
        "has(self.model) || has(self.server)"
    } else {
        "has(self.model)"
    };
    let model = needs_model.then(|| (has_model.into(), "model is not set; set it".into()));
    model.into_iter().chain(references(spec).iter().map(refuse)).collect()
}

pub fn run_rules() -> Vec<(String, String)> {
    let everywhere =
        "has(self.model) || self.phases.all(p, has(p.model) || has(p.curate) || (has(p.eval) && has(p.eval.server)))";
    vec![
        (everywhere.into(), "model is not set; set it for the run, or in every phase".into()),
        (
            of_each("self", &[("model", false)], &|_| "false".into()),
            "model: only a phase can name a phase:// output".into(),
        ),
    ]
}

pub fn phase_rules(phase: &Value) -> Vec<(String, String)> {
    // CEL before Kubernetes 1.33 can't give an item's index, so the indices are spelled out.
    let indices = format!("{:?}", Vec::from_iter(0..MOST_PHASES)).replace(' ', "");
    let rule = |path: &Path| {
        let (test, kinds) = match path.last() {
            Some(("uri", _)) => ("has(self[j].curate)", "curate"),
            Some(("report", _)) => ("has(self[j].eval)", "eval"),
            _ => ("!has(self[j].eval) && !has(self[j].curate)", "sft, grpo or orpo"),
        };
        let earlier = |reference: &str| {
            format!("{indices}.exists(j, j < i && {test} && {reference} == 'phase://' + self[j].name)")
        };
        (
            format!("{indices}.all(i, i >= self.size() || {})", of_each("self[i]", path, &earlier)),
            format!("{}: phase:// must name an earlier {kinds} phase", shown(path)),
        )
    };
    references(phase).iter().map(rule).collect()
}
