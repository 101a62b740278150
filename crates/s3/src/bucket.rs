//! A bucket, and the requests for whole objects.

use std::io;
use std::ops::Range;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::SystemTime;

use bytes::Bytes;
use futures_lite::{StreamExt, stream};
use http::{Method, Request};
use object_store::aws::{AmazonS3, AmazonS3Builder, AwsAuthorizer};
use object_store::client::HttpRequestBody;
use object_store::list::{PaginatedListOptions, PaginatedListStore};
use object_store::path::Path;
use object_store::{
    Attribute, Attributes, GetOptions, ObjectMeta, ObjectStore, ObjectStoreExt, PutMode,
    PutOptions, RetryConfig, UpdateVersion,
};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use crate::credentials::with_credentials;
use crate::fault::{Fault, to_io};
use crate::http::Http;
use crate::pending::Pending;
use crate::settings::Settings;

/// The metadata in which an object has its [label](Object::label).
const LABEL: Attribute = Attribute::Metadata(std::borrow::Cow::Borrowed("overhand"));
const MAX_KEY_BYTES: usize = 1024;
/// What a signed request escapes in its query, and in a key.
const IN_QUERY: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');
pub(crate) const IN_KEY: &AsciiSet = &IN_QUERY.remove(b'/');

/// The buckets in use, with the settings that they were opened by. A program may change its variables.
static OPEN: Mutex<Vec<(Arc<Settings>, Bucket)>> = Mutex::new(Vec::new());

/// Clones share their connections and credentials.
#[derive(Clone)]
pub struct Bucket(pub(crate) Arc<Client>);

pub(crate) struct Client {
    pub name: String,
    pub store: AmazonS3,
    /// The rest is for requests that `object_store` does not have.
    http: Http,
    url: String,
    region: String,
    is_anonymous: bool,
    requester_pays: bool,
}

/// What S3 says of an object.
#[derive(Debug, Clone)]
pub struct Object {
    /// With no slash at its end, even if the real one has one.
    pub key: String,
    /// In bytes.
    pub len: u64,
    /// Its ETag, which changes with its content.
    pub tag: String,
    /// By the server's clock.
    pub written: SystemTime,
    /// Says which of Overhand's requests has made it. A listing does not give it.
    pub label: Option<String>,
}

/// Up to 1,000 keys, in order.
pub struct Page {
    /// Those that have the prefix.
    pub objects: Vec<Object>,
    /// In a listing of one level: the prefixes that go on, with no slash at their ends.
    pub folders: Vec<String>,
    /// Asks for the next page, if there is one.
    pub next: Option<String>,
}

/// When a put is made. Otherwise it fails with `AlreadyExists`.
pub enum Condition {
    /// Whatever is there.
    Always,
    /// There is no such object.
    Absent,
    /// The object has this tag.
    Unchanged(String),
}

impl From<ObjectMeta> for Object {
    fn from(meta: ObjectMeta) -> Self {
        Self {
            key: meta.location.into(),
            len: meta.size,
            tag: meta.e_tag.unwrap_or_default(),
            written: meta.last_modified.into(),
            label: None,
        }
    }
}

pub(crate) fn path_of(key: &str) -> io::Result<Path> {
    if key.len() > MAX_KEY_BYTES {
        return Err(io::Error::other(format!("a key may have at most {MAX_KEY_BYTES} bytes")));
    }
    Path::parse(key)
        .map_err(|_| io::Error::other("a key has `//`, `.`, `..` or a control character"))
}

pub(crate) fn labelled(label: Option<String>) -> Attributes {
    label.into_iter().map(|label| (LABEL, label)).collect()
}

/// Turns the error for a missing key or upload into `None`.
pub(crate) fn if_found<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        other => other.map(Some),
    }
}

