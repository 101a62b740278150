//! Checks the GPU path on the first visible GPU, and prints its figures. `--small` suits the double.

use std::sync::Arc;
use std::time::Instant;

use arrow_array::{ArrayRef, Int64Array, LargeStringArray, RecordBatch};
use overhand_comm::conformance::pattern;
use overhand_comm::{Address, Backend, DeviceMemory, Frame, Message, Role, Token};
use overhand_gpu::check::{compare, compare_held, sample, time};
use overhand_gpu::{Gpu, MemoryLimit, VISIBLE_DEVICES};
use overhand_net::{Registry, Settings};
use overhand_rt::block_on;
use overhand_table::{Route, Routed};
use overhand_tests::process::{Sandbox, TOKEN};
use overhand_tests::{HANG, tables};

const GOAL: f64 = 0.7;
/// What a worker cuts at once: of a table in GPU memory, and of files.
const BATCH_BYTES: [usize; 2] = [256 << 20, 4 << 20];
const SCHEMES: &[&str] = if cfg!(feature = "ucx") { &["ucx", "tcp"] } else { &["tcp"] };

fn main() {
    overhand_process::init(false);
    let args = Vec::from_iter(std::env::args().skip(1));
    let gpu = Gpu::open(MemoryLimit::Share(0.3)).unwrap_or_else(|error| {
        eprintln!("{error}");
        std::process::exit(1)
    });
    if let [_, address] = &args[..] {
        return block_on(echo(&gpu, address.parse().unwrap()));
    }
    let (small, sandbox) = (args == ["--small"], Sandbox::default());
    let own = overhand_gpu::visible_devices().into_iter().next().unwrap_or("0".to_owned());
    overhand_gpu::cards().iter().for_each(|card| println!("GPU       {}", card.model));
    kernels(&gpu, small);
    for bytes in BATCH_BYTES {
        bandwidth(&gpu, if small { bytes >> 11 } else { bytes });
    }
    for scheme in SCHEMES {
        block_on(frames(&gpu, &sandbox, &own, scheme, if small { 2 } else { 200 }));
    }
    device_shuffle(&sandbox, &own, if small { "20kB" } else { "256MiB" });
    shuffle(&sandbox, &own, if small { 500 } else { 1_000_000 });
    println!("The checks without Python have passed.");
}

fn kernels(gpu: &Arc<Gpu>, small: bool) {
    gpu.check_kernels().unwrap();
    let batches = if small { 2 } else { 150 };
    for seed in 0..batches {
        let batch = sample(seed, [1, 100, 2048, 2049, 70_000, 600_000][seed as usize % 6]);
        let keys = &batch.columns()[seed as usize % batch.num_columns()..];
        let route = Route::Keys(keys.iter().take(1 + seed as usize % 2).cloned().collect());
        let group_of = Vec::from_iter(
            (0..[7, 1, 16, 300, 1024, 3000, 1025][seed as usize % 7])
                .map(|partition| partition % 3),
        );
        compare(gpu, Routed { batch, route }, &group_of)
            .and_then(|()| compare_held(gpu, seed))
            .unwrap_or_else(|error| panic!("seed {seed}: {error}"));
    }
    println!("kernels   equal the CPU on {batches} seeded batches");
}

fn bandwidth(gpu: &Arc<Gpu>, bytes: usize) {
    let numbers = |rows: usize| Arc::new(Int64Array::from_iter_values(0..rows as i64)) as ArrayRef;
    let rows = bytes / 44;
    let text = (0..rows).map(|row| &"forty letters of text, or rather fewer.."[..row % 41]);
    let text = Arc::new(LargeStringArray::from_iter_values(text));
    for (name, columns) in [
        ("1 number", vec![numbers(bytes / 8)]),
        ("8 numbers", (0..8).map(|_| numbers(bytes / 64)).collect()),
        ("2 numbers and a string", vec![numbers(rows), numbers(rows), text]),
    ] {
        let route = Route::Keys(columns[..1].to_vec());
        let batch =
            RecordBatch::try_from_iter(columns.into_iter().map(|column| ("", column))).unwrap();
        let routed = Routed { batch, route };
        for partitions in [16, 256] {
            let [split, copy] = time(gpu, &routed, partitions).unwrap();
            let share = copy.as_secs_f64() / split.as_secs_f64();
            println!(
                "split     {} of {name} into {partitions}: {split:.2?}, {:.0}% of a copy's bandwidth{}",
                overhand_process::format_bytes(bytes as u64),
                100.0 * share,
                if share < GOAL { ", short of the goal of 70%" } else { "" }
            );
        }
    }
}

fn registry(gpu: &Arc<Gpu>) -> Registry {
    let mut settings = Settings::new(Token::new(TOKEN).unwrap());
    (settings.device, settings.fallback) = (Some(gpu.clone() as _), false);
    Registry::new(Role::Other, &settings)
}

