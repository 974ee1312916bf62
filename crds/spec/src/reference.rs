use std::fmt;
use std::path::Path;

use crate::{Reason, Result, excerpt, spec_type};

spec_type! {
    #[derive(Default)]
    #[schemars(extend("minLength" = 1, "maxLength" = 1024, "x-kubernetes-validations" = [{
        "rule": "!self.contains('://') || self.startsWith('s3://') || self.startsWith('hf://') || self.startsWith('phase://') || self.startsWith('run://')",
        "message": "must be a path, or start with hf://, s3://, phase:// or run://",
    }]))]
    pub struct Reference(pub String);
}

const CHECKPOINT: &str = "?checkpoint=";

/// One of a training job's checkpoints.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Which {
    Latest,
    Best,
    Step(u64),
}

impl Reference {
    /// What stands before any `?checkpoint=`, and the checkpoint that is asked for.
    pub fn split_checkpoint(&self) -> Result<(Self, Option<Which>)> {
        let Some((place, which)) = self.0.rsplit_once(CHECKPOINT) else { return Ok((self.clone(), None)) };
        let unknown = |_| {
            Reason::InvalidSpec.because(format!("{}: name the checkpoint as latest, best or a step", excerpt(which)))
        };
        let which = match which {
            "latest" => Which::Latest,
            "best" => Which::Best,
            step => Which::Step(step.parse().map_err(unknown)?),
        };
        Ok((place.into(), Some(which)))
    }

    pub fn at_checkpoint(place: &str, which: Which) -> Self {
        Self(match which {
            Which::Latest => format!("{place}{CHECKPOINT}latest"),
            Which::Best => format!("{place}{CHECKPOINT}best"),
            Which::Step(step) => format!("{place}{CHECKPOINT}{step}"),
        })
    }

    pub fn phase(&self) -> Option<&str> {
        self.0.strip_prefix("phase://")
    }

    /// Whether it names an output that has yet to be looked up.
    pub fn is_pending(&self) -> bool {
        self.phase().is_some() || self.0.starts_with("run://")
    }

    pub fn is_path(&self) -> bool {
        !self.0.contains("://")
    }

    pub fn make_relative_to(&mut self, folder: &Path) {
        if self.is_path() {
            self.0 = folder.join(&self.0).components().collect::<std::path::PathBuf>().display().to_string();
        }
    }
}

/// A relative path's parts between single slashes, without any `.`. A backslash is a slash.
pub fn plain_path(path: &str) -> String {
    Vec::from_iter(path.split(['/', '\\']).filter(|part| !["", "."].contains(part))).join("/")
}

impl From<&str> for Reference {
    fn from(text: &str) -> Self {
        Self(text.into())
    }
}

impl fmt::Display for Reference {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        self.0.fmt(formatter)
    }
}
