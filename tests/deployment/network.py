"""Network namespaces of the tests' own, which have no route to anything else."""

import contextlib
import os
import subprocess

from harness import eventually, run, system_tool

HUB = "192.0.2.1"


@contextlib.contextmanager
def private_network():
    """Moves this thread, and all that it starts, to a new namespace. Yields whether it could."""
    with open("/proc/thread-self/ns/net") as outside:
        try:
            os.unshare(os.CLONE_NEWNET)
        except OSError:
            yield False
            return
        try:
            run(system_tool("ip"), "link", "set", "lo", "up")
            yield True
        finally:
            os.setns(outside, os.CLONE_NEWNET)


class Nodes:
    """Two namespaces on a bridge in the private one, which has the address HUB."""

    def __init__(self):
        self.ip("link add hub up type bridge")
        self.ip(f"address add {HUB}/24 dev hub")
        self.holders = []
        for index in range(2):
            # It lasts until its input is closed.
            holder = subprocess.Popen(["unshare", "--net", "cat"], stdin=subprocess.PIPE)
            self.holders.append(holder)
            inside = f"/proc/{holder.pid}/ns/net"
            eventually(
                lambda inside=inside: not os.path.samefile(inside, "/proc/thread-self/ns/net")
            )
            self.ip(
                f"link add node{index} up master hub type veth peer name eth0 netns {holder.pid}"
            )
            for command in [
                "link set lo up",
                "link set eth0 up",
                f"address add {self.address(index)}/24 dev eth0",
            ]:
                self.ip(command, self.prefix(index))

    def close(self):
        for index, holder in enumerate(self.holders):
            self.ip(f"link delete node{index}")
            holder.communicate()
        self.ip("link delete hub")

    def ip(self, command, prefix=()):
        run(*prefix, system_tool("ip"), *command.split())

    def address(self, index):
        return f"192.0.2.{10 + index}"

    def prefix(self, index):
        return [system_tool("nsenter"), f"--net=/proc/{self.holders[index].pid}/ns/net"]

    def cut_between(self, cut):
        """Packets between the nodes vanish; both still reach the hub."""
        for index in range(2):
            self.ip(f"link set node{index} type bridge_slave isolated {'on' if cut else 'off'}")

    def cut_off_one(self, cut):
        self.ip(f"link set node1 {'down' if cut else 'up'}")
