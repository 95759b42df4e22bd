"""Stand-ins for a model, for tests: an engine with scripted answers, and a real server with scripted faults."""

from infermux.testing.fake_engine import FakeEngine
from infermux.testing.replies import DROP, HANG, Pause, Received, Reply
from infermux.testing.server import FakeServer

__all__ = ["DROP", "HANG", "FakeEngine", "FakeServer", "Pause", "Received", "Reply"]
