"""The counters of workers and services as Prometheus metrics. It needs `aioucx[prometheus]`."""

import dataclasses
from collections.abc import Iterator
from typing import Any

from prometheus_client import registry
from prometheus_client.core import (
    CounterMetricFamily,
    GaugeMetricFamily,
    HistogramMetricFamily,
    Metric,
)
from prometheus_client.utils import floatToGoString

import aioucx
from aioucx import pubsub, rpc
from aioucx.services.messages import address_name

__all__ = ["Collector"]

_GAUGES = {"endpoints", "fc_wnd", "unexpected_bytes", "unexpected_peak"}
_OF_ENDPOINTS = {"rtt", "congestion_window", "send_credit", "datagram_size"}
_NAMES = [spec.name for spec in dataclasses.fields(aioucx.Stats) if spec.name not in _OF_ENDPOINTS]

Client = rpc.Client | rpc.sync.Client
Publisher = pubsub.Publisher | pubsub.sync.Publisher
Source = aioucx.Worker | rpc.Server | Client | Publisher


class Collector(registry.Collector):
    """Exports the `stats()` of workers, RPC servers and clients, and publishers.

    Register it with a `prometheus_client` registry. A scrape may come on any thread. Each field of
    a worker's `Stats` is `aioucx_<field>`, with `_total` for a counter, and the label `worker` is
    its address. For a server or a publisher, its worker's metrics are exported too.

    Args:
        worker: The worker, server, client or publisher to report on.
        *more: Others to report on. Pass them all to one collector, as a registry takes only one.
    """

    def __init__(self, worker: Source, *more: Source) -> None:
        self._workers: dict[str, aioucx.Worker] = {}
        self._servers: dict[str, rpc.Server] = {}
        self._clients: dict[str, Client] = {}
        self._publishers: dict[str, Publisher] = {}
        self._highest: dict[tuple[str, str], int] = {}
        for source in (worker, *more):
            self._add(source)

    def describe(self) -> Iterator[Metric]:
        return self.collect()

    def collect(self) -> Iterator[Metric]:
        if self._workers:
            yield from self._worker_metrics()
        if servers := {label: each.stats() for label, each in self._servers.items()}:
            yield from _call_metrics("server", servers)
            yield _family(GaugeMetricFamily, "rpc_server", "held_bytes", "server", servers)
        if clients := {label: each.stats() for label, each in self._clients.items()}:
            yield from _call_metrics("client", clients)
        if publishers := {label: each.stats() for label, each in self._publishers.items()}:
            yield from _event_metrics(publishers)

    def _add(self, source: Source) -> None:
        if isinstance(source, aioucx.Worker):
            _label(self._workers, address_name(source.host, source.port), source)
        elif isinstance(source, Client):
            _label(self._clients, source.stats().address, source)
        elif isinstance(source, rpc.Server | Publisher):
            group = self._servers if isinstance(source, rpc.Server) else self._publishers
            _label(group, source.stats().address, source)
            self._add(source.worker)
        else:
            raise TypeError(
                "a Collector takes a worker, an RPC server or client, or a publisher, "
                f"not {type(source).__name__}"
            )

    def _worker_metrics(self) -> Iterator[Metric]:
        stats = {label: worker.stats() for label, worker in self._workers.items()}
        for name in _NAMES:
            kind = GaugeMetricFamily if name in _GAUGES else CounterMetricFamily
            family = kind(f"aioucx_{name}", f"The worker's Stats.{name}.", labels=["worker"])
            for label, each in stats.items():
                family.add_metric([label], self._value(label, name, getattr(each, name)))
            yield family
        budget = GaugeMetricFamily(
            "aioucx_recv_budget_bytes", "Its recv_budget.", labels=["worker"]
        )
        for label, worker in self._workers.items():
            budget.add_metric([label], worker.config.recv_budget)
        yield budget

    def _value(self, label: str, name: str, value: int) -> int:
        """A cancelled receive takes its count back, and Prometheus would read that as a restart."""
        if name not in _GAUGES:
            value = self._highest[label, name] = max(value, self._highest.get((label, name), 0))
        return value


def _label(group: dict[str, Any], address: str, source: object) -> None:
    """Two sources may have one address, and a scrape must not have two samples of one name."""
    label, count = address, 1
    while group.setdefault(label, source) is not source:
        label = f"{address}#{(count := count + 1)}"


def _family(
    kind: type[CounterMetricFamily | GaugeMetricFamily],
    prefix: str,
    field: str,
    label_name: str,
    stats: dict[str, Any],
) -> Metric:
    family = kind(f"aioucx_{prefix}_{field}", f"Its Stats.{field}.", labels=[label_name])
    for label, each in stats.items():
        family.add_metric([label], getattr(each, field))
    return family


def _call_metrics(side: str, stats: dict[str, rpc.Stats]) -> Iterator[Metric]:
    prefix, labels = f"rpc_{side}", ["server", "method"]
    for field in "connections", "running":
        yield _family(GaugeMetricFamily, prefix, field, "server", stats)
    rows = [
        ([label, name], row) for label, each in stats.items() for name, row in each.methods.items()
    ]
    for field in "calls", "errors", "cancelled":
        counter = CounterMetricFamily(
            f"aioucx_{prefix}_{field}", f"MethodStats.{field}.", labels=labels
        )
        for values, row in rows:
            counter.add_metric(values, getattr(row, field))
        yield counter
    latency = HistogramMetricFamily(
        f"aioucx_{prefix}_duration_seconds", "How long calls and streams took.", labels=labels
    )
    for values, row in rows:
        buckets = [(floatToGoString(bound), count) for bound, count in row.latency.items()]  # type: ignore[no-untyped-call]
        latency.add_metric(values, buckets, row.seconds)
    yield latency


def _event_metrics(stats: dict[str, pubsub.Stats]) -> Iterator[Metric]:
    for field in "published", "dropped":
        yield _family(CounterMetricFamily, "pubsub", field, "publisher", stats)
    for field in "retained", "retained_bytes":
        yield _family(GaugeMetricFamily, "pubsub", field, "publisher", stats)
    count = GaugeMetricFamily("aioucx_pubsub_subscribers", "How many.", labels=["publisher"])
    lag = GaugeMetricFamily(
        "aioucx_pubsub_lag", "SubscriberStats.lag.", labels=["publisher", "subscriber"]
    )
    for label, each in stats.items():
        count.add_metric([label], len(each.subscribers))
        for subscriber in each.subscribers:
            lag.add_metric([label, subscriber.peer], subscriber.lag)
    yield from (count, lag)
