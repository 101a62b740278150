"""A Dask comm on a network that lets only the listener's own port through."""

import os
import shutil
import subprocess
import sys

import pytest

# The namespace is the test's own, so a fixed port is free.
FIREWALL = """
ip link set lo up
nft 'add table ip test
     add chain ip test input { type filter hook input priority 0; }
     add rule ip test input tcp sport 8786 accept
     add rule ip test input tcp dport 8786 accept
     add rule ip test input meta l4proto tcp drop'
exec "$@"
"""
CLUSTER = """
from distributed import Client, LocalCluster

options = {"host": "127.0.0.1", "scheduler_port": 8786, "dashboard_address": None}
with LocalCluster(n_workers=0, protocol="overhand", **options) as cluster:
    with Client(cluster.scheduler_address) as client:
        client.set_metadata("large", "x" * 1_000_000)
        print(len(client.get_metadata("large")), client.scheduler_comm.comm.extra_info)
"""


@pytest.mark.skipif(not shutil.which("nft") or os.geteuid() != 0, reason="needs nftables, and root")
def test_a_comm_falls_back_within_the_default_timeouts():
    command = ["unshare", "--net", "sh", "-ec", FIREWALL, "sh", sys.executable, "-c", CLUSTER]
    ran = subprocess.run(
        command, env=os.environ | {"UCX_TLS": "tcp"}, capture_output=True, text=True, timeout=120
    )
    assert ran.returncode == 0, ran.stderr
    assert ran.stdout.startswith("1000000 ") and "'transport': 'tcp'" in ran.stdout
    assert "a firewall may block" in ran.stdout
