"""Tensors of torch, JAX and Paddle: told apart and copied, with no wait for their device."""
