//! A file that a row holds itself, as a base64 data URI.

use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use reelproof_spec::{Reason, Result};

use crate::place::Backend;
use crate::{LocalFile, Place, Stamp, digest};

struct Inline(String);

impl Place {
    /// Its URI has the content's hash, and the media type's ending.
    pub fn inline(data_uri: &str) -> (Self, Stamp) {
        let (kind, content) = data_uri.split_once(";base64,").unwrap_or_default();
        let (hash, ending) = (digest(content), if kind.starts_with("data:image/") { "png" } else { "mp4" });
        (
            Self::new(Arc::new(Inline(content.into())), &format!("{hash}.{ending}")),
            Stamp::new(content.len() as u64, hash),
        )
    }
}

impl Backend for Inline {
    fn uri(&self, key: &str) -> String {
        format!("inline:{key}")
    }

    fn stat(&self, _: &str) -> Result<Option<Stamp>> {
        Ok(None)
    }

    fn list(&self, _: &str) -> Result<Vec<String>> {
        Ok(Vec::new())
    }

    fn fetch(&self, _: &str, _: Option<&Stamp>) -> Result<LocalFile> {
        let invalid =
            |error| Reason::InvalidData.because(format!("the row's media isn't base64 ({error}); encode it again"));
        let file = tempfile::NamedTempFile::new()?;
        std::fs::write(&file, BASE64_STANDARD.decode(&self.0).map_err(invalid)?)?;
        Ok(LocalFile::Temporary(file.into_temp_path()))
    }
}
