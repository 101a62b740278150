//! Sends a request until it has a whole answer, or a fault that will not pass.
//!
//! `object_store` repeats only some requests, and none whose answer is cut short but a read. All of
//! Overhand's are safe to repeat, so its retries are off and these stand below it.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use bytes::Bytes;
use http::{Method, Response};
use http_body_util::BodyExt;
use object_store::ClientOptions;
use object_store::client::{
    HttpClient, HttpConnector, HttpError, HttpErrorKind, HttpRequest, HttpResponse,
    HttpResponseBody, HttpService,
};
use overhand_buffer::BufferMut;
use tokio::time::{sleep, timeout};

use crate::fault::{Fault, causes};

/// Less than the default `--io-timeout`, so that a user hears the cause.
const PATIENCE: Duration = Duration::from_secs(45);
/// A server that has never answered is most often a wrong address.
const FIRST_PATIENCE: Duration = Duration::from_secs(3);
/// Pauses are random, up to a bound that doubles from the first of these to the second.
const PAUSES: [Duration; 2] = [Duration::from_millis(50), Duration::from_secs(5)];
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// A connection that is silent for this long is given up for a new one.
const SILENCE: Duration = Duration::from_secs(15);
/// An upload's body may take as long as it does at this speed.
const LEAST_BYTES_PER_SECOND: u64 = 256 << 10;
/// Overhand asks for nothing that is larger.
const MAX_ANSWER_BYTES: usize = 1 << 30;
/// Each keeps a buffer of up to 400 KiB.
const IDLE_CONNECTIONS: usize = 32;

/// The connections to one server.
#[derive(Debug, Clone, Default)]
pub struct Http(Arc<Connections>);

#[derive(Debug, Default)]
struct Connections {
    /// Plain, and with TLS. Only the second needs the system's certificates.
    clients: [OnceLock<Result<reqwest::Client, Fault>>; 2],
    has_answered: AtomicBool,
}

fn new_client(has_tls: bool) -> Result<reqwest::Client, Box<dyn std::error::Error>> {
    // It fails if the program has chosen one already, which then serves.
    #[allow(deprecated, reason = "the other provider is a large C build")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    let builder = reqwest::Client::builder()
        .user_agent(concat!("overhand/", env!("CARGO_PKG_VERSION")))
        .redirect(reqwest::redirect::Policy::none())
        .connect_timeout(CONNECT_TIMEOUT)
        .pool_max_idle_per_host(IDLE_CONNECTIONS)
        .http1_only();
    let builder = match std::env::var_os("AWS_CA_BUNDLE").filter(|path| !path.is_empty()) {
        _ if !has_tls => builder.tls_certs_only([]),
        Some(path) => {
            let pem = std::fs::read(path).map_err(|error| format!("AWS_CA_BUNDLE: {error}"))?;
            builder.tls_certs_only(reqwest::Certificate::from_pem_bundle(&pem)?)
        }
        None => builder,
    };
    Ok(builder.build()?)
}

