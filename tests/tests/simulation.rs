//! The scheduler's and the workers' cores, in a seeded simulation.

use std::collections::BTreeSet;

use overhand_protocol::client::TaskNews;
use overhand_protocol::{Keep, KeepShards};
use overhand_table::ClusterSize;
use overhand_tests::scale;
use overhand_tests::simulation::{
    Simulation, exchange, large_exchange, planned_shuffle, random_run, task,
};

fn run_seeds(faults: bool) {
    let chosen = std::env::var("OVERHAND_TEST_SEED").ok().map(|seed| seed.parse().unwrap());
    let flows =
        Vec::from_iter(chosen.map_or(0..scale(300, 10_000), |seed| seed..seed + 1).map(|seed| {
            std::panic::catch_unwind(|| random_run(seed, faults))
                .unwrap_or_else(|_| panic!("repeat it with OVERHAND_TEST_SEED={seed}"))
        }));
    if chosen.is_none() {
        assert!(
            flows.iter().any(|flow| flow.waits > 0)
                && flows.iter().any(|flow| flow.spilled_bytes > 0)
        );
        assert_eq!(flows.iter().any(|flow| flow.withdrawals > 0), faults);
    }
}

#[test]
fn random_graphs_give_the_right_results() {
    run_seeds(false);
}

#[test]
fn random_graphs_give_the_right_results_despite_faults() {
    run_seeds(true);
}

fn cluster(workers: usize) -> Simulation {
    let mut simulation = Simulation::new(7);
    (0..workers).for_each(|_| _ = simulation.join(1, 0));
    simulation
}

#[test]
fn a_reduction_finishes_branches_first_so_that_memory_stays_flat() {
    const LEAVES: u32 = 256;
    let mut tasks = Vec::from_iter((0..LEAVES).map(|id| task(id, "slow", &[], Keep::Nothing)));
    tasks.extend(
        (0..LEAVES - 1).map(|n| task(LEAVES + n, "slow", &[2 * n, 2 * n + 1], Keep::Nothing)),
    );
    tasks.last_mut().unwrap().keep = Keep::Result;
    let mut simulation = cluster(2);
    // The order of the list must not matter.
    simulation.random.shuffle(&mut tasks);
    simulation.submit(0, tasks);
    simulation.settle();
    assert!(
        simulation.starts.len() == 511 && simulation.most_held < 24,
        "{} results were held at once",
        simulation.most_held
    );
}

#[test]
fn tasks_go_to_their_large_inputs_and_leave_their_small_ones() {
    let chains =
        (0..40).map(|id| task(id, "large", &Vec::from_iter(id.checked_sub(4)), Keep::Result));
    let mut simulation = cluster(4);
    simulation.submit(0, chains.collect());
    simulation.settle();
    assert_eq!((simulation.starts.len(), simulation.fetches), (40, 0));

    let fan =
        (0..100).map(|id| task(id, "slow", &Vec::from_iter((id > 0).then_some(0)), Keep::Result));
    let mut simulation = cluster(4);
    simulation.submit(0, fan.collect());
    simulation.settle();
    for worker in simulation.alive() {
        assert!(simulation.starts.iter().filter(|start| start.0 == worker).count() > 10);
    }
    assert_eq!(simulation.fetches, 3);
}

#[test]
fn a_newcomer_steals_what_another_worker_has_not_started() {
    let mut simulation = cluster(1);
    let stuck = simulation.alive()[0];
    simulation.submit(0, (0..30).map(|id| task(id, "quick", &[], Keep::Result)).collect());
    // Once they are known to be quick, all the rest are sent ahead.
    simulation.run_until(|simulation| simulation.core.status().workers[0].tasks > 20);
    simulation.hold_work_of = Some(stuck);
    let newcomer = simulation.join(1, 0);
    simulation.run_until(|simulation| {
        simulation.starts.iter().filter(|start| start.0 == newcomer).count() > 15
    });
    simulation.hold_work_of = None;
    simulation.settle();
    assert_eq!(
        (
            simulation.starts.len(),
            BTreeSet::from_iter(simulation.starts.iter().map(|start| start.2)).len()
        ),
        (30, 30)
    );
}

