//! Reads a data file's rows, each record in whichever format it has.

use parquet::file::reader::ChunkReader;
use reelproof_spec::{Problems, Reason, Result, Source};

use crate::fields::{Checked, Record, scalar};
use crate::file::{in_row, split};
use crate::{Found, Position, Row, columns, dialogue, published, record};

pub struct Reader<'a> {
    /// What messages call the file.
    pub name: &'a str,
    pub source: &'a Source,
    /// The media root, which a path may start with.
    pub root: Option<&'a str>,
}

/// For a small file, with the default settings.
pub fn read_rows(name: &str, bytes: &[u8]) -> Result<Vec<Row>> {
    let (reader, mut rows) = (Reader { name, source: &Source::default(), root: None }, Vec::new());
    reader.read(bytes::Bytes::copy_from_slice(bytes), &mut Problems::none(), &mut |row| {
        rows.push(row);
        Ok(())
    })?;
    Ok(rows)
}

impl Reader<'_> {
    pub fn read_file(
        &self,
        file: std::fs::File,
        problems: &mut Problems,
        keep: &mut dyn FnMut(Row) -> Result<()>,
    ) -> Result<()> {
        self.read(file, problems, keep)
    }

    fn read(
        &self,
        content: impl ChunkReader + 'static,
        problems: &mut Problems,
        keep: &mut dyn FnMut(Row) -> Result<()>,
    ) -> Result<()> {
        let (delimiter, mut is_empty) = (self.source.delimiter.as_ref().and_then(|text| text.bytes().next()), true);
        split((self.name, content), delimiter, &mut |position, found| {
            let rows = found.and_then(|found| self.rows(found)).map_err(|problem| in_row(self.name, position, problem));
            is_empty &= rows.as_ref().is_ok_and(Vec::is_empty);
            problems.note(rows)?.into_iter().flatten().try_for_each(&mut *keep)
        })?;
        match is_empty {
            true => Err(Reason::InvalidData
                .because(format!("{} has no usable rows; add some, or name another file", self.name))),
            false => Ok(()),
        }
    }

    fn rows(&self, Found { position, keys, record }: Found) -> Checked<Vec<Row>> {
        let (mapping, mut all) = (self.source.columns.as_ref(), Vec::new());
        let lists = mapping.and_then(|columns| columns.each.as_deref()).unwrap_or_default();
        for mut record in columns::spread(record, lists, true)? {
            let group = self.source.hold_out.as_ref().and_then(|split| split.column()).map(|column| {
                let value = columns::look_up(&record, column).filter(|value| !value.is_null());
                scalar(column, value.ok_or_else(|| columns::no_column(&record, "holdOut.by", column))?.clone())
            });
            let group = group.transpose()?;
            mapping.map_or(Ok(()), |mapping| columns::rename(&mut record, mapping))?;
            let evidence = record::evidence(&mut record)?;
            for mut row in self.of_format(record, &keys, position)? {
                (row.evidence, row.notes.group) = (evidence.clone(), group.clone());
                all.push(row);
            }
        }
        Ok(all)
    }

    fn of_format(&self, mut record: Record, keys: &[String], position: Position) -> Checked<Vec<Row>> {
        let is_mapped = self.source.columns.as_ref().is_some_and(|columns| columns.question.is_some());
        let rows = match keys.first() {
            _ if is_mapped => record::rows(record, position, self.root),
            Some(id) if published::is_video(&record) => published::video(id, record, position, self.name),
            _ if published::is_haven(&record) => published::haven(&mut record, position).map(|row| vec![row]),
            _ if published::is_nextqa(&record) => published::nextqa(&mut record, position).map(|row| vec![row]),
            _ if published::is_time_r1(&record) => {
                published::time_r1(&mut record, position, self.root).map(|row| vec![row])
            }
            _ if dialogue::is_dialogue(&record) => dialogue::rows(record, position, self.root),
            _ => record::rows(record, position, self.root),
        }?;
        // The key may well be the video's name.
        match !keys.is_empty() && rows.iter().any(|row| row.media.is_none()) {
            true => {
                Err("a record under a key must name its `media`; add it, or write the records as a JSON array".into())
            }
            false => Ok(rows),
        }
    }
}
