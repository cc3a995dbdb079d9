"""Kernels, SIMD support and optimisers. This package imports no plugin."""
