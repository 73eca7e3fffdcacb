//! A bucket of S3 or of a service like it, through `object_store`.

use std::cell::RefCell;
use std::collections::{BTreeMap, VecDeque};
use std::env;
use std::ffi::OsString;
use std::io::{self, ErrorKind};
use std::ops::Range;

use bytes::Bytes;
use futures_util::StreamExt;
use object_store::aws::{AmazonS3, AmazonS3Builder, AmazonS3ConfigKey as Key, AwsAuthorizer};
use object_store::client::{
    HttpClient, HttpConnector, HttpRequest, HttpRequestBody, ReqwestConnector,
};
use object_store::list::{PaginatedListOptions, PaginatedListStore};
use object_store::multipart::{MultipartStore, PartId};
use object_store::path::Path;
use object_store::{
    ClientConfigKey, ClientOptions, GetOptions, MultipartId, ObjectStore, ObjectStoreExt, PutMode,
    PutPayload, RetryConfig, UpdateVersion,
};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Deserialize;
use tokio::task::{JoinHandle, spawn_local};

use super::retry::Retries;
use super::s3_error::explain;
use super::scatter::scatter;
use crate::io::{
    CONDITION_FAILED, Condition, DirectBuffer, DirectoryEntry, Lease, Listing, ObjectOp, Output,
    ReadAt, Slice, Version, has_ended,
};

/// The most requests in progress. Each has a connection and its buffers.
pub const MAX_AT_ONCE: usize = 16;

pub struct S3 {
    store: AmazonS3,
    prefix: String,
    retries: Retries,
    uploads: RefCell<BTreeMap<Path, Upload>>,
    /// For the one request that `object_store` does not have.
    http: HttpClient,
    url: String,
    region: String,
    requester_pays: bool,
}

struct Upload {
    id: MultipartId,
    sent: Vec<PartId>,
    sending: VecDeque<JoinHandle<io::Result<PartId>>>,
    lease: Lease,
}

impl Drop for Upload {
    fn drop(&mut self) {
        self.sending.iter().for_each(JoinHandle::abort);
    }
}

