"""The sampling half of deformable convolution."""
