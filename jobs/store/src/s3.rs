//! One S3 bucket, behind blocking calls.

use std::io::Write;
use std::path::Path;
use std::sync::LazyLock;
use std::time::Duration;

use aws_config::meta::region::RegionProviderChain;
use aws_config::retry::RetryConfig;
use aws_config::timeout::TimeoutConfig;
use aws_sdk_s3::Client;
use aws_sdk_s3::config::http::HttpResponse;
use aws_sdk_s3::config::{Credentials, Region, RequestChecksumCalculation, ResponseChecksumValidation};
use aws_sdk_s3::error::{ProvideErrorMetadata, SdkError};
use aws_sdk_s3::primitives::ByteStream;
use reelproof_spec::{Failure, Reason, Result};
use tokio::runtime::{Builder, Runtime};

use crate::place::{Backend, changed, not_found};
use crate::{LocalFile, Stamp, multipart};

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
        Reason::StorageUnavailable.because(format!(
            "{}: {}; check the endpoint and secretRef",
            self.uri(key),
            causes.join(": ")
        ))
    }
}

impl Backend for Bucket {
    fn uri(&self, key: &str) -> String {
        format!("s3://{}/{key}", self.name)
    }

    fn stat(&self, key: &str) -> Result<Option<Stamp>> {
        if key.is_empty() {
            return Ok(None);
        }
        match RUNTIME.block_on(self.client.head_object().bucket(&self.name).key(key).send()) {
            Ok(head) => Ok(Some(Stamp {
                size: head.content_length.unwrap_or(0) as u64,
                version: head.e_tag.unwrap_or_default(),
            })),
            Err(error) if status(&error) == Some(404) => Ok(None),
            Err(error) => Err(self.failure(key, error)),
        }
    }

    fn list(&self, key: &str) -> Result<Vec<String>> {
        let prefix = if key.is_empty() { String::new() } else { format!("{}/", key.trim_end_matches('/')) };
        let mut pages =
            self.client.list_objects_v2().bucket(&self.name).prefix(&prefix).delimiter("/").into_paginator().send();
        let mut names = Vec::new();
        while let Some(page) = RUNTIME.block_on(pages.next()) {
            let page = page.map_err(|error| self.failure(key, error))?;
            let files = page.contents().iter().filter_map(|object| object.key());
            let keys = files.chain(page.common_prefixes().iter().filter_map(|folder| folder.prefix()));
            names.extend(keys.filter_map(|key| Some(key.strip_prefix(&prefix)?.trim_end_matches('/').to_owned())));
        }
        names.retain(|name| !name.is_empty());
        Ok(names)
    }

    fn fetch(&self, key: &str, expected: Option<&Stamp>) -> Result<LocalFile> {
        let mut file = tempfile::NamedTempFile::new()?;
        let request = self.client.get_object().bucket(&self.name).key(key);
        let request = request.set_if_match(expected.map(|stamp| stamp.version.clone()));
        let mut body = RUNTIME.block_on(request.send()).map_err(|error| self.failure(key, error))?.body;
        while let Some(bytes) = RUNTIME.block_on(body.try_next()).map_err(|error| self.unavailable(key, &error))? {
            file.write_all(&bytes)?;
        }
        Ok(LocalFile::Temporary(file.into_temp_path()))
    }

    fn upload(&self, key: &str, file: &Path) -> Result<()> {
        let size = std::fs::metadata(file)?.len();
        if size > multipart::PART_BYTES {
            return RUNTIME.block_on(self.upload_in_parts(key, file, size));
        }
        let body = ByteStream::read_from().path(file).buffer_size(1 << 20).build();
        let body = RUNTIME.block_on(body).map_err(|error| self.unavailable(key, &error))?;
        let sent = RUNTIME.block_on(self.client.put_object().bucket(&self.name).key(key).body(body).send());
        sent.map(drop).map_err(|error| self.failure(key, error))
    }

    fn create(&self, key: &str, bytes: &[u8]) -> Result<bool> {
        let request =
            self.client.put_object().bucket(&self.name).key(key).if_none_match("*").body(bytes.to_vec().into());
        match RUNTIME.block_on(request.send()) {
            Ok(_) => Ok(true),
            Err(error) if status(&error) == Some(412) => Ok(false),
            // AWS answers so while another write to the key is in flight.
            Err(error) if status(&error) == Some(409) && self.stat(key)?.is_some() => Ok(false),
            Err(error) => Err(self.failure(key, error)),
        }
    }

    fn delete(&self, key: &str) -> Result<()> {
        let sent = RUNTIME.block_on(self.client.delete_object().bucket(&self.name).key(key).send());
        sent.map(drop).map_err(|error| self.failure(key, error))
    }
}
