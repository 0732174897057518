"""Sockets and their timestamps, underneath aiohttp."""
