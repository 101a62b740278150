//! `overhand doctor`: what this machine can use, and how good the path to an address is.

use std::time::{Duration, Instant};

use overhand_client::{Address, Error, NetArgs, code};
use overhand_comm::{CommInfo, Message, Role};
use overhand_net::UcxInfo;
use overhand_process::parse_duration;

use serde::Serialize;
use serde_json::json;

use crate::output::Report;

const ROUND_TRIPS: usize = 200;
const TIMING_LIMIT: Duration = Duration::from_secs(2);
/// Well above what each kind of path takes when all is well, in microseconds.
const SLOW_US: [(&str, f64); 2] = [("ucx", 300.0), ("", 2000.0)];

#[derive(clap::Args)]
pub struct DoctorArgs {
    /// A scheduler or worker to test the path to
    address: Option<Address>,
    /// How long to try to reach it
    #[arg(long, value_name = "TIME", default_value = "6s", value_parser = parse_duration)]
    connect_timeout: Duration,
    /// Print one JSON value
    #[arg(long)]
    pub json: bool,
    #[command(flatten)]
    net: NetArgs,
}

#[derive(Serialize)]
struct Gpu {
    model: String,
    uuid: String,
}

pub async fn run(args: DoctorArgs) -> Result<Report, Error> {
    let (ucx, rdma, gpus) = (overhand_net::describe_ucx(), overhand_net::rdma_devices(), gpus());
    let mut lines = vec![format!("Overhand    {}", env!("CARGO_PKG_VERSION"))];
    match &ucx {
        Ok(ucx) => {
            lines.push(format!("UCX         {} at {}", ucx.version, ucx.path.display()));
            lines.push(format!("Transports  {}", ucx.transports.join(", ")));
        }
        Err(reason) => lines.push(format!("UCX         unusable, so comms use TCP: {reason}")),
    }
    let list =
        |names: Vec<&str>| if names.is_empty() { "none".to_owned() } else { names.join(", ") };
    lines.push(format!("RDMA ports  {}", list(rdma.iter().map(String::as_str).collect())));
    lines
        .push(format!("GPUs        {}", list(gpus.iter().map(|gpu| gpu.model.as_str()).collect())));
    let mut advice =
        ucx.as_ref().map(|ucx| advise_on_machine(ucx, !gpus.is_empty())).unwrap_or_default();
    let mut peer = serde_json::Value::Null;
    if let Some(address) = &args.address {
        let (comm, handshake_ms, round_trip_us) =
            measure(&args, address).await.map_err(|error| {
                Error::new(&error.code, format!("the path to {address} does not work: {error}"))
            })?;
        let role = format!("{:?}", comm.peer_role).to_lowercase();
        lines.push(format!("Peer        {role} at {address}"));
        lines.push(format!("Handshake   {handshake_ms:.1} ms, token accepted"));
        lines.push(format!("Transport   {}", comm.path()));
        lines.push(format!("Round trip  {round_trip_us:.1} µs"));
        advice.extend(advise_on_path(&comm, round_trip_us, !rdma.is_empty()));
        peer = json!({
            "address": address, "role": role, "handshake_ms": handshake_ms, "transport": comm.transport,
            "lanes": comm.lanes, "fallback": comm.fallback, "round_trip_us": round_trip_us,
        });
    }
    lines.extend(advice.iter().map(|advice| format!("Advice      {advice}")));
    let (ucx, ucx_error) = (ucx.as_ref().ok(), ucx.as_ref().err());
    Report::new(
        lines,
        &json!({ "ucx": ucx, "ucx_error": ucx_error, "rdma": rdma, "gpus": gpus, "peer": peer, "advice": advice }),
    )
}

