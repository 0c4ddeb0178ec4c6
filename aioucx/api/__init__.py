"""The asyncio face of the engine. Import its names from `aioucx`."""
