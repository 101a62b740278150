//! The file of cluster settings. Its keys are flags, which hold where no flag or variable says otherwise.

use std::ffi::OsString;
use std::io;
use std::path::{Path, PathBuf};

use clap::error::ErrorKind;
use clap::parser::ValueSource;
use clap::{Arg, ArgMatches, Command, Parser};
use toml::{Table, Value};

/// The variable that stands for `--config`. If it is empty, no file is read.
#[doc(hidden)]
pub const CONFIG: &str = "OVERHAND_CONFIG";
/// The variable that holds a scheduler's address.
#[doc(hidden)]
pub const SCHEDULER: &str = "OVERHAND_SCHEDULER";
/// The variable that stands for `--scheduler-file`.
#[doc(hidden)]
pub const SCHEDULER_FILE: &str = "OVERHAND_SCHEDULER_FILE";

/// The keys outside any section, which all programs share.
const SHARED_KEYS: [&str; 12] = [
    "scheduler-address",
    "scheduler-file",
    "token-file",
    "tls-ca-file",
    "tls-cert",
    "tls-key",
    "no-fallback",
    "max-shm-comms",
    "comm-timeout",
    "log-format",
    "anonymous",
    "instance-credentials",
];
/// What `[client]` may have besides. Flags that change a job's result belong on its command line.
const CLIENT_KEYS: [&str; 6] = [
    "connect-timeout",
    "wait-for-workers",
    "wait-timeout",
    "io-timeout",
    "require-lanes",
    "keep-shards",
];
const SECTIONS: [&str; 3] = ["scheduler", "worker", "client"];

/// The flag that every program has for its settings. [`parse_with_config`] reads it.
#[doc(hidden)]
#[derive(Debug, Clone, clap::Args)]
pub struct ConfigArgs {
    /// TOML file of cluster settings, under flags and variables [default: $OVERHAND_CONFIG, else ~/.config/overhand/config.toml]
    #[arg(long, global = true, value_name = "FILE", help_heading = "Settings")]
    config: Option<PathBuf>,
}

/// The path in `OVERHAND_SCHEDULER_FILE`, unless that is empty.
#[doc(hidden)]
pub fn scheduler_file_variable() -> Option<PathBuf> {
    variable(SCHEDULER_FILE).map(PathBuf::from)
}

fn variable(name: &str) -> Option<OsString> {
    std::env::var_os(name).filter(|value| !value.is_empty())
}

/// Parses the command line, with the file's settings added to it.
#[doc(hidden)]
pub fn parse_with_config<Flags: Parser>() -> Result<Flags, clap::Error> {
    let mut words = Vec::from_iter(std::env::args_os());
    let mut program = Flags::command().ignore_errors(true);
    if let Ok(given) = program.try_get_matches_from_mut(&words) {
        let (mut command, mut given) = (&program, &given);
        while let Some((name, inner)) = given.subcommand()
            && let Some(subcommand) = command.find_subcommand(name)
        {
            (command, given) = (subcommand, inner);
        }
        let end_of_flags = words.iter().position(|word| word == "--").unwrap_or(words.len());
        words.splice(end_of_flags..end_of_flags, settings_for(command, given)?);
    }
    Flags::try_parse_from(words)
}

fn settings_for(command: &Command, given: &ArgMatches) -> Result<Vec<OsString>, clap::Error> {
    let flagged = given.try_get_one::<PathBuf>("config").ok().flatten().cloned();
    let named = flagged.or_else(|| std::env::var_os(CONFIG).map(PathBuf::from));
    let folder = variable("XDG_CONFIG_HOME")
        .map(PathBuf::from)
        .or_else(|| Some(Path::new(&variable("HOME")?).join(".config")));
    let usual = folder.map(|folder| folder.join("overhand/config.toml"));
    let Some(path) = named.clone().or(usual).filter(|path| *path != Path::new("")) else {
        return Ok(Vec::new());
    };
    let flags = match std::fs::read_to_string(&path) {
        Ok(text) => Settings { path: &path, command, given }.flags(&text),
        Err(error) if named.is_none() && error.kind() != io::ErrorKind::InvalidData => {
            Ok(Vec::new())
        }
        Err(error) => Err(format!("cannot be read: {error}")),
    };
    flags.map_err(|why| {
        let what = format!("the settings file {} {why}", path.display());
        clap::Error::raw(ErrorKind::InvalidValue, format!("{}\n", crate::printable(&what)))
    })
}

/// A file's settings, for one command that has been given some flags already.
struct Settings<'a> {
    path: &'a Path,
    command: &'a Command,
    given: &'a ArgMatches,
}

