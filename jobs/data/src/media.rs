//! The video, image or frames that a record names.

use reelproof_spec::{excerpt, plain_path};
use serde_json::Value;

use crate::fields::{Checked, Record, scalar, unwritten};

const IMAGE_ENDINGS: [&str; 5] = ["bmp", "jpeg", "jpg", "png", "webp"];
/// Of a record's several, the first counts. `video` may be only an id beside a path.
const VIDEO_FIELDS: [&str; 11] = [
    "video_path",
    "video path",
    "video_file",
    "video_filename",
    "video",
    "videos",
    "clip",
    "file",
    "file_name",
    "filename",
    "video_name",
];
const IMAGE_FIELDS: [&str; 3] = ["image_path", "image", "images"];
const ID_FIELDS: [&str; 3] = ["video_id", "video id", "videoid"];
const ONLY_ONE: &str = "a row may show one video or one image; for a video's frames, write `videos: [[…]]`";

/// A row's `media` and `frame_paths`.
#[derive(Clone, Default)]
pub struct Shown {
    pub path: Option<String>,
    pub frames: Vec<String>,
}

pub fn is_inline(path: &str) -> bool {
    path.starts_with("data:") && path.split_once(',').is_some_and(|(kind, _)| kind.ends_with(";base64"))
}

/// By the name's ending, or a data URI's type.
pub fn is_image(path: &str) -> bool {
    match is_inline(path) {
        true => path.starts_with("data:image/"),
        false => {
            path.rsplit_once('.').is_some_and(|(_, ending)| IMAGE_ENDINGS.contains(&ending.to_lowercase().as_str()))
        }
    }
}

pub fn checked_path(path: &str) -> Checked<String> {
    let plain = plain_path(path);
    let is_absolute = path.starts_with(['/', '\\'])
        || path.contains("://")
        || path.get(1..3).is_some_and(|rest| [":\\", ":/"].contains(&rest));
    if is_absolute || plain.split('/').any(|part| ["", ".."].contains(&part)) {
        let remedy = match path.starts_with("http") {
            true => "URLs aren't fetched, so download it and give its path",
            false => "make it relative, or set mediaRoot to a folder that it is in",
        };
        return Err(format!("the media path {} leaves the media root; {remedy}", excerpt(path)));
    }
    Ok(plain)
}

/// A whole path may start with `root`. Bytes from a table have no type, so their field's name gives it.
fn located(field: &str, value: Value, root: Option<&str>) -> Checked<String> {
    let value = match value {
        Value::Object(_) => Record::of(value)?.take(&["bytes", "path", "url"]).unwrap_or_default().1,
        other => other,
    };
    let path = scalar(field, value)?;
    if let Some(content) = path.strip_prefix("data:;base64,") {
        return Ok(format!("data:{};base64,{content}", if field.starts_with("image") { "image/*" } else { "video/*" }));
    }
    if is_inline(&path) {
        return Ok(path);
    }
    let path = path.strip_prefix("file://").unwrap_or(&path);
    checked_path(root.and_then(|root| path.strip_prefix(root.trim_end_matches('/'))?.strip_prefix('/')).unwrap_or(path))
}

fn shown(field: &str, value: Value, root: Option<&str>) -> Checked<Shown> {
    match unwritten(value) {
        Value::Array(mut items)
            if items.len() < 2 && field != "framepaths" && !items.first().is_some_and(Value::is_array) =>
        {
            items.pop().map_or(Ok(Shown::default()), |one| shown(field, one, root))
        }
        Value::Array(mut items) if items.len() == 1 && items[0].is_array() => {
            shown("framepaths", items.remove(0), root)
        }
        Value::Array(items) if field.starts_with("image") || items.iter().any(Value::is_array) => Err(ONLY_ONE.into()),
        Value::Array(items) => {
            let frames: Vec<_> = items.into_iter().map(|item| located("image", item, root)).collect::<Checked<_>>()?;
            if !frames.iter().all(|frame| is_image(frame) && !is_inline(frame)) {
                return Err(format!("{ONLY_ONE}, with the paths of images"));
            }
            let path = frames.first().and_then(|first| Some(first.rsplit_once('.')?.0.into()));
            Ok(Shown { path, frames })
        }
        Value::String(text) if text.trim().is_empty() => Ok(Shown::default()),
        one => Ok(Shown { path: Some(located(field, one, root)?), frames: Vec::new() }),
    }
}

pub fn media_of(record: &mut Record, root: Option<&str>) -> Checked<Shown> {
    let mut first_of = |fields: &[&str]| -> Checked<Option<Shown>> {
        while let Some((field, value)) = record.take(fields) {
            if let found @ Shown { path: Some(_), .. } = shown(field, value, root)? {
                return Ok(Some(found));
            }
        }
        Ok(None)
    };
    if let Some(own) = first_of(&["framepaths", "media", "path"])? {
        return Ok(own);
    }
    match (first_of(&VIDEO_FIELDS)?, first_of(&IMAGE_FIELDS)?) {
        (Some(_), Some(_)) => return Err(format!("the row has a video and an image, but {ONLY_ONE}")),
        (Some(one), None) | (None, Some(one)) => return Ok(one),
        (None, None) => {}
    }
    if let Some(by_id) = first_of(&ID_FIELDS)? {
        return Ok(by_id);
    }
    // Such a row would otherwise be taught without its clip, and without a word.
    let names_media = |(name, value): &(&String, &Value)| {
        let is_like = ["video", "image", "clip", "url"].iter().any(|word| name.starts_with(word));
        let ends_like = |text: &str| {
            is_image(text)
                || [".mp4", ".mkv", ".webm", ".avi", ".mov"].iter().any(|end| text.to_lowercase().ends_with(end))
        };
        let is_words =
            ["id", "question", "problem", "answer", "solution", "reasoning", "process", "chosen", "rejected"]
                .contains(&name.as_str());
        value
            .as_str()
            .is_some_and(|text| !text.is_empty() && (is_like || (!is_words && text.len() < 1024 && ends_like(text))))
    };
    if let Some((name, _)) = record.0.iter().find(names_media) {
        return Err(format!(
            "the field `{name}` is not read; rename it to `media`, or name it in the entry's columns.media"
        ));
    }
    match record.text(&["data_type"])?.map(|kind| kind.to_lowercase()).as_deref() {
        Some(kind @ ("video" | "image")) => {
            Err(format!("the row's data_type is {kind}, but it has no `path`; add one"))
        }
        _ => Ok(Shown::default()),
    }
}
