"""Fast, trainable neural-network parameters with the same bits on any device or shard."""

__version__ = "0.1.0"
