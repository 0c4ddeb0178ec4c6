"""Run a Dask array job on worker processes that talk over aioucx.

Needs the `dask` extra. Only `protocol` differs from the same program over TCP.
"""

import dask.array as da
from distributed import Client, LocalCluster

SIDE = 4000

if __name__ == "__main__":
    with (
        LocalCluster(
            protocol="aioucx", host="127.0.0.1", n_workers=2, dashboard_address="127.0.0.1:0"
        ) as cluster,
        Client(cluster),
    ):
        print("scheduler at", cluster.scheduler_address)
        x = da.arange(SIDE * SIDE, chunks=SIDE * 500).reshape(SIDE, SIDE)
        print("sum of x + x.T:", (x + x.T).sum().compute())
