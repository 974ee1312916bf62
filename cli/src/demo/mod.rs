//! Makes a small data set, runs the whole pipeline on it, and says what was learned.

mod clips;
mod dpl;
mod outputs;
mod task;
mod ver;

use std::path::{Path, PathBuf};

use anyhow::{Context, bail};
use reelproof_crds::Workload;
use reelproof_data::Row;
use reelproof_feed::{media_failure, rng};

use self::outputs::Outputs;
use crate::output::Output;
use crate::progress::Bar;
use crate::run;

const MANIFEST: &str = "demo.yaml";

/// Makes clips, then trains and evaluates a small model on them on this machine.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  reelproof demo
  reelproof demo --recipe dpl --folder dpl")]
pub struct Demo {
    #[arg(long, default_value = "ver")]
    recipe: Recipe,
    /// Where the clips, the manifest and the outputs go. Run it again to resume. [default: reelproof-demo, or reelproof-demo-dpl]
    #[arg(long)]
    folder: Option<PathBuf>,
    /// Writes the clips, the rows and the manifest, and runs nothing.
    #[arg(long)]
    inputs_only: bool,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Recipe {
    /// SFT, then GRPO with the Visual Evidence Reward.
    Ver,
    /// ORPO for an evaluator, SFT on perception units, then GRPO with that evaluator.
    Dpl,
}

impl Demo {
    pub fn run(self, output: Output) -> anyhow::Result<()> {
        let (name, usual_folder) = match self.recipe {
            Recipe::Ver => ("demo", "reelproof-demo"),
            Recipe::Dpl => ("demo-dpl", "reelproof-demo-dpl"),
        };
        let folder = self.folder.unwrap_or(usual_folder.into());
        let manifest = folder.join(MANIFEST);
        if !manifest.exists() {
            write_inputs(&folder, self.recipe)?;
        }
        let loaded = run::load(&manifest, None)?;
        let (Workload::Run(phases), true) = (loaded.workload, loaded.resource["metadata"]["name"] == name) else {
            bail!("{} is not this recipe's TrainingRun; choose another --folder", manifest.display());
        };
        let next = format!("Edit {0}, then: reelproof run {0}", manifest.display());
        if self.inputs_only {
            return output.print(&serde_json::json!({"manifest": manifest.display().to_string()}), || next);
        }
        let stop = crate::stop_flag(false)?;
        let status = run::run_phases((&manifest, "demo"), &phases, &stop);
        run::verdict(&status.overview)?;
        // Nothing is left to save, so from here a signal ends the process at once.
        stop.store(true, std::sync::atomic::Ordering::Relaxed);

        let (outputs, bar) = (Outputs::new(&phases, &status), Bar::new("measuring"));
        let (json, text) = match self.recipe {
            Recipe::Ver => {
                ver::Findings::gather(&outputs).map(|found| (serde_json::json!(found), found.to_string()))?
            }
            Recipe::Dpl => {
                dpl::Findings::gather(&outputs).map(|found| (serde_json::json!(found), found.to_string()))?
            }
        };
        drop(bar);
        output.print(&json, || format!("{text}\n\n{next}"))
    }
}

/// The manifest goes last, so its presence says that the rest is whole.
fn write_inputs(folder: &Path, recipe: Recipe) -> anyhow::Result<()> {
    reelproof_media::check_installed().map_err(media_failure)?;
    let (clip_folder, bar, mut rng) = (folder.join("clips"), Bar::new("clips"), rng(0, "demo", &[]));
    if !clip_folder.join(".demo").exists() && folder.read_dir().is_ok_and(|mut files| files.next().is_some()) {
        bail!("{} already holds other files; choose another --folder", folder.display());
    }
    std::fs::create_dir_all(&clip_folder).with_context(|| format!("cannot create {}", clip_folder.display()))?;
    std::fs::write(clip_folder.join(".demo"), "")?;

    // No order of colours is used twice, so held-out answers can't be remembered.
    let (mut clips, (held_out, manifest)) = (
        Vec::new(),
        match recipe {
            Recipe::Ver => (ver::HELD_OUT_CLIPS, include_str!("../../../manifests/examples/video-ver-laptop.yaml")),
            Recipe::Dpl => (dpl::HELD_OUT_CLIPS, include_str!("../../../manifests/examples/video-dpl-laptop.yaml")),
        },
    );
    while clips.len() < task::TRAINING_CLIPS + held_out {
        clips.extend(Some(clips::random_colours(&mut rng)).filter(|colours| !clips.contains(colours)));
    }
    clips::write(&clip_folder, &clips, &mut rng, |done| bar.count(done as u64, clips.len() as u64, String::new()))?;

    let files = match recipe {
        Recipe::Ver => ver::files(&clips, &mut rng)?,
        Recipe::Dpl => dpl::files(&clips, &mut rng),
    };
    for (name, rows) in files {
        let lines: String = rows.iter().map(|row: &Row| format!("{}\n", reelproof_spec::to_json(row))).collect();
        std::fs::write(folder.join(format!("{name}.jsonl")), lines)?;
    }
    Ok(std::fs::write(folder.join(MANIFEST), manifest)?)
}
