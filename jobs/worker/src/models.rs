//! Pins a model reference to its exact files, and fetches them.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use reelproof_feed::{Loaded, ModelFiles};
use reelproof_model::{Architecture, BaseName, Chat, Model, Ops, PeftConfig};
use reelproof_spec::{JobSpec, Reason, Reference, Result, Video, Work};
use reelproof_store::{Access, Commit, Place, Stamp, digest};
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::checkpoint::{CheckpointPin, Found, Origin};
use crate::lineage;

#[derive(Clone, Serialize, Deserialize)]
struct FolderPin {
    uri: Reference,
    files: BTreeMap<String, Stamp>,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ModelPin {
    base: FolderPin,
    adapter: Option<FolderPin>,
    /// 0 without an adapter.
    pub adapter_rank: usize,
    /// Whether the model takes images and video.
    pub sees: bool,
    /// For a model that reelproof trained.
    pub trained_video: Option<Video>,
    /// For a model that was named with `?checkpoint=`.
    pub(crate) origin: Option<Origin>,
    /// `base` and `adapter` are then those that its job started with.
    checkpoint: Option<Box<CheckpointPin>>,
}

fn is_weights(name: &str) -> bool {
    name.starts_with("model") && name.ends_with(".safetensors")
}

impl FolderPin {
    fn new(place: &Place, wanted: impl Fn(&str) -> bool) -> Result<Self> {
        let names = place.list()?.into_iter().filter(|name| name == lineage::FILE || wanted(name));
        let files = names.map(|name| place.join(&name).stamp().map(|stamp| (name, stamp))).collect::<Result<_>>()?;
        Ok(Self { uri: Reference(place.uri()), files })
    }

    fn id(&self) -> String {
        digest(json!(self).to_string())
    }

    /// Gathers the chosen files in a folder: links to those on this machine, and downloads of the rest.
    fn gather(&self, access: &Access, folder: &Path, chosen: impl Fn(&str) -> bool) -> Result<()> {
        let place = access.open(&self.uri)?;
        let mut files = self.files.iter().filter(|(name, _)| chosen(name));
        files.try_for_each(|(name, stamp)| Ok(place.join(name).fetch(Some(stamp))?.keep_as(&folder.join(name))?))
    }

    /// Where storage keeps its copy of files from the hub.
    fn mirror(&self, storage: &Place) -> Option<Place> {
        self.uri.0.starts_with("hf://").then(|| storage.join(&format!("models/{}", self.id())))
    }

    fn fetch(&self, access: &Access, storage: Option<&Place>, folder: PathBuf) -> Result<PathBuf> {
        std::fs::create_dir(&folder)?;
        if let Some(mirror) = storage.and_then(|storage| self.mirror(storage)) {
            match Commit::find(&mirror)
                .and_then(|commit| commit.map(|commit| commit.download(&folder, |_| true)).transpose())
            {
                Err(failure) if failure.reason == Reason::StorageDamaged => {
                    tracing::warn!("reading {} from the hub again: {failure}", self.uri);
                    Commit::remove(&mirror)?;
                }
                other => drop(other?),
            }
        }
        self.gather(access, &folder, |name| !folder.join(name).exists())?;
        lineage::check_weights(&folder).map_err(|failure| failure.at(&self.uri))?;
        Ok(folder)
    }

    /// Reads some small files, with the user's name for their folder in any message.
    fn inspect<T>(&self, access: &Access, names: &[&str], read: fn(&Path) -> reelproof_model::Result<T>) -> Result<T> {
        let folder = tempfile::tempdir()?;
        self.gather(access, folder.path(), |file| names.contains(&file))?;
        read(folder.path()).map_err(|error| Reason::InvalidModel.because(self.rename(error.to_string(), folder.path())))
    }

    fn rename(&self, message: String, folder: &Path) -> String {
        message.replace(&*folder.to_string_lossy(), &self.uri.0)
    }

    fn require(&self, what: &str, present: bool) -> Result<()> {
        let reason = if self.files.is_empty() { Reason::InputNotFound } else { Reason::InvalidModel };
        let message = format!(
            "{} has no {what}; name a model or a LoRA adapter in the Hugging Face layout, as hf://OWNER/NAME, s3://BUCKET/PREFIX or a folder",
            self.uri
        );
        if present { Ok(()) } else { Err(reason.because(message)) }
    }
}

impl ModelPin {
    pub fn resolve(access: &Access, reference: &Reference) -> Result<Self> {
        let pin = Self::locate(access, reference)?;
        pin.require_files().map(|()| pin)
    }

