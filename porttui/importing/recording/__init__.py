"""Import by running: note the ops of one real call, for a model that torch.export cannot trace."""
