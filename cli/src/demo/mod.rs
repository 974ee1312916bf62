//! Makes a small data set, runs the whole pipeline on it, and says what was learned.

mod clips;
mod findings;
mod task;

use std::path::{Path, PathBuf};

use anyhow::{Context, bail};
use reelproof_crds::Workload;
use reelproof_data::Row;
use reelproof_feed::{media_failure, rng};

use self::findings::Findings;
use crate::output::Output;
use crate::progress::Bar;
use crate::run;

const MANIFEST: &str = "demo.yaml";
const TRAINING_CLIPS: usize = 48;
const HELD_OUT_CLIPS: usize = 24;
const JUDGE_LESSONS: usize = 192;
const JUDGE_TESTS: usize = 60;

/// Makes clips, then runs SFT, GRPO with the Visual Evidence Reward, and evaluations on this machine.
#[derive(clap::Args)]
pub struct Demo {
    /// Where the clips, the manifest and the outputs go. Run it again to resume.
    #[arg(long, default_value = "reelproof-demo")]
    folder: PathBuf,
}

impl Demo {
    pub fn run(self, output: Output) -> anyhow::Result<()> {
        let manifest = self.folder.join(MANIFEST);
        if !manifest.exists() {
            write_inputs(&self.folder)?;
        }
        let Workload::Run(phases) = run::load(&manifest, None)?.workload else {
            bail!("{} is not the demo's TrainingRun; choose another --folder", manifest.display());
        };
        let stop = crate::stop_flag(false)?;
        let status = run::run_phases(&phases, &stop);
        run::verdict(&status.overview)?;
        // Nothing is left to save, so from here a signal ends the process at once.
        stop.store(true, std::sync::atomic::Ordering::Relaxed);

        let mut cases = rng(0, "judge tests", &[]);
        let judge_tests: Vec<_> = (0..JUDGE_TESTS).map(|index| task::judge_case(index, &mut cases)).collect();
        let findings = Findings::gather(&phases, &status, &judge_tests)?;
        output.print(&findings, || format!("{findings}\n\nEdit {0}, then: reelproof run {0}", manifest.display()))
    }
}

/// The manifest goes last, so its presence says that the rest is whole.
fn write_inputs(folder: &Path) -> anyhow::Result<()> {
    reelproof_media::check_installed().map_err(media_failure)?;
    let (clip_folder, bar, mut rng) = (folder.join("clips"), Bar::new("clips"), rng(0, "demo", &[]));
    if !clip_folder.join(".demo").exists() && folder.read_dir().is_ok_and(|mut files| files.next().is_some()) {
        bail!("{} already holds other files; choose another --folder", folder.display());
    }
    std::fs::create_dir_all(&clip_folder).with_context(|| format!("cannot create {}", clip_folder.display()))?;
    std::fs::write(clip_folder.join(".demo"), "")?;

    // No order of colours is used twice, so held-out answers can't be remembered.
    let mut clips = Vec::new();
    while clips.len() < TRAINING_CLIPS + HELD_OUT_CLIPS {
        clips.extend(Some(clips::random_colours(&mut rng)).filter(|colours| !clips.contains(colours)));
    }
    clips::write(&clip_folder, &clips, &mut rng, |done| bar.count(done as u64, clips.len() as u64, String::new()))?;

    let questions = clips
        .iter()
        .enumerate()
        .flat_map(|(clip, colours)| (0..4).map(move |place| task::question(clip, colours, place)));
    let mut training: Vec<_> = questions.collect();
    let held_out = training.split_off(4 * TRAINING_CLIPS);
    let training = training.into_iter().map(|row| task::with_reasoning(row, &mut rng)).collect();
    let lessons = (0..JUDGE_LESSONS).map(|index| task::judge_case(index, &mut rng)).collect();
    for (name, rows) in [("train", training), ("held-out", held_out), ("judge", lessons)] {
        let lines: String = rows.iter().map(|row: &Row| format!("{}\n", reelproof_spec::to_json(row))).collect();
        std::fs::write(folder.join(format!("{name}.jsonl")), lines)?;
    }
    Ok(std::fs::write(folder.join(MANIFEST), include_str!("demo.yaml"))?)
}
