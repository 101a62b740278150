//! The scheduler's limits, each with its reason.

use std::time::Duration;

/// How often deadlines are checked, progress is reported and idle workers look for work to steal.
pub const TICK: Duration = Duration::from_millis(100);
/// The tick while no job has work. Waking up is all that an idle scheduler spends CPU time on.
pub const IDLE_TICK: Duration = Duration::from_millis(500);
/// The most silence that one tick can charge, so that a scheduler that was stopped evicts nobody.
pub const MAX_TICK: Duration = Duration::from_millis(600);
/// The longest time between a worker's heartbeats.
pub const HEARTBEAT: Duration = Duration::from_secs(1);
/// What a task is taken to cost until one of its kind has finished.
pub const UNKNOWN_SECONDS: f64 = 0.5;
/// What any task costs a worker besides its function.
pub const OVERHEAD_SECONDS: f64 = 4e-6;
/// Each thread is given this much work ahead: enough to cover a round trip, and so little that
/// results cannot pile up before their dependants run.
pub const PREFETCH_SECONDS: f64 = 4e-3;
/// An idle thread takes this much work from a stalled worker at a time, or one partition.
pub const TAKE_OVER_SECONDS: f64 = 0.25;
/// What moving a result is taken to cost.
pub const BYTES_PER_SECOND: f64 = 1e9;
/// A task fails once this many workers have died under it.
pub const MIN_DEATHS: u32 = 3;
/// Or this many, if it runs none of a user's code. Such a task stays within the memory limit, so a few
/// deaths under it are more likely chance than its doing.
pub const MIN_BUILT_IN_DEATHS: u32 = 7;
/// Or up to this many, in a job whose workers keep dying for other reasons.
pub const MAX_DEATHS: u32 = 12;
/// When a link between live workers has failed this often, the job gives up one of them.
pub const MAX_LINK_FAILURES: u8 = 2;
/// Each partition costs a few words, and the graph must name a task for it.
pub const MAX_EXCHANGES: usize = 64;
/// Every choice of a task looks at each kind in the job.
pub const MAX_KINDS: usize = 4096;
/// Ended jobs that `wait` still finds.
pub const JOB_HISTORY: usize = 1000;
/// Those of them that `status` lists.
pub const LISTED_JOBS: usize = 100;
/// The inputs of a job that its status names, and the waits.
pub const MAX_LISTED: usize = 16;
/// What a job's user is told is kept with the job, up to so many lines.
pub const MAX_NOTES: usize = 100;
/// See [`MAX_NOTES`].
pub const MAX_NOTE_CHARS: usize = 2000;
/// A comm that ends after its client has been silent this long has been lost, and not closed by an exit.
/// A client that may have given up a stopped scheduler has as long to come back.
pub const SILENT_CLIENT: Duration = Duration::from_secs(30);
/// After a restart, a job that is not detached waits this long for its client, whose laptop may be closed.
pub const CLIENT_PATIENCE: Duration = Duration::from_secs(3600);
/// How long the news of a job's end waits for its hidden folder to be cleared.
pub const CLEARING_PATIENCE: Duration = Duration::from_secs(10);
/// If no worker has come to clear it in this time, it is left to the next job with that output.
pub const UNCLEARED_PATIENCE: Duration = Duration::from_secs(3600);
/// The most that the scheduler's clock moves at once, so that no deadline passes while it is stopped.
pub const MAX_CLOCK_STEP: Duration = Duration::from_millis(900);
/// Within this time after such a stop, it has heard of all comms that were given up meanwhile.
pub const AFTER_STALL: Duration = Duration::from_secs(5);
/// More reviews than one scheduler will ever start.
pub const FENCES_PER_START: u64 = 1 << 32;
/// The state's file is written anew once it has this much more than twice what counts.
pub const JOURNAL_SLACK_BYTES: usize = 4 << 20;
/// How often a scheduler shows that it still has its state directory.
pub const LOCK_BEAT: Duration = Duration::from_secs(2);
/// One that cannot be seen is taken for dead after this long without that.
pub const LOCK_SILENCE: Duration = Duration::from_secs(10);
/// The runs that the dashboard's timeline shows: several for each worker of a large cluster.
pub const TIMELINE_SPANS: usize = 4096;
/// Batches of messages that may wait for the core. Beyond that, the comms' windows push back.
pub const EVENT_BATCHES: usize = 256;
/// How long a new comm may take to say who it is.
pub const HELLO_DEADLINE: Duration = Duration::from_secs(60);
/// How long peers have to take their last messages when the scheduler stops.
pub const FAREWELL: Duration = Duration::from_secs(5);
/// The scheduler sends an exchange's owners to this many workers, and each of those serves as many others.
pub const OWNERS_FAN_OUT: usize = 4;
/// With `--require-lanes`, a worker checks its links to this many others before the job starts.
pub const LINKS_CHECKED_AHEAD: usize = 16;
