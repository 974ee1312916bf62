//! One S3 bucket, behind blocking calls.

use std::ops::Range;
use std::path::Path;
use std::sync::LazyLock;
use std::time::{Duration, Instant, SystemTime};

use aws_config::meta::region::RegionProviderChain;
use aws_config::retry::RetryConfig;
use aws_config::timeout::TimeoutConfig;
use aws_sdk_s3::Client;
use aws_sdk_s3::config::http::HttpResponse;
use aws_sdk_s3::config::{Credentials, Region, RequestChecksumCalculation, ResponseChecksumValidation};
use aws_sdk_s3::error::{ProvideErrorMetadata, SdkError};
use aws_sdk_s3::primitives::{ByteStream, DateTime};
use backon::{BlockingRetryable, ConstantBuilder};
use reelproof_spec::{Failure, Reason, Result};
use tokio::runtime::{Builder, Runtime};

use crate::place::{Backend, changed, not_found};
use crate::{Listed, LocalFile, Stamp, multipart};

static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| {
    Builder::new_multi_thread().worker_threads(2).enable_all().build().expect("threads can be started")
});

/// What is unset comes from the AWS environment.
pub struct Settings {
    pub endpoint: Option<String>,
    pub region: Option<String>,
    pub credentials: Option<Credentials>,
}

pub fn connect(Settings { endpoint, region, credentials }: Settings) -> Client {
    let region = RegionProviderChain::first_try(region.map(Region::new)).or_default_provider().or_else("us-east-1");
    let timeouts =
        TimeoutConfig::builder().connect_timeout(Duration::from_secs(5)).read_timeout(Duration::from_secs(300));
    let mut loader = aws_config::from_env()
        .region(region)
        .retry_config(RetryConfig::standard().with_max_attempts(7))
        .timeout_config(timeouts.build())
        // Some stores reject the optional checksum headers. Commits carry hashes of their own.
        .request_checksum_calculation(RequestChecksumCalculation::WhenRequired)
        .response_checksum_validation(ResponseChecksumValidation::WhenRequired);
    if let Some(endpoint) = endpoint {
        loader = loader.endpoint_url(endpoint);
    }
    if let Some(credentials) = credentials {
        loader = loader.credentials_provider(credentials);
    }
    let shared = RUNTIME.block_on(loader.load());
    let own_server = shared.endpoint_url().is_some() || std::env::var_os("AWS_ENDPOINT_URL_S3").is_some();
    Client::from_conf(aws_sdk_s3::config::Builder::from(&shared).force_path_style(own_server).build())
}

pub struct Bucket {
    pub client: Client,
    pub name: String,
    /// How long a store that is down is waited for.
    pub patience: Duration,
}

fn status<E>(error: &SdkError<E, HttpResponse>) -> Option<u16> {
    error.raw_response().map(|response| response.status().as_u16())
}

impl Bucket {
    pub fn failure<E: ProvideErrorMetadata + std::error::Error + 'static>(
        &self,
        key: &str,
        error: SdkError<E, HttpResponse>,
    ) -> Failure {
        let (uri, code) = (self.uri(key), error.code().unwrap_or("no error code"));
        match status(&error) {
            Some(404) if code == "NoSuchBucket" => Reason::InputNotFound
                .because(format!("the bucket {} does not exist; create it, or check the name", self.name)),
            Some(404) => not_found(uri),
            Some(412) => changed(uri),
            Some(401 | 403) => Reason::AccessDenied
                .because(format!("{uri}: access denied ({code}); check secretRef and the bucket's policy")),
            Some(status @ (301 | 400)) => Reason::InvalidSpec
                .because(format!("{uri}: status {status} ({code}); check the name, the endpoint and the region")),
            _ => self.unavailable(key, &error),
        }
    }

    pub fn unavailable(&self, key: &str, error: &(dyn std::error::Error + 'static)) -> Failure {
        let causes: Vec<_> =
            std::iter::successors(Some(error), |error| error.source()).map(ToString::to_string).collect();
        Reason::StoreUnreachable.because(format!(
            "{}: {}; check the endpoint and secretRef",
            self.uri(key),
            causes.join(": ")
        ))
    }
}

impl Bucket {
    /// Does a call again for as long as the store is down, within our patience.
    fn patiently<T>(&self, call: impl AsyncFn() -> Result<T>) -> Result<T> {
        let began = Instant::now();
        (|| RUNTIME.block_on(call()))
            .retry(ConstantBuilder::new().with_delay(Duration::from_secs(2)).without_max_times())
            .when(|failure| failure.reason == Reason::StoreUnreachable && began.elapsed() < self.patience)
            .notify(|failure, _| tracing::warn!("waiting for the store: {failure}"))
            .call()
    }

    /// Everything below a prefix. With a delimiter, what is further down comes as its folder, without a size.
    fn listing(&self, key: &str, delimiter: Option<&str>) -> Result<Vec<Listed>> {
        let prefix = folder(key);
        self.patiently(async || {
            let request = self
                .client
                .list_objects_v2()
                .bucket(&self.name)
                .prefix(&prefix)
                .set_delimiter(delimiter.map(String::from));
            let (mut pages, mut found) = (request.into_paginator().send(), Vec::new());
            while let Some(page) = pages.next().await {
                let page = page.map_err(|error| self.failure(key, error))?;
                let files = page.contents().iter().map(|object| (object.key(), object.size(), object.last_modified()));
                for (key, size, time) in
                    files.chain(page.common_prefixes().iter().map(|folder| (folder.prefix(), None, None)))
                {
                    let path = key
                        .and_then(|key| key.strip_prefix(&prefix))
                        .unwrap_or_default()
                        .trim_end_matches('/')
                        .to_owned();
                    found.extend((!path.is_empty()).then(|| Listed {
                        path,
                        size: size.unwrap_or(0) as u64,
                        modified: time_of(time),
                    }));
                }
            }
            Ok(found)
        })
    }
}

