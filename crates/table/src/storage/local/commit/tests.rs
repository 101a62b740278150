use super::*;
use crate::storage::interface::SUCCESS;

fn is_part(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension == "part")
}

fn begin(target: &Path, fingerprint: &str) -> Result<LocalCommit> {
    let rules = OutputRules {
        existing: Existing { overwrite: true, append: false },
        is_part,
        inputs: &[],
        fingerprint: Some(fingerprint),
    };
    let commit = LocalCommit::begin(target, rules)?;
    commit.inherit(|attempts| !list(attempts).unwrap_or_default().is_empty());
    Ok(commit)
}

/// Writes an attempt that holds its own name.
fn write(commit: &LocalCommit, attempt: &str) -> [AcceptedPart; 1] {
    fs::write(commit.attempts().join(attempt), attempt).unwrap();
    [AcceptedPart { attempt: attempt.to_owned(), name: "0.part".to_owned(), upload: None }]
}

fn read(path: PathBuf) -> Option<String> {
    fs::read_to_string(path).ok()
}

#[test]
fn only_the_accepted_attempts_appear() {
    let parent = tempfile::tempdir().unwrap();
    let target = parent.path().join("new/out");
    let commit = begin(&target, "a").unwrap();
    write(&commit, "late");
    commit.commit(&write(&commit, "accepted"), &|| true).unwrap();
    commit.discard();
    assert_eq!(["0.part", SUCCESS].map(|name| read(target.join(name)).unwrap()), ["accepted", ""]);
    assert_eq!([&target, &parent.path().join("new")].map(|path| list(path).unwrap().len()), [2, 1]);
}

#[test]
fn a_discarded_output_leaves_nothing() {
    let parent = tempfile::tempdir().unwrap();
    let commit = begin(&parent.path().join("a/b/out"), "a").unwrap();
    assert!(commit.commit(&write(&commit, "1"), &|| false).is_err());
    commit.discard();
    assert!(list(parent.path()).unwrap().is_empty());
}

#[test]
fn one_who_has_lost_the_commit_can_publish_and_remove_nothing() {
    let parent = tempfile::tempdir().unwrap();
    let target = parent.path().join("out");
    let client = begin(&target, "a").unwrap();
    let parts = write(&client, "1");
    let take_over = |fence| LocalCommit::take_over(client.place(), fence, is_part);
    let evicted = take_over(5).unwrap();
    // It is replaced after it has been given leave, just before its rename.
    assert!(evicted.commit(&parts, &|| take_over(6).is_ok()).is_err());
    evicted.remove_attempt("1");
    assert!(evicted.commit(&parts, &|| true).is_err() && take_over(5).is_err() && !target.exists());

    take_over(7).unwrap().commit(&parts, &|| true).unwrap();
    assert!(take_over(8).unwrap().has_appeared());
    assert_eq!(read(target.join("0.part")).unwrap(), "1");
}

#[test]
fn an_earlier_result_is_never_taken_for_the_jobs_own_parts() {
    let parent = tempfile::tempdir().unwrap();
    let target = parent.path().join("out");
    let mut last = None;
    for attempt in ["old", "new"] {
        let commit = begin(&target, attempt).unwrap();
        assert!(!commit.has_appeared());
        commit.commit(&write(&commit, attempt), &|| true).unwrap();
        assert!(commit.has_appeared());
        last = Some(commit);
    }
    fs::remove_dir_all(&target).unwrap();
    let again = LocalCommit::take_over(last.unwrap().place(), 1, is_part).unwrap();
    assert!(!again.has_appeared() && list(&again.attempts()).unwrap().is_empty());
}

#[test]
fn a_rerun_takes_a_dead_jobs_files_and_only_links_those_of_one_that_may_live() {
    let parent = tempfile::tempdir().unwrap();
    let target = parent.path().join("out");
    let [live, unseen, dead, changed] =
        ["a", "a", "a", "b"].map(|job| begin(&target, job).unwrap());
    write(&live, "live");
    write(&unseen, "unseen");
    write(&changed, "changed");
    unseen.set_owner(Owner::LastingScheduler { host: "far".to_owned() }).unwrap();
    assert!(dead.commit(&write(&dead, "gathered"), &|| false).is_err());
    release(dead.place());
    release(changed.place());

    let rerun = LocalCommit::take_over(begin(&target, "a").unwrap().place(), 1, is_part).unwrap();
    let mut names = list(&rerun.attempts()).unwrap();
    names.sort();
    assert_eq!(names, ["gathered", "live", "unseen"]);
    rerun.discard();
    assert!(
        read(live.attempts().join("live")).is_some()
            && read(unseen.attempts().join("unseen")).is_some()
    );
    assert!(!dead.hidden.0.exists() && !changed.hidden.0.exists());
}