impl Client {
    async fn new(name: String, settings: &Settings) -> io::Result<Self> {
        let profiles = settings.profiles().await?;
        let region = settings.region(&profiles);
        let is_plain = |text: &str| {
            text.starts_with(|first: char| first.is_ascii_alphanumeric())
                && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b".-_".contains(&byte))
        };
        if !is_plain(&name) || !is_plain(region) {
            return Err(io::Error::other(format!("there can be no bucket {name:?} in {region:?}")));
        }
        let is_on =
            |name| settings.first_of(&[name]).is_some_and(|on| on.eq_ignore_ascii_case("true"));
        let url = match (settings.endpoint(&profiles)?, is_on("AWS_VIRTUAL_HOSTED_STYLE_REQUEST")) {
            (Some(own), false) => format!("{}/{name}", own.as_str().trim_end_matches('/')),
            (Some(own), true) => own.as_str().trim_end_matches('/').to_owned(),
            // AWS's certificates do not cover a name with dots.
            (None, _) if name.contains('.') => format!("https://s3.{region}.amazonaws.com/{name}"),
            (None, _) => format!("https://{name}.s3.{region}.amazonaws.com"),
        };
        let mut builder = AmazonS3Builder::new();
        for (variable, value) in &settings.variables {
            if value.contains(char::is_control) {
                return Err(io::Error::other(format!("{variable} has a control character")));
            }
            if let Ok(key) = variable.to_lowercase().parse()
                && variable != "AWS_ENDPOINT_URL_S3"
            {
                builder = builder.with_config(key, value);
            }
        }
        let http = Http::default();
        let builder = builder
            .with_bucket_name(&name)
            .with_region(region)
            // In this style it takes the address as that of the bucket.
            .with_virtual_hosted_style_request(true)
            .with_endpoint(&url)
            .with_http_connector(http.clone())
            .with_retry(RetryConfig { max_retries: 0, ..RetryConfig::default() });
        let store = with_credentials(builder, settings, region).await?.build().map_err(to_io)?;
        Ok(Self {
            name,
            store,
            http,
            url,
            region: region.to_owned(),
            is_anonymous: settings.access.anonymous,
            requester_pays: is_on("AWS_REQUEST_PAYER"),
        })
    }

    pub async fn head(&self, path: &Path) -> io::Result<Option<Object>> {
        let found = self.store.get_opts(path, GetOptions::new().with_head(true)).await;
        let found = match if_found(found.map_err(to_io)) {
            // The answer to a HEAD has no body in which to name its cause.
            Err(error) if error.kind() != io::ErrorKind::TimedOut => {
                return Err(self.store.get_range(path, 0..1).await.err().map_or(error, to_io));
            }
            found => found?,
        };
        Ok(found.map(|found| Object {
            label: found.attributes.get(&LABEL).map(|label| label.to_string()),
            ..found.meta.into()
        }))
    }

    /// Makes a request with no body that `object_store` does not have, and gives its answer's.
    pub async fn ask(
        &self,
        (method, key): (Method, &str),
        query: &[(&str, &str)],
        headers: &[(&'static str, String)],
    ) -> io::Result<Bytes> {
        let mut url = format!("{}/{}", self.url, utf8_percent_encode(key, IN_KEY));
        for (place, (name, value)) in query.iter().enumerate() {
            let mark = if place == 0 { '?' } else { '&' };
            url += &format!("{mark}{name}={}", utf8_percent_encode(value, IN_QUERY));
        }
        let mut request = Request::builder().method(method).uri(url);
        for (name, value) in headers {
            request = request.header(*name, value);
        }
        let mut request = request.body(HttpRequestBody::empty()).map_err(io::Error::other)?;
        if !self.is_anonymous {
            let credential = self.store.credentials().get_credential().await.map_err(to_io)?;
            let signer = AwsAuthorizer::new(&credential, "s3", &self.region);
            signer
                .with_request_payer(self.requester_pays)
                .try_authorize(&mut request, None)
                .map_err(to_io)?;
        }
        Ok(self.http.send(request).await?.into_body())
    }

    async fn get(&self, path: &Path) -> io::Result<Option<(Object, Bytes)>> {
        let Some(found) = if_found(self.store.get(path).await.map_err(to_io))? else {
            return Ok(None);
        };
        Ok(Some((found.meta.clone().into(), found.bytes().await.map_err(to_io)?)))
    }
}

impl Bucket {
    /// The bucket of this name, as the process's settings now reach it. It may wait for credentials.
    pub fn open(name: &str) -> io::Result<Self> {
        let settings = Arc::new(Settings::current());
        let mut open = OPEN.lock().unwrap_or_else(PoisonError::into_inner);
        open.retain(|(own, _)| *own == settings);
        if let Some((_, bucket)) = open.iter().find(|(_, bucket)| bucket.0.name == name) {
            return Ok(bucket.clone());
        }
        let (name, own) = (name.to_owned(), settings.clone());
        let bucket =
            Self(Arc::new(Pending::start(async move { Client::new(name, &own).await }).wait()?));
        open.push((settings, bucket.clone()));
        Ok(bucket)
    }

    /// Starts a request about a key.
    pub(crate) fn start<T: Send + 'static, Request>(
        &self,
        key: &str,
        request: impl FnOnce(Arc<Client>, Path) -> Request,
    ) -> Pending<T>
    where
        Request: Future<Output = io::Result<T>> + Send + 'static,
    {
        let request = path_of(key).map(|path| request(self.0.clone(), path));
        Pending::start(async { request?.await })
    }

    /// `None` if there is no such object, or no such bucket.
    pub fn head(&self, key: &str) -> Pending<Option<Object>> {
        self.start(key, |client, path| async move { client.head(&path).await })
    }

    /// All of a small object, if there is one.
    pub fn get(&self, key: &str) -> Pending<Option<(Object, Bytes)>> {
        self.start(key, |client, path| async move { client.get(&path).await })
    }

    /// Fails with `AlreadyExists` or `NotFound` unless the object still has this `tag`.
    pub fn read(&self, key: &str, tag: &str, range: Range<u64>) -> Pending<Bytes> {
        let tag = tag.to_owned();
        self.start(key, |client, path| async move {
            let options =
                GetOptions::new().with_if_match(Some(&tag)).with_range(Some(range.clone()));
            let found = client.store.get_opts(&path, options).await.map_err(to_io)?;
            // A server that ignores the condition still says which version it gives.
            let is_same = |own: &String| own.trim_matches('"') == tag.trim_matches('"');
            if !found.meta.e_tag.as_ref().is_some_and(is_same) {
                return Err(io::ErrorKind::AlreadyExists.into());
            }
            let bytes = found.bytes().await.map_err(to_io)?;
            if bytes.len() as u64 != range.end - range.start {
                return Err(io::Error::other(
                    "the server has sent another range than was asked for",
                ));
            }
            Ok(bytes)
        })
    }

    /// A page of the keys that start with `prefix`: of all, or of those with no further slash.
    pub fn list(&self, prefix: &str, is_one_level: bool, page: Option<String>) -> Pending<Page> {
        let (client, prefix) = (self.0.clone(), prefix.to_owned());
        Pending::start(async move {
            let options = PaginatedListOptions {
                delimiter: is_one_level.then_some("/".into()),
                page_token: page,
                ..PaginatedListOptions::default()
            };
            let listed = client.store.list_paginated(Some(&prefix), options).await;
            let listed = listed.map_err(|error| match error {
                object_store::Error::InvalidPath { source } => Fault::lasting(format!(
                    "it holds a key that Overhand cannot name; rename that: {source}"
                ))
                .into(),
                other => to_io(other),
            })?;
            Ok(Page {
                objects: listed.result.objects.into_iter().map(Object::from).collect(),
                folders: listed.result.common_prefixes.into_iter().map(String::from).collect(),
                next: listed.page_token,
            })
        })
    }

    /// Writes an object at once, and gives its tag. The content of a conditional put must be unique.
    pub fn put(
        &self,
        key: &str,
        content: Bytes,
        condition: Condition,
        label: Option<String>,
    ) -> Pending<String> {
        let mode = match condition {
            Condition::Always => PutMode::Overwrite,
            Condition::Absent => PutMode::Create,
            Condition::Unchanged(tag) => {
                PutMode::Update(UpdateVersion { e_tag: Some(tag), version: None })
            }
        };
        let is_conditional = mode != PutMode::Overwrite;
        let options = PutOptions { mode, attributes: labelled(label), ..PutOptions::default() };
        self.start(key, |client, path| async move {
            let put = client.store.put_opts(&path, content.clone().into(), options).await;
            match put.map_err(to_io) {
                Ok(put) => Ok(put.e_tag.unwrap_or_default()),
                Err(error) if !is_conditional => Err(error),
                Err(error)
                    if !matches!(
                        error.kind(),
                        io::ErrorKind::AlreadyExists | io::ErrorKind::NotFound
                    ) =>
                {
                    Err(error)
                }
                // An earlier try may have been made, and its answer lost.
                Err(_) => match client.get(&path).await? {
                    Some((object, found)) if found == content => Ok(object.tag),
                    _ => Err(io::Error::new(
                        io::ErrorKind::AlreadyExists,
                        "it has been changed meanwhile",
                    )),
                },
            }
        })
    }

    /// Removes an object, unless it has another `tag` by now. A server may ignore that condition.
    pub fn delete_if(&self, key: &str, tag: &str) -> Pending<()> {
        let condition = [("if-match", tag.to_owned())];
        self.start(key, |client, path| async move {
            use io::ErrorKind::{AlreadyExists, NotFound, Other};
            let request = (Method::DELETE, path.as_ref());
            match client.ask(request.clone(), &[], &condition).await {
                Err(error) if matches!(error.kind(), AlreadyExists | NotFound) => Ok(()),
                // Or it may refuse it.
                Err(error) if error.kind() == Other => {
                    client.ask(request, &[], &[]).await.map(drop)
                }
                answer => answer.map(drop),
            }
        })
    }

    /// Removes objects, 1,000 with each request. One that is missing is no fault.
    pub fn delete(&self, keys: &[String]) -> Pending<()> {
        let client = self.0.clone();
        let paths: io::Result<Vec<_>> = keys.iter().map(|key| path_of(key)).collect();
        Pending::start(async move {
            let mut deleted = client.store.delete_stream(Box::pin(stream::iter(paths?).map(Ok)));
            while let Some(result) = deleted.next().await {
                if_found(result.map_err(to_io))?;
            }
            Ok(())
        })
    }
}
