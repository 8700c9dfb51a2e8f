"""The same callbacks in Keras's `model.fit`. Set KERAS_BACKEND=jax to run it on JAX."""

import os

os.environ.setdefault("KERAS_BACKEND", "torch")

import keras
from digits_data import load_arrays

import callbacks

train, evaluation = load_arrays()
keras.utils.set_random_seed(0)
model = keras.Sequential([keras.layers.Dense(64, "relu"), keras.layers.Dense(10, "softmax")])
model.compile(keras.optimizers.Adam(0.01), "sparse_categorical_crossentropy", metrics=["accuracy"])

suite = [
    callbacks.WandbCallback(project="digits", mode="offline"),
    callbacks.TensorBoardCallback("runs"),
    callbacks.StdoutCallback(),
]
model.fit(*train, validation_data=evaluation, epochs=5, callbacks=suite, verbose=0)
