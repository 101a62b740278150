//! A finished job's summary, in words.

use overhand_client::{Engine, Summary};
use overhand_process::format_bytes;

use crate::output::count;

pub fn describe(summary: &Summary, kind: &str) -> Vec<String> {
    let verb = match kind {
        "merge" => "Merged",
        "sort" => "Sorted",
        _ => "Shuffled",
    };
    let Summary { rows, seconds, transport, .. } = summary;
    let per_second = |amount: u64| (amount as f64 / seconds) as u64;
    let lanes = Vec::from_iter(summary.bytes_by_lane.keys().map(String::as_str)).join(", ");
    let lanes =
        if lanes.is_empty() || lanes == *transport { String::new() } else { format!(" ({lanes})") };
    let mut lines = vec![
        format!(
            "{verb} {} into {} in {}",
            count(*rows, "row"),
            match summary.folders {
                Some(folders) => format!(
                    "{} of {}",
                    count(summary.partitions as u64, "file"),
                    count(folders as u64, "folder")
                ),
                None => count(summary.partitions as u64, "partition"),
            },
            summary.output.display()
        ),
        format!(
            "  time       {seconds:.2} s on {}: {}/s, {}/s",
            count(summary.workers as u64, "worker"),
            count(per_second(*rows), "row"),
            format_bytes(per_second(summary.bytes_read))
        ),
        format!(
            "  transport  {transport}{lanes}, {} between workers",
            format_bytes(summary.bytes_sent)
        ),
    ];
    lines.extend(
        summary.fallbacks.iter().map(|fallback| format!("  fallback   {}", fallback.reason)),
    );
    let idle = match summary.gpus_idle as u64 {
        0 => String::new(),
        gpus if summary.engine == Engine::Gpu => format!(", but {} sat idle", count(gpus, "GPU")),
        gpus => format!(", while {} sat idle; try --engine gpu", count(gpus, "GPU")),
    };
    lines.push(format!(
        "  engine     {}{idle}",
        if summary.engine == Engine::Gpu { "gpu" } else { "cpu" }
    ));
    lines.extend(summary.cpu_paths.iter().map(|path| {
        let all =
            summary.gpu_batches + summary.cpu_paths.iter().map(|path| path.batches).sum::<u64>();
        format!("  on the CPU {} of {all} batches, because {}", path.batches, path.reason)
    }));
    for (name, side) in [("left", summary.left), ("right", summary.right)] {
        lines.extend(side.map(|side| {
            let [unmatched, null] =
                [side.unmatched_rows, side.null_key_rows].map(indicatif::HumanCount);
            format!(
                "  {name:<9}  {}: {unmatched} unmatched, of which {null} with a null key",
                count(side.rows, "row")
            )
        }));
    }
    lines.extend(
        summary.duplicates_dropped.map(|rows| format!("  dropped    {}", count(rows, "duplicate"))),
    );
    lines.extend(summary.seed.map(|seed| format!("  seed       {seed}")));
    if let Some(file) = &summary.bad_rows_file {
        let rows = count(summary.bad_rows, "bad row");
        lines.push(format!("  left out   {rows}, saved in {}", file.display()));
    }
    lines.extend(summary.hot_key.iter().map(|key| format!("  skew       {key}")));
    if summary.bytes_spilled > 0 {
        lines.push(format!("  spilled    {}", format_bytes(summary.bytes_spilled)));
    }
    if summary.partitions_resumed > 0 {
        let finished = count(summary.partitions_resumed as u64, "finished part");
        lines.push(format!("  resumed    from {finished}"));
    }
    if summary.workers_lost > 0 {
        let lost = count(summary.workers_lost.into(), "worker");
        lines.push(format!(
            "  recovered  from the loss of {lost}, with {} sent again and {:.2} passes over the input",
            format_bytes(summary.bytes_resent),
            summary.input_passes
        ));
    }
    lines
}
