//! Finds paths in the zip and tar archives below a folder, as if each were unpacked where it lies.

use std::collections::{BTreeMap, HashMap};
use std::io::{self, Read, Seek};
use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use reelproof_spec::{Reason, Result, plain_path};
use zip::CompressionMethod;

use crate::gunzip::Gunzip;
use crate::member::{Member, Packing};
use crate::ranges::{Ranges, archive_failure};
use crate::{Place, Stamp, at_once};

const ENDINGS: [&str; 4] = [".zip", ".tar", ".tar.gz", ".tgz"];
const LISTED_AT_ONCE: usize = 8;

/// Each member's size, offset and packing. Links that may lead out of the archive are left out.
type Members = BTreeMap<String, (u64, u64, Packing)>;

pub enum Packed {
    File(Stamp),
    /// With the files directly inside.
    Folder(Vec<(String, Stamp)>),
}

struct Archive {
    /// With a slash at its end, unless it is the root itself.
    path: String,
    /// Its name, with and without the ending.
    names: [String; 2],
    stamp: Stamp,
    members: Members,
}

type Shelved = Arc<OnceLock<Result<Vec<Archive>>>>;

/// A folder's archives are listed when a path first leads through it.
pub struct Archives {
    root: Place,
    by_folder: Mutex<HashMap<String, Shelved>>,
}

fn ending(name: &str) -> Option<&'static str> {
    ENDINGS.into_iter().find(|ending| name.to_lowercase().ends_with(ending))
}

fn zip_members(file: Ranges) -> zip::result::ZipResult<Members> {
    let (archive, mut members) = (zip::ZipArchive::new(file)?, Members::new());
    for index in 0..archive.len() {
        let entry = archive.by_index_data(index)?;
        let deflated = entry.compression() == CompressionMethod::DEFLATE;
        let packing = match !entry.encrypted() && (deflated || entry.compression() == CompressionMethod::STORE) {
            true => Packing::Zip { deflated, crc: entry.crc32() },
            false => Packing::OtherZip,
        };
        if entry.is_file() {
            members.insert(plain_path(&entry.name()?), (entry.size(), entry.header_start(), packing));
        }
    }
    Ok(members)
}

fn tar_members(file: impl Read + Seek, packing: Packing) -> io::Result<Members> {
    let (mut members, text) = (Members::new(), |bytes: &[u8]| plain_path(&String::from_utf8_lossy(bytes)));
    for entry in tar::Archive::new(file).entries_with_seek()? {
        let entry = entry?;
        let content = match entry.header().entry_type() {
            tar::EntryType::Regular => Some((entry.size(), entry.raw_file_position(), packing)),
            tar::EntryType::Link => entry.link_name_bytes().and_then(|name| members.get(&text(&name)).copied()),
            _ => None,
        };
        members.extend(content.map(|content| (text(&entry.path_bytes()), content)));
    }
    Ok(members)
}

impl Archive {
    /// None if the place isn't an archive.
    fn open(place: &Place, path: String) -> Result<Option<Self>> {
        let name = place.key.rsplit('/').next().unwrap_or_default();
        let Some(ending) = ending(name).filter(|_| !name.starts_with('.')) else { return Ok(None) };
        let Some(stamp) = place.stat()? else { return Ok(None) };
        tracing::info!("listing {}", place.uri());
        let members = match ending {
            ".zip" => zip_members(Ranges::new(place.clone(), stamp.clone())?).map_err(|error| match error {
                zip::result::ZipError::Io(error) => error,
                other => io::Error::other(other),
            }),
            ".tar" => tar_members(Ranges::new(place.clone(), stamp.clone())?, Packing::Tar),
            // Members have no checksums of their own, so the whole is checked here, at the version that is pinned.
            _ => {
                let mut stream = Gunzip::new(place.clone(), stamp.clone())?;
                tar_members(&mut stream, Packing::TarGzip).and_then(|members| stream.verify().map(|()| members))
            }
        };
        let names = [name.into(), name.get(..name.len() - ending.len()).unwrap_or(name).into()];
        Ok(Some(Self { path, names, stamp, members: members.map_err(|error| archive_failure(place, error))? }))
    }

    fn stamp(&self, name: &str, &(size, offset, packing): &(u64, u64, Packing)) -> Stamp {
        let member = Member { name: name.into(), archive_size: self.stamp.size, offset, packing };
        Stamp { size, version: self.stamp.version.clone(), member: Some(member.into()) }
    }

    fn get(&self, name: &str) -> Option<Packed> {
        if let Some(member) = self.members.get(name) {
            return Some(Packed::File(self.stamp(name, member)));
        }
        let folder = format!("{name}/");
        let below = self.members.range(folder.clone()..).map_while(|one| Some((one.0.strip_prefix(&folder)?, one)));
        let files = below.filter(|(file, _)| !file.contains('/'));
        let files = Vec::from_iter(files.map(|(file, (name, member))| (file.into(), self.stamp(name, member))));
        (!files.is_empty()).then_some(Packed::Folder(files))
    }

    /// A path may or may not go through a folder that is named after the archive, and so may its members.
    fn find(&self, path: &str) -> Option<(String, Packed)> {
        let inside = self.names.iter().filter_map(|name| Some(path.strip_prefix(name)?.strip_prefix('/')?.into()));
        let mut names = [path.to_owned()].into_iter().chain(inside).chain([format!("{}/{path}", self.names[1])]);
        names.find_map(|name| self.get(&name).map(|found| (format!("{}{name}", self.path), found)))
    }
}

impl Archives {
    /// The root may itself be an archive.
    pub fn below(root: Place) -> Self {
        Self { root, by_folder: Mutex::default() }
    }

    fn list(&self, folder: &str) -> Result<Vec<Archive>> {
        if folder.is_empty()
            && let Some(root) = Archive::open(&self.root, String::new())?
        {
            return Ok(vec![root]);
        }
        let open = |name: &String| {
            match Archive::open(&self.root.join(&format!("{folder}{name}")), format!("{folder}{name}/")) {
                // It may have nothing to do with the data.
                Err(failure) if failure.reason == Reason::InvalidData => {
                    tracing::warn!("passing over {failure}");
                    Ok(None)
                }
                other => other,
            }
        };
        Ok(at_once(LISTED_AT_ONCE, &self.root.join(folder).list()?, open)?.into_iter().flatten().collect())
    }

    /// The path through its archive, from the root, and what is there. The nearest folder's archives come first.
    pub fn find(&self, path: &str) -> Result<Option<(String, Packed)>> {
        for split in path.rmatch_indices('/').map(|(slash, _)| slash + 1).chain([0]) {
            let (folder, rest) = path.split_at(split);
            let cell =
                self.by_folder.lock().unwrap_or_else(PoisonError::into_inner).entry(folder.into()).or_default().clone();
            let archives = cell.get_or_init(|| self.list(folder)).as_ref().map_err(Clone::clone)?;
            let mut found = archives.iter().filter_map(|archive| archive.find(rest));
            match (found.next(), found.next()) {
                (None, _) => {}
                (only, None) => return Ok(only),
                (Some((one, _)), Some((other, _))) => {
                    let remedy = "name one archive as mediaRoot, or in the row's path";
                    return Err(Reason::InvalidData.because(format!("{path} may be {one} or {other}; {remedy}")));
                }
            }
        }
        Ok(None)
    }
}
