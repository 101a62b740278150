//! Counts primes with a broadcast and a graph of tasks.
//!
//! `cargo build --workspace --bins --examples && target/debug/examples/graph`

use overhand_client::{Client, Graph, LocalCluster, Program, Task, block_on};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let mut cluster = LocalCluster::default();
    cluster.worker = Program::new(std::env::current_exe()?.with_file_name("my_worker"));
    block_on(async {
        let client = Client::local(&cluster).await?;
        let small_primes = (2..317u16).filter(|n| (2..*n).all(|divisor| n % divisor != 0));
        let divisors =
            client.broadcast(small_primes.flat_map(u16::to_le_bytes).collect::<Vec<_>>()).await?;

        let mut graph = Graph::new();
        let count = |start: u64| Task::new("count_primes", &(start, start + 1000)).input(&divisors);
        let counts: Vec<_> =
            (0..100_000).step_by(1000).map(|start| graph.add(count(start))).collect();
        let total = graph.add(Task::new("sum", &()).inputs(counts));
        graph.keep(total);

        let results = client.submit_graph(graph).await?;
        println!("{} primes below 100000", client.gather::<u64>(&results).await?[0]);
        Ok(())
    })
}
