"""Real Redis servers on loopback, of which a replica takes over when its primary is killed."""

from contextlib import ExitStack

from redis import Redis

from tensortide_services.dev.process import Process, free_port, wait_until
from tensortide_services.dev.redis_server import RedisServer, find_redis_server

PASSWORD, SENTINEL_PASSWORD = "s3cr3t", "w4tch3r"
_SETTINGS = {"requirepass": PASSWORD, "masterauth": PASSWORD, "repl-diskless-sync-delay": 0}


def admin(server):
    return Redis("127.0.0.1", server.port, password=PASSWORD, decode_responses=True)


class Replicated(ExitStack):
    """Has a `url`, a `primary` that holds every model, and its `replica`."""

    def catch_up(self):
        def offset(server):
            return admin(server).info("replication")["master_repl_offset"]

        wait_until(lambda: admin(self.replica).info().get("master_link_status") == "up")
        written = offset(self.primary)
        wait_until(lambda: offset(self.replica) >= written)

    def cut_off_replica(self):
        """From now on it falls behind."""
        self.catch_up()
        admin(self.replica).config_set("masterauth", "wrong")
        admin(self.primary).client_kill_filter(_type="replica")


class WithSentinel(Replicated):
    def __init__(self, folder):
        super().__init__()
        self.primary = self.enter_context(RedisServer(folder / "primary", _SETTINGS))
        following = _SETTINGS | {"replicaof": f"127.0.0.1 {self.primary.port}"}
        self.replica = self.enter_context(RedisServer(folder / "replica", following))
        self.catch_up()
        self.port, config = free_port(), folder / "sentinel.conf"
        config.write_text(
            f"bind 127.0.0.1\nport {self.port}\nrequirepass {SENTINEL_PASSWORD}\n"
            f"sentinel monitor models 127.0.0.1 {self.primary.port} 1\n"
            f"sentinel auth-pass models {PASSWORD}\n"
            "sentinel down-after-milliseconds models 3000\n"
        )
        command = [find_redis_server(), config, "--sentinel", "--dir", folder]
        sentinel = self.enter_context(Process(command, folder / "sentinel.log"))
        wait_until(lambda: "+slave" in sentinel.output, running=[sentinel])
        # The first of the hosts is down.
        hosts = f"127.0.0.1:{free_port()},127.0.0.1:{self.port}"
        login = f"sentinel_password={SENTINEL_PASSWORD}"
        self.url = f"redis+sentinel://:{PASSWORD}@{hosts}/models/1?{login}"


class WithCluster(Replicated):
    """Two more primaries, with one slot each, are there to vote."""

    def __init__(self, folder):
        super().__init__()
        settings = _SETTINGS | {
            "cluster-enabled": "yes",
            "cluster-node-timeout": 2000,
            "cluster-replica-validity-factor": 0,
        }
        self.servers = [
            self.enter_context(
                RedisServer(folder / str(n), settings | {"cluster-port": free_port()})
            )
            for n in range(4)
        ]
        self.primary, *self.others, self.replica = self.servers
        for epoch, slots in enumerate([(2, 16383), (0, 0), (1, 1)]):
            self.command(self.servers[epoch], "ADDSLOTSRANGE", *slots)
            self.command(self.servers[epoch], "SET-CONFIG-EPOCH", epoch + 1)
        for server in self.servers:
            for other in self.servers:
                if other is not server:
                    bus = other.settings["cluster-port"]
                    self.command(server, "MEET", "127.0.0.1", other.port, bus)
        self._wait_for_all(lambda server: "cluster_state:ok" in self.command(server, "INFO"))
        self.command(self.replica, "REPLICATE", self.command(self.primary, "MYID"))
        self._wait_for_all(lambda server: "slave" in self.command(server, "NODES"))
        self.catch_up()
        hosts = ",".join(f"127.0.0.1:{server.port}" for server in self.servers[:2])
        self.url = f"redis+cluster://:{PASSWORD}@{hosts}"

    def command(self, server, *arguments):
        return admin(server).execute_command("CLUSTER", *arguments)

    def _wait_for_all(self, condition):
        wait_until(lambda: all(map(condition, self.servers)))
