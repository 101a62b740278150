//! Chooses a process's credentials. `object_store` knows keys in variables, web identity and the metadata
//! services, and AWS's own library the profile files.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use aws_config::Region;
use aws_config::profile::ProfileFileCredentialsProvider;
use aws_config::provider_config::ProviderConfig;
use aws_credential_types::Credentials;
use aws_credential_types::credential_fn::provide_credentials_fn;
use aws_credential_types::provider::ProvideCredentials;
use aws_credential_types::provider::error::CredentialsError;
use aws_smithy_runtime_api::client::http::{
    HttpConnector, HttpConnectorFuture, SharedHttpConnector, http_client_fn,
};
use aws_smithy_runtime_api::client::orchestrator::{HttpRequest, HttpResponse};
use aws_smithy_runtime_api::client::result::ConnectorError;
use aws_smithy_types::body::SdkBody;
use object_store::CredentialProvider;
use object_store::aws::{AmazonS3Builder, AwsCredential};
use tokio::sync::Mutex;

use crate::fault::{Fault, causes};
use crate::http::Http;
use crate::settings::Settings;

/// Credentials are renewed when they have less than this left.
const LEAST_LIFE: Duration = Duration::from_secs(300);
/// And those with no end after this long, since a tool may have put new ones in the files.
const SHORTEST_USE: Duration = Duration::from_secs(30);
/// The values of a profile's `credential_source` that dial a metadata service.
const METADATA_SOURCES: [&str; 2] = ["Ec2InstanceMetadata", "EcsContainer"];
const NO_CREDENTIALS: &str = "there are no credentials for S3; set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE, or add --instance-credentials on a cloud machine, or --anonymous for a public bucket";

/// Left with no credentials, `object_store` would dial the metadata service. So this fails instead.
pub async fn with_credentials(
    builder: AmazonS3Builder,
    settings: &Settings,
    region: &str,
) -> Result<AmazonS3Builder, Fault> {
    let has = |name| settings.variables.contains_key(name);
    if settings.access.anonymous {
        // With keys of any kind, it looks for no others.
        return Ok(builder
            .with_skip_signature(true)
            .with_access_key_id("")
            .with_secret_access_key(""));
    }
    if has("AWS_ACCESS_KEY_ID") != has("AWS_SECRET_ACCESS_KEY") {
        return Err(Fault::lasting(
            "only one of AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY is set",
        ));
    }
    if has("AWS_ACCESS_KEY_ID") || has("AWS_WEB_IDENTITY_TOKEN_FILE") && has("AWS_ROLE_ARN") {
        return Ok(builder);
    }
    let profile = Profile::new(settings, region);
    match profile.current().await {
        Ok(_) => Ok(builder.with_credentials(Arc::new(profile))),
        Err(CredentialsError::CredentialsNotLoaded(_)) if settings.access.instance_credentials => {
            Ok(builder)
        }
        Err(CredentialsError::CredentialsNotLoaded(_)) => Err(Fault::lasting(NO_CREDENTIALS)),
        Err(error) => Err(profile_fault(&error)),
    }
}

fn profile_fault(error: &CredentialsError) -> Fault {
    let cause = causes(error).last().map(ToString::to_string).unwrap_or_default();
    // What a program for credentials has printed may be a secret.
    let cause = cause.split(" Stderr:").next().unwrap_or_default();
    Fault::lasting(format!("the AWS profile gives no credentials: {cause}"))
}

/// The credentials of the chosen profile, which may assume a role or run a program for them.
#[derive(Debug)]
struct Profile {
    region: String,
    may_ask_metadata: bool,
    /// With when they must be found again.
    latest: Mutex<Option<(Credentials, SystemTime)>>,
}

impl Profile {
    fn new(settings: &Settings, region: &str) -> Self {
        let may_ask_metadata = settings.access.instance_credentials;
        Self { region: region.to_owned(), may_ask_metadata, latest: Mutex::default() }
    }

    /// Each reads the files once.
    fn new_provider(&self) -> ProfileFileCredentialsProvider {
        let connector = SharedHttpConnector::new(Http::default());
        let config = ProviderConfig::without_region()
            .with_region(Some(Region::new(self.region.clone())))
            .with_http_client(http_client_fn(move |_, _| connector.clone()));
        let mut builder = ProfileFileCredentialsProvider::builder().configure(&config);
        for source in METADATA_SOURCES.into_iter().filter(|_| !self.may_ask_metadata) {
            let refuse = provide_credentials_fn(|| async {
                Err(CredentialsError::invalid_configuration("it needs --instance-credentials"))
            });
            builder = builder.with_custom_provider(source, refuse);
        }
        builder.build()
    }

    async fn current(&self) -> Result<Credentials, CredentialsError> {
        let mut latest = self.latest.lock().await;
        if let Some((known, _)) = latest.as_ref().filter(|(_, due)| SystemTime::now() < *due) {
            return Ok(known.clone());
        }
        let found = self.new_provider().provide_credentials().await?;
        let soonest = SystemTime::now() + SHORTEST_USE;
        let due = found.expiry().and_then(|end| end.checked_sub(LEAST_LIFE)).unwrap_or(soonest);
        Ok(latest.insert((found, due.max(soonest))).0.clone())
    }
}

#[async_trait::async_trait]
impl CredentialProvider for Profile {
    type Credential = AwsCredential;

    async fn get_credential(&self) -> object_store::Result<Arc<AwsCredential>> {
        let found = self.current().await.map_err(|error| object_store::Error::Generic {
            store: "S3",
            source: Box::new(profile_fault(&error)),
        })?;
        Ok(Arc::new(AwsCredential {
            key_id: found.access_key_id().to_owned(),
            secret_key: found.secret_access_key().to_owned(),
            token: found.session_token().map(str::to_owned),
        }))
    }
}

/// Carries the requests with which a profile assumes a role.
impl HttpConnector for Http {
    fn call(&self, request: HttpRequest) -> HttpConnectorFuture {
        let http = self.clone();
        let send = async move {
            let request = request.try_into_http1x()?;
            let request = request.map(|body| body.bytes().unwrap_or_default().to_vec().into());
            Ok(HttpResponse::try_from(http.send(request).await?.map(SdkBody::from))?)
        };
        HttpConnectorFuture::new(async {
            send.await.map_err(|error| ConnectorError::other(error, None))
        })
    }
}
