//! Frees what nothing in a storage refers to. Whatever a kept document so much as mentions is kept.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::LazyLock;
use std::time::{Duration, SystemTime};

use reelproof_spec::{Reason, Result, excerpt};
use reelproof_store::{Checkpoints, Listed, Place, SMALL_FILES_AT_ONCE, at_once};
use regex::Regex;
use serde::Serialize;

use crate::claims::{self, Claim};
use crate::evaluation::series_folder;

const MANIFEST: &str = "manifest.json";
/// The files that may name other things in storage.
const DOCUMENTS: [&str; 5] = [MANIFEST, "adapter_config.json", "lineage.json", "job.json", "report.json"];

fn pattern(source: &str) -> Regex {
    Regex::new(source).expect("the pattern is a constant")
}

/// What is kept or freed whole. Nothing else in a storage is ever touched, apart from what `forget` names.
static THING: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"(?:outputs|checkpoints|journals|models|pins|rendezvous)/[0-9a-f]{32}"));
/// One writer's files in a commit.
static ATTEMPT_FOLDER: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"^((?:outputs|models|checkpoints)/[0-9a-f]{32}(?:/[0-9]{10})?/([0-9a-f]{16}))/"));
static ATTEMPT: LazyLock<Regex> = LazyLock::new(|| pattern(r"\b[0-9a-f]{16}\b"));

pub struct Cleanup {
    pub storage: Place,
    /// Whatever has a file younger than this is kept.
    pub min_age: Duration,
    /// Owners and series whose claims end.
    pub forget: Vec<String>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Findings {
    /// Bytes, by path.
    pub garbage: BTreeMap<String, u64>,
    pub unfinished_uploads: Vec<String>,
    pub kept_bytes: u64,
    pub owners: BTreeSet<String>,
}

#[derive(Default)]
struct Survey {
    garbage: BTreeMap<String, Vec<Listed>>,
    bytes: u64,
    kept: BTreeSet<String>,
    owners: BTreeSet<String>,
    /// The names in `forget` that stand for something.
    found: BTreeSet<String>,
}

fn is_below(path: &str, folder: &str) -> bool {
    path.strip_prefix(folder).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
}

/// A file that jobs write only if it isn't there, and take as a sign that the rest is.
fn is_manifest(path: &str) -> bool {
    path.ends_with(MANIFEST) || path.ends_with("/job.json") || is_below(path, "pins")
}

impl Cleanup {
    /// None if it has gone since it was listed.
    fn read(&self, path: &str) -> Result<Option<Vec<u8>>> {
        match self.storage.join(path).read(None) {
            Err(failure) if failure.reason == Reason::InputNotFound => Ok(None),
            other => other.map(Some),
        }
    }

    /// Sorts out the claims and the series. Returns the paths of those that stay.
    fn roots(&self, files: &[Listed], survey: &mut Survey) -> Result<Vec<String>> {
        let is_document = |file: &&Listed| file.path.ends_with(".json");
        let claims: Vec<_> =
            files.iter().filter(|file| is_below(&file.path, claims::FOLDER)).filter(is_document).collect();
        let read = at_once(SMALL_FILES_AT_ONCE, &claims, |file| {
            self.storage.join(&file.path).read_document::<Claim>(claims::VERSION)
        })?;
        let mut roots = Vec::new();
        for (file, Claim { owner, .. }) in claims.into_iter().zip(read).filter_map(|(file, claim)| Some((file, claim?)))
        {
            match self.forget.iter().find(|name| is_below(&owner, name)) {
                Some(name) => {
                    survey.found.insert(name.clone());
                    survey.garbage.entry(format!("the claims of {name}")).or_default().push(file.clone());
                }
                None => {
                    survey.owners.insert(owner);
                    roots.push(file.path.clone());
                }
            }
        }
        for file in files.iter().filter(|file| is_below(&file.path, "series")) {
            match self.forget.iter().find(|name| is_below(&file.path, &series_folder(name))) {
                Some(name) => {
                    survey.found.insert(name.clone());
                    survey.garbage.entry(series_folder(name)).or_default().push(file.clone());
                }
                None => roots.extend(is_document(&file).then(|| file.path.clone())),
            }
        }
        Ok(roots)
    }

