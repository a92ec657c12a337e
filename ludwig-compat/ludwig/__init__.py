"""Ludwig's Python interface, for results that labq or the original Ludwig wrote."""

__version__ = "0.1.0"