impl S3 {
    pub fn connect(
        bucket: &str,
        prefix: &str,
        uses_instance_credentials: bool,
        retries: Retries,
    ) -> io::Result<Self> {
        #[allow(
            deprecated,
            reason = "it lacks only post-quantum key exchange, and builds without CMake"
        )]
        let provider = rustls::crypto::ring::default_provider();
        _ = provider.install_default();
        let builder = AmazonS3Builder::from_env().with_bucket_name(bucket);
        let setting = |key| builder.get_config_value(&key);
        if setting(Key::AccessKeyId).is_none() && !uses_instance_credentials {
            return Err(io::Error::other(
                "there are no credentials; set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or add \
                 --tier-instance-credentials to use the machine's role",
            ));
        }
        let region = setting(Key::Region).unwrap_or("us-east-1".into());
        let is_hosted = setting(Key::VirtualHostedStyleRequest).is_some_and(|it| it == "true");
        let url = match setting(Key::S3Endpoint).or(setting(Key::Endpoint)) {
            Some(endpoint) if is_hosted => endpoint,
            Some(endpoint) => format!("{}/{bucket}", endpoint.trim_end_matches('/')),
            None => format!("https://s3.{region}.amazonaws.com/{bucket}"),
        };
        // `object_store` panics at its first request if this is no URL.
        let parsed = reqwest::Url::parse(&url).ok().filter(|_| url.parse::<hyper::Uri>().is_ok());
        let is_plain = match parsed.as_ref().map(|it| it.scheme()) {
            Some(scheme @ ("http" | "https")) => scheme == "http",
            _ => {
                return Err(io::Error::other(format!(
                    "{url:?} is no http or https URL; check AWS_ENDPOINT_URL and AWS_REGION"
                )));
            }
        };
        let secrets = [Key::AccessKeyId, Key::Token].into_iter().filter_map(setting);
        if secrets.chain([region.clone()]).any(|it| !it.bytes().all(|byte| byte.is_ascii_graphic()))
        {
            return Err(io::Error::other("an AWS_* variable has a space or a line break in it"));
        }
        let pays = |it: String| ["true", "requester"].contains(&it.to_ascii_lowercase().as_str());
        let requester_pays = setting(Key::RequestPayer).is_some_and(pays);
        let options = client_options_from_environment()
            .with_allow_http(is_plain)
            .with_pool_max_idle_per_host(MAX_AT_ONCE);
        // Loading the system's certificates takes time, and fails where there are none.
        let proxy = options.get_config_value(&ClientConfigKey::ProxyUrl);
        let needs_no_tls = is_plain
            && !uses_instance_credentials
            && proxy.is_none_or(|it| it.starts_with("http://"));
        let options = if needs_no_tls {
            options.with_config(ClientConfigKey::NoSystemCertificates, "true")
        } else {
            options
        };
        Ok(Self {
            store: builder
                .with_client_options(options.clone())
                .with_retry(RetryConfig { max_retries: 0, ..Default::default() })
                .with_disable_bulk_delete(true)
                .build()
                .map_err(explain)?,
            prefix: prefix.into(),
            retries,
            uploads: RefCell::default(),
            http: ReqwestConnector::default().connect(&options).map_err(explain)?,
            url,
            region,
            requester_pays,
        })
    }

    /// It repeats the requests of a part and of a finish by itself, and no others.
    pub async fn perform(&self, key: &str, op: &mut ObjectOp, lease: &Lease) -> io::Result<Output> {
        self.drop_uploads(|_, upload| has_ended(&upload.lease));
        let key = format!("{}{key}", self.prefix);
        let path =
            Path::parse(&key).map_err(|cause| io::Error::new(ErrorKind::InvalidInput, cause))?;
        match op {
            ObjectOp::Read(ReadAt { at, bytes, into }) => {
                self.read(&path, *at..*at + *bytes as u64, into).await?
            }
            ObjectOp::Get => {
                let object = self.store.get(&path).await.map_err(explain)?;
                let version = Version(object.meta.e_tag.clone().unwrap_or_default());
                return Ok(Output::Object(object.bytes().await.map_err(explain)?.into(), version));
            }
            ObjectOp::Put { from, condition } => self.put(&path, from, condition).await?,
            ObjectOp::Begin => {
                self.drop_uploads(|other, _| *other == path);
                let id = self.store.create_multipart(&path).await.map_err(explain)?;
                let upload =
                    Upload { id, sent: Vec::new(), sending: VecDeque::new(), lease: lease.clone() };
                self.uploads.borrow_mut().insert(path, upload);
            }
            ObjectOp::Part { from, window } => {
                let mut upload = self.resume(&path)?;
                let (store, number) =
                    (self.store.clone(), upload.sent.len() + upload.sending.len());
                let (at, id, part) = (path.clone(), upload.id.clone(), payload(from));
                let (retries, lease) = (self.retries.clone(), lease.clone());
                upload.sending.push_back(spawn_local(async move {
                    let send = async || {
                        store.put_part(&at, &id, number, part.clone()).await.map_err(explain)
                    };
                    retries.run(&lease, send).await
                }));
                self.park(&path, upload);
                self.drain(&path, *window - 1).await?;
            }
            ObjectOp::Finish => {
                self.drain(&path, 0).await?;
                let upload = self.resume(&path)?;
                let (id, parts) = (upload.id.clone(), upload.sent.clone());
                self.park(&path, upload);
                let complete = async || {
                    self.store.complete_multipart(&path, &id, parts.clone()).await.map_err(explain)
                };
                self.retries
                    .run(lease, complete)
                    .await
                    .inspect_err(|_| self.drop_uploads(|it, _| *it == path))?;
                self.uploads.borrow_mut().remove(&path);
            }
            ObjectOp::Abandon => self.abandon(&key).await?,
            ObjectOp::List { page } => {
                return self.list(&key, page.clone()).await.map(Output::Listing);
            }
            ObjectOp::Delete => match self.store.delete(&path).await.map_err(explain) {
                Err(error) if error.kind() != ErrorKind::NotFound => return Err(error),
                _ => {}
            },
        }
        Ok(Output::Done)
    }

    async fn read(
        &self,
        path: &Path,
        range: Range<u64>,
        mut into: &mut [DirectBuffer],
    ) -> io::Result<()> {
        let options = GetOptions { range: Some(range.into()), ..Default::default() };
        let mut body = match self.store.get_opts(path, options).await.map_err(explain) {
            Err(error) if error.kind() == ErrorKind::UnexpectedEof => return Ok(()),
            object => object?.into_stream(),
        };
        while let Some(bytes) = body.next().await {
            scatter(&bytes.map_err(explain)?, &mut into);
        }
        Ok(())
    }

    async fn put(&self, path: &Path, from: &Slice, condition: &Condition) -> io::Result<()> {
        let put = async |mode: PutMode| {
            self.store.put_opts(path, payload(from), mode.into()).await.map_err(explain)
        };
        let mode = match condition {
            Condition::Absent => PutMode::Create,
            Condition::Unchanged(Version(tag)) if !tag.is_empty() => {
                PutMode::Update(UpdateVersion { e_tag: Some(tag.clone()), version: None })
            }
            // A service that gives no ETag has nothing to compare.
            Condition::Unchanged(_) => overwrite_instead(),
            Condition::Always => PutMode::Overwrite,
        };
        match put(mode).await {
            // Without a condition, a conflict with another request may pass.
            Err(error) if error.kind() == CONDITION_FAILED && *condition == Condition::Always => {
                Err(io::Error::other(error))
            }
            // Not every service has conditional writes.
            Err(error) if error.kind() == ErrorKind::Unsupported => {
                put(overwrite_instead()).await.map(drop)
            }
            result => result.map(drop),
        }
    }

    async fn list(&self, key: &str, page_token: Option<String>) -> io::Result<Listing> {
        let options =
            PaginatedListOptions { delimiter: Some("/".into()), page_token, ..Default::default() };
        let page = self
            .store
            .list_paginated(Some(key).filter(|it| !it.is_empty()), options)
            .await
            .map_err(explain)?;
        let objects = page.result.objects.iter().map(|it| (it.location.to_string(), it.size));
        let prefixes = page.result.common_prefixes.iter().map(|it| (format!("{it}/"), 0));
        let entry = |(name, bytes): (String, u64)| {
            Some(DirectoryEntry { name: name.strip_prefix(key)?.into(), bytes })
        };
        Ok(Listing {
            entries: objects.chain(prefixes).filter_map(entry).collect(),
            next_page: page.page_token,
        })
    }

    fn resume(&self, path: &Path) -> io::Result<Upload> {
        self.uploads
            .borrow_mut()
            .remove(path)
            .ok_or(io::Error::other("the upload has been dropped"))
    }

    fn park(&self, path: &Path, upload: Upload) {
        self.uploads.borrow_mut().insert(path.clone(), upload);
    }

    /// Waits until no more than `count` parts are on their way. The upload stays where
    /// [`Self::drop_uploads`] finds it, should its lease end meanwhile.
    async fn drain(&self, path: &Path, count: usize) -> io::Result<()> {
        loop {
            let mut upload = self.resume(path)?;
            let oldest =
                (upload.sending.len() > count).then(|| upload.sending.pop_front()).flatten();
            self.park(path, upload);
            let Some(oldest) = oldest else { return Ok(()) };
            let part = oldest.await?.inspect_err(|_| self.drop_uploads(|it, _| it == path))?;
            self.uploads
                .borrow_mut()
                .get_mut(path)
                .into_iter()
                .for_each(|it| it.sent.push(part.clone()));
        }
    }

    /// What this fails to abort is left to [`Self::abandon`].
    fn drop_uploads(&self, picks: impl Fn(&Path, &Upload) -> bool) {
        for (path, upload) in self.uploads.borrow_mut().extract_if(.., |path, it| picks(path, it)) {
            let (store, id) = (self.store.clone(), upload.id.clone());
            spawn_local(async move { store.abort_multipart(&path, &id).await });
        }
    }

    /// One page is enough: a crash leaves one upload, and each start looks again.
    async fn abandon(&self, key: &str) -> io::Result<()> {
        #[derive(Deserialize)]
        struct Page {
            #[serde(rename = "Upload", default)]
            uploads: Vec<Unfinished>,
        }
        #[derive(Deserialize)]
        #[serde(rename_all = "PascalCase")]
        struct Unfinished {
            key: String,
            upload_id: String,
        }

        let url =
            format!("{}?prefix={}&uploads=", self.url, utf8_percent_encode(key, NON_ALPHANUMERIC));
        let mut request = HttpRequest::new(HttpRequestBody::empty());
        *request.uri_mut() = url.parse().map_err(io::Error::other)?;
        let credential = self.store.credentials().get_credential().await.map_err(explain)?;
        AwsAuthorizer::new(&credential, "s3", &self.region)
            .with_request_payer(self.requester_pays)
            .try_authorize(&mut request, None)
            .map_err(explain)?;
        let response = self.http.execute(request).await.map_err(io::Error::other)?;
        match response.status().as_u16() {
            200 => {}
            // Then only a life-cycle rule on the bucket drops the parts that a crash leaves.
            400 | 403 | 405 | 501 => return Ok(()),
            status => return Err(io::Error::other(format!("the service answered {status}"))),
        }
        let body = response.into_body().bytes().await.map_err(io::Error::other)?;
        let page: Page = quick_xml::de::from_reader(&*body).map_err(io::Error::other)?;
        for Unfinished { key, upload_id } in
            page.uploads.into_iter().filter(|it| it.key.starts_with(key))
        {
            match self
                .store
                .abort_multipart(&Path::parse(key).map_err(io::Error::other)?, &upload_id)
                .await
            {
                Ok(())
                | Err(
                    object_store::Error::NotFound { .. }
                    | object_store::Error::PermissionDenied { .. },
                ) => {}
                Err(error) => return Err(explain(error)),
            }
        }
        Ok(())
    }
}

/// Both clients are made from these, so both use the same proxy, certificates and time-outs.
/// `AmazonS3Builder::from_env` reads the same variables, but does not give out the result.
fn client_options_from_environment() -> ClientOptions {
    let option = |(name, value): (OsString, OsString)| {
        let name = name.to_str().filter(|it| it.starts_with("AWS_"))?.to_ascii_lowercase();
        let Ok(Key::Client(key)) = name.parse() else { return None };
        Some((key, value.into_string().ok()?))
    };
    let options = env::vars_os().filter_map(option);
    options.fold(ClientOptions::new(), |it, (key, value)| it.with_config(key, value))
}

fn overwrite_instead() -> PutMode {
    static WARNING: std::sync::Once = std::sync::Once::new();
    WARNING.call_once(|| {
        tracing::warn!("the store has no conditional writes, so stop this broker before you restore from its bucket")
    });
    PutMode::Overwrite
}

fn payload(slice: &Slice) -> PutPayload {
    struct Owner(Slice);
    impl AsRef<[u8]> for Owner {
        fn as_ref(&self) -> &[u8] {
            &self.0
        }
    }
    Bytes::from_owner(Owner(slice.slice(0..slice.len()))).into()
}
