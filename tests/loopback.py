"""A Dask cluster that stays on 127.0.0.1. Its workers load this file before they start."""

import contextlib
import sys

_guarding = []


def _refuse_other_hosts(event, arguments):
    """Raised in an audit hook, the error comes before the socket is used."""
    if _guarding and event in ("socket.connect", "socket.bind", "socket.sendto"):
        address = arguments[1]
        if isinstance(address, tuple) and address[0] != "127.0.0.1":
            raise RuntimeError(f"{event} to {address}, which is not the loopback address")


sys.addaudithook(_refuse_other_hosts)


def dask_setup(worker):
    _guarding.append(True)


@contextlib.contextmanager
def local_client(workers):
    from distributed import Client, LocalCluster

    _guarding.append(True)
    try:
        with (
            LocalCluster(
                n_workers=workers,
                threads_per_worker=1,
                processes=True,
                host="127.0.0.1",
                protocol="tcp://",
                dashboard_address="127.0.0.1:0",
                scheduler_kwargs={"dashboard": False},
                worker_dashboard_address="127.0.0.1:0",
                memory_limit=None,
                preload=[__file__],
            ) as cluster,
            Client(cluster, set_as_default=False) as client,
        ):
            yield client
    finally:
        _guarding.pop()
