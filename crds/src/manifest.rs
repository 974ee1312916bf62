//! Reads a resource, from a manifest's text or from the API server, into the jobs that it asks for.

use reelproof_spec::{Columns, Failure, JobSpec, Reason, Result, Work, drop_nulls};
use serde::Deserialize;
use serde_json::Value;

use crate::schema::{SWITCHES, kind_of, schema_of};
use crate::{
    GROUP, JOB_KINDS, RUN_KIND, RunSpec, SCHEDULE_KIND, ScheduleSpec, Timing, VERSION, definitions, named_runs,
    validate,
};

pub enum Workload {
    /// Each phase's name and job.
    Run(Vec<(String, JobSpec)>),
    Job(Box<JobSpec>),
}

pub struct Manifest {
    pub resource: Value,
    pub workload: Workload,
}

fn invalid(problem: impl std::fmt::Display) -> Failure {
    Reason::InvalidSpec.because(problem)
}

/// The one reelproof resource in a YAML file. Other documents, such as a Secret, are passed over.
pub fn read_manifest(text: &str) -> Result<Manifest> {
    // A snippet of the file could show a Secret's value.
    let documents = serde_saphyr::from_str_multiple_with_options(text, serde_saphyr::options! { with_snippet: false });
    let documents: Vec<Value> = documents.map_err(|error| invalid(format!("{error}; correct the YAML")))?;
    let api_version = format!("{GROUP}/{VERSION}");
    let ours: Vec<_> = documents.into_iter().filter(|document| document["apiVersion"] == api_version).collect();
    let [resource] = <[Value; 1]>::try_from(ours).map_err(|ours| {
        invalid(format!("it holds {} resources with apiVersion {api_version}; it must hold exactly one", ours.len()))
    })?;

    let definitions = definitions();
    let Some(definition) = definitions.iter().find(|definition| resource["kind"] == kind_of(definition)) else {
        let remedy = validate::use_one_of(
            resource["kind"].as_str().unwrap_or_default(),
            &Vec::from_iter(definitions.iter().map(kind_of)),
        );
        return Err(invalid(format!("kind: {} is not supported; {remedy}", resource["kind"])));
    };
    if !resource["metadata"]["name"].is_string() {
        return Err(invalid("metadata.name: is not set; set it"));
    }
    let known = ["apiVersion", "kind", "metadata", "spec", "status"];
    if let Some((stray, _)) =
        resource.as_object().into_iter().flatten().find(|(name, _)| !known.contains(&name.as_str()))
    {
        return Err(invalid(format!(
            "{stray}: unknown field; indent it under spec, or {}",
            validate::use_one_of(stray, &known)
        )));
    }
    match validate::problems(schema_of(definition), &resource) {
        problems if problems.is_empty() => Ok(Manifest {
            workload: Workload::of_resource(kind_of(definition), &resource["metadata"], &resource["spec"])?,
            resource,
        }),
        problems => Err(invalid(problems.join("\n"))),
    }
}

/// A data entry's `columns`, on their own.
pub fn read_columns(text: &str) -> Result<Columns> {
    let columns: Value = serde_saphyr::from_str(text).map_err(|error| invalid(format!("{error}; correct the YAML")))?;
    let (definitions, mut problems) = (definitions(), Vec::new());
    let pointer = "/properties/spec/properties/data/items/properties/columns";
    let schema = definitions.iter().find_map(|definition| schema_of(definition).pointer(pointer));
    validate::check(schema.unwrap_or_default(), &columns, "columns", &mut problems);
    if problems.is_empty() { Columns::deserialize(columns).map_err(invalid) } else { Err(invalid(problems.join("\n"))) }
}

/// Of an EvalSchedule's spec.
pub fn timing_of(spec: &Value) -> Result<Timing> {
    Timing::deserialize(spec).map_err(|error| invalid(format!("spec: {error}")))
}

impl Workload {
    /// A schedule gives the job that it creates, in a series named after it.
    pub fn of_resource(kind: &str, metadata: &Value, spec: &Value) -> Result<Self> {
        let mut workload = Self::of(kind, spec)?;
        for job in workload.jobs_mut() {
            named_runs(job)?;
            if let (Work::Eval(eval), true) = (&mut job.work, kind == SCHEDULE_KIND.name) {
                timing_of(spec)?.clock()?;
                let [namespace, name] =
                    ["namespace", "name"].map(|field| metadata[field].as_str().unwrap_or("default"));
                eval.series.get_or_insert_with(|| format!("{namespace}/{name}"));
            }
        }
        Ok(workload)
    }

    pub fn jobs_mut(&mut self) -> Vec<&mut JobSpec> {
        match self {
            Self::Run(phases) => phases.iter_mut().map(|(_, job)| job).collect(),
            Self::Job(job) => vec![job],
        }
    }

    /// For a spec that has passed its schema.
    pub fn of(kind: &str, spec: &Value) -> Result<Self> {
        Self::refuse_bare_switches(spec)?;
        let mut spec = spec.clone();
        drop_nulls(&mut spec);
        let workload = match JOB_KINDS.into_iter().find(|job| job.name == kind) {
            Some(kind) => kind.read_job(&spec).map(|job| Self::Job(Box::new(job))),
            None if kind == RUN_KIND.name => RunSpec::deserialize(&spec).and_then(|run| run.jobs()).map(Self::Run),
            None if kind == SCHEDULE_KIND.name => {
                ScheduleSpec::deserialize(&spec).map(|schedule| Self::Job(Box::new(schedule.job())))
            }
            None => return Err(invalid(format!("kind: {kind} is not supported"))),
        };
        workload.map_err(|error| invalid(format!("spec: {error}")))
    }

    /// `kubectl apply` drops a field without a value, which would turn off the very thing that it names.
    pub fn refuse_bare_switches(spec: &Value) -> Result<()> {
        let phases = spec["phases"].as_array().into_iter().flatten().enumerate();
        let works = phases.flat_map(|(index, phase)| {
            phase
                .as_object()
                .into_iter()
                .flatten()
                .map(move |(key, work)| (format!("spec.phases[{index}].{key}"), work))
        });
        for (path, work) in works.chain([("spec".to_owned(), spec)]) {
            if let Some(switch) = SWITCHES.into_iter().find(|switch| work.pointer(switch) == Some(&Value::Null)) {
                let remedy = "give its settings, or {} if it needs none, or remove it";
                return Err(invalid(format!("{path}{}: has no value; {remedy}", switch.replace('/', "."))));
            }
        }
        Ok(())
    }
}