#[test]
fn a_job_that_cannot_be_seen_is_given_up_after_a_week() {
    let parent = tempfile::tempdir().unwrap();
    let unseen = begin(&parent.path().join("out"), "a").unwrap();
    unseen.set_owner(Owner::LastingScheduler { host: "far".to_owned() }).unwrap();
    for (days, is_dead) in [(6, false), (8, true)] {
        let then = std::time::SystemTime::now() - std::time::Duration::from_secs(days * 86_400);
        fs::File::open(&unseen.hidden.0).unwrap().set_modified(then).unwrap();
        assert_eq!(unseen.hidden.is_dead(), is_dead);
    }
}

#[test]
fn an_interrupted_swap_is_repaired_in_the_first_releases_folder_too() {
    let parent = tempfile::tempdir().unwrap();
    let target = parent.path().join("out");
    let own = begin(&target, "a").unwrap();
    own.set_owner(Owner::Nobody).unwrap();
    let first = parent.path().join(".out.overhand-0123456789abcdef");
    for gathering in [own.hidden.gathering(0).0, first] {
        fs::create_dir_all(gathering.join("old")).unwrap();
        fs::write(gathering.join("old/rows"), "earlier").unwrap();
        fs::write(gathering.join("lock"), "").unwrap();
        assert_eq!(begin(&target, "b").err().unwrap().kind, ErrorKind::OutputExists);
        assert_eq!(read(target.join("rows")).unwrap(), "earlier");
        fs::remove_dir_all(&target).unwrap();
    }
}

#[test]
fn a_mount_point_is_refused() {
    assert!(begin(Path::new("/proc"), "a").err().unwrap().message.contains("mount point"));
}

const APPENDED: [&str; 4] = ["y=1/d=1", "y=1/d=2", "y=2/d=1", "y=3/d=1"];

fn contents(lake: &Path) -> [String; 4] {
    APPENDED.map(|folder| read(lake.join(folder).join("0.part")).unwrap_or_default())
}

fn put(lake: &Path, folder: &str, content: &str) {
    fs::create_dir_all(lake.join(folder)).unwrap();
    fs::write(lake.join(folder).join("0.part"), content).unwrap();
}

/// An append that has replaced one folder and added another, and has two to go.
fn interrupted_append(lake: &Path) -> OutputPlace {
    put(lake, APPENDED[0], "earlier");
    put(lake, APPENDED[3], "earlier");
    let existing = Existing { overwrite: true, append: true };
    let first =
        LocalCommit::begin(lake, OutputRules { existing, is_part, inputs: &[], fingerprint: None })
            .unwrap();
    let parts = [0, 1, 2, 3].map(|number| {
        let [part] = write(&first, &number.to_string());
        AcceptedPart { name: format!("{}/0.part", APPENDED[number]), ..part }
    });
    assert!(first.commit(&parts, &|| false).is_err());
    let second = LocalCommit::take_over(first.place(), 1, is_part).unwrap();
    assert_eq!(contents(lake), ["earlier", "", "", "earlier"]);
    assert!(second.commit(&parts, &|| fs::write(lake.join("y=2"), "in the way").is_ok()).is_err());
    assert!(contents(lake) == ["0", "1", "", "earlier"] && !second.has_appeared());
    fs::remove_file(lake.join("y=2")).unwrap();
    first.place().clone()
}

#[test]
fn an_interrupted_append_is_finished_but_never_over_newer_work() {
    let parent = tempfile::tempdir().unwrap();
    let [calm, rewritten, removed] = ["a", "b", "c"].map(|name| parent.path().join(name));
    let places = [&calm, &rewritten, &removed].map(|lake| interrupted_append(lake));
    fs::rename(rewritten.join(APPENDED[3]), parent.path().join("aside")).unwrap();
    put(&rewritten, APPENDED[3], "newer");
    fs::remove_dir_all(&removed).unwrap();
    let have_appeared =
        places.map(|place| LocalCommit::take_over(&place, 2, is_part).unwrap().has_appeared());
    assert_eq!(have_appeared, [true, false, false]);
    assert_eq!(contents(&calm), ["0", "1", "2", "3"]);
    assert_eq!(contents(&rewritten), ["0", "1", "2", "newer"]);
    assert!(!removed.exists());
}
