"""Recording how a model's own code fills its tensors, and replaying that from our stream."""