#[test]
fn clients_share_equally_however_many_jobs_they_have_and_whoever_came_first() {
    let many = || (0..300).map(|id| task(id, "slow", &[], Keep::Result)).collect();
    let mut simulation = cluster(3);
    let early = simulation.submit(0, many());
    simulation.run_until(|simulation| simulation.starts.len() >= 100);
    let late = [simulation.submit(0, many()), simulation.submit(1, many())];
    simulation.run_until(|simulation| simulation.starts.len() >= 320);
    let share = |job| simulation.starts[120..320].iter().filter(|start| start.1 == job).count();
    let shares = [share(early), share(late[0]), share(late[1])];
    assert!(
        shares.iter().zip([50, 50, 100]).all(|(share, due)| share.abs_diff(due) <= 12),
        "{shares:?}"
    );
}

#[test]
fn cycles_and_missing_inputs_are_refused() {
    let mut simulation = cluster(1);
    let ring = (0..3).map(|id| task(id, "slow", &[(id + 1) % 3], Keep::Result));
    let through_exchange =
        [exchange(0, 1, 1, &[2], Keep::Nothing), vec![task(2, "slow", &[1], Keep::Result)]]
            .concat();
    for (tasks, cause) in [
        (ring.collect(), "cycle"),
        (vec![task(0, "slow", &[0], Keep::Result)], "cycle through task 0"),
        (through_exchange, "cycle"),
        (vec![task(0, "slow", &[9], Keep::Result)], "task 9, which does not exist"),
        (vec![task(0, "slow", &[], Keep::Result); 2], "repeated"),
    ] {
        let refusal = simulation.refusal(tasks);
        assert!(refusal.contains(cause), "{refusal}");
    }
    assert_eq!((simulation.core.tasks(), simulation.core.status().jobs.len()), (0, 0));
}

#[test]
fn after_a_loss_only_the_lost_partitions_are_sent_again() {
    let mut simulation = cluster(4);
    simulation.submit(0, exchange(0, 30, 40, &[], Keep::Receipt));
    simulation.run_until(|simulation| simulation.starts.len() > 30);
    let (sent, victim) = (simulation.flow.shards, simulation.alive()[3]);
    simulation.kill(victim);
    simulation.settle();
    let again = simulation.flow.shards - sent;
    assert!(
        simulation.clients[0].news.len() == 40 && again > sent / 6 && again < sent / 3,
        "{again} of {sent}"
    );
}

#[test]
fn with_kept_shards_a_loss_reads_only_the_lost_workers_pieces_again() {
    for (when, reads) in [(KeepShards::Always, 41..56), (KeepShards::Never, 80..81)] {
        let mut simulation = cluster(4);
        simulation.keep_shards = when;
        simulation.submit(0, exchange(0, 40, 40, &[], Keep::Receipt));
        simulation.run_until(|simulation| simulation.starts.len() > 40);
        simulation.kill(simulation.alive()[3]);
        simulation.settle();
        assert_eq!(simulation.clients[0].news.len(), 40);
        assert!(reads.contains(&simulation.reads), "{when:?}: {} reads", simulation.reads);
    }
}

#[test]
fn a_job_ends_while_its_oldest_worker_is_replaced_again_and_again() {
    const PIECES: u32 = 80;
    for seed in 0..scale(10, 200) {
        // Runs a job with a kill after every so many steps, and gives its steps and its reads.
        let run = |steps_between_kills: usize| {
            let mut simulation = Simulation::new(seed);
            (0..8).for_each(|_| _ = simulation.join(1, 0));
            simulation.submit(0, exchange(0, PIECES, 32, &[], Keep::Receipt));
            let mut steps = 0;
            while simulation.clients[0].news.len() < 32 {
                let ended = &simulation.clients[0].ended;
                assert!(
                    ended.is_empty() && steps < 100_000,
                    "seed {seed}, step {steps}: {ended:?}"
                );
                simulation.step();
                steps += 1;
                if steps % steps_between_kills == 0 {
                    simulation.kill(simulation.alive()[0]);
                    simulation.join(1, 0);
                }
            }
            let news = simulation.clients[0].news.values();
            assert!(
                news.into_iter().all(|news| matches!(news, TaskNews::Receipt(_))),
                "seed {seed}"
            );
            (steps, simulation.reads)
        };
        let (calm_steps, _) = run(usize::MAX);
        let (_, reads) = run(calm_steps / 5);
        assert!(reads <= 4 * u64::from(PIECES), "seed {seed}: {reads} reads");
    }
}

