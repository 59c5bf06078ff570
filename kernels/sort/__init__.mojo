"""A sort that leaves equal elements where PyTorch's unstable sort leaves them."""
