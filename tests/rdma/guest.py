"""Two emulated machines on one cable, each with a Soft-RoCE port. They have no other network."""

import os
import queue
import shlex
import socket
import subprocess
import threading
import time
from pathlib import Path

# Only a hang takes this long, even under emulation.
HANG_S = 600
# In the order that they need each other.
MODULES = """
virtio_ring virtio virtio_pci_modern_dev virtio_pci_legacy_dev virtio_pci failover net_failover
virtio_net netfs fscache 9pnet 9pnet_virtio 9p crc32_generic udp_tunnel ip6_udp_tunnel ib_core
ib_uverbs rdma_rxe sch_prio sch_netem cls_u32
""".split()
# The guest takes its programs from the host's /usr, and then runs each line of its console.
INIT = """#!/busybox sh
set -e
/busybox mkdir -p /proc /sys /dev /usr /tmp /etc/libibverbs.d
/busybox mount -t proc none /proc
/busybox mount -t sysfs none /sys
/busybox mount -t devtmpfs none /dev
/busybox mkdir /dev/shm
/busybox chmod 1777 /tmp
/busybox mount -t tmpfs -o size=1100m none /dev/shm
for module in {modules}; do /busybox insmod /$module.ko; done
share() {{
    /busybox mkdir -p "$2"
    /busybox mount -t 9p -o trans=virtio,version=9p2000.L,msize=512000,cache=$3 $1 "$2"
}}
share usr /usr loose
share target {target} loose
share work {work} mmap
for folder in bin sbin lib lib64; do /busybox ln -s usr/$folder /$folder; done
export PATH=/usr/bin:/usr/sbin
echo driver rxe > /etc/libibverbs.d/rxe.driver
# Emulation is far quicker when code keeps its addresses.
echo 0 > /proc/sys/kernel/randomize_va_space
hostname guest-${{address##*.}}
ip link set lo up
ip address add $address/24 dev eth0
ip link set eth0 mtu 4200 up
rdma link add rxe0 type rxe netdev eth0
chmod 666 /dev/infiniband/*
stty -echo
set +e
echo "@@ 0"
while read -r line; do /bin/sh -c "$line" </dev/null 2>&1; echo "@@ $?"; done
"""


def wait_for(what, look):
    deadline = time.monotonic() + HANG_S
    while not (found := look()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.05)
    return found


def boot_pair(target, work):
    """The guests see the folders `target` and `work` under their own names."""
    parts, start = target / "rdma", work / "initramfs"
    start.mkdir()
    busybox = next(parts.glob("**/bin/busybox"))
    (start / "busybox").write_bytes(busybox.read_bytes())
    for path in parts.glob("**/modules/**/*.ko"):
        if path.stem in MODULES:
            (start / path.name).write_bytes(path.read_bytes())
    folders = {"target": shlex.quote(str(target)), "work": shlex.quote(str(work))}
    (start / "init").write_text(INIT.format(modules=" ".join(MODULES), **folders))
    for program in ["busybox", "init"]:
        (start / program).chmod(0o755)
    with open(work / "initrd", "wb") as archive:
        names = "\n".join(os.listdir(start)).encode()
        pack = [busybox, "cpio", "-o", "-H", "newc"]
        subprocess.run(pack, cwd=start, input=names, stdout=archive, check=True)
    guests = [Guest(target, work, number, end) for number, end in enumerate(socket.socketpair(), 1)]
    for guest in guests:
        guest.answer()
    return guests


