"""Gives checkpoints to the Python code of other projects' loaders, on the CPU. See ../against_loaders.py."""
