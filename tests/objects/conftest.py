import pytest

from aioucx.objects import registry


@pytest.fixture(autouse=True)
def own_registry(monkeypatch):
    """What a test registers is forgotten after it."""
    monkeypatch.setattr(registry, "by_class", {})
    monkeypatch.setattr(registry, "by_name", {})
    monkeypatch.setattr(registry, "needs_strict_types", False)