    /// None for a job that runs no model of its own.
    pub(crate) fn of_job(spec: &JobSpec, pin: impl FnOnce(&Reference) -> Result<Self>) -> Result<Option<Self>> {
        let model = spec.common.model.as_ref().ok_or_else(|| Reason::InvalidSpec.because("it is not set; set it"));
        let pin = spec.runs_own_model().then(|| model.and_then(pin));
        pin.transpose().map_err(|failure| failure.at("model"))
    }

    /// Reads the settings alone, so an unknown architecture is refused before any weights are fetched.
    pub(crate) fn locate(access: &Access, reference: &Reference) -> Result<Self> {
        if let (place, Some(which)) = reference.split_checkpoint()? {
            let (origin, found) = Origin::find(access, place, which)?;
            let pin = match found {
                Found::Output(output) => Self::locate(access, &output)?,
                Found::Checkpoint(checkpoint) => Self::of_checkpoint(checkpoint),
            };
            return Ok(Self { origin: Some(origin), ..pin });
        }
        let (mut place, mut adapter_rank) = (access.open(reference)?, 0);
        let adapter = FolderPin::new(&place, |name| [PeftConfig::FILE, PeftConfig::WEIGHTS_FILE].contains(&name))?;
        let adapter = adapter.files.contains_key(PeftConfig::FILE).then_some(adapter);
        if let Some(adapter) = &adapter {
            adapter.require(PeftConfig::WEIGHTS_FILE, adapter.files.contains_key(PeftConfig::WEIGHTS_FILE))?;
            let config = adapter.inspect(access, &[PeftConfig::FILE], PeftConfig::read)?;
            (adapter_rank, place) = (config.r, access.open(&base_reference(config.base))?);
        }
        let wanted =
            |name: &str| Model::SETTINGS_FILES.contains(&name) || is_weights(name.trim_end_matches(".index.json"));
        let base = FolderPin::new(&place, wanted)?;
        base.require("config.json", base.files.contains_key("config.json"))?;
        let sees = base.inspect(access, &Architecture::FILES, Architecture::of)?.sees();
        let top = adapter.as_ref().unwrap_or(&base);
        let read = |stamp| lineage::trained_video(&access.open(&top.uri)?.join(lineage::FILE).read(Some(stamp))?);
        let trained_video = top.files.get(lineage::FILE).map_or(Ok(None), read)?;
        Ok(Self { base, adapter, adapter_rank, sees, trained_video, origin: None, checkpoint: None })
    }

    fn of_checkpoint(checkpoint: Box<CheckpointPin>) -> Self {
        let (start, trained_video) = (checkpoint.record.start.clone(), checkpoint.record.job.video());
        // At most this: an adapter of the same shape is trained further, not stacked on.
        let adapter_rank = checkpoint.record.tuning.lora().map_or(0, |lora| lora.rank as usize + start.adapter_rank);
        Self { adapter_rank, trained_video, checkpoint: Some(checkpoint), ..start }
    }

    pub(crate) fn require_files(&self) -> Result<()> {
        self.base.require("tokenizer.json", self.base.files.contains_key("tokenizer.json"))?;
        self.base.require("model.safetensors", self.base.files.keys().any(|name| is_weights(name)))
    }

    pub fn architecture(&self, access: &Access) -> Result<Architecture> {
        self.base.inspect(access, &Architecture::FILES, Architecture::of)
    }

    pub(crate) fn chat(&self, access: &Access) -> Result<Chat> {
        self.base.inspect(access, &Chat::FILES, Chat::load)
    }

    fn folders(&self) -> impl Iterator<Item = &FolderPin> {
        [&self.base].into_iter().chain(&self.adapter)
    }

    pub(crate) fn is_local(&self) -> bool {
        self.checkpoint.is_none() && self.folders().all(|folder| folder.uri.is_path())
    }

    pub fn uri(&self) -> &Reference {
        self.checkpoint.as_ref().map_or(&self.adapter.as_ref().unwrap_or(&self.base).uri, |checkpoint| &checkpoint.uri)
    }

    /// Whether the weights beneath any adapter exist only in a checkpoint, which retention will remove.
    pub(crate) fn has_passing_base(&self) -> bool {
        self.checkpoint.as_ref().is_some_and(|checkpoint| checkpoint.is_whole_model())
    }