fn folder(key: &str) -> String {
    if key.is_empty() { String::new() } else { format!("{}/", key.trim_end_matches('/')) }
}

/// What has no time counts as new.
fn time_of(time: Option<&DateTime>) -> SystemTime {
    time.and_then(|&time| time.try_into().ok()).unwrap_or_else(SystemTime::now)
}

impl Backend for Bucket {
    fn uri(&self, key: &str) -> String {
        format!("s3://{}/{key}", self.name)
    }

    fn stat(&self, key: &str) -> Result<Option<Stamp>> {
        if key.is_empty() {
            return Ok(None);
        }
        self.patiently(async || match self.client.head_object().bucket(&self.name).key(key).send().await {
            Ok(head) => Ok(Some(Stamp::new(head.content_length.unwrap_or(0) as u64, head.e_tag.unwrap_or_default()))),
            Err(error) if status(&error) == Some(404) => Ok(None),
            Err(error) => Err(self.failure(key, error)),
        })
    }

    fn list(&self, key: &str) -> Result<Vec<String>> {
        Ok(self.listing(key, Some("/"))?.into_iter().map(|listed| listed.path).collect())
    }

    fn walk(&self, key: &str) -> Result<Vec<Listed>> {
        self.listing(key, None)
    }

    fn unfinished_uploads(&self, key: &str, before: SystemTime, abort: bool) -> Result<Vec<String>> {
        self.patiently(async || {
            // MinIO lists nothing for a prefix that isn't a whole key.
            let (mut request, mut paths) = (self.client.list_multipart_uploads().bucket(&self.name), Vec::new());
            loop {
                let page = request.clone().send().await.map_err(|error| self.failure(key, error))?;
                for upload in page.uploads().iter().filter(|upload| time_of(upload.initiated()) < before) {
                    let Some(path) = upload.key().and_then(|own| own.strip_prefix(&folder(key))) else { continue };
                    paths.push(path.into());
                    let request = self.client.abort_multipart_upload().bucket(&self.name).set_key(upload.key.clone());
                    if abort
                        && let Err(error) = request.set_upload_id(upload.upload_id.clone()).send().await
                        && status(&error) != Some(404)
                    {
                        return Err(self.failure(key, error));
                    }
                }
                if page.is_truncated != Some(true) {
                    return Ok(paths);
                }
                request = request.set_key_marker(page.next_key_marker).set_upload_id_marker(page.next_upload_id_marker);
            }
        })
    }

    fn fetch(&self, key: &str, expected: Option<&Stamp>) -> Result<LocalFile> {
        self.patiently(async || {
            let file = tempfile::NamedTempFile::new()?;
            self.download(key, expected.map(|stamp| stamp.version.clone()), file.as_file()).await?;
            Ok(LocalFile::Temporary(file.into_temp_path()))
        })
    }

    fn length(&self, _: &str, stamp: &Stamp) -> Result<u64> {
        Ok(stamp.size)
    }

    fn read_range(&self, key: &str, stamp: &Stamp, Range { start, end }: Range<u64>) -> Result<Vec<u8>> {
        self.patiently(async || {
            let request = self.client.get_object().bucket(&self.name).key(key).if_match(&stamp.version);
            let reply = request.range(format!("bytes={start}-{}", end - 1)).send().await;
            let bytes = reply.map_err(|error| self.failure(key, error))?.body.collect().await;
            let bytes = bytes.map_err(|error| self.unavailable(key, &error))?.to_vec();
            match bytes.len() as u64 == end - start {
                true => Ok(bytes),
                false => Err(self.unavailable(key, &std::io::Error::from(std::io::ErrorKind::UnexpectedEof))),
            }
        })
    }

    fn upload(&self, key: &str, file: &Path) -> Result<()> {
        let size = std::fs::metadata(file)?.len();
        self.patiently(async || {
            if size > multipart::PART_BYTES {
                return self.upload_in_parts(key, file, size).await;
            }
            let body = ByteStream::read_from().path(file).buffer_size(1 << 20).build().await;
            let request = self
                .client
                .put_object()
                .bucket(&self.name)
                .key(key)
                .body(body.map_err(|error| self.unavailable(key, &error))?);
            request.send().await.map(drop).map_err(|error| self.failure(key, error))
        })
    }

    fn create(&self, key: &str, bytes: &[u8]) -> Result<bool> {
        self.patiently(async || {
            let request =
                self.client.put_object().bucket(&self.name).key(key).if_none_match("*").body(bytes.to_vec().into());
            match request.send().await {
                Ok(_) => Ok(true),
                Err(error) if status(&error) == Some(412) => Ok(false),
                // AWS answers so while another write to the key is in flight.
                Err(error)
                    if status(&error) == Some(409)
                        && self.client.head_object().bucket(&self.name).key(key).send().await.is_ok() =>
                {
                    Ok(false)
                }
                Err(error) => Err(self.failure(key, error)),
            }
        })
    }

    fn delete(&self, key: &str) -> Result<()> {
        self.patiently(async || {
            self.client
                .delete_object()
                .bucket(&self.name)
                .key(key)
                .send()
                .await
                .map(drop)
                .map_err(|error| self.failure(key, error))
        })
    }
}