impl Settings<'_> {
    /// The section that is meant for the command.
    fn section(&self) -> &'static str {
        let name = self.command.get_name().trim_start_matches("overhand-");
        SECTIONS.into_iter().find(|section| *section == name).unwrap_or("client")
    }

    fn flags(&self, text: &str) -> Result<Vec<OsString>, String> {
        let mut settings: Table = text.parse().map_err(|error: toml::de::Error| {
            let before = error.span().and_then(|span| text.get(..span.start)).unwrap_or_default();
            format!("is not TOML, at line {}: {}", before.split('\n').count(), error.message())
        })?;
        let mut own = Table::new();
        for section in SECTIONS {
            match settings.remove(section) {
                Some(Value::Table(keys)) if section == self.section() => own = keys,
                Some(Value::Table(_)) | None => {}
                Some(_) => {
                    return Err(format!(
                        "gives {section} a value, but [{section}] is a section; an address is scheduler-address"
                    ));
                }
            }
        }
        if let Some(key) = settings.keys().find(|key| !SHARED_KEYS.contains(&key.as_str())) {
            let known = SHARED_KEYS.join(", ");
            return Err(format!("has {key:?} outside a section, where only these belong: {known}"));
        }
        if let Some(key) = own.keys().find(|key| !self.belongs_in_section(key)) {
            return Err(format!("has {key:?} in [{}], which is no such setting", self.section()));
        }
        settings.extend(own);
        let mut flags = Vec::new();
        for (key, value) in &settings {
            if let Some(arg) = self.arg(key).filter(|arg| !self.is_overruled(key, arg)) {
                flags.extend(self.flag(arg, value).map_err(|why| format!("gives {key} {why}"))?);
            }
        }
        Ok(flags)
    }

    fn belongs_in_section(&self, key: &str) -> bool {
        SHARED_KEYS.contains(&key)
            || match self.section() {
                "client" => CLIENT_KEYS.contains(&key),
                _ => self.arg(key).is_some_and(|arg| !arg.is_hide_set()),
            }
    }

    /// The command's flag for a key, if it has one.
    fn arg(&self, key: &str) -> Option<&Arg> {
        let mut args = self.command.get_arguments();
        match (key, self.section()) {
            ("scheduler-address", "worker") => args.find(|arg| arg.is_positional()),
            ("scheduler-address", _) => args.find(|arg| arg.get_long() == Some("scheduler")),
            _ => args.find(|arg| arg.get_long() == Some(key)),
        }
    }

    /// Whether a flag or a variable has set the same thing, in this way or in another.
    fn is_overruled(&self, key: &str, arg: &Arg) -> bool {
        let by_variable = match key {
            "scheduler-address" | "scheduler-file" => {
                variable(SCHEDULER_FILE).is_some()
                    || self.section() != "scheduler" && variable(SCHEDULER).is_some()
            }
            "token-file" => variable("OVERHAND_TOKEN").is_some(),
            _ => false,
        };
        let excludes = |a: &Arg, b: &Arg| self.command.get_arg_conflicts_with(a).contains(&b);
        let mut given = self.command.get_arguments().filter(|other| {
            let source = self.given.value_source(other.get_id().as_str());
            source.is_some_and(|source| source != ValueSource::DefaultValue)
        });
        by_variable
            || given.any(|other| other == arg || excludes(arg, other) || excludes(other, arg))
    }

    /// The word of a command line that gives a flag this value. A switch that is off has none.
    fn flag(&self, arg: &Arg, value: &Value) -> Result<Option<OsString>, String> {
        let name = arg.get_long().map(|long| format!("--{long}"));
        if !arg.get_action().takes_values() {
            let is_on = value.as_bool().ok_or("a value that is neither true nor false")?;
            return Ok(name.filter(|_| is_on).map(OsString::from));
        }
        let as_text = |value: &Value| match value {
            Value::String(text) => Ok(text.clone()),
            Value::Integer(number) => Ok(number.to_string()),
            Value::Float(number) => Ok(number.to_string()),
            other => Err(format!("a {}, where text or a number belongs", other.type_str())),
        };
        let items = value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice);
        let text = items.iter().map(as_text).collect::<Result<Vec<_>, _>>()?.join(",");
        let mut word = OsString::from(name.map(|name| name + "=").unwrap_or_default());
        let value_name = arg.get_value_names().and_then(<[_]>::first);
        match self.path.parent() {
            // A path is meant from the file's folder, wherever the program is started.
            Some(folder) if value_name.is_some_and(|name| name == "FILE" || name == "DIR") => {
                word.push(folder.join(text));
            }
            _ => word.push(text),
        }
        let alone = self
            .command
            .clone()
            .ignore_errors(false)
            .no_binary_name(true)
            .try_get_matches_from([&word]);
        match alone {
            Err(error)
                if matches!(error.kind(), ErrorKind::InvalidValue | ErrorKind::ValueValidation) =>
            {
                let said = error.to_string();
                Err(format!(
                    "an {}",
                    said.lines().next().unwrap_or_default().trim_start_matches("error: ")
                ))
            }
            _ => Ok(Some(word)),
        }
    }
}
