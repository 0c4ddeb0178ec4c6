"""Publish and subscribe, by a topic's prefix. Values travel as `send_obj` carries them."""

from aioucx.pubsub.publisher import Publisher, serve
from aioucx.pubsub.subscription import Event, Subscription, subscribe

__all__ = ["Event", "Publisher", "Subscription", "serve", "subscribe"]
