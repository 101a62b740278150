//! The flags that say how a worker or a client signs its requests to S3.

use overhand_s3::Access;

#[doc(hidden)]
#[derive(Debug, Clone, clap::Args)]
#[command(next_help_heading = "S3, which is otherwise set up by the AWS_* variables")]
pub struct S3Args {
    /// Sign no request, as for a public bucket [default: $OVERHAND_ANONYMOUS]
    #[arg(long)]
    anonymous: bool,
    /// With no other credentials, ask the machine's or container's metadata service [default: $OVERHAND_INSTANCE_CREDENTIALS]
    #[arg(long, conflicts_with = "anonymous")]
    instance_credentials: bool,
}

impl S3Args {
    /// Makes them hold for this process.
    pub fn apply(&self) {
        Access { anonymous: self.anonymous, instance_credentials: self.instance_credentials }.set();
    }

    /// The same, for the command line of a worker.
    pub fn flags(&self) -> impl Iterator<Item = &'static str> + use<> {
        let flags = [
            ("--anonymous", self.anonymous),
            ("--instance-credentials", self.instance_credentials),
        ];
        flags.into_iter().filter_map(|(flag, is_on)| is_on.then_some(flag))
    }
}
