"""Tests against real servers and models. Run them with `pytest -m live`, and choose a provider with `-k`."""
