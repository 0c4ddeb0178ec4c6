"""Publish and subscribe, by a topic's prefix. Values travel as `send_obj` carries them."""

from aioucx.pubsub import sync as sync
from aioucx.pubsub.monitoring import Snapshot, Stats, SubscriberStats
from aioucx.pubsub.publisher import Publisher, serve
from aioucx.pubsub.subscription import Event, Subscription, subscribe

__all__ = [
    "Event",
    "Publisher",
    "Snapshot",
    "Stats",
    "SubscriberStats",
    "Subscription",
    "serve",
    "subscribe",
]
