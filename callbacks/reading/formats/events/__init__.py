"""TensorBoard's event files, by any writer."""
