//! What a process has been told of S3: by its flags, its variables and its profile.

use std::collections::BTreeMap;
use std::sync::OnceLock;

use aws_config::profile::ProfileSet;

use crate::fault::Fault;

/// The variable that stands for `--anonymous`.
const ANONYMOUS: &str = "OVERHAND_ANONYMOUS";
/// The variable that stands for `--instance-credentials`.
const INSTANCE_CREDENTIALS: &str = "OVERHAND_INSTANCE_CREDENTIALS";

/// What a process's flags say of credentials.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Access {
    /// Requests are not signed.
    pub anonymous: bool,
    /// The metadata service of the machine or the container may be asked.
    pub instance_credentials: bool,
}

static FLAGS: OnceLock<Access> = OnceLock::new();

impl Access {
    /// Makes these the process's flags. Only the first call counts.
    pub fn set(self) {
        FLAGS.get_or_init(|| self);
    }
}

/// All that decides where requests go and how they are signed, but for the profile files.
#[derive(PartialEq, Eq)]
pub struct Settings {
    pub access: Access,
    /// The `AWS_*` variables that are not empty.
    pub variables: BTreeMap<String, String>,
}

impl Settings {
    pub fn current() -> Self {
        let is_on = |name| {
            std::env::var(name).is_ok_and(|value| {
                ["1", "true", "yes", "on"].contains(&value.to_lowercase().as_str())
            })
        };
        let flags = FLAGS.get().copied().unwrap_or_default();
        let access = Access {
            anonymous: flags.anonymous || is_on(ANONYMOUS) || is_on("AWS_SKIP_SIGNATURE"),
            instance_credentials: flags.instance_credentials || is_on(INSTANCE_CREDENTIALS),
        };
        let variables = std::env::vars_os().filter_map(|(name, value)| {
            let (name, value) = (name.to_str()?, value.to_str()?.trim());
            (name.starts_with("AWS_") && !value.is_empty()).then(|| (name.into(), value.into()))
        });
        Self { access, variables: variables.collect() }
    }

    /// The first of these variables that is set.
    pub fn first_of(&self, names: &[&str]) -> Option<&str> {
        names.iter().find_map(|name| self.variables.get(*name)).map(String::as_str)
    }

    /// The profile files. They are empty if there are none.
    pub async fn profiles(&self) -> Result<ProfileSet, Fault> {
        let (disk, variables, files) = Default::default();
        let profiles = aws_config::profile::load(&disk, &variables, &files, None).await;
        let profiles = profiles.map_err(|error| {
            let cause = crate::fault::causes(&error).last().map(ToString::to_string);
            Fault::lasting(format!(
                "the AWS profile files are faulty: {}",
                cause.unwrap_or_default()
            ))
        })?;
        match self.first_of(&["AWS_PROFILE"]) {
            Some(name) if profiles.get_profile(name).is_none() => Err(Fault::lasting(format!(
                "AWS_PROFILE is {name:?}, and the profile files have no such profile"
            ))),
            _ => Ok(profiles),
        }
    }

    pub fn region<'a>(&'a self, profiles: &'a ProfileSet) -> &'a str {
        let given = self.first_of(&["AWS_REGION", "AWS_DEFAULT_REGION"]);
        given.or(profiles.get("region")).unwrap_or("us-east-1")
    }

    /// The server's address, if it is not AWS's own.
    pub fn endpoint(&self, profiles: &ProfileSet) -> Result<Option<reqwest::Url>, Fault> {
        let given = self.first_of(&["AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL", "AWS_ENDPOINT"]);
        let Some(text) = given.or(profiles.get("endpoint_url")) else { return Ok(None) };
        match reqwest::Url::parse(text) {
            Ok(url) if matches!(url.scheme(), "http" | "https") && url.password().is_none() => {
                Ok(Some(url))
            }
            _ => Err(Fault::lasting(
                "AWS_ENDPOINT_URL is not an address such as https://s3.example.org:9000",
            )),
        }
    }
}