    fn survey(&self, before: SystemTime) -> Result<Survey> {
        let (files, mut things) = (self.storage.walk()?, BTreeMap::<&str, Vec<&Listed>>::new());
        for file in &files {
            if let Some(thing) = THING.find(&file.path).filter(|found| found.start() == 0) {
                things.entry(thing.as_str()).or_default().push(file);
            }
        }
        let mut survey = Survey { bytes: files.iter().map(|file| file.size).sum(), ..Survey::default() };
        let (mut unread, mut reached) = (self.roots(&files, &mut survey)?, Vec::new());
        for (&thing, files) in &things {
            let checkpoints = Checkpoints { place: self.storage.join(thing), keep: 0 };
            let is_held = files.iter().any(|file| file.path.contains("/holds/")) && !checkpoints.holds()?.is_empty();
            reached.extend((is_held || files.iter().any(|file| file.modified >= before)).then(|| thing.to_owned()));
        }

        let (mut kept, mut attempts) = (BTreeSet::new(), BTreeSet::new());
        while !(unread.is_empty() && reached.is_empty()) {
            for thing in reached.drain(..).filter(|thing| kept.insert(thing.clone())) {
                let paths = things.get(thing.as_str()).into_iter().flatten().map(|file| file.path.clone());
                unread.extend(paths.filter(|path| DOCUMENTS.contains(&path.rsplit('/').next().unwrap_or_default())));
            }
            for bytes in at_once(SMALL_FILES_AT_ONCE, &std::mem::take(&mut unread), |path| self.read(path))?
                .into_iter()
                .flatten()
            {
                let text = String::from_utf8_lossy(&bytes);
                reached.extend(THING.find_iter(&text).map(|found| found.as_str().to_owned()));
                attempts.extend(ATTEMPT.find_iter(&text).map(|found| found.as_str().to_owned()));
            }
        }

        let mut strays = BTreeMap::<String, Vec<Listed>>::new();
        for (thing, file) in things.iter().flat_map(|(&thing, files)| files.iter().map(move |&file| (thing, file))) {
            let stray = ATTEMPT_FOLDER
                .captures(&file.path)
                .filter(|found| !attempts.contains(&found[2]))
                .map(|found| found[1].to_owned());
            if let Some(path) = if kept.contains(thing) { stray } else { Some(thing.into()) } {
                strays.entry(path).or_default().push(file.clone());
            }
        }
        survey.garbage.extend(strays.into_iter().filter(|(_, files)| files.iter().all(|file| file.modified < before)));
        Ok(Survey { kept, ..survey })
    }

    /// Withdraws the manifests and looks again. A job that claimed something meanwhile gets it back; a later one finds
    /// no manifest, and does the work anew.
    fn delete(
        &self,
        mut garbage: BTreeMap<String, Vec<Listed>>,
        before: SystemTime,
    ) -> Result<BTreeMap<String, Vec<Listed>>> {
        let manifests =
            garbage.iter().flat_map(|(name, files)| files.iter().map(move |file| (name.clone(), file.path.clone())));
        let manifests: Vec<_> = manifests.filter(|(_, path)| is_manifest(path)).collect();
        let contents = at_once(SMALL_FILES_AT_ONCE, &manifests, |(_, path)| self.read(path))?;
        let again = at_once(SMALL_FILES_AT_ONCE, &manifests, |(_, path)| self.storage.join(path).delete())
            .and_then(|_| self.survey(before));
        let is_garbage = |again: &Survey, name: &String, files: &[Listed]| {
            again.garbage.contains_key(name)
                || (!again.kept.contains(name) && files.iter().all(|file| is_manifest(&file.path)))
        };
        garbage.retain(|name, files| again.as_ref().is_ok_and(|again| is_garbage(again, name, files)));
        for ((_, path), content) in manifests.iter().zip(contents).filter(|((name, _), _)| !garbage.contains_key(name))
        {
            content.iter().try_for_each(|bytes| self.storage.join(path).create(bytes).map(drop))?;
        }

        again?;
        let files: Vec<_> = garbage.values().flatten().filter(|file| !is_manifest(&file.path)).collect();
        at_once(SMALL_FILES_AT_ONCE, &files, |file| self.storage.join(&file.path).delete())?;
        Ok(garbage)
    }

    pub fn run(&self, delete: bool) -> Result<Findings> {
        let before = SystemTime::now().checked_sub(self.min_age).unwrap_or(SystemTime::UNIX_EPOCH);
        let Survey { garbage, bytes, owners, found, .. } = self.survey(before)?;
        if bytes == 0 {
            return Err(Reason::InputNotFound
                .because(format!("{} is empty or doesn't exist; name a storage.uri", self.storage.uri())));
        }
        if let Some(unknown) = self.forget.iter().find(|&name| !found.contains(name)) {
            return Err(Reason::InvalidSpec.because(format!(
                "--forget {}: no owner or series has that name; run without it to list them",
                excerpt(unknown)
            )));
        }
        let garbage = if delete { self.delete(garbage, before)? } else { garbage };
        let garbage: BTreeMap<_, u64> =
            garbage.into_iter().map(|(name, files)| (name, files.iter().map(|file| file.size).sum())).collect();
        let ours = ["checkpoints", "models", "outputs", "series"].map(|folder| self.storage.join(folder));
        let uploads = at_once(ours.len(), &ours, |folder| {
            Ok(folder
                .unfinished_uploads(before, delete)?
                .iter()
                .map(|path| folder.join(path).uri())
                .collect::<Vec<_>>())
        })?;
        Ok(Findings {
            kept_bytes: bytes - garbage.values().sum::<u64>(),
            garbage,
            unfinished_uploads: uploads.concat(),
            owners,
        })
    }
}
