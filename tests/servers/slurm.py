"""A real slurmctld and slurmd on loopback, without accounting. Under root, jobs belong to another user."""

import getpass
import os
import signal
import socket

from tests.harness import eventually
from tests.servers.engine import Engine, download
from tests.servers.sshd import free_port

_PACKAGES = ("slurmctld", "slurmd", "slurm-client", "slurm-wlm-basic-plugins", "munge", "libmunge2")


def provide():
    download("slurm", _PACKAGES)
    Slurm.provide()


class Slurm(Engine):
    name = "slurm"
    host = socket.gethostname().partition(".")[0]

    def start(self):
        folder, programs = self.folder, self.prefix / "usr/sbin"
        (plugins,) = self.prefix.glob("usr/lib/*/slurm-wlm")
        for name in ("state", "spool"):
            (folder / name).mkdir()
        (folder / "bin").symlink_to(self.prefix / "usr/bin")
        self.environment.update(
            SLURM_CONF=f"{folder}/slurm.conf", LD_LIBRARY_PATH=f"{plugins}:{plugins.parent}"
        )
        (folder / "slurm.conf").write_text("\n".join(self._config(plugins)) + "\n")
        (folder / "munge.key").touch(0o600)
        (folder / "munge.key").write_bytes(os.urandom(128))
        files = {"socket": "sock", "key-file": "key", "pid-file": "pid", "seed-file": "seed"}
        options = [f"--{option}={folder}/munge.{suffix}" for option, suffix in files.items()]
        self.launch("munged", [programs / "munged", "--foreground", "--origin=127.0.0.1", *options])
        eventually((folder / "munge.sock").exists)
        self.resume()
        self.launch("slurmd", [programs / "slurmd-wlm", "-D", "-d", programs / "slurmstepd-wlm"])
        eventually(lambda: self.run("sinfo -h -p main -o %T", check=False) == "idle\n")

    def _config(self, plugins):
        folder, user = self.folder, getpass.getuser()
        yield from (f"SlurmctldHost={self.host}(127.0.0.1)", "ClusterName=test", f"PluginDir={plugins}")
        yield from (f"SlurmctldPort={free_port()}", f"SlurmdPort={free_port()}")
        yield from (f"SlurmUser={user}", f"SlurmdUser={user}", f"AuthInfo=socket={folder}/munge.sock")
        yield from (f"StateSaveLocation={folder}/state", f"SlurmdSpoolDir={folder}/spool")
        yield from (f"SlurmctldPidFile={folder}/slurmctld.pid", f"SlurmdPidFile={folder}/slurmd.pid")
        yield "CommunicationParameters=NoCtldInAddrAny,NoInAddrAny"
        yield from ("ProctrackType=proctrack/linuxproc", "TaskPlugin=task/none", "MpiDefault=none")
        yield from ("JobAcctGatherType=jobacct_gather/none", "MailProg=/bin/true")
        yield from ("SelectType=select/cons_tres", "SelectTypeParameters=CR_CPU", "ReturnToService=2")
        yield from ("SlurmdParameters=config_overrides", "KillWait=2", "MessageTimeout=5")
        yield "SchedulerParameters=batch_sched_delay=0,sched_min_interval=0,sched_interval=1"
        yield f"NodeName={self.host} NodeAddr=127.0.0.1 CPUs=8 RealMemory=4000"
        yield "PartitionName=main Nodes=ALL Default=YES State=UP"
        yield "PartitionName=closed Nodes=ALL State=DOWN"

    def pause(self):
        """Running jobs carry on."""
        self._daemons["slurmctld"].send_signal(signal.SIGTERM)
        self._daemons.pop("slurmctld").wait()

    def resume(self):
        self.launch("slurmctld", [self.prefix / "usr/sbin/slurmctld-wlm", "-D"])

    def queue(self):
        return self.run("squeue -h -r -o %i").split()

    def clear(self):
        self.run('scancel --user="$(id -un)"')
        eventually(lambda: not self.queue())