fn root_cause(error: &(dyn std::error::Error + 'static)) -> String {
    causes(error).last().unwrap_or(error).to_string()
}

/// Whether the outermost element of some XML is an error.
fn is_error(body: &[u8]) -> bool {
    let text = String::from_utf8_lossy(body);
    text.split_once("?>").map_or(&*text, |(_, rest)| rest).trim_start().starts_with("<Error")
}

impl Http {
    /// Gives only an answer that says that the request has been done.
    pub async fn send(&self, request: HttpRequest) -> Result<Response<Bytes>, Fault> {
        let began = Instant::now();
        let mut bound = PAUSES[0];
        loop {
            let fault = match self.send_once(request.clone()).await {
                Err(fault) if fault.may_pass => fault,
                ended => return ended,
            };
            let has_answered = self.0.has_answered.load(Ordering::Relaxed);
            let patience = if has_answered { PATIENCE } else { FIRST_PATIENCE };
            if began.elapsed() > patience && bound > PAUSES[0] {
                let seconds = began.elapsed().as_secs();
                let text = format!("{fault}, after {seconds} s of tries");
                return Err(Fault { kind: std::io::ErrorKind::TimedOut, text, may_pass: false });
            }
            tracing::debug!(
                "{} {} is tried again: {fault}",
                request.method(),
                request.uri().path()
            );
            sleep(bound.mul_f64(fastrand::f64())).await;
            bound = PAUSES[1].min(2 * bound);
        }
    }

    async fn send_once(&self, request: HttpRequest) -> Result<Response<Bytes>, Fault> {
        let has_tls = request.uri().scheme_str() != Some("http");
        let client = self.0.clients[usize::from(has_tls)].get_or_init(|| {
            new_client(has_tls).map_err(|error| {
                Fault::lasting(format!("TLS cannot be set up: {}", root_cause(&*error)))
            })
        });
        let client = client.as_ref().map_err(Fault::clone)?;
        // Nothing else of the address is ever shown: its query may hold a token.
        let port = request.uri().port().map_or(String::new(), |port| format!(":{port}"));
        let server = format!("{}{port}", request.uri().host().unwrap_or_default());
        let broken = |cause| Fault::passing(format!("{server} does not answer: {cause}"));

        let is_copy = request.headers().contains_key("x-amz-copy-source");
        // These take the server long. It may say 200 at once, and put any error in the body.
        let is_long = is_copy || request.method() == Method::POST;
        let has_body = request.method() != Method::HEAD;
        let sending = request.body().content_length() as u64 / LEAST_BYTES_PER_SECOND;
        let limit = if is_copy { 2 * SILENCE } else { SILENCE + Duration::from_secs(sending) };
        let answer = timeout(limit, client.call(request)).await;
        let answer = answer.map_err(|_| broken("it is silent".to_owned()))?;
        let (head, body) = answer.map_err(|error| broken(root_cause(&error)))?.into_parts();
        self.0.has_answered.store(true, Ordering::Relaxed);

        let len = head.headers.get(http::header::CONTENT_LENGTH).filter(|_| has_body);
        let len = len.and_then(|len| len.to_str().ok()?.parse().ok());
        let body = read_body(body, len).await.map_err(broken)?;
        let has_late_error = is_long && is_error(&body);
        if !head.status.is_success() || has_late_error {
            return Err(Fault::of_answer(head.status, &head.headers, &body));
        }
        Ok(Response::from_parts(head, body))
    }
}

async fn next_chunk(body: &mut HttpResponseBody) -> Result<Option<Bytes>, String> {
    let frame = timeout(SILENCE, body.frame()).await.map_err(|_| "it has gone silent")?;
    let frame = frame.transpose().map_err(|error| root_cause(&error))?;
    Ok(frame.map(|frame| frame.into_data().unwrap_or_default()))
}

/// A body whose length is stated goes into a buffer from the pool.
async fn read_body(mut body: HttpResponseBody, len: Option<usize>) -> Result<Bytes, String> {
    let too_long = || "its answer is too long".to_owned();
    let Some(len) = len else {
        let mut all = Vec::new();
        while let Some(chunk) = next_chunk(&mut body).await? {
            all.extend_from_slice(&chunk);
            if all.len() > MAX_ANSWER_BYTES {
                return Err(too_long());
            }
        }
        return Ok(all.into());
    };
    if len > MAX_ANSWER_BYTES {
        return Err(too_long());
    }
    let mut buffer = BufferMut::new(len).map_err(|error| error.to_string())?;
    let mut filled = 0;
    while let Some(chunk) = next_chunk(&mut body).await? {
        buffer.get_mut(filled..filled + chunk.len()).ok_or_else(too_long)?.copy_from_slice(&chunk);
        filled += chunk.len();
    }
    if filled < len { Err("its answer is cut short".to_owned()) } else { Ok(buffer.freeze()) }
}

#[async_trait::async_trait]
impl HttpService for Http {
    async fn call(&self, request: HttpRequest) -> Result<HttpResponse, HttpError> {
        let answer = self.send(request).await;
        Ok(answer.map_err(|fault| HttpError::new(HttpErrorKind::Unknown, fault))?.map(Into::into))
    }
}

impl HttpConnector for Http {
    fn connect(&self, _: &ClientOptions) -> object_store::Result<HttpClient> {
        Ok(HttpClient::new(self.clone()))
    }
}
