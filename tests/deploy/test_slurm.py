"""The batch script, on a Slurm of one node that has a network of its own."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import program  # noqa: F401 (it sets the token)
import pytest
import sample

CONFIG = """
ClusterName=test
SlurmctldHost=node(127.0.0.1)
SlurmUser=root
AuthType=auth/none
CredType=cred/none
MpiDefault=none
ProctrackType=proctrack/linuxproc
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU_Memory
SlurmdParameters=config_overrides
StateSaveLocation={0}
SlurmdSpoolDir={0}/spool
SlurmctldPidFile={0}/slurmctld.pid
SlurmdPidFile={0}/slurmd.pid
NodeName=node NodeAddr=127.0.0.1 CPUs=4 RealMemory=4000
DefMemPerCPU=100
PartitionName=all Nodes=node Default=YES State=UP
"""
# Slurm resolves no name on a machine whose only address is 127.0.0.1.
SCRIPT = """
hostname node; ip link set lo up; ip address add 192.0.2.1/32 dev lo
slurmctld -D & slurmd -D &
until sinfo -h -t idle | grep -q node; do sleep 0.1; done
sbatch --wait -o summary -e log "$@"
"""


pytestmark = pytest.mark.skipif(
    not shutil.which("slurmd") or os.geteuid() != 0, reason="needs Slurm, and root"
)


def workers_of_a_job(tmp_path, *flags):
    (tmp_path / "slurm.conf").write_text(CONFIG.format(tmp_path))
    sample.write(tmp_path / "in")
    env = os.environ | {"SLURM_CONF": str(tmp_path / "slurm.conf"), "OVERHAND_HOST": "127.0.0.1"}
    alone = "unshare --net --uts --pid --mount-proc --kill-child sh -ec".split()
    job = "shuffle in --on key --partitions 8 --output out --json --report report.html".split()
    batch = Path(__file__).parents[2] / "scripts/job.sbatch"
    subprocess.run(
        [*alone, SCRIPT, "sh", *flags, batch, *job], cwd=tmp_path, env=env, timeout=120, check=True
    )
    sample.check(tmp_path / "out")
    summary = json.loads((tmp_path / "summary").read_text().splitlines()[-1])
    assert summary["transport"] == "ucx"
    page = (tmp_path / "report.html").read_text()
    saved = json.loads(page.split('type="application/json">')[1].split("</script>")[0])
    assert summary["workers"] == len(saved["overview"]["workers"])
    return saved["overview"]["workers"]


def test_a_worker_gets_the_whole_node_by_default(tmp_path):
    (worker,) = workers_of_a_job(tmp_path)
    assert worker["nthreads"] == min(4, len(os.sched_getaffinity(0)))
    assert worker["memory_limit"] > 3000 << 20


def test_two_tasks_give_two_workers_with_their_shares(tmp_path):
    workers = workers_of_a_job(tmp_path, *"--ntasks 2 --cpus-per-task 1 --mem 1024".split())
    assert len(workers) == 2
    for worker in workers:
        assert worker["nthreads"] == 1 and 256 << 20 < worker["memory_limit"] <= 512 << 20
