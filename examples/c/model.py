"""A small classifier with made-up weights, for main.c to call."""

import numpy as np

rng = np.random.default_rng(0)
HIDDEN = rng.standard_normal((64, 256), np.float32) / 8
CLASSES = rng.standard_normal((256, 10), np.float32) / 16


def classify(x, temperature):
    logits = np.tanh(x @ HIDDEN) @ CLASSES / temperature
    weights = np.exp(logits - logits.max(axis=1, keepdims=True))
    return {
        "label": logits.argmax(axis=1),
        "confidence": weights.max(axis=1) / weights.sum(axis=1),
    }
