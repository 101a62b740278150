//! Multipart uploads: objects that are on the server already, and that nobody sees until they are completed.

use std::io;
use std::ops::Range;
use std::time::SystemTime;

use bytes::Bytes;
use chrono::{DateTime, Utc};
use futures_lite::future;
use http::Method;
use object_store::PutMultipartOptions;
use object_store::multipart::{MultipartStore, PartId};
use percent_encoding::utf8_percent_encode;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::bucket::{Bucket, Client, IN_KEY, if_found, labelled};
use crate::fault::to_io;
use crate::pending::Pending;

/// An upload. Any process that has this can complete it.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Upload {
    /// Where the object will appear.
    pub key: String,
    /// S3's name for the upload.
    pub id: String,
    /// The object's label. It tells whether this upload has made what is at the key.
    pub label: String,
    /// What S3 has answered to each part, in order.
    pub parts: Vec<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct ListedUploads {
    #[serde(default)]
    upload: Vec<ListedUpload>,
    #[serde(default)]
    is_truncated: bool,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct ListedUpload {
    key: String,
    upload_id: String,
    initiated: Option<DateTime<Utc>>,
}

#[derive(Deserialize)]
struct CopiedPart {
    #[serde(rename = "ETag")]
    tag: String,
}

fn from_xml<Answer: DeserializeOwned>(answer: &[u8]) -> io::Result<Answer> {
    quick_xml::de::from_reader(answer)
        .map_err(|error| io::Error::other(format!("the server's answer is not S3's: {error}")))
}

impl Client {
    /// MinIO lists uploads by nothing but a whole key.
    async fn uploads_to(&self, key: &str) -> io::Result<Vec<ListedUpload>> {
        let mut found: Vec<ListedUpload> = Vec::new();
        loop {
            let mut query = vec![("prefix", key), ("uploads", "")];
            if let Some(last) = found.last() {
                query.extend([("key-marker", key), ("upload-id-marker", &last.upload_id)]);
            }
            let listed: ListedUploads = from_xml(&self.ask((Method::GET, ""), &query, &[]).await?)?;
            // Keys come in order, so this one's uploads are the first.
            let is_new = |last: &ListedUpload| {
                last.key == key && found.iter().all(|own| own.upload_id != last.upload_id)
            };
            let has_more = listed.is_truncated && listed.upload.last().is_some_and(is_new);
            found.extend(listed.upload.into_iter().filter(|upload| upload.key == key));
            if !has_more {
                return Ok(found);
            }
        }
    }
}

impl Bucket {
    /// If an answer is lost on the way, the key is left with a further upload.
    pub fn begin_upload(&self, key: &str) -> Pending<Upload> {
        let label = format!("{:032x}", fastrand::u128(..));
        let options =
            PutMultipartOptions { attributes: labelled(Some(label.clone())), ..Default::default() };
        self.start(key, |client, path| async move {
            let id = client.store.create_multipart_opts(&path, options).await.map_err(to_io)?;
            Ok(Upload { key: path.into(), id, label, parts: Vec::new() })
        })
    }

    /// Sends the part at a `place`, which counts from 0. The `guard` is dropped with its bytes.
    pub fn put_part(
        &self,
        upload: &Upload,
        place: usize,
        chunks: Vec<Bytes>,
        guard: impl Send + 'static,
    ) -> Pending<String> {
        let id = upload.id.clone();
        self.start(&upload.key, |client, path| async move {
            let part = client.store.put_part(&path, &id, place, chunks.into_iter().collect()).await;
            drop(guard);
            Ok(part.map_err(to_io)?.content_id)
        })
    }

    /// Has the server fill a part from a range of the object at `source`, or from all of it.
    pub fn copy_part(
        &self,
        upload: &Upload,
        place: usize,
        source: &str,
        range: Option<Range<u64>>,
    ) -> Pending<String> {
        let source = format!("{}/{}", self.0.name, utf8_percent_encode(source, IN_KEY));
        let mut headers = vec![("x-amz-copy-source", source), ("content-length", "0".to_owned())];
        headers.extend(range.map(|range| {
            ("x-amz-copy-source-range", format!("bytes={}-{}", range.start, range.end - 1))
        }));
        let (id, number) = (upload.id.clone(), (place + 1).to_string());
        self.start(&upload.key, |client, path| async move {
            let query = [("partNumber", &*number), ("uploadId", &*id)];
            let answer = client.ask((Method::PUT, path.as_ref()), &query, &headers).await?;
            Ok(from_xml::<CopiedPart>(&answer)?.tag)
        })
    }

    /// Makes the object appear, unless it has already. Fails with `NotFound` if the upload has gone.
    pub fn complete(&self, upload: &Upload) -> Pending<()> {
        let Upload { id, label, parts, .. } = upload.clone();
        let parts = parts.into_iter().map(|content_id| PartId { content_id }).collect();
        self.start(&upload.key, |client, path| async move {
            let Err(error) = client.store.complete_multipart(&path, &id, parts).await else {
                return Ok(());
            };
            match client.head(&path).await? {
                Some(object) if object.label == Some(label) => Ok(()),
                _ => Err(to_io(error)),
            }
        })
    }

    /// Frees an upload's parts, unless it has gone already.
    pub fn abort(&self, key: &str, id: &str) -> Pending<()> {
        let id = id.to_owned();
        self.start(key, |client, path| async move {
            if_found(client.store.abort_multipart(&path, &id).await.map_err(to_io)).map(drop)
        })
    }

    /// The ids of the unfinished uploads to one key.
    pub fn uploads_to(&self, key: &str) -> Pending<Vec<String>> {
        self.start(key, |client, path| async move {
            let found = client.uploads_to(path.as_ref()).await?;
            Ok(found.into_iter().map(|upload| upload.upload_id).collect())
        })
    }

    /// Whether an upload is still there, and is newer than any object at its key. Of two on AWS, the one
    /// that began last may win, whichever is completed last.
    pub fn can_complete(&self, upload: &Upload) -> Pending<bool> {
        let id = upload.id.clone();
        self.start(&upload.key, |client, path| async move {
            let (uploads, object) =
                future::try_zip(client.uploads_to(path.as_ref()), client.head(&path)).await?;
            let own = uploads.into_iter().find(|upload| upload.upload_id == id);
            Ok(own.is_some_and(|own| {
                own.initiated
                    .zip(object)
                    .is_none_or(|(began, object)| object.written <= SystemTime::from(began))
            }))
        })
    }
}
