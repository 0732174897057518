"""The load client, for use from your own asyncio code. docs/python.md has an example."""

from enginelab.load.client import Client
from enginelab.load.record import Record
from enginelab.load.schedule import closed_loop, lockstep, open_loop
from enginelab.load.wire.dialect import Request

__all__ = ["Client", "Record", "Request", "closed_loop", "lockstep", "open_loop"]
