"""The `aioucx://` comm backend of Dask, which finds it by entry point."""

from aioucx.integrations.dask.backend import Backend

__all__ = ["Backend"]
