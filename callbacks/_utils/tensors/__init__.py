"""Tensors of torch, JAX, TensorFlow and Paddle: told apart and copied, with no wait."""
