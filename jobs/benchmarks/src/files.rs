//! Finds a benchmark's annotation files, reads them, and chooses among their questions.

use std::collections::{BTreeSet, HashMap};

use reelproof_data::{Checked, Found, Row, for_each_record, read_record};
use reelproof_spec::{Reason, Result, excerpt};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::description::Context;
use crate::{Description, Entry, categories_of};

/// Paths are below the benchmark's folder.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Located {
    pub files: Vec<Annotation>,
    /// For each of the description's, its path if it is there.
    pub companions: Vec<Option<String>>,
    /// Those for which the folder has no file.
    pub missing_parts: Vec<String>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Annotation {
    pub path: String,
    part: String,
}

/// The names in a folder, by its path.
type List<'a> = &'a dyn Fn(&str) -> Result<Vec<String>>;

/// What messages call a path, and its content.
type Open<'a> = &'a mut dyn FnMut(&str) -> Result<(String, Vec<u8>)>;

fn split(path: &str) -> (&str, &str) {
    path.split_at(path.rfind('/').map_or(0, |slash| slash + 1))
}

fn stem(path: &str) -> &str {
    let name = split(path).1;
    name.rsplit_once('.').map_or(name, |(stem, _)| stem)
}

fn matching(pattern: &str, list: List) -> Result<Vec<String>> {
    let (folder, wanted) = split(pattern);
    let fits = |name: &String| match wanted.split_once('*') {
        Some((start, end)) => {
            !name.starts_with('.') && name.strip_prefix(start).is_some_and(|rest| rest.ends_with(end))
        }
        None => name == wanted,
    };
    Ok(list(folder)?.into_iter().filter(fits).map(|name| format!("{folder}{name}")).collect())
}

impl Description {
    /// In the first layout that the folder has any file of.
    pub fn locate(&self, list: List) -> Result<Located> {
        for layout in self.layouts {
            let (mut files, mut missing_parts) = (Vec::new(), Vec::new());
            for &part in if layout.contains('{') { self.parts } else { &[""] } {
                let capitalised = part.get(..1).map(|first| first.to_uppercase() + &part[1..]).unwrap_or_default();
                let layout = layout.replace("{}", part).replace("{^}", &capitalised);
                let paths = layout.split('|').map(|one| matching(one, list)).collect::<Result<Vec<_>>>()?.concat();
                missing_parts.extend(paths.is_empty().then(|| part.into()));
                files.extend(paths.into_iter().map(|path| Annotation { path, part: part.into() }));
            }
            if !files.is_empty() {
                return Ok(Located { missing_parts, ..self.with_companions(files, list)? });
            }
        }
        let example = self.layouts.first().unwrap_or(&"a data file").replace("{}", self.parts.first().unwrap_or(&""));
        Err(Reason::InputNotFound.because(format!(
            "it has no annotations, such as {example}; name the benchmark's folder, or one of its files"
        )))
    }

    /// For one file of the folder.
    pub fn locate_file(&self, name: &str, list: List) -> Result<Located> {
        let part = self.parts.iter().filter(|&part| name.contains(part)).max_by_key(|part| part.len());
        self.with_companions(
            vec![Annotation { path: name.into(), part: part.map_or(stem(name), |part| part).into() }],
            list,
        )
    }

    fn with_companions(&self, files: Vec<Annotation>, list: List) -> Result<Located> {
        let first = &files[0].path;
        let find = |pattern: &&str| -> Result<_> {
            let name = pattern.replace("{}", stem(first));
            Ok(matching(&name, list)?.pop().or(matching(&format!("{}{name}", split(first).0), list)?.pop()))
        };
        Ok(Located {
            companions: self.companions.iter().map(find).collect::<Result<_>>()?,
            files,
            ..Located::default()
        })
    }

    /// Each file's entries.
    pub fn read(&self, located: &Located, open: Open) -> Result<Vec<Vec<Entry>>> {
        let mut companions = vec![HashMap::new(); located.companions.len()];
        for (records, path) in companions.iter_mut().zip(&located.companions) {
            if let Some((name, bytes)) = path.as_deref().map(&mut *open).transpose()? {
                for_each_record(&name, &bytes, |found| index(found).map(|found| records.extend(found)))?;
            }
        }
        let read_one = |Annotation { path, part }: &Annotation| {
            let ((name, bytes), mut entries) = (open(path)?, Vec::new());
            for_each_record(&name, &bytes, |mut found| {
                let read = match found.keys.first().map(String::as_str) {
                    Some("final_acc") => Vec::new(),
                    _ if found.record.has("solution") && found.record.has("problem_type") => {
                        in_video_r1_form(&mut found)?
                    }
                    _ => (self.read)(&mut found, &Context { part, companions: &companions })?,
                };
                entries.extend(
                    read.into_iter().map(|entry| Entry { row: Row { position: found.position, ..entry.row }, ..entry }),
                );
                Ok(())
            })
            .map(|()| entries)
        };
        located.files.iter().map(read_one).collect()
    }
}

/// A companion is an object of records, a table with a column `index`, or one flat object.
fn index(Found { mut keys, mut record, .. }: Found) -> Checked<Vec<(String, Value)>> {
    Ok(match keys.pop().or(record.text(&["index"])?) {
        Some(key) => vec![(key, record.0.into())],
        None => record.0.into_iter().collect(),
    })
}

/// Video-R1 publishes its own copies of several benchmarks, and writes its outputs in the same form.
fn in_video_r1_form(Found { record, position, .. }: &mut Found) -> Checked<Vec<Entry>> {
    let task = record.text(&["original_question_type"])?;
    let entry = |row: Row| Entry::from(row).category("task", task.clone()).replied(&mut record.clone(), &["output"]);
    read_record(record.clone(), *position)?.into_iter().map(entry).collect()
}

/// Keeps the rows that are in any category that `subset` names, and in none that it names after "not".
pub fn choose_subset<T>(items: &mut Vec<T>, row: impl Fn(&T) -> &Row, subset: &str) -> Result<()> {
    let values = |item: &T| -> Vec<String> {
        let categories = categories_of(row(item));
        categories.iter().filter_map(|category| Some(category.split_once(": ")?.1.to_lowercase())).collect()
    };
    let known: BTreeSet<_> = items.iter().flat_map(values).collect();
    let (mut wanted, mut unwanted) = (Vec::new(), Vec::new());
    for name in subset.to_lowercase().split(',').map(str::trim) {
        let (list, name) = name.strip_prefix("not ").map_or((&mut wanted, name), |name| (&mut unwanted, name.trim()));
        if !known.contains(name) {
            let known = Vec::from_iter(known.into_iter().take(40));
            return Err(Reason::InvalidSpec
                .because(format!("no question is in the subset {}; use any of {known:?}", excerpt(name))));
        }
        list.push(name.to_owned());
    }
    items.retain(|item| {
        let own = values(item);
        let is_in = |names: &[String]| names.iter().any(|name| own.contains(name));
        (wanted.is_empty() || is_in(&wanted)) && !is_in(&unwanted)
    });
    match items.is_empty() {
        true => {
            Err(Reason::InvalidSpec.because(format!("the subset {} leaves no question; widen it", excerpt(subset))))
        }
        false => Ok(()),
    }
}
