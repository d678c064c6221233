"""The client for a tensorside service."""

__version__ = "0.1.0"
