//! `--explain`: what a job would do, in words.

use overhand_client::Error;
use overhand_job::course::{blow_up_warning, in_words};
use overhand_job::request::table_failure;
use overhand_process::format_bytes;
use overhand_table::{Explanation, Work, for_samples};

use crate::output::{Report, count, table};

#[derive(serde::Serialize)]
struct Json<'a> {
    #[serde(flatten)]
    explained: &'a Explanation,
    /// A merge's.
    #[serde(skip_serializing_if = "Option::is_none")]
    estimated_rows: Option<u64>,
}

pub async fn run(work: Work) -> Result<Report, Error> {
    let explain = move || {
        let planned = work.plan()?;
        let explained = planned.explain()?;
        // The skew has read the same keys, so this can only fail for want of memory.
        let estimate = planned.estimate_merge(&for_samples()).ok().flatten();
        if let Some(warning) =
            estimate.as_ref().and_then(|estimate| blow_up_warning(&work.query, &planned, estimate))
        {
            tracing::warn!("{warning}");
        }
        Ok((explained, estimate.map(|estimate| estimate.rows)))
    };
    let (explained, estimated_rows) = overhand_rt::unblock(explain).await.map_err(table_failure)?;
    let Explanation { kind, plan, inputs, keys, schema, partitions, skew } = &explained;
    let mut rows = vec![["Plan".to_owned(), format!("{kind}: {plan}")]];
    let names: &[_] = if inputs.len() == 1 { &["Input"] } else { &["Left", "Right"] };
    for (name, input) in names.iter().zip(inputs) {
        let (files, pieces) =
            (count(input.files as u64, "file"), count(input.pieces.into(), "piece"));
        let size =
            format!("{}, about {} decoded", count(input.rows, "row"), format_bytes(input.bytes));
        rows.push([name.to_string(), format!("{files} in {pieces}: {size}")]);
        for (own, common) in input.keys.iter().zip(keys) {
            let cast = if own.r#type == common.r#type {
                String::new()
            } else {
                format!(", cast to {}", common.r#type)
            };
            rows.push(["  key".to_owned(), format!("{}: {}{cast}", own.name, own.r#type)]);
        }
    }
    if let Some(estimate) = estimated_rows {
        rows.push([
            "Result".to_owned(),
            format!("about {} rows, by a sample of the keys", in_words(estimate)),
        ]);
    }
    rows.push(["Partitions".to_owned(), partitions.to_string()]);
    if skew.sampled_rows > 0 {
        let key = Vec::from_iter(
            skew.top_key.iter().map(|value| crate::head::cut(value.as_deref().unwrap_or("null"))),
        )
        .join(", ");
        let largest = skew
            .largest_over_mean
            .map(|ratio| format!("; the largest partition has {ratio:.2} times the mean"));
        let top = format!("the most frequent key ({key}) has {:.1}%", 100.0 * skew.top_key_share);
        rows.push([
            "Skew".to_owned(),
            format!(
                "in a sample of {}, {top}{}",
                count(skew.sampled_rows, "row"),
                largest.unwrap_or_default()
            ),
        ]);
    }
    rows.push(["Schema".to_owned(), count(schema.len() as u64, "column")]);
    let mut lines = table(rows.into_iter().map(Vec::from).collect());
    lines.extend(table(
        schema
            .iter()
            .map(|column| vec![String::new(), column.name.clone(), column.r#type.clone()])
            .collect(),
    ));
    Report::new(lines, &Json { explained: &explained, estimated_rows })
}