class Guest:
    def __init__(self, target, work, number, cable):
        self.address, self.work = f"10.77.0.{number}", work
        parts = target / "rdma"
        libraries = parts / "usr/lib/x86_64-linux-gnu"
        options = f"console=ttyS0 quiet panic=-1 mitigations=off address={self.address}"
        command = [parts / "usr/bin/qemu-system-x86_64"]
        command += "-accel tcg -cpu Nehalem -smp 1 -m 3072 -nodefaults -no-reboot".split()
        command += ["-display", "none", "-serial", "stdio", "-append", options]
        command += ["-L", parts / "usr/share/qemu", "-L", parts / "usr/share/seabios"]
        command += ["-kernel", next(parts.glob("boot/vmlinuz-*")), "-initrd", work / "initrd"]
        command += ["-netdev", f"socket,id=cable,fd={cable.fileno()}"]
        command += ["-device", f"virtio-net-pci,netdev=cable,romfile=,mac=02:00:00:00:00:0{number}"]
        for tag, folder in [("usr", "/usr"), ("target", target), ("work", work)]:
            access = "" if tag == "work" else ",readonly=on"
            share = f"local,path={folder},mount_tag={tag},security_model=none,multidevs=remap"
            command += ["-virtfs", share + access]
        variables = {
            "LD_LIBRARY_PATH": f"{libraries}:{parts}/lib/x86_64-linux-gnu",
            "QEMU_MODULE_DIR": str(libraries / "qemu"),
        }
        with cable:
            self.qemu = subprocess.Popen(
                command,
                env=variables,
                pass_fds=[cable.fileno()],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                text=True,
                errors="replace",
            )
        self.lines = queue.Queue()
        threading.Thread(target=self._read_console, daemon=True).start()

    def _read_console(self):
        for line in self.qemu.stdout:
            self.lines.put(line)
        self.lines.put(None)

    def answer(self):
        """What the last line printed. It must have succeeded."""
        printed = ""
        while (line := self.lines.get(timeout=HANG_S)) and not line.startswith("@@ "):
            printed += line
        assert line == "@@ 0\n", f"the guest ended with {line!r}:\n{printed}"
        return printed

    def shell(self, line):
        self.qemu.stdin.write(line + "\n")
        self.qemu.stdin.flush()
        return self.answer()

    def power_off(self):
        self.qemu.kill()
        self.qemu.wait()

    def drop_roce(self):
        """Loses every UDP packet that this guest sends, which RoCE's are. TCP passes."""
        band = "tc filter add dev eth0 parent 1:"
        self.shell(
            f"tc qdisc add dev eth0 root handle 1: prio priomap {'0 ' * 16}"
            " && tc qdisc add dev eth0 parent 1:3 netem loss 100%"
            f" && {band} prio 1 protocol ip u32 match ip protocol 17 0xff flowid 1:3"
            f" && {band} prio 2 protocol ipv6 u32 match ip6 protocol 17 0xff flowid 1:3"
        )

    def pass_roce(self):
        self.shell("tc qdisc del dev eth0 root 2>/dev/null || true")


class Process:
    """A program on a guest. Its output and its exit status go to files, which the host reads."""

    def __init__(self, guest, folder, name, words):
        self.guest, self.files = guest, Path(folder, name)
        self.files.with_suffix(".sh").write_text(
            f"{shlex.join(map(str, words))} >{name}.out 2>{name}.log &\n"
            f"echo $! >{name}.pid\nwait $!\necho $? >{name}.status\n"
        )
        guest.shell(f"cd {shlex.quote(str(folder))}; sh {name}.sh >/dev/null 2>&1 &")
        self.pid = int(wait_for(f"{name} to start", lambda: self._read(".pid")))

    def _read(self, suffix):
        path = self.files.with_suffix(suffix)
        return path.read_text(errors="replace") if path.exists() else ""

    def output(self):
        return self._read(".out")

    def log(self):
        return self._read(".log")

    def status(self):
        """None while it runs, and 128 more than the signal's number if one has ended it."""
        text = self._read(".status")
        return int(text) if text else None

    def finish(self):
        wait_for(f"{self.files.name} to end", lambda: self.status() is not None)
        return self.status()

    def wait_for_log(self, text, times=1):
        def look():
            has_ended, log = self.status() is not None, self.log()
            assert log.count(text) >= times or not has_ended, f"{self.files.name} ended:\n{log}"
            return log.count(text) >= times

        wait_for(f"{self.files.name} to log {text!r}", look)

    def signal(self, name):
        self.guest.shell(f"kill -{name} {self.pid} 2>/dev/null || true")

    def bytes_of(self, field):
        """A figure of its status in /proc, such as VmPin."""
        return int(self.guest.shell(f"grep {field} /proc/{self.pid}/status").split()[1]) << 10
