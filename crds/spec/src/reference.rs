use std::fmt;
use std::path::Path;

use crate::spec_type;

spec_type! {
    #[derive(Default)]
    #[schemars(extend("minLength" = 1, "maxLength" = 1024, "x-kubernetes-validations" = [{
        "rule": "!self.contains('://') || self.startsWith('s3://') || self.startsWith('hf://') || self.startsWith('phase://')",
        "message": "must be a path, or start with hf://, s3:// or phase://",
    }]))]
    pub struct Reference(pub String);
}

impl Reference {
    pub fn phase(&self) -> Option<&str> {
        self.0.strip_prefix("phase://")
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