async fn echo(gpu: &Arc<Gpu>, address: Address) {
    let mut comm = registry(gpu).connect(&address, HANG).await.unwrap();
    while let Ok(mut message) = comm.reader.read().await {
        if message.frames.is_empty() {
            let can_map = gpu.can_map(&message.decode::<Vec<u8>>().unwrap());
            message = Message::new(&can_map, Vec::new()).unwrap();
        }
        comm.writer.write(message).await.unwrap();
    }
}

/// A frame comes back as a device frame only if the other process received it as one.
async fn frames(gpu: &Arc<Gpu>, sandbox: &Sandbox, device: &str, scheme: &str, rounds: usize) {
    let listener = registry(gpu).listen(&Address::new(scheme, "127.0.0.1", 0)).await.unwrap();
    let mut command = sandbox.command("gpu-check");
    let peer = sandbox.spawn(
        command.args(["--echo", &listener.address().to_string()]).env(VISIBLE_DEVICES, device),
    );
    let mut comm = overhand_rt::timeout(HANG, listener.accept()).await.unwrap().unwrap();
    let mut gb_per_s = 0.0;
    for len in [1, 4097, (1 << 20) - 1, (1 << 20) + 1, 16 << 20] {
        let (due, buffer) = (pattern(len as u64, len), gpu.clone().allocate(len).unwrap());
        gpu.upload(due.clone(), buffer.clone()).await.unwrap();
        let (mut message, started) =
            (Message::new(&(), vec![Frame::Device(buffer)]).unwrap(), Instant::now());
        for _ in 0..rounds {
            comm.writer.write(message).await.unwrap();
            message = comm.reader.read().await.unwrap();
        }
        gb_per_s = (2 * rounds * len) as f64 / started.elapsed().as_secs_f64() / 1e9;
        let [Frame::Device(frame)] = &message.frames[..] else { panic!("a frame left the device") };
        assert!(frame.to_host().await.unwrap() == due, "a frame of {len} bytes was damaged");
    }
    // The peer tries the specimen on its own, whatever this UCX could do with that.
    let specimen = gpu.specimen().unwrap_or_default();
    comm.writer.write(Message::new(&specimen, Vec::new()).unwrap()).await.unwrap();
    let can_map: bool = comm.reader.read().await.unwrap().decode().unwrap();
    assert!(can_map, "a process cannot map another's memory on the same GPU");
    comm.writer.close().await.unwrap();
    assert_eq!(peer.finish().code, Some(0));
    println!(
        "frames    exact between two processes on {}: {gb_per_s:.1} GB/s at 16 MiB",
        comm.info().path_of(true)
    );
}

/// From GPU memory to GPU memory, between two workers on the one card.
fn device_shuffle(sandbox: &Sandbox, device: &str, part_size: &str) {
    let [on_gpu, on_cpu] = ["gpu", "cpu"].map(|engine| {
        let cluster =
            format!("--workers 2 --nthreads 2 --devices {device} --device-memory-limit 0.3");
        let sizes = format!("--in-parts 8 --partition-size {part_size}");
        sandbox.run(&format!("bench shuffle {sizes} {cluster} --engine {engine} --json")).json(0)
    });
    assert!(on_gpu["checksum"] == on_cpu["checksum"], "the device shuffle differs from the CPU's");
    assert!(on_gpu["gpu_batches"].as_u64() > Some(0), "{on_gpu}");
    let [gpu_speed, cpu_speed] =
        [&on_gpu, &on_cpu].map(|report| report["gb_per_s"].as_f64().unwrap());
    let link = &on_gpu["transfers"][0];
    println!(
        "device    8 parts of {part_size} on {}: {gpu_speed:.2} GB/s, with {} left on the GPU; the CPU's {cpu_speed:.2} GB/s",
        format_args!("lanes {}, pinned: {}", link["lanes"], link["pinned"]),
        on_gpu["parts_on_gpu"],
    );
}

fn shuffle(sandbox: &Sandbox, device: &str, rows_each: usize) {
    overhand_tests::sample::write(&sandbox.path("in"), 8, rows_each);
    for (output, flags) in
        [("cpu", "cpu"), ("gpu", "gpu"), ("tight", "gpu --device-memory-limit 64MiB")]
    {
        let job = "shuffle in --on customer --partitions 16 --workers 2 --nthreads 2 --json";
        let summary = sandbox
            .run(&format!("{job} --devices {device} --output {output} --engine {flags}"))
            .json(0);
        assert!(
            tables::files(&sandbox.path(output)) == tables::files(&sandbox.path("cpu")),
            "{flags} gave other files"
        );
        assert_eq!(summary["gpu_batches"] == 0, output == "cpu", "{summary}");
        let (rows, seconds) = (&summary["rows"], summary["seconds"].as_f64().unwrap());
        println!("shuffle   {rows} rows in {seconds:.2} s, with --engine {flags}");
    }
}
