//! Pins a model reference to its exact files, and fetches them.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use reelproof_feed::ModelFiles;
use reelproof_model::{Architecture, BaseName, PeftConfig};
use reelproof_spec::{Reason, Reference, Result};
use reelproof_store::{Access, LocalFile, Place, Stamp, digest};
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::lineage;

const SETTINGS_FILES: [&str; 8] = [
    "config.json",
    "generation_config.json",
    "preprocessor_config.json",
    "tokenizer.json",
    "tokenizer_config.json",
    "chat_template.json",
    "chat_template.jinja",
    "model.safetensors.index.json",
];

#[derive(Clone, Serialize, Deserialize)]
struct FolderPin {
    uri: Reference,
    files: BTreeMap<String, Stamp>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct ModelPin {
    base: FolderPin,
    adapter: Option<FolderPin>,
    /// Whether the model takes images and video.
    pub sees: bool,
}

impl FolderPin {
    fn new(place: &Place, wanted: impl Fn(&str) -> bool) -> Result<Self> {
        let names = place.list()?.into_iter().filter(|name| wanted(name));
        let files = names.map(|name| place.join(&name).stamp().map(|stamp| (name, stamp))).collect::<Result<_>>()?;
        Ok(Self { uri: Reference(place.uri()), files })
    }

    /// Gathers the chosen files in a new folder: links to those on this machine, and downloads of the rest.
    fn gather(&self, access: &Access, folder: PathBuf, chosen: impl Fn(&str) -> bool) -> Result<PathBuf> {
        let place = access.open(&self.uri)?;
        std::fs::create_dir(&folder)?;
        for (name, stamp) in self.files.iter().filter(|(name, _)| chosen(name)) {
            match place.join(name).fetch(Some(stamp))? {
                LocalFile::Lasting(path) => std::os::unix::fs::symlink(path, folder.join(name))?,
                LocalFile::Temporary(path) => path.persist(folder.join(name)).map_err(|failed| failed.error)?,
            }
        }
        Ok(folder)
    }

    /// Reads one small file, with the user's name for its folder in any message.
    fn inspect<T>(&self, access: &Access, name: &str, read: fn(&Path) -> reelproof_model::Result<T>) -> Result<T> {
        let scratch = tempfile::tempdir()?;
        let folder = self.gather(access, scratch.path().join("model"), |file| file == name)?;
        read(&folder).map_err(|error| {
            Reason::InvalidModel.because(error.to_string().replace(&format!("{}/", folder.display()), "")).at(&self.uri)
        })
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
        let mut place = access.open(reference)?;
        let adapter =
            FolderPin::new(&place, |name| [PeftConfig::FILE, PeftConfig::WEIGHTS_FILE, lineage::FILE].contains(&name))?;
        let adapter = adapter.files.contains_key(PeftConfig::FILE).then_some(adapter);
        if let Some(adapter) = &adapter {
            adapter.require(PeftConfig::WEIGHTS_FILE, adapter.files.contains_key(PeftConfig::WEIGHTS_FILE))?;
            place = access.open(&base_reference(adapter.inspect(access, PeftConfig::FILE, PeftConfig::read)?.base))?;
        }
        let is_weights = |name: &str| name.starts_with("model") && name.ends_with(".safetensors");
        let base = FolderPin::new(&place, |name| SETTINGS_FILES.contains(&name) || is_weights(name))?;
        base.require("config.json", base.files.contains_key("config.json"))?;
        let sees = base.inspect(access, "config.json", Architecture::of)?.sees();
        base.require("tokenizer.json", base.files.contains_key("tokenizer.json"))?;
        base.require("model.safetensors", base.files.keys().any(|name| is_weights(name)))?;
        Ok(Self { base, adapter, sees })
    }

    pub fn uri(&self) -> &Reference {
        &self.adapter.as_ref().unwrap_or(&self.base).uri
    }

    /// Changes when any of the model's files does.
    pub fn id(&self) -> String {
        digest(json!([self.base, self.adapter]).to_string())
    }

    pub fn fetch(&self, access: &Access) -> Result<ModelFiles> {
        let scratch = tempfile::tempdir()?;
        let gather = |pin: &FolderPin, name: &str| pin.gather(access, scratch.path().join(name), |_| true);
        let adapter = self.adapter.as_ref().map(|adapter| gather(adapter, "adapter")).transpose()?;
        if let Some(folder) = &adapter {
            lineage::check_weights(folder).map_err(|failure| failure.at(self.uri()))?;
        }
        let (base, base_id) = (gather(&self.base, "model")?, digest(json!(self.base).to_string()));
        Ok(ModelFiles { base, base_id, base_name: base_name(&self.base.uri), adapter, scratch })
    }

    /// Loads the model, with the user's names for its folders in any message.
    pub fn load(
        &self,
        files: &ModelFiles,
        precision: Option<reelproof_spec::Precision>,
    ) -> Result<reelproof_feed::Loaded> {
        reelproof_feed::Loaded::new(files, precision).map_err(|failure| {
            let folders = [(&files.base, &self.base.uri)]
                .into_iter()
                .chain(files.adapter.iter().map(|folder| (folder, self.uri())));
            let renamed = |message: String, (folder, uri): (&PathBuf, &Reference)| {
                message.replace(&*folder.to_string_lossy(), &uri.0)
            };
            failure.reason.because(folders.fold(failure.message, renamed))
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
