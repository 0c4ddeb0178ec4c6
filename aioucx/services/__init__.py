"""What `aioucx.rpc` and `aioucx.pubsub` share. Nothing in this package is public.

The services use only aioucx's public API. So that a seed replays them on a simulated loop, they
read no clock but the loop's, iterate over no set, and look names up only through the loop.
"""
