"""What programs import from `ucxx.utils`."""

from aioucx.integrations.ucxx._address import get_address

__all__ = ["get_address"]