/// The comm, the milliseconds that it took to make, and its median round trip in microseconds.
async fn measure(args: &DoctorArgs, address: &Address) -> Result<(CommInfo, f64, f64), Error> {
    let (registry, started) = (args.net.registry(Role::Client)?, Instant::now());
    let mut comm = registry.connect(address, args.connect_timeout).await?;
    let handshake_ms = started.elapsed().as_secs_f64() * 1e3;
    // Schedulers and workers both send an empty header straight back.
    let (started, mut trips) = (Instant::now(), Vec::new());
    while trips.len() < ROUND_TRIPS && started.elapsed() < TIMING_LIMIT {
        let sent = Instant::now();
        comm.writer.write(Message::default()).await?;
        let echo = overhand_rt::timeout(args.connect_timeout, comm.reader.read()).await;
        echo.ok_or(Error::new(code::UNREACHABLE, "the peer does not answer"))??;
        trips.push(sent.elapsed().as_secs_f64() * 1e6);
    }
    trips.sort_by(f64::total_cmp);
    Ok((comm.info().clone(), handshake_ms, trips.get(trips.len() / 2).copied().unwrap_or_default()))
}

fn advise_on_machine(ucx: &UcxInfo, has_gpus: bool) -> Vec<String> {
    let lacks = |prefixes: &[&str]| {
        !ucx.transports.iter().any(|name| prefixes.iter().any(|prefix| name.starts_with(prefix)))
    };
    let other = "point OVERHAND_UCX_LIB at the site's UCX, or at conda-forge's";
    let advice = [
        (
            has_gpus && lacks(&["cuda"]),
            format!("this UCX has no CUDA transports, so it cannot use NVLink; {other}"),
        ),
        (lacks(&["sysv", "posix"]), "UCX has no shared memory here; check UCX_TLS".to_owned()),
    ];
    let advice = advice.into_iter().filter_map(|(applies, text)| applies.then_some(text));
    ucx.advice.iter().cloned().chain(advice).collect()
}

fn advise_on_path(comm: &CommInfo, round_trip_us: f64, has_rdma: bool) -> Vec<String> {
    let on_ucx_tcp = comm.lanes == ["tcp"];
    let why_tcp = if comm.local.host == comm.peer.host {
        "for shared memory, check UCX_TLS, and that both sides are in the same IPC and network namespaces"
    } else if has_rdma {
        "for RDMA, check UCX_TLS and UCX_NET_DEVICES, and run `overhand doctor` on the peer"
    } else {
        "with no RDMA ports, tcp:// is quicker"
    };
    let slow_us = SLOW_US
        .iter()
        .find(|(transport, _)| transport.is_empty() || *transport == comm.transport && !on_ucx_tcp);
    let advice = [
        comm.fallback.as_ref().map(|reason| format!("the path fell back to TCP, because {reason}")),
        on_ucx_tcp.then(|| format!("UCX uses its own TCP transport, which is slower than a plain socket; {why_tcp}")),
        slow_us.filter(|(_, limit)| round_trip_us > *limit).map(|(_, limit)| {
            format!("a round trip on this kind of path should take under {limit} µs; look for busy CPUs or a distant network")
        }),
    ];
    advice.into_iter().flatten().collect()
}

fn gpus() -> Vec<Gpu> {
    overhand_gpu::cards()
        .into_iter()
        .map(|card| Gpu { model: card.model, uuid: card.uuid })
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn path(transport: &str, lanes: &[&str], peer: &str) -> CommInfo {
        let mut comm =
            CommInfo::new(transport, "a:1".parse().unwrap(), peer.parse().unwrap(), Role::Worker);
        comm.lanes = lanes.iter().map(|lane| lane.to_string()).collect();
        comm
    }

    #[test]
    fn advice_comes_only_for_a_path_that_is_slower_than_it_should_be() {
        assert!(advise_on_path(&path("ucx", &["sysv"], "a:2"), 5.0, false).is_empty());
        assert!(advise_on_path(&path("tcp", &[], "b:2"), 900.0, false).is_empty());
        assert!(
            advise_on_path(&path("ucx", &["sysv"], "a:2"), 900.0, false)[0]
                .contains("under 300 µs")
        );
        assert!(
            advise_on_path(&path("ucx", &["tcp"], "a:2"), 50.0, false)[0].contains("namespaces")
        );
        assert!(
            advise_on_path(&path("ucx", &["tcp"], "b:2"), 50.0, true)[0]
                .contains("UCX_NET_DEVICES")
        );
    }
}
