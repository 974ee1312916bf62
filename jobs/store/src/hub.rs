//! One commit of a Hugging Face repository. Files are kept in the same cache that transformers uses.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::time::Duration;

use backon::{BlockingRetryable, ExponentialBuilder};
use reelproof_spec::{HubAddress, Reason, Result};
use reqwest::StatusCode;
use reqwest::blocking::{Client, Response};
use serde::Deserialize;

use crate::local::draft_of;
use crate::place::Backend;
use crate::{LocalFile, Stamp};

pub struct Server {
    pub endpoint: String,
    pub token: Option<String>,
    pub cache: PathBuf,
}

#[derive(Deserialize)]
struct Listing {
    sha: String,
    siblings: Vec<Sibling>,
}

#[derive(Deserialize)]
struct Sibling {
    rfilename: String,
}

pub struct Repository {
    server: Server,
    client: Client,
    dataset: bool,
    id: String,
    folder: PathBuf,
    commit: String,
    files: OnceLock<BTreeSet<String>>,
}

fn is_commit(revision: &str) -> bool {
    revision.len() == 40 && revision.bytes().all(|byte| byte.is_ascii_hexdigit())
}

impl Repository {
    pub fn open(server: Server, address: &HubAddress) -> Result<Self> {
        let HubAddress { dataset, owner, name, revision, .. } = *address;
        let client =
            Client::builder().connect_timeout(Duration::from_secs(10)).timeout(Duration::from_secs(300)).build();
        let mut repository = Self {
            folder: server.cache.join(format!("{}--{owner}--{name}", if dataset { "datasets" } else { "models" })),
            client: client.map_err(|error| Reason::StorageUnavailable.because(error))?,
            id: format!("{owner}/{name}"),
            commit: revision.to_owned(),
            files: OnceLock::new(),
            server,
            dataset,
        };
        if !is_commit(revision) {
            let (commit, files) = repository.resolve()?;
            (repository.commit, repository.files) = (commit, files.into());
        }
        Ok(repository)
    }

    /// The commit and its files. Without the hub, what was last downloaded stands in for them.
    fn resolve(&self) -> Result<(String, BTreeSet<String>)> {
        let (kind, pointer) =
            (if self.dataset { "datasets" } else { "models" }, self.folder.join("refs").join(&self.commit));
        let known = std::fs::read_to_string(&pointer).unwrap_or_else(|_| self.commit.clone());
        let cached = self.cached_files(&known);
        let read = |response: Response| response.json::<Listing>().map_err(std::io::Error::other);
        match self.get(
            &format!("api/{kind}/{}/revision/{}", self.id, self.commit),
            "",
            if cached.is_empty() { 4 } else { 0 },
            read,
        ) {
            Ok(Listing { sha, .. }) if !is_commit(&sha) => {
                Err(Reason::StorageUnavailable.because("the hub named no commit"))
            }
            Ok(Listing { sha, siblings }) => {
                if sha != known {
                    // Only for working offline later, so a cache that can't be written is no failure.
                    let _ =
                        std::fs::create_dir_all(self.folder.join("refs")).and_then(|()| std::fs::write(pointer, &sha));
                }
                Ok((sha, siblings.into_iter().map(|file| file.rfilename).collect()))
            }
            Err(failure) if failure.reason == Reason::StorageUnavailable && !cached.is_empty() => {
                tracing::warn!("the hub can't be reached; using the downloaded commit {known} of {}", self.id);
                Ok((known, cached))
            }
            Err(failure) => Err(failure),
        }
    }

    fn snapshot(&self, commit: &str) -> PathBuf {
        self.folder.join("snapshots").join(commit)
    }

    fn cached_files(&self, commit: &str) -> BTreeSet<String> {
        let root = self.snapshot(commit);
        let relative =
            |path: &Path| Some(path.strip_prefix(&root).ok()?.to_str()?.to_owned()).filter(|_| path.is_file());
        walkdir::WalkDir::new(&root).into_iter().flatten().filter_map(|entry| relative(entry.path())).collect()
    }

    fn files(&self) -> Result<&BTreeSet<String>> {
        if let Some(files) = self.files.get() {
            return Ok(files);
        }
        let (_, files) = self.resolve()?;
        Ok(self.files.get_or_init(|| files))
    }

    fn get<T>(
        &self,
        route: &str,
        key: &str,
        retries: usize,
        read: impl Fn(Response) -> std::io::Result<T>,
    ) -> Result<T> {
        let fail = |reason: Reason, problem: &str| reason.because(format!("{}: {problem}", self.uri(key)));
        let unreachable = |error: &dyn std::fmt::Display| {
            fail(Reason::StorageUnavailable, &format!("{error}; check the network, or set hub.endpoint to a mirror"))
        };
        let bad_endpoint = || fail(Reason::InvalidSpec, "the hub's endpoint is not a URL; correct hub.endpoint");
        let mut url = reqwest::Url::parse(&self.server.endpoint).map_err(|_| bad_endpoint())?;
        let segments = route.split('/').chain(key.split('/')).filter(|segment| !segment.is_empty());
        url.path_segments_mut().map_err(|()| bad_endpoint())?.pop_if_empty().extend(segments);
        let once = || {
            let request = self
                .server
                .token
                .iter()
                .fold(self.client.get(url.clone()), |request, token| request.bearer_auth(token));
            let response = request.send().map_err(|error| unreachable(&error.without_url()))?;
            match response.status() {
                StatusCode::OK => read(response).map_err(|error| unreachable(&error)),
                StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => Err(fail(
                    Reason::AccessDenied,
                    "it is private, gated or doesn't exist; check the name, or give hub.secretRef a token",
                )),
                StatusCode::NOT_FOUND => {
                    Err(fail(Reason::InputNotFound, "the hub has no such repository, revision or file; check the name"))
                }
                status => Err(unreachable(&status)),
            }
        };
        once.retry(ExponentialBuilder::new().with_max_times(retries)).when(|failure| !failure.reason.is_final()).call()
    }

    fn route(&self) -> String {
        format!("{}{}", if self.dataset { "datasets/" } else { "" }, self.id)
    }
}

impl Backend for Repository {
    fn uri(&self, key: &str) -> String {
        format!("hf://{}@{}/{key}", self.route(), self.commit).trim_end_matches('/').to_owned()
    }

    /// A commit's files never change, so the commit is their whole stamp.
    fn stat(&self, key: &str) -> Result<Option<Stamp>> {
        Ok(self.files()?.contains(key).then(|| Stamp::new(0, self.commit.clone())))
    }

    fn list(&self, key: &str) -> Result<Vec<String>> {
        let inside = |file: &String| Some(Path::new(file).strip_prefix(key).ok()?.iter().next()?.to_str()?.to_owned());
        Ok(self.files()?.iter().filter_map(inside).collect())
    }

    fn fetch(&self, key: &str, _: Option<&Stamp>) -> Result<LocalFile> {
        let path = self.snapshot(&self.commit).join(key);
        if !path.is_file() {
            tracing::info!("downloading {}", self.uri(key));
            let save = |mut response: Response| {
                let mut draft = draft_of(&path)?;
                std::io::copy(&mut response, &mut draft)?;
                draft.as_file().sync_all()?;
                draft.persist(&path).map(drop).map_err(|failed| failed.error)
            };
            self.get(&format!("{}/resolve/{}", self.route(), self.commit), key, 4, save)?;
        }
        Ok(LocalFile::Lasting(path))
    }
}
