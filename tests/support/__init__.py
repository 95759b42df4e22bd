"""Helpers for the tests of the core and of the plugins."""
