"""QuantCheck's Python side."""
