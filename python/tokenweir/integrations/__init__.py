"""Adapters for SDKs, frameworks and services. Each module needs its own extra."""
