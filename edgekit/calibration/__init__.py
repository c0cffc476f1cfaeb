"""What a model does on real samples: its activations, their ranges, and each layer's second moments."""