#[test]
fn an_idle_worker_takes_over_a_job_that_waits_behind_a_long_task() {
    let mut simulation = cluster(2);
    simulation.submit(0, vec![task(0, "slow", &[], Keep::Result)]);
    simulation.run_until(|simulation| !simulation.starts.is_empty());
    simulation.hold_work_of = Some(simulation.starts[0].0);
    simulation.submit(1, exchange(0, 6, 8, &[], Keep::Receipt));
    simulation.run_until(|simulation| simulation.clients[1].news.len() == 8);
    assert!(simulation.clients[0].news.is_empty() && simulation.shards_handed > 0);
    assert_eq!(simulation.reads, 6);
}

#[test]
fn a_retirements_copy_that_fails_is_tried_again() {
    let mut simulation = cluster(1);
    simulation.submit(0, vec![task(0, "slow", &[], Keep::Result)]);
    simulation.settle();
    let stayer = simulation.join(1, 0);
    simulation.settle();
    simulation.fetches_to_fail = 2;
    simulation.retire(simulation.alive()[0]);
    simulation.settle();
    assert_eq!(
        (simulation.alive(), simulation.fetches, simulation.starts.len()),
        (vec![stayer], 3, 1)
    );
}

#[test]
fn a_worker_that_retires_costs_no_task_a_second_run() {
    for seed in 0..scale(100, 3000) {
        let mut simulation = Simulation::new(seed);
        let workers = [(); 4].map(|()| simulation.join(1, 0));
        let chain =
            (0..20u32).map(|id| task(id, "slow", &Vec::from_iter(id.checked_sub(5)), Keep::Result));
        simulation.submit(0, chain.collect());
        simulation.submit(1, exchange(0, 12, 16, &[], Keep::Receipt));
        for leaver in &workers[..2] {
            (0..simulation.random.usize(..250)).for_each(|_| simulation.step());
            simulation.retire(*leaver);
        }
        simulation.settle();
        let lost: u32 = simulation.core.status().jobs.iter().map(|job| job.workers_lost).sum();
        let finished = simulation.clients[1].news.len();
        assert_eq!(
            (simulation.alive().len(), lost, simulation.starts.len(), finished),
            (2, 0, 48, 16),
            "seed {seed}"
        );
    }
}

#[test]
fn a_newcomer_gets_partitions_early_in_an_exchange_and_none_late() {
    for (started, assembled) in [(4, 10), (25, 0)] {
        let mut simulation = cluster(3);
        simulation.submit(0, exchange(0, 30, 40, &[], Keep::Receipt));
        simulation.run_until(|simulation| simulation.starts.len() >= started);
        let newcomer = simulation.join(1, 0);
        simulation.settle();
        let own = simulation.starts.iter().filter(|start| start.0 == newcomer && start.2.0 >= 30);
        assert_eq!((own.count(), simulation.starts.len()), (assembled, 70));
        assert_eq!(simulation.shards_handed > 0, assembled > 0);
    }
}

#[test]
fn the_schedulers_work_on_an_exchange_grows_with_inputs_plus_outputs() {
    for (size, workers) in [(1000, 1000), (10_000, 1000)] {
        let (cost, nodes) =
            (large_exchange(size, size, workers), 2 * u64::from(size) + workers as u64);
        assert!(cost.events <= nodes + 2 && cost.instructions <= 3 * nodes, "{cost:?}");
        assert!((1..=4 * nodes).contains(&cost.owners_sent), "{cost:?}");
    }
}

#[test]
fn shards_and_messages_stay_large_at_terabytes() {
    for (tebibytes, workers) in [(1, 136), (100, 1000)].into_iter().take(scale(1, 2)) {
        let bytes = tebibytes << 40;
        let shuffle =
            planned_shuffle(bytes, ClusterSize { workers, threads: 1, memory_bytes: 16 << 30 });
        let flow = shuffle.flow;
        assert!(
            flow.bytes > bytes / 100 * 99 && flow.bytes / flow.messages >= 64 << 10,
            "{shuffle:?}"
        );
        assert!(
            flow.shards <= 16 * (bytes >> 20) && shuffle.graph_bytes < 200 << 20,
            "{shuffle:?}"
        );
    }
}
