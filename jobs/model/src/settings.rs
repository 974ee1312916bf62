//! Reads fields of a model's JSON settings, with the defaults that published files rely on.

use std::path::Path;

use serde::Deserialize;
use serde_json::Value;

use crate::files::{read_json, read_optional_json};
use crate::{ModelError, Result};

/// No real model comes near this, and sizes that are made of it don't overflow.
const LARGEST_SIZE: usize = 1 << 21;
const MOST_LAYERS: usize = 1024;

#[derive(Clone)]
pub struct Settings {
    file: String,
    pub fields: Value,
}

impl Settings {
    pub fn read(folder: &Path, name: &str) -> Result<Self> {
        let path = folder.join(name);
        Ok(Self { fields: read_json(&path)?, file: path.display().to_string() })
    }

    /// transformers 5 saves these inside the processor's settings, and earlier versions in a file of their own.
    pub fn of_images(folder: &Path) -> Result<Self> {
        let name = "processor_config.json";
        match read_optional_json::<Value>(&folder.join(name))?.is_some_and(|file| file["image_processor"].is_object()) {
            true => Ok(Self::read(folder, name)?.part("image_processor")),
            false => Self::read(folder, "preprocessor_config.json"),
        }
    }

    pub fn part(&self, name: &str) -> Self {
        Self { file: self.file.clone(), fields: self.fields[name].clone() }
    }

    pub fn invalid(&self, problem: impl std::fmt::Display) -> ModelError {
        ModelError::Invalid(format!("{}: {problem}", self.file))
    }

    pub fn require(&self, holds: bool, problem: &str) -> Result<()> {
        if holds { Ok(()) } else { Err(self.invalid(problem)) }
    }

    pub fn whole<'a, T: Deserialize<'a>>(&'a self) -> Result<T> {
        T::deserialize(&self.fields).map_err(|error| self.invalid(error))
    }

    pub fn get<'a, T: Deserialize<'a>>(&'a self, name: &str, default: T) -> Result<T> {
        let value =
            Option::deserialize(&self.fields[name]).map_err(|error| self.invalid(format!("{name}: {error}")))?;
        Ok(value.unwrap_or(default))
    }

    pub fn size(&self, name: &str, default: usize) -> Result<usize> {
        self.count(name, default, LARGEST_SIZE)
    }

    /// A number of layers, or a side of something small.
    pub fn few(&self, name: &str, default: usize) -> Result<usize> {
        self.count(name, default, MOST_LAYERS)
    }

    fn count(&self, name: &str, default: usize, most: usize) -> Result<usize> {
        let count = self.get(name, default)?;
        self.require((1..=most).contains(&count), &format!("{name} must be from 1 to {most}")).map(|()| count)
    }

    /// The rotary settings, under their new name or their old one.
    pub fn rope(&self) -> Self {
        self.part(if self.fields["rope_scaling"].is_object() { "rope_scaling" } else { "rope_parameters" })
    }
}