    /// Whether the model's next version is likely to have the same vision tower.
    pub(crate) fn has_lasting_tower(&self) -> bool {
        self.adapter_rank > 0 || self.trained_video.is_none()
    }

    /// Where its files are, or may be copied to.
    pub(crate) fn uses(&self) -> Vec<String> {
        let of_folders = self.folders().flat_map(|folder| [folder.uri.0.clone(), format!("models/{}", folder.id())]);
        of_folders.chain([self.uri().0.clone()]).collect()
    }

    /// Changes when any of the model's files does.
    pub fn id(&self) -> String {
        let checkpoint = self.checkpoint.as_ref().map(|checkpoint| (&checkpoint.uri, &checkpoint.attempt));
        digest(json!([self.base, self.adapter, checkpoint]).to_string())
    }

    pub(crate) fn base_id(&self) -> String {
        if self.has_passing_base() { self.id() } else { self.base.id() }
    }

    /// Whether this model can run on the weights that a job starts with. Full tuning merges any adapter into them.
    pub(crate) fn runs_on(&self, start: &Self, work: &Work) -> bool {
        self.id() == start.id()
            || (self.base_id() == start.base_id() && !(work.tunes_fully() && start.adapter_rank > 0))
    }

    /// Copies what is on the hub into storage, unless it is there, so that no later pod depends on the hub.
    pub(crate) fn mirror(&self, access: &Access, storage: &Place) -> Result<()> {
        for (pin, mirror) in self.folders().filter_map(|pin| Some((pin, pin.mirror(storage)?))) {
            if Commit::find(&mirror)?.is_none() {
                let folder = tempfile::tempdir()?;
                pin.gather(access, folder.path(), |_| true)?;
                Commit::write(&mirror, folder.path(), json!({"uri": pin.uri}))?;
            }
        }
        Ok(())
    }

    pub fn fetch(&self, access: &Access) -> Result<ModelFiles> {
        self.fetch_through(access, None, &[])
    }

    /// Prefers the copies in `storage` to the hub, and a base that has been `fetched` to either.
    pub(crate) fn fetch_through(
        &self,
        access: &Access,
        storage: Option<&Place>,
        fetched: &[&ModelFiles],
    ) -> Result<ModelFiles> {
        if let Some((checkpoint, origin)) = self.checkpoint.as_ref().zip(self.origin.as_ref()) {
            let start = checkpoint.record.start.fetch_through(access, storage, fetched)?;
            return checkpoint.apply(access, origin, start, self.base_id());
        }
        let scratch = tempfile::tempdir()?;
        let fetch = |pin: &FolderPin, name: &str| pin.fetch(access, storage, scratch.path().join(name));
        let adapter = self.adapter.as_ref().map(|adapter| fetch(adapter, "adapter")).transpose()?;
        let base = fetched.iter().find(|files| files.base_id == self.base.id()).map(|files| Ok(files.base.clone()));
        let base = base.unwrap_or_else(|| fetch(&self.base, "model"))?;
        Ok(ModelFiles { base, base_id: self.base.id(), base_name: base_name(&self.base.uri), adapter, scratch })
    }

    /// Opens the model, with the user's names for its folders in any message.
    pub fn load(&self, files: &ModelFiles, ops: Ops) -> Result<Loaded> {
        Loaded::new(files, ops).map_err(|failure| {
            let folders = self.folders().zip([&files.base].into_iter().chain(&files.adapter));
            failure.reason.because(folders.fold(failure.message, |message, (pin, folder)| pin.rename(message, folder)))
        })
    }
}

/// PEFT names a hub model without a scheme, and its commit apart.
fn base_name(uri: &Reference) -> BaseName {
    match uri.0.strip_prefix("hf://").and_then(|rest| rest.split_once('@')).filter(|(_, commit)| !commit.contains('/'))
    {
        Some((name, commit)) => BaseName { name: name.into(), revision: Some(commit.into()) },
        None => BaseName { name: uri.0.clone(), revision: None },
    }
}

fn base_reference(BaseName { name, revision }: BaseName) -> Reference {
    match name.contains("://") || name.starts_with(['/', '.']) {
        true => Reference(name),
        false => Reference(format!("hf://{name}@{}", revision.as_deref().unwrap_or("main"))),
    }
}
