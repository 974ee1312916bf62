use std::path::Path;

use reelproof_feed::{ModelFiles, model_failure, precision};
use reelproof_model::Ops;
use reelproof_spec::{Precision, Result};

use crate::{ModelPin, lineage};

/// Writes a whole model with any adapter merged in, by default in its base's type. Returns the type's name.
pub fn export_model(
    folder: &Path,
    pin: &ModelPin,
    files: &ModelFiles,
    chosen: Option<Precision>,
) -> Result<&'static str> {
    let model = pin.load(files, Ops::tuned_cpu(reelproof_model::Precision::F32))?.merged().model;
    let dtype = chosen.map(|chosen| Ops::tuned_cpu(precision(Some(chosen))).stored_type());
    let dtype = model.export(folder, dtype).map_err(model_failure)?;
    lineage::copy_lineage(folder, files).map(|()| dtype.as_str())
}
