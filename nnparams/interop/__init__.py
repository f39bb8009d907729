"""The same weights in other frameworks' tensors. Each adapter imports its framework, so import it by name."""
