"""What exists only to match the interfaces of PyMarlin and of TensorFlow's hooks."""
