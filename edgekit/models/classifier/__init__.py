"""`edgekit train classifier`: any torch classifier, trained or fine-tuned to be 2:4."""
