"""Workers' counters as Prometheus metrics. It needs the extra `aioucx[prometheus]`."""

import dataclasses
from collections.abc import Iterator

from prometheus_client import registry
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric

import aioucx

__all__ = ["Collector"]

_GAUGES = {"endpoints", "fc_wnd", "unexpected_bytes", "unexpected_peak"}
_OF_ENDPOINTS = {"rtt", "congestion_window", "send_credit", "datagram_size"}
_NAMES = [spec.name for spec in dataclasses.fields(aioucx.Stats) if spec.name not in _OF_ENDPOINTS]


class Collector(registry.Collector):
    """Gives each field of a worker's `Stats` as `aioucx_<field>`, with `_total` for a counter.

    Register it with a `prometheus_client` registry. A scrape may come on any thread, and its cost
    does not depend on the number of endpoints. The one label, `worker`, is the bound address.

    Args:
        worker: The worker to report on.
        *more: Any others, as a registry takes only one collector for each name.
    """

    def __init__(self, worker: aioucx.Worker, *more: aioucx.Worker) -> None:
        self._workers: dict[str, aioucx.Worker] = {}
        for each in (worker, *more):
            if not isinstance(each, aioucx.Worker):
                raise TypeError(f"a Collector takes an aioucx.Worker, not {type(each).__name__}")
            host = f"[{each.host}]" if ":" in each.host else each.host
            self._workers[f"{host}:{each.port}"] = each
        self._highest: dict[tuple[str, str], int] = {}

    def describe(self) -> Iterator[Metric]:
        return self.collect()

    def collect(self) -> Iterator[Metric]:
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
