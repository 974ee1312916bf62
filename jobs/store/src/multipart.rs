//! Moves a large file to and from S3 in parts, a few at a time. One connection is slow, and could upload only 5 GB.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::Path;

use aws_sdk_s3::primitives::{ByteStream, Length};
use aws_sdk_s3::types::{CompletedMultipartUpload, CompletedPart};
use futures::{StreamExt, TryStreamExt, stream};
use reelproof_spec::Result;

use crate::s3::Bucket;

pub const PART_BYTES: u64 = 64 << 20;
const MOST_PARTS: u64 = 10_000;
const PARTS_AT_ONCE: usize = 8;

impl Bucket {
    /// The first reply gives the size, and the first part. The others must be of the same version.
    pub async fn download(&self, key: &str, version: Option<String>, file: &File) -> Result<()> {
        let request = self.client.get_object().bucket(&self.name).key(key);
        let first = request.clone().set_if_match(version).send().await.map_err(|error| self.failure(key, error))?;
        let size = first.content_length.and_then(|size| u64::try_from(size).ok()).filter(|&size| size > PART_BYTES);
        let write = async |mut body: ByteStream, mut at: u64, end: u64| {
            while at < end
                && let Some(bytes) = body.try_next().await.map_err(|error| self.unavailable(key, &error))?
            {
                let wanted = &bytes[..bytes.len().min((end - at).try_into().unwrap_or(usize::MAX))];
                file.write_all_at(wanted, at)?;
                at += wanted.len() as u64;
            }
            match size.is_some() && at < end {
                true => Err(self.unavailable(key, &std::io::Error::from(std::io::ErrorKind::UnexpectedEof))),
                false => Ok(()),
            }
        };
        let Some(size) = size else { return write(first.body, 0, u64::MAX).await };
        let part = async |start: u64| {
            let end = size.min(start + PART_BYTES);
            let request = request.clone().set_if_match(first.e_tag.clone()).range(format!("bytes={start}-{}", end - 1));
            write(request.send().await.map_err(|error| self.failure(key, error))?.body, start, end).await
        };
        let others =
            stream::iter((PART_BYTES..size).step_by(PART_BYTES as usize)).map(part).buffer_unordered(PARTS_AT_ONCE - 1);
        futures::try_join!(write(first.body, 0, PART_BYTES), others.try_collect::<()>()).map(drop)
    }

    pub async fn upload_in_parts(&self, key: &str, file: &Path, size: u64) -> Result<()> {
        let begun = self.client.create_multipart_upload().bucket(&self.name).key(key).send().await;
        let id = begun.map_err(|error| self.failure(key, error))?.upload_id.unwrap_or_default();
        let result = self.send_parts(key, &id, file, size).await;
        if result.is_err() {
            // The failure that matters is the first.
            let _ = self.client.abort_multipart_upload().bucket(&self.name).key(key).upload_id(id).send().await;
        }
        result
    }

    async fn send_parts(&self, key: &str, id: &str, file: &Path, size: u64) -> Result<()> {
        let length = PART_BYTES.max(size.div_ceil(MOST_PARTS));
        let send = async |(start, number): (u64, i32)| {
            let piece =
                ByteStream::read_from().path(file).offset(start).length(Length::Exact(length.min(size - start)));
            let body = piece.buffer_size(1 << 20).build().await.map_err(|error| self.unavailable(key, &error))?;
            let request = self.client.upload_part().bucket(&self.name).key(key).upload_id(id).part_number(number);
            let sent = request.body(body).send().await.map_err(|error| self.failure(key, error))?;
            Result::Ok(CompletedPart::builder().part_number(number).set_e_tag(sent.e_tag).build())
        };
        let starts = (0..size).step_by(length as usize).zip(1..);
        let parts: Result<Vec<_>> = stream::iter(starts).map(send).buffered(PARTS_AT_ONCE).try_collect().await;
        let parts = CompletedMultipartUpload::builder().set_parts(Some(parts?)).build();
        let request = self.client.complete_multipart_upload().bucket(&self.name).key(key).upload_id(id);
        request.multipart_upload(parts).send().await.map(drop).map_err(|error| self.failure(key, error))
    }
}
