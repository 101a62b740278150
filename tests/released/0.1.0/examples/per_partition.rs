//! Counts a column's distinct values: a shuffle brings equal ones together, and then a function of
//! `my_worker` counts each partition.
//!
//! `cargo build --workspace --bins --examples && target/debug/examples/per_partition INPUT COLUMN`

use overhand_client::{Client, LocalCluster, Program, block_on};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let args: Vec<String> = std::env::args().skip(1).collect();
    let [input, column] = args.as_slice() else {
        return Err("usage: per_partition INPUT COLUMN".into());
    };
    let mut cluster = LocalCluster::default();
    cluster.worker = Program::new(std::env::current_exe()?.with_file_name("my_worker"));
    block_on(async {
        let client = Client::local(&cluster).await?;
        let results = client.map_partitions(input, &[column], 8, "count_distinct", column).await?;
        let counts: Vec<(u64, u64)> = client.gather(&results).await?;
        let (rows, distinct) =
            counts.iter().fold((0, 0), |sum, part| (sum.0 + part.0, sum.1 + part.1));
        println!("{rows} rows have {distinct} distinct values of {column}");
        Ok(())
    })
}
