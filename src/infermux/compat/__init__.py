"""Adapters that let scripts written for other clients run on infermux."""
