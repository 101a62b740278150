//! Sets a program up: its log on standard error, its panics and its descriptor limit.

use std::borrow::Cow;
use std::fmt;
use std::io::Write as _;
use std::sync::{OnceLock, mpsc};
use std::time::SystemTime;

use rustix::process::{Resource, getrlimit, setrlimit};
use serde_json::Value;
use tracing::field::{Field, Visit};
use tracing::{Event, Level, Subscriber};
use tracing_subscriber::filter::{LevelFilter, Targets};
use tracing_subscriber::layer::{Context, Layer, SubscriberExt};

type Route = Box<dyn Fn(&mut dyn FnMut()) + Send + Sync>;
static ROUTE: OnceLock<Route> = OnceLock::new();

static JSON: OnceLock<bool> = OnceLock::new();

/// The variable that stands for `--log-format`.
pub const LOG_FORMAT: &str = "OVERHAND_LOG_FORMAT";

/// The flag that every program has for its log.
#[derive(Debug, Clone, clap::Args)]
pub struct LogArgs {
    /// The form of each line on standard error
    #[arg(long, global = true, env = LOG_FORMAT, hide_env_values = true, value_name = "FORMAT", default_value = "text", value_parser = ["text", "json"], help_heading = "Log")]
    log_format: String,
}

impl LogArgs {
    /// Holds for the rest of the process's life.
    pub fn apply(&self) {
        let _ = JSON.set(self.log_format == "json");
    }
}

/// Whether every line on standard error must be JSON.
pub fn logs_json() -> bool {
    JSON.get() == Some(&true)
}

/// Starts the log, at the levels that `OVERHAND_LOG` names. A server also logs what goes well, and
/// gives the time.
pub fn init(server: bool) {
    let asked =
        std::env::var("OVERHAND_LOG").ok().and_then(|levels| levels.parse::<Targets>().ok());
    let levels = asked.unwrap_or_else(|| {
        Targets::new().with_default(if server { Level::INFO } else { Level::WARN }).with_targets([
            ("overhand::detected", Level::INFO),
            ("overhand::progress", Level::INFO),
        ])
    });
    // AWS's libraries log the ids of keys, and the programs that give credentials with their arguments.
    let levels = levels.with_target("aws_", LevelFilter::OFF);
    let _ = tracing::subscriber::set_global_default(
        tracing_subscriber::registry().with(levels).with(Lines { timed: server }),
    );
    std::panic::set_hook(Box::new(|panic| {
        // Decoders panic on damaged files. That is caught, and reported with the file's name.
        let in_decoder = panic
            .location()
            .is_some_and(|at| ["/parquet-", "/arrow-"].iter().any(|name| at.file().contains(name)));
        match std::thread::current().name() {
            // Nobody would notice a dead async task, and its peers would wait for ever.
            Some("overhand-io") => {
                tracing::error!("{panic}");
                std::process::abort();
            }
            _ if in_decoder => tracing::debug!("{panic}"),
            _ => tracing::error!("{panic}"),
        }
    }));
    // Each peer takes a few descriptors, and the usual soft limit is 1,024.
    let limit = getrlimit(Resource::Nofile);
    let _ =
        setrlimit(Resource::Nofile, rustix::process::Rlimit { current: limit.maximum, ..limit });
}

/// Has each log line written inside `around`, which can clear a progress bar first.
pub fn route_log(around: impl Fn(&mut dyn FnMut()) + Send + Sync + 'static) {
    let _ = ROUTE.set(Box::new(around));
}

/// Does work for another process's user, and gives what this thread has had to tell them meanwhile,
/// in place of logging it.
#[doc(hidden)]
pub fn capture_log<T>(work: impl FnOnce() -> T) -> (T, Vec<(Level, String)>) {
    let (sender, lines) = mpsc::channel();
    let levels = Targets::new().with_default(Level::INFO);
    let capturing = tracing_subscriber::registry().with(levels).with(Capture(sender));
    (tracing::subscriber::with_default(capturing, work), lines.try_iter().collect())
}

struct Capture(mpsc::Sender<(Level, String)>);

impl<S: Subscriber> Layer<S> for Capture {
    fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
        let mut entry = Entry::default();
        event.record(&mut entry);
        let _ = self.0.send((*event.metadata().level(), entry.text()));
    }
}

/// Escapes what a terminal would obey, so that names and data stay text, on one line.
pub fn printable(text: &str) -> Cow<'_, str> {
    let obeyed =
        |c: char| c.is_control() || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    if !text.contains(obeyed) {
        return text.into();
    }
    text.chars()
        .map(|c| if obeyed(c) { c.escape_default().to_string() } else { c.to_string() })
        .collect()
}

/// Writes each event as one line, of text or of JSON.
struct Lines {
    timed: bool,
}

impl<S: Subscriber> Layer<S> for Lines {
    fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
        let mut entry = Entry::default();
        event.record(&mut entry);
        let level = match *event.metadata().level() {
            Level::ERROR => "error",
            Level::WARN => "warning",
            Level::INFO => "info",
            _ => "debug",
        };
        let time = humantime::format_rfc3339_millis(SystemTime::now()).to_string();
        let line = if logs_json() {
            format!("{}\n", entry.json(&time, level))
        } else if self.timed {
            format!("{time} {level}: {}\n", printable(&entry.text()))
        } else {
            format!("{level}: {}\n", printable(&entry.text()))
        };
        let mut write = || _ = std::io::stderr().write_all(line.as_bytes());
        match ROUTE.get() {
            Some(around) => around(&mut write),
            None => write(),
        }
    }
}

/// What an event says: a message, and fields such as its job and worker.
#[derive(Default)]
struct Entry {
    message: String,
    fields: Vec<(&'static str, Value)>,
}

impl Entry {
    /// The message, and then each field as `name=value`, with text in quotes.
    fn text(&self) -> String {
        let fields = self.fields.iter().map(|(name, value)| format!(" {name}={value}"));
        self.message.clone() + &fields.collect::<String>()
    }

    fn json(self, time: &str, level: &str) -> Value {
        let pid = std::process::id();
        let mut line = serde_json::json!({ "time": time, "level": level, "pid": pid, "message": self.message });
        for (name, value) in self.fields {
            line[name] = value;
        }
        line
    }
}

impl Visit for Entry {
    fn record_debug(&mut self, field: &Field, value: &dyn fmt::Debug) {
        let text = format!("{value:?}");
        if field.name() == "message" {
            self.message = text;
        } else {
            // Ids are logged through `Display`, and are numbers as they are in a status.
            let value = text.parse::<u64>().map_or(Value::String(text), Value::from);
            self.fields.push((field.name(), value));
        }
    }

    fn record_str(&mut self, field: &Field, value: &str) {
        self.fields.push((field.name(), value.into()));
    }

    fn record_bool(&mut self, field: &Field, value: bool) {
        self.fields.push((field.name(), value.into()));
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn control_characters_are_escaped_and_scripts_are_not() {
        assert_eq!(super::printable("a\x1b[2J\nü\u{202e}日"), "a\\u{1b}[2J\\nü\\u{202e}日");
    }
}
