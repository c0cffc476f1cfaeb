"""CPU kernels, generated as LLVM IR for the exact shape of each layer."""
