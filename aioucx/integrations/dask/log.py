"""The backend's logger: one of Dask's, so that it shows wherever Dask's own comms' logs do."""

import logging

log = logging.getLogger("distributed.comm.aioucx")
