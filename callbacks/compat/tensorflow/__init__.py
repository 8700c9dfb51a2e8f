"""The helpers of TensorFlow's hooks."""
