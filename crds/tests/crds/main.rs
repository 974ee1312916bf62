mod decisions;
mod manifests;
mod manual;
mod schedules;

use reelproof_crds::{Workload, read_manifest};
use reelproof_spec::JobSpec;

fn manifest(kind: &str, spec: &str) -> String {
    format!("apiVersion: reelproof.io/v1alpha1\nkind: {kind}\nmetadata: {{name: a}}\nspec: {{{spec}}}\n")
}

fn phases(spec: &str) -> Vec<(String, JobSpec)> {
    let Workload::Run(phases) = read_manifest(&manifest("TrainingRun", spec)).unwrap().workload else {
        panic!("not a run")
    };
    phases
}
