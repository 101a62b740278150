//! The reading flags of a merge's two sides: each flag again, as `--left-FLAG` and `--right-FLAG`.

use std::ffi::OsString;

use clap::parser::ValueSource;
use clap::{Arg, ArgMatches, Args, Command, Error, FromArgMatches};

use crate::reading::ReadArgs;

const SIDES: [&str; 2] = ["left", "right"];

/// How the left side is read, and the right. A side's own flag overrides the one for both, apart
/// from its types, which add to those for both.
pub struct SideArgs(pub Box<[ReadArgs; 2]>);

fn reading_flags() -> Command {
    ReadArgs::augment_args(Command::new("overhand merge").no_binary_name(true))
}

fn side_flag(side: &str, flag: &Arg) -> String {
    format!("{side}-{}", flag.get_long().unwrap_or_default())
}

/// What was given under `id`, as the words of a command line for `flag`.
fn given(matches: &ArgMatches, id: &str, flag: &Arg) -> Vec<OsString> {
    let name = format!("--{}", flag.get_long().unwrap_or_default());
    if matches.value_source(id) != Some(ValueSource::CommandLine) {
        return Vec::new();
    }
    if !flag.get_action().takes_values() {
        return vec![name.into()];
    }
    let values = matches.get_raw(id).into_iter().flatten();
    values.map(|value| OsString::from_iter([name.as_ref(), "=".as_ref(), value])).collect()
}

fn read_side(side: &str, matches: &ArgMatches) -> Result<ReadArgs, Error> {
    let mut words = Vec::new();
    for flag in reading_flags().get_arguments() {
        let own = given(matches, &side_flag(side, flag), flag);
        if own.is_empty() || flag.get_id() == "types" {
            words.extend(given(matches, flag.get_id().as_str(), flag));
        }
        words.extend(own);
    }
    ReadArgs::from_arg_matches(&reading_flags().try_get_matches_from(words)?)
}

impl FromArgMatches for SideArgs {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, Error> {
        Ok(Self(Box::new([read_side(SIDES[0], matches)?, read_side(SIDES[1], matches)?])))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), Error> {
        *self = Self::from_arg_matches(matches)?;
        Ok(())
    }
}

impl Args for SideArgs {
    fn augment_args(mut command: Command) -> Command {
        for flag in reading_flags().get_arguments() {
            for side in SIDES {
                // clap keeps names for the program's life.
                let name: &'static str = side_flag(side, flag).leak();
                let own = Arg::new(name)
                    .long(name)
                    .action(flag.get_action().clone())
                    .value_parser(flag.get_value_parser().clone())
                    .allow_hyphen_values(flag.is_allow_hyphen_values_set());
                // The help tells of them in one line, and does not list each flag three times.
                command = command.arg(own.hide(true));
            }
        }
        command
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}
